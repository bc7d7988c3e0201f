"""RetinaNet and Mask R-CNN with decoding and NMS, in shapes that do not depend on the data.

Each image gives ``max_per_img`` rows, best first; unused rows score -1. No score threshold is applied:
dropping low rows afterwards gives what mmdet does.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.task_modules.coders.delta_xywh_bbox_coder import delta2bbox
from mmdet.structures import DetDataSample
from torch import Tensor

from ..compat.config import dicts_in
from ..compat.detectors import mask_logits
from ..errors import InputError
from .graphs import Graph, relative_difference
from .operators import crops, survivors

# Two runtimes may order near-equal scores differently, which changes a few of the weakest detections.
_MATCHED_SHARE = 0.9


def _rows(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[2]))


def _decode(coder: Any, priors: Tensor, deltas: Tensor, images: Tensor) -> Tensor:
    boxes = delta2bbox(priors.flatten(0, 1), deltas.flatten(0, 1), coder.means, coder.stds).reshape(
        deltas.shape[0], -1, 4
    )
    height, width = (torch.full((), side, dtype=boxes.dtype) for side in images.shape[2:])
    return torch.minimum(boxes.clamp_min(0), torch.stack([width, height, width, height]))


def _suppress(boxes: Tensor, scores: Tensor, groups: Tensor, settings: Any) -> tuple[Tensor, Tensor, Tensor]:
    """NMS within each group: the boxes, scores and groups of the best ``max_per_img``."""
    if settings.nms.get("type", "nms") != "nms":
        raise InputError(f"ONNX has plain NMS only, not {settings.nms.type}")
    if settings.get("min_bbox_size", -1) >= 0:
        scores = torch.where(((boxes[..., 2:] - boxes[..., :2]) > settings.min_bbox_size).all(2), scores, -1)
    apart = boxes + groups[..., None] * (boxes.amax((1, 2), keepdim=True) + 1)
    surviving = survivors(apart, scores, settings.nms.iou_threshold, settings.max_per_img)
    scores, index = surviving.topk(min(settings.max_per_img, surviving.shape[1]))
    return _rows(boxes, index), scores, groups.gather(1, index)


def _anchor_candidates(head: Any, features: Sequence[Tensor], images: Tensor, count: int) -> tuple[Tensor, ...]:
    """Boxes, scores, labels and levels of each level's ``count`` best anchor and class pairs."""
    found, classes = [], head.cls_out_channels
    for level, (logits, deltas) in enumerate(zip(*head(features), strict=True)):
        priors = head.prior_generator.single_level_grid_priors(logits.shape[2:], level, device="cpu")
        scores = logits.permute(0, 2, 3, 1).flatten(1).sigmoid()
        scores, index = F.pad(scores, (0, count), value=-1.0).topk(count)  # A small map may have too few.
        anchor = torch.where(scores < 0, 0, index // classes)
        deltas = _rows(deltas.permute(0, 2, 3, 1).reshape(images.shape[0], -1, 4), anchor)
        found.append(
            (
                _decode(head.bbox_coder, priors[anchor], deltas, images),
                scores,
                index % classes,
                torch.full_like(index, level),
            )
        )
    return tuple(torch.cat(parts, 1) for parts in zip(*found, strict=True))


class DetectorGraph(Graph):
    outputs: Sequence[str] = ("boxes", "scores", "labels")

    def _stock_detections(self, images: Tensor) -> list[Any]:
        size = tuple(images.shape[2:])
        meta = {"img_shape": size, "ori_shape": size, "batch_input_shape": size, "scale_factor": (1.0, 1.0)}
        for settings in dicts_in(self.model.test_cfg):  # So that there is something to compare on any input.
            if "score_thr" in settings:
                settings["score_thr"] = 0
        return [
            sample.pred_instances
            for sample in self.model.predict(images, [DetDataSample(metainfo=meta) for _ in images])
        ]

    def difference(self, images: Tensor, found: Sequence[Tensor]) -> float:
        """Against mmdet's own ``predict``: how far each detection is from the nearest one of its class."""
        worst = []
        for expected, boxes, scores, labels in zip(self._stock_detections(images), *found[:3], strict=True):
            apart = (expected.bboxes[:, None] - boxes).abs().amax(2) / max(images.shape[2:])
            apart = torch.maximum(apart, (expected.scores[:, None] - scores).abs() / expected.scores.max())
            nearest = torch.where(expected.labels[:, None] == labels, apart, 1).nan_to_num(1).amin(1)
            worst.append(float(nearest.quantile(_MATCHED_SHARE, interpolation="lower")))
        return max(worst)


class RetinaNetGraph(DetectorGraph):
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        head = self.model.bbox_head
        boxes, scores, labels, _ = _anchor_candidates(
            head, self.model.extract_feat(images), images, head.test_cfg.nms_pre
        )
        return _suppress(boxes, scores, labels, head.test_cfg)


def _crop(extractor: Any, features: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """RoIAlign of (N, K, 4) boxes, each on the pyramid level that suits its size."""
    images = torch.arange(boxes.shape[0])[:, None].expand(-1, boxes.shape[1]).flatten()
    boxes = boxes.flatten(0, 1)
    levels = extractor.map_roi_levels(F.pad(boxes, (1, 0)), len(extractor.roi_layers))
    parts = []
    for level, (layer, level_features) in enumerate(zip(extractor.roi_layers, features, strict=False)):
        here = (levels == level)[:, None]
        # Boxes of other levels shrink to a point, which costs next to nothing.
        cropped = crops(
            level_features, boxes * here, images, layer.output_size[0], layer.spatial_scale, layer.sampling_ratio
        )
        parts.append(torch.where(here[..., None, None], cropped, 0))
    return sum(parts[1:], parts[0])


class MaskRCNNGraph(DetectorGraph):
    outputs = ("boxes", "scores", "labels", "masks")

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features, rpn, roi = self.model.extract_feat(images), self.model.rpn_head, self.model.roi_head
        boxes, scores, _, levels = _anchor_candidates(rpn, features, images, rpn.test_cfg.nms_pre)
        proposals, objectness, _ = _suppress(boxes, scores, levels, rpn.test_cfg)

        batch, count, classes = images.shape[0], proposals.shape[1], roi.bbox_head.num_classes
        logits, deltas = roi.bbox_head(_crop(roi.bbox_roi_extractor, features, proposals))
        scores = torch.where(objectness[..., None] < 0, -1, logits.softmax(1)[:, :-1].reshape(batch, count, classes))
        deltas = deltas.reshape(batch, count, -1, 4).expand(-1, -1, classes, -1).flatten(2)
        boxes = _decode(roi.bbox_head.bbox_coder, proposals, deltas, images)
        labels = (torch.arange(count * classes) % classes).expand(batch, -1)
        boxes, scores, labels = _suppress(boxes, scores.flatten(1), labels, roi.test_cfg)
        return (
            boxes,
            scores,
            labels,
            self._own_masks(roi.mask_head(_crop(roi.mask_roi_extractor, features, boxes)), labels),
        )

    def _own_masks(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(N, K, 28, 28): each detection's probabilities, for its class, over its box."""
        index = labels.reshape(-1, 1, 1, 1).clamp_max(logits.shape[1] - 1).expand(-1, 1, *logits.shape[2:])
        return logits.gather(1, index).sigmoid().reshape(*labels.shape, *logits.shape[2:])

    def difference(self, images: Tensor, found: Sequence[Tensor]) -> float:
        boxes, scores, labels, masks = found
        rois = torch.cat([F.pad(image_boxes, (1, 0), value=image) for image, image_boxes in enumerate(boxes)])
        logits = mask_logits(self.model.roi_head, self.model.extract_feat(images), rois)
        real = (scores >= 0) & ((boxes[..., 2:] - boxes[..., :2]).amin(2) > 0)
        return max(
            super().difference(images, found), relative_difference(masks[real], self._own_masks(logits, labels)[real])
        )
