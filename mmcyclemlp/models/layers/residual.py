"""Pre-norm residual branches, with stochastic depth."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ...ops import backend_for, functional
from ...ops.cpp import panels
from ...ops.fused.rules import is_traced
from .fusion import apply_norm, is_stock, is_stock_mlp, is_stock_norm


class DropPath(nn.Module):
    """Stochastic depth: in training, drop a residual branch for whole samples."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not 0 <= rate < 1:
            raise ValueError(f"A drop path rate must be in [0, 1), got {rate}")
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return x
        return x * (self.draw(x).view(-1, *[1] * (x.ndim - 1)) / (1 - self.rate))

    def draw(self, x: Tensor) -> Tensor:
        """1 for each sample of ``x`` that keeps its branch, and 0 for the others."""
        return x.new_empty(x.shape[:1]).bernoulli_(1 - self.rate)

    def extra_repr(self) -> str:
        return f"rate={self.rate}"


def is_idle(drop: nn.Module) -> bool:
    """Whether ``drop`` would return its input, so that the residual sum can be fused."""
    if is_stock(drop, nn.Dropout):
        return not drop.training
    return is_stock(drop, DropPath) and not (drop.training and drop.rate)


def add_stock_branch(x: Tensor, branch: Callable[[Tensor, bool], Tensor], drop: Any) -> Tensor:
    """``x + drop(branch(x, False))``, for a branch that nobody has hooked. ``branch(x, True)`` adds ``x`` itself."""
    if is_idle(drop):
        return branch(x, True)
    # A CPU need not compute what is dropped. A GPU would have to wait for the draw.
    if not (is_stock(drop, DropPath) and backend_for(x) == "cpp") or is_traced():
        return x + drop(branch(x, False))
    kept = drop.draw(x).nonzero().flatten()
    part = x if len(kept) == len(x) else x.index_select(0, kept)
    out = part.add(branch(part, False), alpha=1 / (1 - drop.rate))
    return out if part is x else x.to(out.dtype).index_put((kept,), out)  # index_add would keep `out` for backward.


def add_branch(x: Tensor, norm: nn.LayerNorm, branch: nn.Module, kind: type, drop: nn.Module) -> Tensor:
    """``x + drop(branch(norm(x)))``. A stock branch of this ``kind`` adds its ``residual`` argument itself."""
    normed = apply_norm(norm, x)
    return branch(normed, residual=x) if is_idle(drop) and is_stock(branch, kind) else x + drop(branch(normed))


def add_mlp(x: Tensor, norm: nn.LayerNorm, mlp: Any, drop: nn.Module) -> Tensor:
    """``x + drop(mlp(norm(x)))``."""
    if not (is_stock_norm(norm) and is_stock_mlp(mlp)):
        return x + drop(mlp(apply_norm(norm, x)))
    first, second = mlp.fc1, mlp.fc2
    layers = (norm.weight, norm.bias), (first.weight, first.bias), (second.weight, second.bias)
    return add_stock_branch(x, lambda x, add_input: functional.norm_mlp(x, *layers, norm.eps, add_input), drop)


def plan_mlp(x: Tensor, norm: nn.LayerNorm, mlp: Any) -> panels.Step | None:
    """``add_mlp`` with an idle ``drop`` and no gradients as one kernel for inputs like ``x``, if there is one."""
    if not (is_stock_norm(norm) and is_stock_mlp(mlp)):
        return None
    layers = [tensor for layer in (norm, mlp.fc1, mlp.fc2) for tensor in (layer.weight, layer.bias)]
    return panels.mlp(layers, norm.eps, True) if panels.suit(backend_for(x), x.shape[:-1].numel(), x, *layers) else None
