"""What a back end provides. The ops in ``fused/`` are written once, against this interface.

Tensors are contiguous. Maps are (N, H, W, C), and their pixels are numbered row by row through the
batch. ``offsets`` is (B, C, 2), int64: a (dy, dx) for each of B branches and C channels.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor


def wide_dtype(x: Tensor) -> torch.dtype:
    """The type of sums over ``x``, and of the norm's parameters: at least float32."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


class Columns(Protocol):
    """The B shifted copies of a map, side by side, as a matrix of ``count`` <= B * C columns."""

    count: int

    def spread(self, x: Tensor, start: int, out: Tensor) -> None:
        """Write the matrix's rows, from pixel ``start`` on, to ``out``."""

    def collect(self, columns: Tensor, out: Tensor) -> None:
        """The adjoint of ``spread``, from (N, H, W, count) to (N, H, W, C)."""

    def merge(self, weight: Tensor) -> Tensor:
        """Turn (G, O, B * C) weights into the (G, O, count) ones that give the same product."""

    def unmerge(self, grad: Tensor) -> Tensor:
        """The adjoint of ``merge``."""


class Kernels(Protocol):
    """A back end is a module with these functions."""

    BATCHES_PRODUCTS: bool
    """Whether one batched product for many images beats a loop over them."""

    def tile_rows(self, width: int) -> int:
        """How many rows of ``width`` values to work on at a time."""

    def columns(self, offsets: Tensor) -> Columns:
        """The column layout for ``offsets``."""

    def shifted_sums(self, x: Tensor, offsets: Tensor) -> Tensor:
        """The (N, B, C) spatial sums of the shifted copies."""

    def gated_sum(self, branches: Sequence[Tensor], gates: Tensor, out: Tensor) -> None:
        """The sum of three maps, weighted by the (N, 3, C) ``gates``."""

    def gated_sum_backward(self, grad: Tensor, branch: Tensor, gate: Tensor, out: Tensor) -> Tensor:
        """Write one branch's gradient to ``out``; return that of its (N, C) gate."""

    def norm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor) -> None:
        """LayerNorm over the last axis."""

    def norm_backward(self, grad: Tensor, x: Tensor, weight: Tensor, eps: float, out: Tensor) -> Tensor:
        """Write the input's gradient to ``out``; return those of weight and bias as (2, C)."""

    def gelu(self, hidden: Tensor, bias: Tensor, out: Tensor) -> None:
        """``gelu(hidden + bias)``. ``out`` may be ``hidden``."""

    def gelu_backward(self, grad: Tensor, hidden: Tensor, bias: Tensor, out: Tensor) -> Tensor:
        """Scale ``grad`` by the derivative, write the activation to ``out``, return the bias's gradient."""
