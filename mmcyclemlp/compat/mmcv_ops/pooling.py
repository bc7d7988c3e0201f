"""Pooling over regions of interest: aligned, maximal and deformable."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
import torchvision  # noqa: F401  It registers torch.ops.torchvision.
from torch import Tensor

from .common import MissingOpError, fill_gradients, wide

_AVERAGE_POOLING = 1


def _roi_arguments(x: Tensor, rois: Tensor, named: dict[str, Any], *input_shape: int) -> tuple:
    """torchvision's arguments, from those that mmcv passes by name."""
    if named["pool_mode"] != _AVERAGE_POOLING:
        raise MissingOpError("roi_align with pool_mode='max'")
    x, sizes = wide(x), (named["aligned_height"], named["aligned_width"], *input_shape)
    return x, rois.to(x.dtype), named["spatial_scale"], *sizes, named["sampling_ratio"], named["aligned"]


def roi_align_forward(features: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **named: Any) -> None:
    output.copy_(torch.ops.torchvision.roi_align(*_roi_arguments(features, rois, named)))


def roi_align_backward(grad: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, grad_input: Tensor, **named: Any) -> None:
    grad_input.copy_(torch.ops.torchvision._roi_align_backward(*_roi_arguments(grad, rois, named, *grad_input.shape)))


def _bin_edges(start: Tensor, end: Tensor, bins: int, extent: int) -> tuple[Tensor, Tensor]:
    """The first and the last pixel of each RoI's bins along one axis. An empty bin ends before it starts."""
    edges = torch.arange(bins + 1, device=start.device) * ((end - start) / bins)[:, None] + start[:, None]
    first, last = edges[:, :-1].floor().clamp(0, extent), edges[:, 1:].ceil().clamp(0, extent) - 1
    return first, torch.where((end > start)[:, None], last, -1)


def roi_pool_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    # torchvision rounds a RoI's corners and mmcv does not, so each of mmcv's bins goes in as a RoI of its own.
    features = wide(features)
    image, x1, y1, x2, y2 = rois.to(features.dtype).unbind(1)
    top, bottom = _bin_edges(y1 * spatial_scale, (y2 + 1) * spatial_scale, pooled_height, features.shape[2])
    left, right = _bin_edges(x1 * spatial_scale, (x2 + 1) * spatial_scale, pooled_width, features.shape[3])
    corners = (image[:, None, None], left[:, None], top[..., None], right[:, None], bottom[..., None])
    bins = torch.stack(torch.broadcast_tensors(*corners), -1)
    is_empty = (bins[..., 3:] < bins[..., 1:3]).any(-1)[:, None]
    pooled = torch.ops.torchvision.roi_pool(features, bins.flatten(0, 2), 1.0, 1, 1)
    for target, found, if_empty in zip((output, argmax), pooled, (0, -1), strict=True):
        target.copy_(found.view(*bins.shape[:3], features.shape[1]).movedim(3, 1).masked_fill(is_empty, if_empty))


def roi_pool_backward(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    grad = wide(grad).contiguous()
    geometry = (spatial_scale, pooled_height, pooled_width, *grad_input.shape)
    grad_input.copy_(torch.ops.torchvision._roi_pool_backward(grad, rois.to(grad.dtype), argmax, *geometry))


def _lattice(width: int, height: int, like: Tensor) -> Tensor:
    """(height, width, 2) whole (x, y) positions."""
    axes = (torch.arange(count, dtype=like.dtype, device=like.device) for count in (width, height))
    return torch.stack(torch.meshgrid(*axes, indexing="xy"), -1)


def _deform_roi_pool(
    features: Tensor,
    offset: Tensor,
    rois: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    gamma: float,
) -> Tensor:
    """RoIAlign in which each bin moves by ``gamma * offset`` of its RoI's size."""
    rois = rois.to(features.dtype)
    extent = rois.new_tensor([features.shape[3], features.shape[2]])
    start, size = rois[:, 1:3] * spatial_scale - 0.5, (rois[:, 3:] - rois[:, 1:3]) * spatial_scale
    bin_size = size / rois.new_tensor([pooled_width, pooled_height])
    corners = start[:, None, None] + _lattice(pooled_width, pooled_height, rois) * bin_size[:, None, None]
    if offset.numel():
        corners = corners + gamma * size[:, None, None] * offset.movedim(1, -1)
    samples = torch.full_like(size, sampling_ratio) if sampling_ratio > 0 else bin_size.ceil()
    kinds = torch.cat([rois[:, :1], samples], 1).long()
    output = features.new_zeros(len(rois), features.shape[1], pooled_height, pooled_width)
    for kind in kinds[(samples > 0).all(1)].unique(dim=0):  # One call for RoIs of one image and number of samples.
        image, across, down = kind.tolist()
        chosen = (kinds == kind).all(1)
        fractions = (_lattice(across, down, rois).flatten(0, 1) + 0.5) / kind[1:]
        points = (corners[chosen][..., None, :] + fractions * bin_size[chosen][:, None, None, None]).flatten(0, 2)
        is_near = ((points >= -1) & (points <= extent)).all(-1)
        grid = (2 * points[None] + 1) / extent - 1
        values = F.grid_sample(features[image, None], grid, padding_mode="border", align_corners=False)[0]
        output[chosen] = (values * is_near).mean(-1).unflatten(1, (-1, pooled_height, pooled_width)).transpose(0, 1)
    return output


def deform_roi_pool_forward(features: Tensor, rois: Tensor, offset: Tensor, output: Tensor, **named: Any) -> None:
    output.copy_(_deform_roi_pool(wide(features), wide(offset), rois, **named))


def deform_roi_pool_backward(
    grad: Tensor, features: Tensor, rois: Tensor, offset: Tensor, grad_input: Tensor, grad_offset: Tensor, **named: Any
) -> None:
    pool = functools.partial(_deform_roi_pool, rois=rois, **named)
    fill_gradients(pool, (features, offset), grad, (grad_input, grad_offset))
