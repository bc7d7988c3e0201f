"""Tiles, and their working memory. That is kept between calls: faulting in fresh pages costs 5% of a pass."""

import math
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

CACHE_LINE = 16  # In float32 values.
_MAX_KEPT_BYTES = 32 << 20
_TILE_VALUES_PER_THREAD = 1 << 19
_MIN_TILE_ROWS = 1024  # Below this, repacking the weights for each tile costs more than the cache saves.


class _Pool(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[tuple[int, torch.dtype], Tensor] = {}


_pool = _Pool()


def tiles(rows: int, limit: int) -> Iterator[slice]:
    """Split ``rows`` into runs of nearly equal length, at most ``limit`` each, the longest first."""
    count = -(-rows // limit)
    length = -(-rows // max(count, 1))
    return (slice(start, min(start + length, rows)) for start in range(0, rows, max(length, 1)))


def tile_rows(width: int) -> int:
    """How many rows of ``width`` values to work on at a time."""
    return max(_MIN_TILE_ROWS, _TILE_VALUES_PER_THREAD * torch.get_num_threads() // max(width, 1))


def scratch(slot: int, like: Tensor, *shape: int) -> Tensor:
    """An uninitialised tensor that is this thread's until it next asks for the same ``slot``."""
    size = math.prod(shape)
    if size * like.element_size() > _MAX_KEPT_BYTES:
        return like.new_empty(shape)
    buffer = _pool.buffers.get((slot, like.dtype))
    if buffer is None or buffer.numel() < size:
        with torch.inference_mode(False):  # Or a later training step could not write to it.
            buffer = _pool.buffers[slot, like.dtype] = torch.empty(size, dtype=like.dtype, device="cpu")
    return buffer[:size].view(shape)


def release_scratch() -> None:
    """Free this thread's working memory."""
    _pool.buffers.clear()
