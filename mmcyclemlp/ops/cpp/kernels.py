"""The C++ kernels behind the interface of ``ops.kernels.Kernels``."""

import functools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ..kernels import wide_dtype
from .build import build

torch.ops.load_library(str(build()))
_library = torch.ops.mmcyclemlp_cpp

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


def norm_backward(grad: Tensor, x: Tensor, weight: Tensor, eps: float, out: Tensor) -> Tensor:
    sums = _chunk_sums(x, 2, x.shape[1])
    _library.norm_backward.default(grad, x, weight, eps, out, sums)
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


def _tap_table(taps: Iterable[tuple[int, int, int, int]]) -> Tensor:
    """Order (target, source, dy, dx) taps as ``gather`` wants: each target's first, then the rest."""
    first: dict[int, tuple[int, int, int, int]] = {}
    rest = [tap for tap in taps if first.setdefault(tap[0], tap) is not tap]
    return torch.tensor(sorted(first.values()) + rest, dtype=torch.int32, device="cpu").T.contiguous()


class _MergedColumns:
    """One column for each distinct (channel, dy, dx): branches that read the same pixel share it."""

    def __init__(self, offsets: list[int], channels: int) -> None:
        reads = [(i % channels, dy, dx) for i, (dy, dx) in enumerate(zip(offsets[::2], offsets[1::2], strict=True))]
        column = {read: k for k, read in enumerate(dict.fromkeys(reads))}
        self.count = len(column)
        self._unmerged_count = len(reads)
        self._spread = _tap_table((k, c, dy, dx) for (c, dy, dx), k in column.items())
        self._collect = _tap_table((c, k, -dy, -dx) for (c, dy, dx), k in column.items())
        self._merge = _tap_table((column[read], i, 0, 0) for i, read in enumerate(reads))
        self._unmerge = _tap_table((i, column[read], 0, 0) for i, read in enumerate(reads))

    def spread(self, x: Tensor, start: int, out: Tensor) -> None:
        _library.gather.default(x, self._spread, start, out)

    def collect(self, columns: Tensor, out: Tensor) -> None:
        _library.gather.default(columns, self._collect, 0, out.flatten(0, 2))

    def merge(self, weight: Tensor) -> Tensor:
        return self._regroup(weight, self._merge, self.count)

    def unmerge(self, grad: Tensor) -> Tensor:
        return self._regroup(grad, self._unmerge, self._unmerged_count)

    def _regroup(self, matrices: Tensor, taps: Tensor, width: int) -> Tensor:
        if self.count == self._unmerged_count:
            return matrices
        out = matrices.new_empty(*matrices.shape[:2], width)
        _library.gather.default(matrices.contiguous()[None], taps, 0, out.flatten(0, 1))
        return out


@functools.lru_cache(maxsize=256)
def _columns(offsets: bytes, channels: int) -> _MergedColumns:
    return _MergedColumns(memoryview(offsets).cast("q").tolist(), channels)


def columns(offsets: Tensor) -> _MergedColumns:
    # Keyed on the values, so offsets that change in place take effect at once.
    return _columns(offsets.numpy().tobytes(), offsets.shape[1])
