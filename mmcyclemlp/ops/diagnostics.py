"""Build the kernels, check them against the reference, and time them."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from . import heads, reference
from .backends import BACKENDS, REFERENCE, backend, default_backend
from .composed.kernels import kernels
from .cpu import panels
from .cpu.build import BuildError, build
from .cpu.scratch import release_scratch
from .offsets import cycle_offsets
from .reference import Layer, Mixer

__all__ = ["BuildError", "build", "release_scratch"]
TOLERANCE = 1e-4
_TIMED_CHANNELS = 128


def run_every_kernel(name: str, device: str, dtype: torch.dtype) -> list[Tensor]:
    """The output and gradients of two blocks on a back end: one on a map that folds, and one on a map too small to."""
    generator, channels = torch.Generator().manual_seed(0), 67
    images = 1 + torch.get_num_threads()  # The CPU's panels need enough pixels for every thread.
    shapes = [(images, 14, 16, channels), (2, channels), (3 * channels, channels), (channels, channels, 3, 3)]
    leaves = [(torch.randn(shape, generator=generator) / 8).to(device, dtype).requires_grad_() for shape in shapes]
    x, (gain, bias), tall, filters = leaves
    norm, layers = Layer(gain, bias), [Layer(square, bias) for square in tall.chunk(3)]
    offsets: list[Any] = [cycle_offsets(channels, window).to(device) for window in ((1, 7), (3, 1))]
    mixer = Mixer(layers[0], layers, [layers[1], Layer(tall, None)], [*offsets, None])
    layer_ops: Any = BACKENDS.get(name, reference)
    for _ in range(2):
        x = layer_ops.norm_mixer(x, norm, mixer, 1e-5, True)
        x = layer_ops.norm_mlp(x, norm, layers[1:], 1e-5, True)
        x = layer_ops.patch_conv(x, Layer(filters, bias), 2, 1)
    with backend(name):
        winograd = heads.conv3x3(leaves[0].permute(0, 3, 1, 2), filters, bias)
    return [x.detach(), winograd.detach(), *torch.autograd.grad(x.square().sum() + winograd.square().sum(), leaves)]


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
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = run_every_kernel(name, device, torch.float32)
    pairs = list(zip(found, run_every_kernel(REFERENCE, "cpu", torch.float64), strict=True))
    if name == "cpp" and panels.size():
        pairs.append(_product_under_autocast())
    errors = [(a.cpu() - b).abs().max() / b.abs().max() for a, b in pairs]
    return float(torch.stack(errors).max())


def product_calls(a: Tensor, b: Tensor, out: Tensor) -> dict[str, Callable[[], object]]:
    """Each way that we have to compute ``a @ b.T``."""
    name = default_backend(a.device.type)[0]
    calls: dict[str, Callable[[], object]] = {"torch": lambda: torch.mm(a, b.T, out=out)}
    if name != REFERENCE:
        calls["library"] = lambda: kernels(name).multiply(a, b.T, out)
        calls["layer"] = lambda: BACKENDS[name].linear(a, Layer(b, None))
    return calls


def kernel_calls(device: str) -> Iterator[tuple[str, int, Callable[[], object]]]:
    """A name, the bytes that must be read and written, and the call, for a copy and for each kernel."""
    impl = kernels(default_backend(device)[0])
    batch, dtype = (128, torch.float16) if device == "cuda" else (16, torch.float32)
    x, y, out = torch.randn(3, batch, 56, 56, _TIMED_CHANNELS, device=device, dtype=dtype)
    rows, other_rows, out_rows = (tensor.flatten(0, 2) for tensor in (x, y, out))
    offsets = torch.stack([cycle_offsets(_TIMED_CHANNELS, window) for window in ((1, 7), (7, 1), (1, 1))]).to(device)
    taps = impl.taps(offsets)
    wide = x.new_zeros(*x.shape[:3], taps.count)
    gain, bias, size = torch.ones(_TIMED_CHANNELS, device=device), x.new_zeros(_TIMED_CHANNELS), x.nbytes
    yield "copy", 2 * size, lambda: out.copy_(x)
    yield "spread", size + wide.nbytes, lambda: taps.spread(x, 0, wide.flatten(0, 2))
    yield "collect", size + wide.nbytes, lambda: taps.collect(wide, out)
    yield "shifted_sums", size, lambda: impl.shifted_sums(x, offsets)
    yield "norm", 2 * size, lambda: impl.norm(rows, gain, gain, 1e-5, out_rows)
    yield "norm_backward", 3 * size, lambda: impl.norm_backward(other_rows, rows, gain, 1e-5, out_rows)
    yield "gelu", 2 * size, lambda: impl.gelu(rows, bias, out_rows)
    yield "gelu_backward", 4 * size, lambda: impl.gelu_backward(other_rows, rows, bias, out_rows)
