"""The ops of the GPU back end. ``reference.py`` specifies each."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import reference
from ..autograd import Fused, is_beyond_kernels, is_plain, product_dtype
from ..folding import should_fold
from ..reference import Layer, Mixer
from . import kernels
from .halves import Settings
from .kernels import Residual
from .mixer import MIXER, offset_table
from .mlp import MLP

SKIPS_DROPPED_SAMPLES = False  # The host would have to wait for the draw, so the kernels take it as `scales`.
patch_conv = reference.patch_conv


def norm_mixer(x: Tensor, norm: Layer, mixer: Mixer, eps: float, add_input: bool, scales: Any = None) -> Tensor:
    dtype, residual = product_dtype(mixer.projection.weight), Residual(add_input, scales)
    settings = Settings(eps, dtype, residual, offset_table(mixer), should_fold(x, mixer))
    return MIXER.run(settings, x, [*norm, *mixer.tensors()])


def norm_mlp(x: Tensor, norm: Layer, mlp: Sequence[Layer], eps: float, add_input: bool, scales: Any = None) -> Tensor:
    settings = Settings(eps, product_dtype(mlp[0].weight), Residual(add_input, scales))
    return MLP.run(settings, x, [*norm, *mlp[0], *mlp[1]])


class _Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: Tensor) -> Tensor:
        ctx.save_for_backward(offsets)
        return kernels.spread(x.contiguous(), offsets.contiguous()[None], x.shape[3])[0].view(x.shape).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        is_ours = is_plain(grad) and not is_beyond_kernels(grad)
        return (shift if is_ours else reference.shift)(grad, -ctx.saved_tensors[0]), None


def shift(x: Tensor, offsets: Tensor) -> Tensor:
    fits_32_bits = x.shape[1:].numel() < 1 << 30
    return _Shift.apply(x, offsets) if fits_32_bits else reference.shift(x, offsets)


def linear(x: Tensor, layer: Layer, offsets: Tensor | None = None) -> Tensor:
    return F.linear(x if offsets is None else shift(x, offsets), *layer)


_LAYER_NORM = Fused(
    forward=lambda eps, x, norm, for_backward: (kernels.norm(x, Layer(*norm), eps, x.dtype), ()),
    backward=lambda eps, x, norm, saved, grad, train_weights: kernels.norm_backward(grad, x, Layer(*norm), eps)[:3],
    specification=lambda eps, x, norm: reference.layer_norm(x.to(norm[0].dtype), Layer(*norm), eps),
)


def layer_norm(x: Tensor, layer: Layer, eps: float) -> Tensor:
    return _LAYER_NORM.run(eps, x, layer)


def focal_loss(logits: Tensor, labels: Tensor, weights: Tensor, alpha: float, gamma: float) -> Tensor:
    def kernel(logits: Tensor, targets: Any, grad: Tensor | None = None) -> Tensor:
        return kernels.focal_loss(logits, targets[0], targets[1], float(alpha), float(gamma), grad)

    return Fused(
        forward=lambda _, logits, targets, for_backward: (kernel(logits, targets), ()),
        backward=lambda _, logits, targets, saved, grad, train_weights: (kernel(logits, targets, grad), None, None),
        specification=lambda _, logits, targets: reference.focal_loss(logits, targets[0], targets[1], alpha, gamma),
    ).run(None, logits, [labels, weights])
