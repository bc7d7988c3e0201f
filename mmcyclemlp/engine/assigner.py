"""Which anchors learn which object."""

from typing import Any

import torch
from mmdet.models.task_modules import AssignResult, BaseAssigner
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

_OBJECTS_AT_ONCE = 64  # Bounds the memory of a crowded image.
_NEARNESS_WEIGHT = 0.1  # Small beside the overlap. It orders the anchors that a small or thin object overlaps alike.


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


class BestAnchorsAssigner(BaseAssigner):
    """Gives each object up to ``count`` anchors: of those centred on it, the ones that overlap it most.

    A threshold on the overlap starves small and elongated objects, and ATSS skips one that lies between the anchors'
    centres. Here each has at least its nearest anchor, so one square anchor at each place serves every shape.
    """

    def __init__(self, count: int = 9) -> None:
        self.count = count

    def _choices(self, boxes: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """(objects, count) anchor indices, best first, and the merit of each: minus infinity if it is off the box."""
        across, down = (_centres(boxes).T[:, :, None] - _centres(anchors).T[:, None]).abs()
        widths, heights = (boxes[:, 2:] - boxes[:, :2]).T[:, :, None]
        anchor_sides = anchors[:, 2] - anchors[:, 0]
        distances = torch.hypot(across, down)
        overlaps = bbox_overlaps(boxes, anchors)
        merits = overlaps * (1 - _NEARNESS_WEIGHT * distances / (distances + anchor_sides))
        is_on_box = (across < widths / 2) & (down < heights / 2)
        is_on_box |= distances == distances.amin(1, keepdim=True)
        merits, indices = merits.masked_fill(~is_on_box, -torch.inf).topk(min(self.count, len(anchors)))
        return indices, merits

    def assign(self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **_: Any) -> AssignResult:
        anchors, boxes = pred_instances.priors, gt_instances.bboxes
        owners = anchors.new_zeros(len(anchors), dtype=torch.long)  # Objects count from 1, and 0 is the background.
        if len(boxes):
            parts = [self._choices(part, anchors) for part in boxes.split(_OBJECTS_AT_ONCE)]
            indices, merits = (torch.cat(values) for values in zip(*parts, strict=True))
            # An anchor goes to the object that ranks it highest, so a large object cannot take a small one's only one.
            claims = merits - torch.arange(merits.shape[1], device=merits.device)
            strongest = claims.new_full((len(anchors),), -torch.inf)
            strongest.scatter_reduce_(0, indices.flatten(), claims.flatten(), "amax")
            wins = (claims == strongest[indices]) & claims.isfinite()
            numbers = torch.arange(1, len(boxes) + 1, device=boxes.device)[:, None] * wins
            owners.scatter_reduce_(0, indices.flatten(), numbers.flatten(), "amax")
        labels = torch.cat([owners.new_full((1,), -1), gt_instances.labels])[owners]
        return AssignResult(len(boxes), owners, None, labels)
