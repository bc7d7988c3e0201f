"""Working memory for tiles. It is kept between calls: faulting in fresh pages costs 5% of a pass."""

import math
import threading

import torch
from torch import Tensor

CACHE_LINE = 16  # In float32 values.
_MAX_KEPT_BYTES = 32 << 20


class _Pool(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[tuple[int, torch.dtype], Tensor] = {}


_pool = _Pool()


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
