"""Norm, mixer and residual as one step, for float32 on panels. It keeps no branch's output for backward."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..cpp import panels, taps
from ..cpp.mixer_backward import MixerBackward
from .rules import differentiate, is_beyond_kernels, is_cast, is_plain, is_recorded

# The backward pass has a matrix for each image. On smaller maps, that costs more than its product.
_MAX_CHANNELS_PER_PIXEL = 16
_library = torch.ops.mmcyclemlp_cpp


def suits(x: Tensor, parameters: Sequence[Tensor | None], backend: str) -> bool:
    """Whether ``norm_mixer`` can take these arguments, and is the fastest way."""
    batch, height, width, channels = x.shape
    return (
        is_plain(x, *parameters)
        and not is_cast(x, *parameters)
        and panels.suit(backend, batch * height * width, x, *parameters)
        and (_MAX_CHANNELS_PER_PIXEL * height * width >= channels or not is_recorded(x, *parameters))
    )


def norm_mixer(
    x: Tensor, offsets: Sequence[Tensor | None], parameters: Sequence[Any], eps: float, add_input: bool, fold: bool
) -> panels.Step:
    """``reference.norm_mixer``, as a function of a contiguous input like ``x``.

    It takes each branch's offsets, if it has any, and each layer's weight and bias in turn.
    """
    settings, tensors = (taps.branch_columns(offsets, x.shape[3]), eps, add_input, fold), panels.dense(*parameters)
    if is_recorded(x, *tensors):
        return lambda x: _NormMixer.apply(settings, x, *tensors)
    forward = _forward(settings, False, tensors)
    return lambda x: forward(x)[0]


def _forward(settings: tuple, keep: bool, parameters: Sequence[Tensor | None]) -> Callable[[Tensor], Sequence[Tensor]]:
    columns, eps, add_input, fold = settings
    tables = [columns.taps, columns.places] if fold else columns.branch_taps
    arguments = columns.offsets, parameters, eps, add_input, keep, fold, panels.are_rounded(), tables
    return functools.partial(_library.panel_mixer.default, *arguments)


def _layers(parameters: Sequence[Any]) -> list[reference.Layer]:
    return list(zip(parameters[::2], parameters[1::2], strict=True))


class _NormMixer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple, x: Tensor, *parameters: Tensor | None) -> Tensor:
        out, means, kept = _forward(settings, True, parameters)(x)
        ctx.settings = settings
        ctx.save_for_backward(means, kept, x, *parameters)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (columns, eps, add_input, fold), (means, kept, x, *parameters) = ctx.settings, ctx.saved_tensors

        def specification(x: Tensor, *parameters: Tensor | None) -> Tensor:
            return reference.norm_mixer(x, columns.offsets, _layers(parameters), eps, add_input)

        if is_beyond_kernels(grad) or not is_plain(grad):
            return None, *differentiate(specification, [x, *parameters], ctx.needs_input_grad[1:], grad)
        # Part of the work is autograd's, in float32 like the forward pass.
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            backward = MixerBackward(grad.contiguous(), columns, _layers(parameters), fold, means, kept)
            return None, *backward.gradients(x, eps, add_input, train_weights=any(ctx.needs_input_grad[4:]))
