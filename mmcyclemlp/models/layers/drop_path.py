"""Stochastic depth."""

from torch import Tensor, nn

from ... import ops


@ops.fusable_as("drop_path")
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
