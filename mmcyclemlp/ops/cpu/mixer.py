"""Norm, mixer and residual as one kernel on panels. It saves no branch's output for backward."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import reference
from ..autograd import Fused
from ..reference import Layer, Mixer
from . import panels, taps
from .mixer_backward import MixerBackward

_library = torch.ops.mmcyclemlp_cpp


class _Settings(NamedTuple):
    taps: taps.MergedTaps
    eps: float
    add_input: bool
    fold: bool
    in_bfloat16: bool


def norm_mixer(
    x: Tensor, tensors: Sequence[Any], offsets: Sequence[Tensor | None], eps: float, add_input: bool, fold: bool
) -> Tensor:
    """``reference.norm_mixer``. ``tensors`` are the norm's weight and bias, and then ``Mixer.tensors()``."""
    settings = _Settings(taps.of_branches(offsets, x.shape[3]), eps, add_input, fold, panels.uses_bfloat16())
    return _MIXER.run(settings, x, tensors)


def _forward(settings: _Settings, x: Tensor, tensors: Sequence[Any], for_backward: bool) -> tuple[Tensor, list[Tensor]]:
    merged, eps, add_input, fold, in_bfloat16 = settings
    tables = [merged.table, merged.tap_indices] if fold else merged.branch_tables
    out, *saved = _library.panel_mixer.default(
        merged.offsets, tensors, eps, add_input, for_backward, fold, in_bfloat16, tables, x
    )
    return out, saved


def _named(settings: _Settings, tensors: Sequence[Any]) -> tuple[Layer, Mixer]:
    return Layer(*tensors[:2]), Mixer.from_tensors(tensors[2:], list(settings.taps.offsets))


def _backward(
    settings: _Settings, x: Tensor, tensors: Sequence[Any], saved: Sequence[Tensor], grad: Tensor, train_weights: bool
) -> list[Tensor | None]:
    with torch.inference_mode(False), torch.no_grad():  # Part of the work is autograd's.
        backward = MixerBackward(
            grad, settings.taps, *_named(settings, tensors), settings.fold, settings.in_bfloat16, *saved
        )
        return backward.gradients(x, settings.eps, settings.add_input, train_weights)


def _specification(settings: _Settings, x: Tensor, tensors: Sequence[Any]) -> Tensor:
    return reference.norm_mixer(x, *_named(settings, tensors), settings.eps, settings.add_input)


_MIXER = Fused(_forward, _backward, _specification)
