"""The small kernels that a back end gives to the composed operators.

Tensors are contiguous. Maps are (N, H, W, C), and their pixels are numbered row by row through the
batch. ``offsets`` is (B, C, 2), int64: a (dy, dx) for each of B branches and C channels.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Protocol

import torch
from torch import Tensor


def wide_dtype(x: Tensor) -> torch.dtype:
    """The type of sums over ``x``, and of the norm's parameters: at least float32."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def tiles(rows: int, limit: int) -> Iterator[slice]:
    """Split ``rows`` into runs of nearly equal length, at most ``limit`` each, the longest first."""
    count = -(-rows // limit)
    length = -(-rows // max(count, 1))
    return (slice(start, min(start + length, rows)) for start in range(0, rows, max(length, 1)))


class Taps(Protocol):
    """A tap reads one channel at one offset. B shifted copies of a map are a matrix of pixels by ``count`` taps."""

    count: int

    def spread(self, x: Tensor, start: int, out: Tensor) -> None:
        """Write the matrix's rows, from pixel ``start`` on, to ``out``."""

    def collect(self, matrix: Tensor, out: Tensor) -> None:
        """The adjoint of ``spread``, from (N, H, W, count) to (N, H, W, C)."""

    def merge(self, weight: Tensor) -> Tensor:
        """Turn (G, O, B * C) weights into the (G, O, count) ones that give the same product."""

    def unmerge(self, grad: Tensor) -> Tensor:
        """The adjoint of ``merge``."""


class Kernels(Protocol):
    """A module with these functions."""

    BATCHES_PRODUCTS: bool
    """Whether one batched product for many images beats a loop over them."""

    def tile_rows(self, width: int) -> int:
        """How many rows of ``width`` values to work on at a time."""

    def scratch(self, slot: int, like: Tensor, *shape: int) -> Tensor:
        """Working memory, good until the same ``slot`` is asked for again."""

    def multiply(self, a: Tensor, b: Tensor, out: Tensor, *, add: bool = False) -> Tensor:
        """Write ``a @ b`` to ``out``, or ``add`` it. All are matrices, or batches of them; ``out`` may be wider."""

    def transposed_product(self, left: Tensor, right: Tensor, out: Tensor, *, add: bool = False) -> None:
        """``multiply(left.mT, right, out)``."""

    def try_linear(
        self, x: Tensor, taps: Taps | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None, out: Tensor
    ) -> bool:
        """Do a whole ``shift_linear`` with merged weights in one kernel, if there is one for these tensors."""

    def taps(self, offsets: Tensor) -> Taps:
        """The taps of ``offsets``."""

    def shifted_sums(self, x: Tensor, offsets: Tensor) -> Tensor:
        """The (N, B, C) spatial sums of the shifted copies."""

    def norm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor) -> None:
        """LayerNorm over the last axis."""

    def norm_backward(self, grad: Tensor, x: Tensor, weight: Tensor, eps: float, out: Tensor) -> Tensor:
        """Write the input's gradient to ``out``; return those of weight and bias as (2, C)."""

    def gelu(self, hidden: Tensor, bias: Tensor, out: Tensor) -> None:
        """``gelu(hidden + bias)``. ``out`` may be ``hidden``."""

    def gelu_backward(self, grad: Tensor, hidden: Tensor, bias: Tensor, out: Tensor) -> Tensor:
        """Scale ``grad`` by the derivative, write the activation to ``out``, return the bias's gradient."""


_LOADERS: dict[str, Callable[[], Kernels]] = {}


def register_kernels(backend: str, load: Callable[[], Kernels]) -> None:
    _LOADERS[backend] = load


@functools.cache
def kernels(backend: str) -> Kernels:
    """The kernels of a back end, compiled if need be. An operator takes the name, since it cannot take an object."""
    return _LOADERS[backend]()


def multiply_in_torch(a: Tensor, b: Tensor, out: Tensor, *, add: bool = False) -> Tensor:
    """``Kernels.multiply`` by ATen's products."""
    if a.ndim == 3 and len(a) == 1:
        multiply_in_torch(a[0], b[0], out[0], add=add)
        return out
    if out.dtype == a.dtype:
        return (out.addmm_ if a.ndim == 2 else out.baddbmm_)(a, b, beta=int(add))
    product = torch.matmul(a, b, out=a.new_empty(out.shape))
    return out.add_(product) if add else out.copy_(product)
