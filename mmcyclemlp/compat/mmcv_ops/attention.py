"""Weighted gathering: multi-scale deformable attention, CARAFE's upsampling, and PSANet's attention maps."""

import functools
import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import fill_gradients, wide

_COLLECT = 0


def _deformable_attention(value: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor, starts: Tensor) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch  # That module imports this one.

    sizes = shapes.tolist()
    levels = [
        value.narrow(1, start, rows * columns) for start, (rows, columns) in zip(starts.tolist(), sizes, strict=True)
    ]
    return multi_scale_deformable_attn_pytorch(torch.cat(levels, 1), sizes, locations, weights)


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    return _deformable_attention(wide(value), wide(locations), wide(weights), shapes, starts).to(value.dtype)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad: Tensor,
    *targets: Tensor,
    im2col_step: int,
) -> None:
    attend = functools.partial(_deformable_attention, shapes=shapes, starts=starts)
    fill_gradients(attend, (value, locations, weights), grad, targets)


def _reassemble(features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int) -> Tensor:
    """Each output pixel is its own weighted sum of the window around its source. No window is copied."""
    batch, channels, height, width = features.shape
    padded = F.pad(features, (kernel_size // 2,) * 4).unflatten(1, (group_size, -1))
    taps = masks.reshape(batch, group_size, 1, kernel_size**2, height, scale_factor, width, scale_factor).unbind(3)
    output = features.new_zeros(batch, group_size, channels // group_size, height, scale_factor, width, scale_factor)
    for tap, (y, x) in zip(taps, itertools.product(range(kernel_size), repeat=2), strict=True):
        output.addcmul_(padded[..., y : y + height, None, x : x + width, None], tap)
    return output.view(batch, channels, height * scale_factor, width * scale_factor)


def carafe_naive_forward(features: Tensor, masks: Tensor, output: Tensor, **named: int) -> None:
    output.copy_(_reassemble(wide(features), wide(masks), **named))


def carafe_naive_backward(grad: Tensor, features: Tensor, masks: Tensor, *targets: Tensor, **named: Any) -> None:
    fill_gradients(functools.partial(_reassemble, **named), (features, masks), grad, targets)


def carafe_forward(features: Tensor, masks: Tensor, saved_features: Tensor, *buffers: Tensor, **named: int) -> None:
    saved_features.copy_(features)  # The backward call gets this one, and not the features.
    carafe_naive_forward(features, masks, buffers[-1], **named)


def carafe_backward(grad: Tensor, saved_features: Tensor, masks: Tensor, *buffers: Tensor, **named: int) -> None:
    carafe_naive_backward(grad, saved_features, masks, *buffers[-2:], **named)


def _position_maps(masks: Tensor, psa_type: int, h_mask: int, w_mask: int, **named: Any) -> Tensor:
    """Turn each pixel's weights, which are centred on it, into weights for the map's own positions."""
    height, width = masks.shape[2:]
    rows, columns = (torch.arange(side, device=masks.device) for side in (height, width))
    # [other, own]: where another pixel lies in this one's window. What lies outside reads the padding.
    down = (rows[:, None] - rows + named["half_h_mask"]).clamp(-1, h_mask)
    across = (columns[:, None] - columns + named["half_w_mask"]).clamp(-1, w_mask)
    padded = F.pad(masks.unflatten(1, (h_mask, w_mask)), (0, 0, 0, 0, 0, 1, 0, 1))
    pairs = padded[:, down[:, None, :, None], across[None, :, None, :], rows[:, None], columns]
    return (pairs if psa_type == _COLLECT else pairs.permute(0, 3, 4, 1, 2)).flatten(1, 2)


def psamask_forward(masks: Tensor, output: Tensor, **named: Any) -> None:
    output.copy_(_position_maps(masks, **named))


def psamask_backward(grad: Tensor, grad_input: Tensor, **named: Any) -> None:
    # The op is linear, so any input of the right shape gives its gradient.
    fill_gradients(functools.partial(_position_maps, **named), (grad_input,), grad, (grad_input,))
