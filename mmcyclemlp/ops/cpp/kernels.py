"""The C++ kernels behind the interface of ``ops.kernels.Kernels``."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..kernels import wide_dtype
from . import taps
from .build import build

torch.ops.load_library(str(build()))
_library = torch.ops.mmcyclemlp_cpp

# glibc hands freed maps back to the system, to be faulted in again, until it has seen a larger block freed.
torch.empty(30 << 20, dtype=torch.uint8, device="cpu")

columns = taps.columns
norm = _library.norm.default
gelu = _library.gelu.default

BATCHES_PRODUCTS = False
_TILE_VALUES_PER_THREAD = 1 << 19
_MIN_TILE_ROWS = 1024  # Below this, repacking the weights for each tile costs more than the cache saves.
_MAX_CHUNKS = 64


def tile_rows(width: int) -> int:
    return max(_MIN_TILE_ROWS, _TILE_VALUES_PER_THREAD * torch.get_num_threads() // max(width, 1))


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


def gated_sum(branches: Sequence[Tensor], gates: Tensor, out: Tensor) -> None:
    # Only small maps come here, and they stay in cache between ATen's passes.
    weights = gates[:, :, None, None].unbind(1)
    torch.mul(branches[0], weights[0], out=out).addcmul_(branches[1], weights[1]).addcmul_(branches[2], weights[2])


def gated_sum_backward(grad: Tensor, branch: Tensor, gate: Tensor, out: Tensor) -> Tensor:
    gate_grad = torch.mul(grad, branch, out=out).sum((1, 2), dtype=wide_dtype(out))
    torch.mul(grad, gate[:, None, None], out=out)
    return gate_grad
