"""A quick check of a device's kernels against the reference."""

import torch

from . import functional, reference
from .backends import REFERENCE, backend, backend_for, default_backend
from .cpp import panels
from .fused import mixer
from .offsets import cycle_offsets

TOLERANCE = 1e-4


def run_every_kernel(device: str, dtype: torch.dtype, cpu_kernels: bool = False) -> list[torch.Tensor]:
    """The output and gradients of a chain through every kernel."""
    generator, channels = torch.Generator().manual_seed(0), 67
    height = 4 + 3 * torch.get_num_threads()  # The CPU's panels need enough pixels for every thread.
    shapes = [
        (2, height, 21, channels),
        (channels,),
        (channels,),
        (2, channels, 2 * channels),
        (channels, channels, 3, 3),
    ]
    leaves = [(torch.randn(shape, generator=generator) / 8).to(device, dtype).requires_grad_() for shape in shapes]
    x, gain, bias, mixing, filters = leaves
    square, gates = filters[..., 0, 0], mixing[:, :3, :channels]
    offsets = torch.stack([cycle_offsets(channels, window) for window in ((1, 7), (3, 1))]).to(device)
    normed = functional.layer_norm(x, gain, bias, 1e-5)
    mixed = functional.shift_linear(normed, offsets, mixing, functional.shifted_means(normed, offsets).sum(1), x)
    mixed = functional.gated_sum([mixed, normed, x], gates)
    out = functional.norm_mlp(mixed, (gain, bias), (square, bias), (square, gain), 1e-5, add_input=True)
    if cpu_kernels:
        out = functional.conv3x3(out.permute(0, 3, 1, 2), filters, bias).permute(0, 2, 3, 1)
        out = functional.patch_conv(out, filters, bias, stride=1, padding=1)
        gate_layers = [(square, bias), (mixing[0].T, None)]
        layers = [(gain, bias), (square, gain), (square, None), (square.T, bias), *gate_layers]
        parameters = [tensor for layer in layers for tensor in layer]
        for fold in (False, True):
            if mixer.suits(out, parameters, backend_for(out)):
                out = mixer.norm_mixer(out, list(offsets), parameters, 1e-5, True, fold)(out)
            else:
                out = reference.norm_mixer(out, offsets, layers, 1e-5, True)
    return [out.detach(), *torch.autograd.grad(out.square().sum(), leaves)]


def _product_under_autocast() -> tuple[torch.Tensor, torch.Tensor]:
    """A product on bfloat16 panels and in float64, of numbers that bfloat16 holds exactly."""
    generator = torch.Generator().manual_seed(0)
    shapes = (99 * torch.get_num_threads(), 67), (1, 35, 67)
    x, weight = (torch.randint(-99, 99, shape, generator=generator).float() for shape in shapes)
    with torch.autocast("cpu"):
        return functional.shift_linear(x, None, weight, None), x.double() @ weight[0].double().T


def largest_error(device: str) -> float:
    """The worst error of the default float32 kernels against the float64 reference, relative to each result."""
    cpu_kernels = device == "cpu"  # A GPU has cuDNN's convolutions, and builds its mixers from the ops above.
    with backend(REFERENCE):
        expected = run_every_kernel("cpu", torch.float64, cpu_kernels)
    with backend(default_backend(device)[0]):
        found = run_every_kernel(device, torch.float32, cpu_kernels)
    pairs = list(zip(found, expected, strict=True))
    if default_backend(device)[0] == "cpp" and panels.size():
        pairs.append(_product_under_autocast())
    errors = [(a.cpu() - b).abs().max() / b.abs().max() for a, b in pairs]
    return float(torch.stack(errors).max())
