"""RetinaNet and Mask R-CNN with decoding and NMS, in shapes that do not depend on the data.

Each image gives ``max_per_img`` rows, best first; unused rows score -1. No score threshold is applied:
dropping low rows afterwards gives what mmdet does.

Two runtimes may order near-equal scores differently, and all that follows would differ. So the self-check holds each
stage against mmdet's, on the inputs that the stage had in the exported graph.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.task_modules.coders.delta_xywh_bbox_coder import delta2bbox
from mmengine.structures import InstanceData
from torch import Tensor

from ..compat.detectors import mask_logits
from ..errors import InputError
from .graphs import Graph, relative_difference
from .operators import crops
from .suppression import Detections, is_right_choice, require_plain_nms, rows_of, suppress

_NO_LOGIT = -1e9


def _names(stage: str) -> list[str]:
    return [f"{stage}_{field}" for field in Detections._fields]


def _stage(found: Mapping[str, Tensor], names: Sequence[str]) -> Detections:
    return Detections(*(found[name] for name in names))


def _decode(coder: Any, priors: Tensor, deltas: Tensor, images: Tensor) -> Tensor:
    boxes = delta2bbox(priors.flatten(0, 1), deltas.flatten(0, 1), coder.means, coder.stds).reshape(
        deltas.shape[0], -1, 4
    )
    height, width = (torch.full((), side, dtype=boxes.dtype) for side in images.shape[2:])
    return torch.minimum(boxes.clamp_min(0), torch.stack([width, height, width, height]))


def _require_exportable(head: Any, is_final: bool) -> None:
    if not head.use_sigmoid_cls or head.test_cfg.get("nms_pre", 0) < 1:
        raise InputError(f"{type(head).__name__} exports with sigmoid scores and a positive nms_pre only")
    require_plain_nms(head.test_cfg, is_final)


def _by_anchor(maps: Tensor, width: int) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(maps.shape[0], -1, width)


def _anchor_candidates(head: Any, features: Sequence[Tensor], images: Tensor) -> tuple[Detections, Tensor, Tensor]:
    """Each level's ``nms_pre`` best pairs of an anchor and a class. Also their levels, and their anchors in those."""
    found, classes, count = [], head.cls_out_channels, head.test_cfg.nms_pre
    for level, (maps, deltas) in enumerate(zip(*head(features), strict=True)):
        priors = head.prior_generator.single_level_grid_priors(maps.shape[2:], level, device="cpu")
        logits = _by_anchor(maps, classes)
        # The best pairs are among the best anchors, which are far fewer to sort. A small map may have too few.
        best, anchors = F.pad(logits.amax(2), (0, count), value=_NO_LOGIT).topk(count)
        exists = best > _NO_LOGIT
        anchors = torch.where(exists, anchors, 0)
        scores, index = torch.where(exists[..., None], rows_of(logits, anchors).sigmoid(), -1).flatten(1).topk(count)
        anchors = anchors.gather(1, index // classes)
        boxes = _decode(head.bbox_coder, priors[anchors], rows_of(_by_anchor(deltas, 4), anchors), images)
        found.append((boxes, scores, index % classes, torch.full_like(index, level), anchors))
    boxes, scores, labels, levels, anchors = (torch.cat(parts, 1) for parts in zip(*found, strict=True))
    return Detections(boxes, scores, labels), levels, anchors


def _anchor_difference(head: Any, features: Any, size: Any, found: Detections, anchors: Tensor) -> float:
    """Against mmdet's scores and boxes for the same anchors, and against each level's best scores."""
    logits, deltas = head(features)
    priors = head.prior_generator.grid_priors([level.shape[2:] for level in logits], device="cpu")
    count, differences = head.test_cfg.nms_pre, []
    for level, image in itertools.product(range(len(priors)), range(len(anchors))):
        scores = _by_anchor(logits[level], head.cls_out_channels)[image].sigmoid()
        boxes = head.bbox_coder.decode(priors[level], _by_anchor(deltas[level], 4)[image], max_shape=size)
        rows = level * count + (found.scores[image, level * count :][:count] >= 0).nonzero()[:, 0]
        chosen, labels = anchors[image, rows], found.groups[image, rows]
        differences += [
            relative_difference(found.scores[image, rows], scores.flatten().topk(min(count, scores.numel())).values),
            relative_difference(found.scores[image, rows], scores[chosen, labels]),
            relative_difference(found.boxes[image, rows], boxes[chosen]),
        ]
    return max(differences)


class RetinaNetGraph(Graph):
    outputs = ("boxes", "scores", "labels")
    checked_outputs = (*_names("candidate"), "anchors", "chosen")

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        _require_exportable(model.bbox_head, is_final=True)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        head = self.model.bbox_head
        candidates, _, anchors = _anchor_candidates(head, self.model.extract_feat(images), images)
        detections, chosen = suppress(candidates, head.test_cfg)
        return *detections, *candidates, anchors, chosen

    def difference(self, images: Tensor, found: Mapping[str, Tensor]) -> float:
        head, candidates = self.model.bbox_head, _stage(found, _names("candidate"))
        if not is_right_choice(candidates, _stage(found, self.outputs), found["chosen"], head.test_cfg):
            return torch.inf
        return _anchor_difference(head, self.model.extract_feat(images), images.shape[2:], candidates, found["anchors"])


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


def _as_rois(boxes: Tensor) -> Tensor:
    return torch.cat([F.pad(image_boxes, (1, 0), value=image) for image, image_boxes in enumerate(boxes)])


class MaskRCNNGraph(Graph):
    outputs = ("boxes", "scores", "labels", "masks")
    checked_outputs = (*_names("region"), "anchors", *_names("proposal"), "proposed", *_names("candidate"), "chosen")

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        _require_exportable(model.rpn_head, is_final=False)
        require_plain_nms(model.roi_head.test_cfg)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features, rpn, roi = self.model.extract_feat(images), self.model.rpn_head, self.model.roi_head
        regions, levels, anchors = _anchor_candidates(rpn, features, images)
        regions = regions._replace(groups=levels)
        (proposals, objectness, proposal_levels), proposed = suppress(regions, rpn.test_cfg)

        batch, count, classes = images.shape[0], proposals.shape[1], roi.bbox_head.num_classes
        logits, deltas = roi.bbox_head(_crop(roi.bbox_roi_extractor, features, proposals))
        scores = torch.where(objectness[..., None] < 0, -1, logits.softmax(1)[:, :-1].reshape(batch, count, classes))
        deltas = deltas.reshape(batch, count, -1, 4).expand(-1, -1, classes, -1).flatten(2)
        boxes = _decode(roi.bbox_head.bbox_coder, proposals, deltas, images)
        labels = (torch.arange(count * classes) % classes).expand(batch, -1)
        candidates = Detections(boxes, scores.flatten(1), labels)
        found, chosen = suppress(candidates, roi.test_cfg)
        masks = self._own_masks(roi.mask_head(_crop(roi.mask_roi_extractor, features, found.boxes)), found.groups)
        return *found, masks, *regions, anchors, proposals, objectness, proposal_levels, proposed, *candidates, chosen

    def _own_masks(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(N, K, 28, 28): each detection's probabilities, for its class, over its box."""
        index = labels.reshape(-1, 1, 1, 1).clamp_max(logits.shape[1] - 1).expand(-1, 1, *logits.shape[2:])
        return logits.gather(1, index).sigmoid().reshape(*labels.shape, *logits.shape[2:])

    def _box_difference(self, features: Any, size: Any, proposals: Detections, candidates: Detections) -> float:
        metas = [{"img_shape": size}] * len(proposals.boxes)
        regions = [InstanceData(bboxes=boxes) for boxes in proposals.boxes]
        expected = self.model.roi_head.predict_bbox(features, metas, regions, rcnn_test_cfg=None)
        scores = torch.stack([image.scores[:, :-1] for image in expected])
        boxes = torch.stack([image.bboxes for image in expected]).unflatten(2, (-1, 4)).expand(*scores.shape, 4)
        is_used = proposals.scores >= 0
        pairs = (candidates.scores, scores), (candidates.boxes, boxes)
        return max(relative_difference(ours.view(theirs.shape)[is_used], theirs[is_used]) for ours, theirs in pairs)

    def difference(self, images: Tensor, found: Mapping[str, Tensor]) -> float:
        features, size = self.model.extract_feat(images), tuple(images.shape[2:])
        rpn, roi, final = self.model.rpn_head, self.model.roi_head, _stage(found, self.outputs[:3])
        regions, proposals, candidates = (_stage(found, _names(stage)) for stage in ("region", "proposal", "candidate"))
        are_proposals_right = is_right_choice(regions, proposals, found["proposed"], rpn.test_cfg)
        if not (are_proposals_right and is_right_choice(candidates, final, found["chosen"], roi.test_cfg)):
            return torch.inf
        masks = self._own_masks(mask_logits(roi, features, _as_rois(final.boxes)), final.groups)
        has_pixels = (final.scores >= 0) & ((final.boxes[..., 2:] - final.boxes[..., :2]).amin(2) > 0)
        return max(
            _anchor_difference(rpn, features, size, regions._replace(groups=0 * regions.groups), found["anchors"]),
            self._box_difference(features, size, proposals, candidates),
            relative_difference(found["masks"][has_pixels], masks[has_pixels]),
        )
