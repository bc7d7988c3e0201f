"""Each kernel alone, against a plain copy: they are all limited by memory."""

from collections.abc import Iterator

import torch

from ...ops import cycle_offsets, default_backend
from ...ops.backends import kernels
from .timing import Call

_CHANNELS = 128


def kernel_calls(device: str) -> Iterator[tuple[str, int, Call]]:
    """A name, the bytes that must be read and written, and the call, for a copy and for each kernel."""
    impl = kernels(default_backend(device)[0])
    batch, dtype = (128, torch.float16) if device == "cuda" else (16, torch.float32)
    x, y, z, out = torch.randn(4, batch, 56, 56, _CHANNELS, device=device, dtype=dtype)
    rows, other_rows, out_rows = (tensor.flatten(0, 2) for tensor in (x, y, out))
    offsets = torch.stack([cycle_offsets(_CHANNELS, window) for window in ((1, 7), (7, 1), (1, 1))]).to(device)
    columns = impl.columns(offsets)
    wide = x.new_zeros(*x.shape[:3], columns.count)
    gain, bias, gates = torch.ones(_CHANNELS, device=device), x.new_zeros(_CHANNELS), x.new_ones(batch, 3, _CHANNELS)
    gate, size = gates[:, 0].contiguous(), x.nbytes
    yield "copy", 2 * size, lambda: out.copy_(x)
    yield "spread", size + wide.nbytes, lambda: columns.spread(x, 0, wide.flatten(0, 2))
    yield "collect", size + wide.nbytes, lambda: columns.collect(wide, out)
    yield "shifted_sums", size, lambda: impl.shifted_sums(x, offsets)
    yield "gated_sum", 4 * size, lambda: impl.gated_sum([x, y, z], gates, out)
    yield "gated_sum_backward", 3 * size, lambda: impl.gated_sum_backward(x, y, gate, out)
    yield "norm", 2 * size, lambda: impl.norm(rows, gain, gain, 1e-5, out_rows)
    yield "norm_backward", 3 * size, lambda: impl.norm_backward(other_rows, rows, gain, 1e-5, out_rows)
    yield "gelu", 2 * size, lambda: impl.gelu(rows, bias, out_rows)
    yield "gelu_backward", 4 * size, lambda: impl.gelu_backward(other_rows, rows, bias, out_rows)
