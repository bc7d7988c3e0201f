"""Two operators with fixed output shapes, and the standard ONNX ops that they and GELU become."""

import math
from typing import Any

import torch
import torchvision
from onnxscript import opset18
from onnxscript.function_libs.torch_lib.ops.nn import aten_gelu
from torch import Tensor

OPSET = 18
op: Any = opset18


@torch.library.custom_op("mmcyclemlp::survivors", mutates_args=())
def survivors(boxes: Tensor, scores: Tensor, iou_threshold: float, limit: int) -> Tensor:
    """(N, K) ``scores``, with -1 for all but the best ``limit`` boxes of each image that NMS keeps."""
    out = torch.full_like(scores, -1)
    for image_boxes, image_scores, image_out in zip(boxes, scores, out, strict=True):
        best = torchvision.ops.nms(image_boxes, image_scores, iou_threshold)[:limit]
        image_out[best] = image_scores[best]
    return out


def _survivors(boxes: Any, scores: Any, iou_threshold: float, limit: int) -> Any:
    limits = op.Constant(value_ints=[limit]), op.Constant(value_floats=[iou_threshold])
    best = op.Gather(op.NonMaxSuppression(boxes, op.Unsqueeze(scores, [1]), *limits), [0, 2], axis=1)
    return op.ScatterND(op.Expand(op.Constant(value_float=-1.0), op.Shape(scores)), best, op.GatherND(scores, best))


@torch.library.custom_op("mmcyclemlp::crops", mutates_args=())
def crops(features: Tensor, boxes: Tensor, images: Tensor, size: int, scale: float, sampling_ratio: int) -> Tensor:
    """Aligned RoIAlign of (K, 4) ``boxes``, each in the image that ``images`` gives."""
    rois = torch.cat([images[:, None].to(boxes.dtype), boxes], 1)
    return torchvision.ops.roi_align(features, rois, size, scale, sampling_ratio, aligned=True)


def _crops(features: Any, boxes: Any, images: Any, size: int, scale: float, sampling_ratio: int) -> Any:
    return op.RoiAlign(
        features,
        boxes,
        images,
        output_height=size,
        output_width=size,
        spatial_scale=scale,
        sampling_ratio=sampling_ratio,
    )


def _gelu(x: Any, approximate: str = "none") -> Any:
    """In the order that ONNX Runtime fuses with the bias before it. It runs torch's order as five passes."""
    if approximate != "none":
        return aten_gelu(x, approximate)
    half, one, root = (op.Constant(value_float=value) for value in (0.5, 1.0, math.sqrt(2)))
    return op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, root)), one)), half)


survivors.register_fake(lambda boxes, scores, *_: torch.empty_like(scores))
crops.register_fake(
    lambda features, boxes, images, size, *_: features.new_empty(boxes.shape[0], features.shape[1], size, size)
)
TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.gelu.default: _gelu,
    torch.ops.mmcyclemlp.survivors.default: _survivors,
    torch.ops.mmcyclemlp.crops.default: _crops,
}
