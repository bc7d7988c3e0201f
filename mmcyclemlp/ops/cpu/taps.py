"""The tables of taps that ``csrc/shift.h`` reads a map at."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

_library = torch.ops.mmcyclemlp_cpp


def _tap_table(taps: Iterable[tuple[int, int, int, int]]) -> Tensor:
    """Order (target, source, dy, dx) taps as the kernels want: each target's first, then the rest."""
    first: dict[int, tuple[int, int, int, int]] = {}
    rest = [tap for tap in taps if first.setdefault(tap[0], tap) is not tap]
    return torch.tensor(sorted(first.values()) + rest, dtype=torch.int32, device="cpu").T.contiguous()


def _gather(x: Tensor, table: Tensor, start: int, out: Tensor) -> None:
    _library.gather.default(x, table, 1, x.shape[1:3], start, out)


class MergedTaps:
    """One tap for each distinct (channel, dy, dx): branches that read the same pixel share it.

    ``spread`` makes a matrix of pixels by ``count`` taps, and ``collect`` is its adjoint.
    ``merge`` sums (N, B * C) values into (N, count).
    """

    def __init__(self, offsets: list[int], channels: int) -> None:
        reads = [(i % channels, dy, dx) for i, (dy, dx) in enumerate(zip(offsets[::2], offsets[1::2], strict=True))]
        place = {read: k for k, read in enumerate(dict.fromkeys(reads))}
        self.offsets = torch.tensor(offsets, dtype=torch.int64, device="cpu").view(-1, channels, 2)
        self.count = len(place)
        self.table = _tap_table((k, c, dy, dx) for (c, dy, dx), k in place.items())
        self.branch_tables = [
            _tap_table((c, c, dy, dx) for c, dy, dx in branch) if any(dy or dx for _, dy, dx in branch) else None
            for branch in (reads[start : start + channels] for start in range(0, len(reads), max(channels, 1)))
        ]
        self.tap_indices = torch.tensor([place[read] for read in reads], dtype=torch.int32, device="cpu")
        self._collect = _tap_table((c, k, -dy, -dx) for (c, dy, dx), k in place.items())

    def spread(self, x: Tensor, start: int, out: Tensor) -> None:
        _gather(x, self.table, start, out)

    def collect(self, matrix: Tensor, out: Tensor) -> None:
        _gather(matrix, self._collect, 0, out.flatten(0, 2))

    def merge(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(values), self.count).index_add_(1, self.tap_indices, values)


@functools.lru_cache(maxsize=256)
def _merged_taps(offsets: bytes, channels: int) -> MergedTaps:
    return MergedTaps(memoryview(offsets).cast("q").tolist(), channels)


def of_offsets(offsets: Tensor) -> MergedTaps:
    """The taps of (C, 2) or (B, C, 2) ``offsets``."""
    # Keyed on the values, so offsets that change in place take effect at once.
    return _merged_taps(offsets.numpy().tobytes(), offsets.shape[-2])


def of_branches(offsets: Sequence[Tensor | None], channels: int) -> MergedTaps:
    """``of_offsets``, from the (C, 2) offsets of each branch that has any."""
    tables = (bytes(16 * channels) if table is None else table.long().numpy().tobytes() for table in offsets)
    return _merged_taps(b"".join(tables), channels)


@functools.cache
def patch_taps(channels: int, window: int, padding: int) -> Tensor:
    """The taps of a convolution with this window and padding, in the order of its flattened filters."""
    steps = range(-padding, window - padding)
    reads = itertools.product(range(channels), steps, steps)
    return _tap_table((k, *read) for k, read in enumerate(reads))
