"""The C++ kernels behind the interface of ``composed.kernels.Kernels``."""

from typing import Any

import torch
from torch import Tensor

from ..composed.kernels import wide_dtype
from . import panels, products
from . import scratch as scratch_memory
from . import taps as tap_tables
from .build import build

torch.ops.load_library(str(build()))
_library = torch.ops.mmcyclemlp_cpp

taps = tap_tables.of_offsets
multiply, scratch = products.multiply, scratch_memory.scratch
norm = _library.norm.default
gelu = _library.gelu.default

BATCHES_PRODUCTS = False
_TILE_VALUES_PER_THREAD = 1 << 19
_MIN_TILE_ROWS = 1024  # Below this, repacking the weights for each tile costs more than the cache saves.
_MAX_CHUNKS = 64


def tile_rows(width: int) -> int:
    return max(_MIN_TILE_ROWS, _TILE_VALUES_PER_THREAD * torch.get_num_threads() // max(width, 1))


def try_linear(x: Tensor, taps: Any, weight: Tensor, bias: Tensor | None, residual: Tensor | None, out: Tensor) -> bool:
    if not panels.can_take(x.shape[:-1].numel(), x, weight, bias, residual):
        return False
    panels.linear(x, taps and taps.table, weight, bias, residual, out)
    return True


def transposed_product(left: Tensor, right: Tensor, out: Tensor, *, add: bool = False) -> None:
    if panels.can_take(left.shape[:-1].numel(), left, right):
        panels.transposed_product(left, right, out, add=add)
    else:
        multiply(left.mT, right, out, add=add)


def _chunk_sums(x: Tensor, *shape: int) -> Tensor:
    chunks = min(_MAX_CHUNKS, 2 * (1 + len(x) // 64))
    return x.new_zeros(chunks, *shape, dtype=wide_dtype(x))


def norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor, eps: float, out: Tensor, residual: Tensor | None = None
) -> Tensor:
    sums = _chunk_sums(x, 2, x.shape[1])
    _library.norm_backward.default(grad, x, weight, eps, residual, out, sums)
    return sums.sum(0)


def gelu_backward(grad: Tensor, hidden: Tensor, bias: Tensor, out: Tensor) -> Tensor:
    sums = _chunk_sums(hidden, hidden.shape[1])
    _library.gelu_backward.default(grad, hidden, bias, out, sums)
    return sums.sum(0)


def shifted_sums(x: Tensor, offsets: Tensor) -> Tensor:
    rows = x.new_empty(*x.shape[:2], *offsets.shape[:2], dtype=wide_dtype(x))
    _library.shifted_row_sums.default(x, offsets.contiguous(), rows)
    return rows.sum(1)
