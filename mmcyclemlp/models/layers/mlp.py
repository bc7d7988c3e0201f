"""The two-layer perceptron, and the pre-norm residual branch built on it."""

from torch import Tensor, nn

from ...ops import functional
from .fusion import apply_norm, is_stock, is_stock_norm


class MLP(nn.Module):
    """Linear, exact GELU, Linear."""

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(in_channels, hidden_channels)
        self.act = nn.GELU()
        self.fc2 = nn.Linear(hidden_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))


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


def is_idle(drop: nn.Module) -> bool:
    """Whether ``drop`` would return its input, so that the residual sum can be fused."""
    return is_stock(drop, DropPath) and not (drop.training and drop.rate)


def add_mlp(x: Tensor, norm: nn.LayerNorm, mlp: MLP, drop: nn.Module) -> Tensor:
    """``x + drop(mlp(norm(x)))``."""
    if not (
        is_stock_norm(norm)
        and is_stock(mlp, MLP)
        and is_stock(mlp.act, nn.GELU)
        and mlp.act.approximate == "none"
        and all(is_stock(layer, nn.Linear) and layer.bias is not None for layer in (mlp.fc1, mlp.fc2))
    ):
        return x + drop(mlp(apply_norm(norm, x)))
    idle = is_idle(drop)
    first, second = (mlp.fc1.weight, mlp.fc1.bias), (mlp.fc2.weight, mlp.fc2.bias)
    out = functional.norm_mlp(x, (norm.weight, norm.bias), first, second, norm.eps, add_input=idle)
    return out if idle else x + drop(out)
