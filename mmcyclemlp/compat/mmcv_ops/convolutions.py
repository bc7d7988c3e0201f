"""Deformable and masked convolutions."""

import math
from typing import Any

import torch
import torch.nn.functional as F
import torchvision  # noqa: F401  It registers torch.ops.torchvision.
from torch import Tensor

from .common import wide

# mmcv's names for the settings that torchvision takes, in torchvision's order.
_PLAIN = ("dH", "dW", "padH", "padW", "dilationH", "dilationW", "group", "deformable_group")
_MODULATED = ("stride_h", "stride_w", "pad_h", "pad_w", "dilation_h", "dilation_w", "group", "deformable_group")


def _leading(maps: Tensor, output: Tensor) -> Tensor:
    """Offsets or masks at the output's size. DyHead passes larger ones, and mmcv reads each image's first values."""
    shape = (*maps.shape[:2], *output.shape[2:])
    if maps.shape[2:].numel() <= output.shape[2:].numel():
        return maps
    return maps.flatten(1)[:, : math.prod(shape[1:])].reshape(shape)


def _arguments(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor | None, bias: Tensor | None, settings: list[int]
) -> tuple:
    tensors = (
        x,
        weight,
        offset,
        x.new_zeros(len(x), 1) if mask is None else mask,
        x.new_zeros(len(weight)) if bias is None or not bias.numel() else bias,
    )
    return *(wide(tensor).contiguous() for tensor in tensors), *settings, mask is not None


def _gradients(grad: Tensor, arguments: tuple) -> tuple[Tensor, ...]:
    """Of the input, the weight, the offsets, the mask and the bias."""
    of_input, of_weight, of_offset, *others = torch.ops.torchvision._deform_conv2d_backward(wide(grad), *arguments)
    # A sample exactly one pixel before the map sits on a kink, as a new layer's padded ones all do. mmcv takes the
    # slope from outside, which is 0, and torchvision the one from inside.
    _, weight, offset, _, _, *settings = arguments
    shifts = offset.view(len(offset), -1, *weight.shape[2:], 2, *offset.shape[2:])
    starts = []
    for axis in (0, 1):
        stride, padding, dilation = settings[axis:6:2]
        taps, outputs = (torch.arange(tensor.shape[2 + axis], device=grad.device) for tensor in (weight, offset))
        starts.append(taps[:, None] * dilation + outputs * stride - padding)
    ys, xs = shifts.unbind(4)
    is_outside = (ys + starts[0][:, None, :, None] <= -1) | (xs + starts[1][:, None] <= -1)
    of_offset.view(shifts.shape).masked_fill_(is_outside.unsqueeze(4), 0)
    return of_input, of_weight, of_offset, *others


def _plain_gradients(grad: Tensor, x: Tensor, weight: Tensor, offset: Tensor, named: dict[str, Any]) -> tuple:
    return _gradients(grad, _arguments(x, weight, offset, None, None, [named[key] for key in _PLAIN]))


def deform_conv_forward(
    x: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_scratch: Tensor, **named: Any
) -> None:
    arguments = _arguments(x, weight, offset, None, None, [named[key] for key in _PLAIN])
    output.copy_(torch.ops.torchvision.deform_conv2d(*arguments))


def deform_conv_backward_input(
    x: Tensor,
    offset: Tensor,
    grad: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    scratch: Tensor,
    **named: Any,
) -> None:
    of_input, of_weight, of_offset, *_ = _plain_gradients(grad, x, weight, offset, named)
    grad_input.copy_(of_input)
    grad_offset.copy_(of_offset)
    # torchvision gives all gradients at once. mmcv asks for the weight's next, with this same scratch tensor.
    scratch.resize_(weight.shape).copy_(of_weight)


def deform_conv_backward_parameters(
    x: Tensor, offset: Tensor, grad: Tensor, grad_weight: Tensor, scratch: Tensor, _ones: Tensor, **named: Any
) -> None:
    # A weight's gradient does not depend on its values, so any tensor of its shape can stand in.
    found = scratch if scratch.numel() else _plain_gradients(grad, x, grad_weight, offset, named)[1]
    grad_weight.add_(found, alpha=named["scale"])


def modulated_deform_conv_forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    _columns: Tensor,
    **named: Any,
) -> None:
    settings = [named[key] for key in _MODULATED]
    arguments = _arguments(x, weight, _leading(offset, output), _leading(mask, output), bias, settings)
    output.copy_(torch.ops.torchvision.deform_conv2d(*arguments))


def modulated_deform_conv_backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    _columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad: Tensor,
    **named: Any,
) -> None:
    settings = [named[key] for key in _MODULATED]
    arguments = _arguments(x, weight, _leading(offset, grad), _leading(mask, grad), bias, settings)
    of_input, of_weight, *of_maps, of_bias = _gradients(grad, arguments)
    grad_input.copy_(of_input)
    grad_weight.copy_(of_weight)
    for target, found in zip((grad_offset, grad_mask), of_maps, strict=True):
        unread = target.shape[1:].numel() - found.shape[1:].numel()
        target.copy_(F.pad(found.flatten(1), (0, unread)).view(target.shape))
    if named["with_bias"]:
        grad_bias.copy_(of_bias)


def masked_im2col_forward(
    features: Tensor, ys: Tensor, xs: Tensor, columns: Tensor, kernel_h: int, kernel_w: int, pad_h: int, pad_w: int
) -> None:
    """One column for the window at each position (y, x)."""
    padded = F.pad(features[0], (pad_w, kernel_w, pad_h, kernel_h))
    windows = padded.unfold(1, kernel_h, 1).unfold(2, kernel_w, 1)
    columns.copy_(windows[:, ys, xs].movedim(1, -1).flatten(0, 2))


def masked_col2im_forward(columns: Tensor, ys: Tensor, xs: Tensor, output: Tensor, **_sizes: int) -> None:
    output[0, :, ys, xs] = columns.to(output.dtype)
