"""The ops of the GPU back end. ``reference.py`` specifies each."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import reference
from ..autograd import differentiate, is_beyond_kernels, is_plain
from ..folding import should_fold
from ..reference import Layer, Mixer
from . import kernels
from .kernels import Residual
from .mixer import MIXER, offset_table
from .mlp import MLP

SKIPS_DROPPED_SAMPLES = False  # The host would have to wait for the draw, so the kernels take it as `scales`.
patch_conv = reference.patch_conv


def norm_mixer(x: Tensor, norm: Layer, mixer: Mixer, eps: float, add_input: bool, scales: Any = None) -> Tensor:
    tensors, residual = [*norm, *mixer.tensors()], Residual(add_input, scales)
    return MIXER.run(x, tensors, eps, residual, offsets=offset_table(mixer), fold=should_fold(x, mixer))


def norm_mlp(x: Tensor, norm: Layer, mlp: Sequence[Layer], eps: float, add_input: bool, scales: Any = None) -> Tensor:
    return MLP.run(x, [*norm, *mlp[0], *mlp[1]], eps, Residual(add_input, scales))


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


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        ctx.eps = eps
        ctx.save_for_backward(x, weight, bias)
        return kernels.norm(x, Layer(weight, bias), eps, x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors

        def specification(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            return reference.layer_norm(x.to(weight.dtype), Layer(weight, bias), ctx.eps).to(x.dtype)

        if is_beyond_kernels(grad) or not is_plain(grad):
            return *differentiate(specification, [x, weight, bias], ctx.needs_input_grad[:3], grad), None
        return *kernels.norm_backward(grad.contiguous(), x, Layer(weight, bias), ctx.eps)[:3], None


def layer_norm(x: Tensor, layer: Any, eps: float) -> Tensor:
    return _LayerNorm.apply(x.contiguous(), *(tensor.contiguous() for tensor in layer), eps)


class _FocalLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, weights: Tensor, alpha: float, gamma: float) -> Tensor:
        ctx.settings = alpha, gamma
        ctx.save_for_backward(logits, labels, weights)
        return kernels.focal_loss(logits, labels, weights, alpha, gamma)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        logits, labels, weights = ctx.saved_tensors
        if is_beyond_kernels(grad) or not is_plain(grad):
            (found,) = differentiate(reference.focal_loss, [logits], [True], grad, labels, weights, *ctx.settings)
        else:
            found = kernels.focal_loss(logits, labels, weights, ctx.settings[0], ctx.settings[1], grad)
        return found, None, None, None, None


def focal_loss(logits: Tensor, labels: Tensor, weights: Tensor, alpha: float, gamma: float) -> Tensor:
    return _FocalLoss.apply(logits.contiguous(), labels.contiguous(), weights.contiguous(), float(alpha), float(gamma))
