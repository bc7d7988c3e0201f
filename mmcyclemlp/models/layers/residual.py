"""Pre-norm residual branches, with stochastic depth."""

from typing import Any

from torch import Tensor, nn

from ...ops import functional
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
        kept = x.new_empty(x.shape[:1] + (1,) * (x.ndim - 1)).bernoulli_(1 - self.rate)
        return x * (kept / (1 - self.rate))

    def extra_repr(self) -> str:
        return f"rate={self.rate}"


def _is_idle(drop: nn.Module) -> bool:
    """Whether ``drop`` would return its input, so that the residual sum can be fused."""
    if is_stock(drop, nn.Dropout):
        return not drop.training
    return is_stock(drop, DropPath) and not (drop.training and drop.rate)


def add_branch(x: Tensor, norm: nn.LayerNorm, branch: nn.Module, kind: type, drop: nn.Module) -> Tensor:
    """``x + drop(branch(norm(x)))``. A stock branch of this ``kind`` adds its ``residual`` argument itself."""
    normed = apply_norm(norm, x)
    return branch(normed, residual=x) if _is_idle(drop) and is_stock(branch, kind) else x + drop(branch(normed))


def add_mlp(x: Tensor, norm: nn.LayerNorm, mlp: Any, drop: nn.Module) -> Tensor:
    """``x + drop(mlp(norm(x)))``."""
    if not (is_stock_norm(norm) and is_stock_mlp(mlp)):
        return x + drop(mlp(apply_norm(norm, x)))
    idle = _is_idle(drop)
    first, second = (mlp.fc1.weight, mlp.fc1.bias), (mlp.fc2.weight, mlp.fc2.bias)
    out = functional.norm_mlp(x, (norm.weight, norm.bias), first, second, norm.eps, add_input=idle)
    return out if idle else x + drop(out)
