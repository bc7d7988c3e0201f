"""Overlaps of boxes, and the kinds of non-maximum suppression. With ``offset=1``, a box includes its far corner."""

import torch
import torchvision
from torch import Tensor

from .common import wide

_OVER_UNION = 0
_NAIVE, _LINEAR = 0, 1


def _overlaps(first: Tensor, second: Tensor, offset: int, over_union: bool = True) -> Tensor:
    """Of boxes whose leading axes broadcast: the shared area over the union's, or over the first's."""
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = (sides + offset).clamp_min(0).prod(-1)
    first_area, second_area = ((boxes[..., 2:] - boxes[..., :2] + offset).prod(-1) for boxes in (first, second))
    whole = first_area + second_area - shared if over_union else first_area
    return torch.where(shared > 0, shared / whole.clamp_min(offset), 0)


def bbox_overlaps(first: Tensor, second: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int) -> None:
    ious.copy_(_overlaps(wide(first if aligned else first[:, None]), wide(second), offset, mode == _OVER_UNION))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = wide(boxes)
    if offset:
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1)
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """The indices that are kept, best first. The first rows of ``dets`` get their boxes and lowered scores."""
    boxes, scores, indices = wide(boxes), wide(scores), torch.arange(len(boxes))
    kept: list[int] = []
    while len(indices):
        best = int(scores.argmax())
        dets[len(kept), :4] = boxes[best]
        dets[len(kept), 4] = scores[best]
        kept.append(int(indices[best]))
        overlaps = _overlaps(boxes[best], boxes, offset)
        if method in (_NAIVE, _LINEAR):
            scores = torch.where(overlaps < iou_threshold, scores, scores * (1 - overlaps) if method == _LINEAR else 0)
        else:
            scores = scores * torch.exp(-overlaps.square() / sigma)
        stays = scores >= min_score
        stays[best] = False
        boxes, scores, indices = boxes[stays], scores[stays], indices[stays]
    return torch.tensor(kept, dtype=torch.long)


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """Each box that NMS keeps, followed by those that it suppresses."""
    boxes, left = wide(dets[:, :4]), dets[:, 4].argsort(descending=True, stable=True)
    groups = []
    while len(left):
        joins = _overlaps(boxes[left[0]], boxes[left], 0) >= iou_threshold
        joins[0] = True
        groups.append(left[joins].tolist())
        left = left[~joins]
    return groups
