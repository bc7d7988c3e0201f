"""Faster subclasses of mmdet's parts. See ``speed_up.py``."""

from collections.abc import Sequence
from typing import Any

import torch
from mmcv.ops import RoIAlign
from mmdet.models import FCNMaskHead, FocalLoss, RetinaHead
from torch import Tensor

from ..compat.detectors import widen_outputs
from ..compat.torch_internals import is_hooked
from ..ops import heads
from .convolutions import run_tower
from .masks import code_from_boxes, code_on_device

_ROUNDING_MARGIN = 1 - 1e-6  # The stock head may round a sigmoid the other way.


class CandidatesRetinaHead(RetinaHead):
    """On the CPU, computes boxes and scores only where a logit is high enough to become a candidate."""

    def _has_candidates(self, logits: Tensor) -> Tensor:
        """(N, H, W): the places of all anchors that pass the score threshold and are among their level's best."""
        best = logits.permute(0, 2, 3, 1).amax(3).float().sigmoid()
        floor, count = best.new_tensor(self.test_cfg.get("score_thr", 0)), self.test_cfg.get("nms_pre", -1)
        if 0 < count < best[0].numel():
            floor = best.flatten(1).topk(count).values[:, -1, None, None].maximum(floor)
        return ~(best < floor * _ROUNDING_MARGIN)

    def predict(self, x: Sequence[Tensor], batch_data_samples: Any, rescale: bool = False) -> list[Any]:
        is_sigmoid = self.use_sigmoid_cls and not getattr(self.loss_cls, "custom_cls_channels", False)
        is_ours = heads.has_kernels(x[0]) and heads.is_inference(*x) and not is_hooked(self, widen_outputs)
        if not (is_sigmoid and is_ours):
            return super().predict(x, batch_data_samples, rescale)
        logits = run_tower([*self.cls_convs, self.retina_cls], x)
        wanted = [self._has_candidates(level) for level in logits]
        deltas = run_tower([*self.reg_convs, self.retina_reg], x, wanted)
        priors = self.prior_generator.grid_priors([level.shape[2:] for level in logits], device="cpu")
        results = []
        for image, sample in enumerate(batch_data_samples):
            places = [mask[image].flatten().nonzero()[:, 0] for mask in wanted]
            # Those places stand in one column, as a map of their own.
            columns = [
                [level[image].flatten(1).T[at].T[..., None].float() for level, at in zip(maps, places, strict=True)]
                for maps in (logits, deltas)
            ]
            anchors = [
                level[(at[:, None] * self.num_base_priors + torch.arange(self.num_base_priors)).flatten()]
                for level, at in zip(priors, places, strict=True)
            ]
            no_factors = [None] * len(places)
            results.append(self._predict_by_feat_single(*columns, no_factors, anchors, sample.metainfo, None, rescale))
        return results


class ChannelsLastMaskHead(FCNMaskHead):
    """On the CPU, takes its crops channels last, as our 3x3 convolution does."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.contiguous(memory_format=torch.channels_last) if heads.has_kernels(x) else x)


class RunLengthMaskHead(ChannelsLastMaskHead):
    """Returns run-length codes. The stock head brings an image-sized array for each mask to the host."""

    def _predict_by_feat_single(
        self,
        mask_preds: Tensor,
        bboxes: Tensor,
        labels: Tensor,
        img_meta: dict[str, Any],
        rcnn_test_cfg: Any,
        rescale: bool = False,
        activate_map: bool = False,
    ) -> Any:
        threshold = rcnn_test_cfg.mask_thr_binary
        if not rescale or activate_map or threshold <= 0:
            return super()._predict_by_feat_single(
                mask_preds, bboxes, labels, img_meta, rcnn_test_cfg, rescale, activate_map
            )
        height, width = img_meta["ori_shape"][:2]
        bboxes /= bboxes.new_tensor(img_meta["scale_factor"]).repeat(2)  # In place: the stock head does so too.
        logits = mask_preds[:, 0] if self.class_agnostic else mask_preds[range(len(labels)), labels]
        code = code_from_boxes if logits.is_cpu else code_on_device
        return list(code(logits.float().sigmoid(), bboxes.float(), threshold, height, width))


class ChannelsLastRoIAlign(RoIAlign):
    """Runs our kernel on the CPU, in the setting that mmdet's extractors use."""

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        height, width = self.output_size
        if not (self.aligned and self.pool_mode == "avg" and height == width) or not heads.has_kernels(input):
            return super().forward(input, rois)
        crops = heads.roi_align(
            input.permute(0, 2, 3, 1).float(), rois.float(), height, self.spatial_scale, self.sampling_ratio
        )
        return crops.permute(0, 3, 1, 2).to(input.dtype)


class LeanFocalLoss(FocalLoss):
    """One kernel each way on a GPU. On the CPU, the stock loss on a few anchors at a time."""

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: Any = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        stock = super().forward
        averages = (reduction_override or self.reduction) == "mean" and avg_factor is not None
        if averages and weight is not None and weight.shape == target.shape == pred.shape[:1]:
            if heads.can_sum_focal_loss(pred) and not (self.activated or weight.requires_grad):
                total = heads.focal_loss(pred, target, weight, self.alpha, self.gamma)
                return total * (self.loss_weight / (avg_factor + torch.finfo(torch.float32).eps))
            if heads.can_chunk(pred):
                return heads.chunked_sum(pred, lambda x, rows: stock(x, target[rows], weight[rows], avg_factor, "mean"))
        return stock(pred, target, weight, avg_factor, reduction_override)


SUBCLASSES: dict[type, type] = {
    RetinaHead: CandidatesRetinaHead,
    RoIAlign: ChannelsLastRoIAlign,
    FCNMaskHead: ChannelsLastMaskHead,
    FocalLoss: LeanFocalLoss,
}
LEAN_OUTPUTS: dict[type, type] = {FCNMaskHead: RunLengthMaskHead}
