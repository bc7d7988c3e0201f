"""Norm, mixer and residual as one kernel on panels. It saves no branch's output for backward."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import reference
from ..autograd import differentiate, is_beyond_kernels, is_plain, is_recorded
from ..reference import Layer, Mixer
from . import panels, taps
from .mixer_backward import MixerBackward

_library = torch.ops.mmcyclemlp_cpp


class _Settings(NamedTuple):
    taps: taps.MergedTaps
    eps: float
    add_input: bool
    fold: bool


def norm_mixer(
    x: Tensor, tensors: Sequence[Any], offsets: Sequence[Tensor | None], eps: float, add_input: bool, fold: bool
) -> Tensor:
    """``reference.norm_mixer``. ``tensors`` are the norm's weight and bias, and then ``Mixer.tensors()``."""
    settings = _Settings(taps.of_branches(offsets, x.shape[3]), eps, add_input, fold)
    x, tensors = x.contiguous(), panels.dense(*tensors)
    if is_recorded(x, *tensors):
        return _NormMixer.apply(settings, x, *tensors)
    return _forward(settings, x, tensors, for_backward=False)[0]


def _forward(settings: _Settings, x: Tensor, tensors: Sequence[Any], for_backward: bool) -> Sequence[Tensor]:
    merged, eps, add_input, fold = settings
    tables = [merged.table, merged.tap_indices] if fold else merged.branch_tables
    in_bfloat16 = panels.in_bfloat16()
    return _library.panel_mixer.default(
        merged.offsets, tensors, eps, add_input, for_backward, fold, in_bfloat16, tables, x
    )


def _named(tensors: Sequence[Any], offsets: Tensor) -> tuple[Layer, Mixer]:
    return Layer(*tensors[:2]), Mixer.from_tensors(tensors[2:], list(offsets))


class _NormMixer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: _Settings, x: Tensor, *tensors: Tensor | None) -> Tensor:
        out, means, saved = _forward(settings, x, tensors, for_backward=True)
        ctx.settings = settings
        ctx.save_for_backward(means, saved, x, *tensors)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        merged, eps, add_input, fold = ctx.settings
        means, saved, x, *tensors = ctx.saved_tensors

        def specification(x: Tensor, *tensors: Tensor | None) -> Tensor:
            return reference.norm_mixer(x, *_named(tensors, merged.offsets), eps, add_input)

        if is_beyond_kernels(grad) or not is_plain(grad):
            return None, *differentiate(specification, [x, *tensors], ctx.needs_input_grad[1:], grad)
        # Part of the work is autograd's, in float32 like the forward pass.
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            backward = MixerBackward(grad.contiguous(), merged, *_named(tensors, merged.offsets), fold, means, saved)
            return None, *backward.gradients(x, eps, add_input, train_weights=any(ctx.needs_input_grad[4:]))
