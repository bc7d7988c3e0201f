"""Aligned RoIAlign of a channels-last float32 map on the CPU."""

from typing import Any

import torch
from torch import Tensor

from ...autograd import operator

_library = torch.ops.mmcyclemlp_cpp


@operator("roi_align")
def roi_align(x: Tensor, rois: Tensor, size: int, scale: float, sampling_ratio: int) -> Tensor:
    """(K, size, size, C) crops of an (N, H, W, C) map. A row of ``rois`` is an image's index and a box."""
    crops = x.new_zeros(len(rois), size, size, x.shape[3])
    _library.roi_align.default(x.contiguous(), rois.contiguous(), scale, sampling_ratio, crops)
    return crops


@operator("roi_align_backward")
def _input_grad(grad: Tensor, rois: Tensor, shape: list[int], scale: float, sampling_ratio: int) -> Tensor:
    out = grad.new_zeros(shape)
    _library.roi_align_backward.default(out, rois.contiguous(), scale, sampling_ratio, grad.contiguous())
    return out


def _setup(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, rois, _, *ctx.settings = inputs
    ctx.shape = list(x.shape)
    ctx.save_for_backward(rois)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _input_grad(grad, *ctx.saved_tensors, ctx.shape, *ctx.settings), None, None, None, None


roi_align.register_fake(lambda x, rois, size, *_: x.new_empty(rois.shape[0], size, size, x.shape[3]))
_input_grad.register_fake(lambda grad, rois, shape, *_: grad.new_empty(shape))
roi_align.register_autograd(_backward, setup_context=_setup)
