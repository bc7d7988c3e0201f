"""The part of ``mmcv._ext`` that RetinaNet and Mask R-CNN call, on torchvision's prebuilt ops.

The signatures are mmcv's. Results go into tensors that the caller allocates.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

_AVERAGE_POOLING = 1


def _needs_full_mmcv(what: str) -> NoReturn:
    raise NotImplementedError(
        f"{what} needs mmcv's compiled ops, which this mmcv lacks. mmcyclemlp provides only nms, roi_align "
        "(average pooling) and sigmoid_focal_loss. Install a full mmcv built for your torch: "
        "`MMCV_WITH_OPS=1 pip install --force-reinstall --no-deps --no-build-isolation --no-binary :all: onedl-mmcv`."
    )


def __getattr__(name: str) -> Callable[..., NoReturn]:
    # mmcv checks at import that each of its ops exists, so a missing one can only fail when called.
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _needs_full_mmcv(f"The op {name!r}")


def _wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = _wide(boxes)
    if offset:  # The far corner is then a pixel of the box.
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1)
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), iou_threshold)


def _roi_arguments(x: Tensor, rois: Tensor, named: dict[str, Any], *input_shape: int) -> tuple:
    """torchvision's arguments, from those that mmcv passes by name."""
    if named["pool_mode"] != _AVERAGE_POOLING:
        _needs_full_mmcv("roi_align with pool_mode='max'")
    x, sizes = _wide(x), (named["aligned_height"], named["aligned_width"], *input_shape)
    return x, rois.to(x.dtype), named["spatial_scale"], *sizes, named["sampling_ratio"], named["aligned"]


def roi_align_forward(features: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **named: Any) -> None:
    output.copy_(torch.ops.torchvision.roi_align(*_roi_arguments(features, rois, named)))


def roi_align_backward(grad: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, grad_input: Tensor, **named: Any) -> None:
    grad_input.copy_(torch.ops.torchvision._roi_align_backward(*_roi_arguments(grad, rois, named, *grad_input.shape)))


def _focal_terms(logits: Tensor, target: Tensor, weight: Tensor, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """The sign that makes a large logit the right answer, the signed logits, and each term's factor."""
    logits = _wide(logits)
    positive = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    factor = torch.where(positive, logits.new_full((), alpha), logits.new_full((), 1 - alpha))
    if weight.numel():
        # mmcv scales a row by the weight of its target class. Background rows have none, so they get 1.
        factor = factor * F.pad(weight, (0, 1), value=1.0)[target, None]
    sign = 2 * positive.to(logits.dtype) - 1
    return sign, sign * logits, factor


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    _, margin, factor = _focal_terms(logits, target, weight, alpha)
    if output.dtype != margin.dtype:
        # mmcv allocates the output in the logits' type, where the sum over all anchors overflows.
        output.data = torch.empty_like(margin)
    output.copy_(-factor * torch.sigmoid(-margin) ** gamma * F.logsigmoid(margin))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    sign, margin, factor = _focal_terms(logits, target, weight, alpha)
    if grad_input.dtype != margin.dtype:
        # Easy negatives would round to zero before mmcv multiplies by the (scaled) upstream gradient.
        grad_input.data = torch.empty_like(margin)
    miss = torch.sigmoid(-margin)
    grad_input.copy_(sign * factor * miss**gamma * (gamma * torch.sigmoid(margin) * F.logsigmoid(margin) - miss))
