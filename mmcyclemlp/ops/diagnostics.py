"""Build the kernels, check them against the reference, and time them."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import heads, self_check
from .backends import BACKENDS, REFERENCE, default_backend
from .cpu import kernels, panels, products, taps
from .cpu.build import BuildError, build
from .cpu.scratch import release_scratch
from .offsets import cycle_offsets
from .reference import Layer

__all__ = ["BuildError", "build", "release_scratch"]
TOLERANCE = 1e-4
_TIMED_CHANNELS = 128
Timed = tuple[str, int, Callable[[], object]]


def _winograd() -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    x, filters = (torch.randn(shape, generator=generator) for shape in ((2, 14, 16, 67), (67, 67, 3, 3)))
    x = x.permute(0, 3, 1, 2)
    return heads.conv3x3(x, filters, None), F.conv2d(x.double(), filters.double(), padding=1)


def _product_under_autocast() -> tuple[Tensor, Tensor]:
    """A product on bfloat16 panels and in float64, of numbers that bfloat16 holds exactly."""
    generator = torch.Generator().manual_seed(0)
    shapes = (99 * torch.get_num_threads(), 67), (35, 67)
    x, weight = (torch.randint(-99, 99, shape, generator=generator).float() for shape in shapes)
    with torch.autocast("cpu"):
        return BACKENDS["cpp"].linear(x, Layer(weight, None)), x.double() @ weight.double().T


def largest_error(device: str) -> float:
    """The worst error of the default float32 kernels against the float64 reference, relative to each result."""
    name = default_backend(device)[0]
    images = 1 + torch.get_num_threads()  # The CPU's panels need enough pixels for every thread.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        errors = [self_check.largest_error(BACKENDS[name], device, torch.float32, images)]
    if name == "cpp" and panels.size():
        errors += [float((a - b).abs().max() / b.abs().max()) for a, b in (_winograd(), _product_under_autocast())]
    return float(torch.tensor(errors).max())


def gpu_counter() -> Any:
    """``triton/counting.py``, which imports Triton."""
    from .triton import counting

    return counting


def product_calls(a: Tensor, b: Tensor, out: Tensor) -> dict[str, Callable[[], object]]:
    """Each way that we have to compute ``a @ b.T``."""
    calls: dict[str, Callable[[], object]] = {"torch": lambda: torch.mm(a, b.T, out=out)}
    if a.is_cpu and default_backend("cpu")[0] != REFERENCE:
        calls["library"] = lambda: products.multiply(a, b.T, out)
        calls["layer"] = lambda: BACKENDS["cpp"].linear(a, Layer(b, None))
    return calls


def _cpu_calls(x: Tensor, y: Tensor, offsets: Tensor, gain: Tensor) -> Iterator[Timed]:
    merged, out, size = taps.of_offsets(offsets), torch.empty_like(x), x.nbytes
    rows, other_rows, out_rows = (tensor.flatten(0, 2) for tensor in (x, y, out))
    copies = x.new_zeros(*x.shape[:3], merged.count)
    yield "spread", size + copies.nbytes, lambda: merged.spread(x, 0, copies.flatten(0, 2))
    yield "collect", size + copies.nbytes, lambda: merged.collect(copies, out)
    yield "norm", 2 * size, lambda: kernels.norm(rows, gain, gain, 1e-5, out_rows)
    yield "norm_backward", 3 * size, lambda: kernels.norm_backward(other_rows, rows, gain, 1e-5, out_rows)
    yield "gelu", 2 * size, lambda: kernels.gelu(rows, gain, out_rows)
    yield "gelu_backward", 4 * size, lambda: kernels.gelu_backward(other_rows, rows, gain, out_rows)


def _gpu_calls(x: Tensor, y: Tensor, offsets: Tensor, gain: Tensor) -> Iterator[Timed]:
    from .triton import kernels

    rows, other_rows, norm, size = x.flatten(0, 2), y.flatten(0, 2), Layer(gain, gain), x.nbytes
    copies = kernels.spread(x, offsets, _TIMED_CHANNELS)[0]
    yield "spread", 4 * size, lambda: kernels.spread(x, offsets, _TIMED_CHANNELS, with_means=True)
    yield "collect", 4 * size, lambda: kernels.collect(copies, None, offsets, None, x)
    yield "norm", 2 * size, lambda: kernels.norm(x, norm, 1e-5, x.dtype)
    yield "norm_backward", 3 * size, lambda: kernels.norm_backward(y, x, norm, 1e-5)
    yield "gelu", 2 * size, lambda: kernels.gelu(rows, gain, None, other_rows)
    yield "gelu_backward", 4 * size, lambda: kernels.gelu_backward(other_rows, rows, gain, None)


def kernel_calls(device: str) -> Iterator[Timed]:
    """A name, the bytes that must be read and written, and the call, for a copy and for each kernel."""
    batch, dtype = (128, torch.float16) if device == "cuda" else (16, torch.float32)
    x, y = torch.randn(2, batch, 56, 56, _TIMED_CHANNELS, device=device, dtype=dtype)
    offsets = torch.stack([cycle_offsets(_TIMED_CHANNELS, window) for window in ((1, 7), (7, 1), (1, 1))]).to(device)
    yield "copy", 2 * x.nbytes, lambda: y.copy_(x)
    if calls := {"cpp": _cpu_calls, "triton": _gpu_calls}.get(default_backend(device)[0]):
        yield from calls(x, y, offsets, torch.ones(_TIMED_CHANNELS, device=device))
