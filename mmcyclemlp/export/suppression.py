"""NMS in shapes that do not depend on the data, and the check of its result."""

from typing import Any, NamedTuple

import torch
import torchvision
from torch import Tensor

from ..errors import InputError
from .operators import survivors

_TIED_OVERLAP = 1e-4


class Detections(NamedTuple):
    """(N, K, 4) ``boxes``, with (N, K) ``scores`` and ``groups``: classes, or levels. Unused rows score -1."""

    boxes: Tensor
    scores: Tensor
    groups: Tensor


def rows_of(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[2]))


def require_plain_nms(settings: Any, is_final: bool = True) -> None:
    unknown = settings.nms.keys() - {"type", "iou_threshold", "class_agnostic", "split_thr"}
    if settings.nms.get("type", "nms") != "nms" or unknown:
        raise InputError(f"ONNX has plain NMS only, not {dict(settings.nms)}")
    if is_final and settings.get("min_bbox_size", 0) > 0:
        raise InputError("min_bbox_size counts the original image's pixels, which a graph cannot know. Set it to 0.")


def _competing(candidates: Detections, settings: Any) -> tuple[Tensor, Tensor]:
    """The boxes, moved so that no two groups meet, and the scores of those that are large enough."""
    boxes, scores, groups = candidates
    if settings.get("min_bbox_size", -1) >= 0:
        scores = torch.where(((boxes[..., 2:] - boxes[..., :2]) > settings.min_bbox_size).all(2), scores, -1)
    if settings.nms.get("class_agnostic"):
        return boxes, scores
    return boxes + groups[..., None] * (boxes.amax((1, 2), keepdim=True) + 1), scores


def suppress(candidates: Detections, settings: Any) -> tuple[Detections, Tensor]:
    """The best ``max_per_img`` that NMS leaves within each group, and their rows among the candidates."""
    surviving = survivors(*_competing(candidates, settings), settings.nms.iou_threshold, settings.max_per_img)
    scores, index = surviving.topk(min(settings.max_per_img, surviving.shape[1]))
    return Detections(rows_of(candidates.boxes, index), scores, candidates.groups.gather(1, index)), index


def _is_greedy_choice(boxes: Tensor, scores: Tensor, chosen: Tensor, settings: Any) -> bool:
    """No two chosen boxes overlap. Each other one overlaps a chosen one that is as good, or comes after the limit."""
    overlaps = torchvision.ops.box_iou(boxes[chosen].double(), boxes.double()).nan_to_num(0)
    threshold, best = settings.nms.iou_threshold, scores[chosen]
    if (overlaps[:, chosen].triu(1) > threshold + _TIED_OVERLAP).any() or (best.diff() > 0).any():
        return False
    is_beaten = ((overlaps > threshold - _TIED_OVERLAP) & (best[:, None] >= scores)).any(0)
    is_late = scores <= best[-1] if len(chosen) == settings.max_per_img else scores < 0
    return bool((is_beaten | is_late).index_fill(0, chosen, True).all())


def is_right_choice(candidates: Detections, found: Detections, index: Tensor, settings: Any) -> bool:
    """Whether ``found`` is what NMS makes of ``candidates``, for some order of equal scores."""
    for image, (boxes, scores) in enumerate(zip(*_competing(candidates, settings), strict=True)):
        is_used = found.scores[image] >= 0
        chosen = index[image][is_used]
        expected = candidates.boxes[image][chosen], scores[chosen], candidates.groups[image][chosen]
        if not all(torch.equal(part[image][is_used], wanted) for part, wanted in zip(found, expected, strict=True)):
            return False
        if not _is_greedy_choice(boxes, scores, chosen, settings):
            return False
    return True
