"""Keep a detector's geometry exact and its assignment small, on every device; and mmdet's private helpers."""

import copy
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads import BaseRoIExtractor, BBoxHead, FCNMaskHead
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask
from mmdet.models.task_modules import AssignResult, MaxIoUAssigner
from mmengine.utils import apply_to
from torch import Tensor, nn

_OVERLAPS_AT_ONCE = 1 << 23


def _in_float32(values: Any) -> Any:
    def is_half(value: Any) -> bool:
        return isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)

    return apply_to(values, is_half, Tensor.float)


def widen_outputs(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    return _in_float32(outputs)


def _widen_inputs(module: nn.Module, inputs: Any) -> Any:
    return _in_float32(inputs)


class ChunkedMaxIoUAssigner(MaxIoUAssigner):
    """Takes a few objects at a time. The stock assigner holds every object's overlap with every anchor, many times."""

    def assign(self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **kwargs: Any) -> Any:
        count = max(1, _OVERLAPS_AT_ONCE // max(1, len(pred_instances.priors)))
        if len(gt_instances.labels) <= count:
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        one_chunk = copy.copy(self)
        one_chunk.__class__ = _ChunkAssigner
        # An anchor goes to the last object that claims it as its best, or else to the one that it overlaps most.
        claims = torch.zeros(len(pred_instances.priors), dtype=torch.long, device=gt_instances.labels.device)
        indices, overlaps = claims.clone(), torch.full_like(claims, -2, dtype=torch.float32)
        for start in range(0, len(gt_instances.labels), count):
            chunk = slice(start, start + count)
            objects = type(gt_instances)(bboxes=gt_instances.bboxes[chunk], labels=gt_instances.labels[chunk])
            part = one_chunk.assign(pred_instances, objects, gt_instances_ignore, **kwargs)
            found = torch.where(part.gt_inds > 0, part.gt_inds + start, part.gt_inds)
            claims = torch.where(part.get_extra_property("claimed").to(claims.device), found, claims)
            indices = torch.where(part.max_overlaps > overlaps, found, indices)
            overlaps = torch.maximum(part.max_overlaps, overlaps)
        indices = torch.where(claims > 0, claims, indices)
        labels = torch.where(indices > 0, gt_instances.labels[indices.clamp_min(1) - 1], -1)
        return AssignResult(len(gt_instances.labels), indices, overlaps, labels)


class _ChunkAssigner(MaxIoUAssigner):
    """Also says which anchors an object claimed as its best."""

    def assign_wrt_overlaps(self, overlaps: Tensor, gt_labels: Tensor) -> Any:
        best, best_anchor = overlaps.max(1)
        claims = (best >= self.min_pos_iou) & self.match_low_quality
        if self.gt_max_assign_all:
            claimed = ((overlaps == best[:, None]) & claims[:, None]).any(0)
        else:
            claimed = torch.zeros_like(overlaps[0], dtype=torch.bool).index_fill_(0, best_anchor[claims], True)
        result = super().assign_wrt_overlaps(overlaps, gt_labels)
        result.set_extra_property("claimed", claimed)
        return result


def paste_mask(mask: Tensor, box: Tensor, height: int, width: int) -> tuple[Tensor, tuple[slice, slice]]:
    """A mask's probabilities over the pixels of its box, and the rows and columns of those in the image."""
    patch, place = _do_paste_mask(mask[None, None], box[None], height, width, skip_empty=True)
    return patch[0], place


def paste_whole_masks(masks: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """(K, height, width) probabilities. Unlike ``paste_mask``, it needs no box on the host."""
    return _do_paste_mask(masks[:, None], boxes, height, width, skip_empty=False)[0]


def mask_logits(roi_head: Any, features: Any, rois: Tensor) -> Tensor:
    return roi_head._mask_forward(features, rois)["mask_preds"]


def protect_geometry(model: nn.Module) -> None:
    """mmdet makes anchors, boxes and RoIs in the type of the maps. In bfloat16, their edges would snap to 8 pixels."""
    for module in model.modules():
        if isinstance(module, BaseDenseHead | BBoxHead | FCNMaskHead):
            module.register_forward_hook(widen_outputs)
        elif isinstance(module, BaseRoIExtractor):
            module.register_forward_pre_hook(_widen_inputs)
        assigners = [getattr(module, "assigner", None), getattr(module, "bbox_assigner", None)]
        for assigner in (one for found in assigners for one in (found if isinstance(found, list) else [found])):
            if type(assigner) is MaxIoUAssigner:
                assigner.__class__ = ChunkedMaxIoUAssigner
