"""Compare a back end with the float64 reference, on the device and in the type that it is about to run."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from . import reference
from .offsets import cycle_offsets
from .reference import Layer, Mixer

_CHANNELS = 64  # That of most first stages, so the compiled kernels serve again.
# Rounding stays below these, also in TF32. A wrong kernel misses them by far.
_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-2, torch.float16: 2e-2, torch.bfloat16: 1e-1}


def _half(ops: Any, half: Any, x: Tensor, norm: Layer, layers: Any, scales: Tensor | None) -> Tensor:
    """With drop path's ``scales``, which only a back end that skips no sample takes itself."""
    if scales is None:
        return half(x, norm, layers, 1e-5, True)
    if getattr(ops, "SKIPS_DROPPED_SAMPLES", True):
        return x + half(x, norm, layers, 1e-5, False) * scales.view(-1, 1, 1, 1)
    return half(x, norm, layers, 1e-5, True, scales)


def run_blocks(ops: Any, device: str | torch.device, dtype: torch.dtype, images: int) -> list[Tensor]:
    """The output and gradients of two blocks: one on a map that folds, and one on a map too small to."""
    generator, channels = torch.Generator().manual_seed(0), _CHANNELS
    is_mixed = dtype in (torch.float16, torch.bfloat16)
    leaves = []

    def leaf(*shape: int, deviation: float) -> Tensor:
        values = deviation * torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        leaves.append(values.to(device, torch.float32 if is_mixed else dtype).requires_grad_())
        return leaves[-1]

    def layer(outputs: int, *inputs: int) -> Layer:
        return Layer(leaf(outputs, *inputs, deviation=torch.Size(inputs).numel() ** -0.5), leaf(outputs, deviation=0.3))

    x, norm = leaf(images, 11, 13, channels, deviation=1), layer(channels)
    offsets: list[Any] = [cycle_offsets(channels, window).to(device) for window in ((1, 7), (3, 1))]
    projection, *branches = (layer(channels, channels) for _ in range(4))
    mixer = Mixer(projection, branches, [layer(16, channels), layer(3 * channels, 16)], [*offsets, None])
    mlp, conv = [layer(4 * channels, channels), layer(channels, 4 * channels)], layer(channels, channels, 3, 3)
    with torch.autocast(torch.device(device).type, dtype if is_mixed else None, enabled=is_mixed):
        x = x.to(dtype)
        for scales in (torch.linspace(0, 2, images).to(x), None):
            x = _half(ops, ops.norm_mixer, x, norm, mixer, scales)
            x = _half(ops, ops.norm_mlp, x, norm, mlp, scales)
            x = ops.layer_norm(ops.patch_conv(x, conv, 2, 1), norm, 1e-5)
    upstream = torch.randn(x.shape, generator=generator, dtype=torch.float32, device="cpu").to(x)
    logits, labels = leaf(300, 80, deviation=3), torch.arange(300, device=device) % 81
    loss = getattr(ops, "focal_loss", reference.focal_loss)(logits, labels, (labels % 3).to(logits), 0.25, 2)
    with torch.autograd.set_multithreading_enabled(False):  # Autograd's thread for the device may be waiting for us.
        return [x.detach(), loss.detach(), *torch.autograd.grad([x, loss], leaves, [upstream, torch.ones_like(loss)])]


def largest_error(ops: Any, device: str | torch.device, dtype: torch.dtype, images: int = 5) -> float:
    """The worst error among the results of ``run_blocks``, relative to each. It may be NaN."""
    pairs = zip(
        run_blocks(ops, device, dtype, images), run_blocks(reference, "cpu", torch.float64, images), strict=True
    )
    return float(torch.stack([(found.cpu() - exact).norm() / exact.norm() for found, exact in pairs]).max())


def require_agreement(ops: Any, device: torch.device, dtype: torch.dtype) -> None:
    index = -1 if device.type != "cuda" else torch.cuda.current_device() if device.index is None else device.index

    def on_device() -> float:
        if index >= 0:  # A new thread starts on GPU 0.
            torch.cuda.set_device(index)
        return largest_error(ops, device, dtype)

    with ThreadPoolExecutor(1) as pool:  # It has none of the caller's modes, such as no_grad or checkpointing.
        error = pool.submit(on_device).result()
    if not error < _TOLERANCES[dtype]:
        raise RuntimeError(f"in {dtype}, the kernels differ from the reference by {error:.1e}")
