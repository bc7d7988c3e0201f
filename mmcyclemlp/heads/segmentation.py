"""Faster subclasses of mmseg's parts. See ``speed_up.py``."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder, FCNHead, FPNHead, UPerHead
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.utils import Upsample
from torch import Tensor

from ..compat.segmenters import CountedCrossEntropyLoss
from ..compat.torch_internals import is_hooked, parts_unless_hooked
from ..ops import heads
from .label_maps import label_maps


class RowCrossEntropyLoss(CountedCrossEntropyLoss):
    """Takes channels-last scores as rows of pixels, where the stock loss would transpose them twice."""

    def forward(self, cls_score: Tensor, label: Tensor, weight: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        is_channels_last = cls_score.ndim == 4 and cls_score.is_contiguous(memory_format=torch.channels_last)
        if is_channels_last and self.is_plain_mean(args, kwargs):
            cls_score, label = cls_score.permute(0, 2, 3, 1).flatten(0, 2), label.flatten()
            weight = None if weight is None else weight.flatten()
        return super().forward(cls_score, label, weight, *args, **kwargs)


class SmallScoresHead(BaseDecodeHead):
    """On the CPU, takes a plain cross entropy without enlarging the scores to the masks' size."""

    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: Any) -> dict[str, Tensor]:
        loss = self.loss_decode
        is_ours = (
            type(loss) is RowCrossEntropyLoss and heads.can_resize_scores(seg_logits) and parts_unless_hooked(loss)
        )
        is_unweighted = is_ours and loss.is_plain_mean((), {}) and loss.class_weight is None and self.sampler is None
        if not is_unweighted or self.ignore_index is None:
            return super().loss_by_feat(seg_logits, batch_data_samples)
        labels = self._stack_batch_gt(batch_data_samples).squeeze(1)
        total, right = heads.cross_entropy(seg_logits, labels, self.ignore_index, self.align_corners)
        counted, eps = int((labels != self.ignore_index).sum()), torch.finfo(torch.float32).eps
        return {
            loss.loss_name: loss.loss_weight * total / (counted + eps if loss.avg_non_ignore else labels.numel()),
            "acc_seg": 100 * (right[None] + eps) / (counted + eps),
        }


class SmallScoresFPNHead(SmallScoresHead, FPNHead):
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """The coarser levels all end in the same doubling, which is linear. In inference, their sum is doubled once."""
        finest, *coarser = self.scale_heads
        is_plain = coarser and all(type(head[-1]) is Upsample for head in coarser)
        if not (is_plain and heads.is_inference(*inputs)) or any(map(is_hooked, self.scale_heads.modules())):
            return super().forward(inputs)
        levels = self._transform_inputs(inputs)
        halfway = [head[:-1](level) for head, level in zip(coarser, levels[1:], strict=True)]
        if len({part.shape for part in halfway}) == 1:
            halfway = [sum(halfway[1:], halfway[0])]
        total = finest(levels[0])
        for part in map(coarser[0][-1], halfway):
            if part.shape != total.shape:
                part = F.interpolate(part, total.shape[2:], mode="bilinear", align_corners=self.align_corners)
            total = total + part
        return self.cls_seg(total)


class SmallScoresUPerHead(SmallScoresHead, UPerHead):
    def psp_forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Pooling to one pixel loses the channels-last layout, which the large convolutions after it need."""
        out = super().psp_forward(inputs)
        is_channels_last = inputs[-1].is_contiguous(memory_format=torch.channels_last)
        return out.contiguous(memory_format=torch.channels_last) if is_channels_last else out


class SmallScoresFCNHead(SmallScoresHead, FCNHead):
    pass


class LabelOnlySegmentor(EncoderDecoder):
    """Predicts labels without returning every class's score for every pixel. See ``label_maps``."""

    def predict(self, inputs: Tensor, data_samples: Any = None) -> Any:
        if data_samples is None or self.out_channels == 1 or any(sample.get("flip") for sample in data_samples):
            return super().predict(inputs, data_samples)
        for sample, labels in zip(
            data_samples, label_maps(self, inputs, [s.metainfo for s in data_samples]), strict=True
        ):
            sample.pred_sem_seg = PixelData(data=labels[None])
        return data_samples


SUBCLASSES: dict[type, type] = {
    CountedCrossEntropyLoss: RowCrossEntropyLoss,
    FPNHead: SmallScoresFPNHead,
    UPerHead: SmallScoresUPerHead,
    FCNHead: SmallScoresFCNHead,
}
LEAN_OUTPUTS: dict[type, type] = {EncoderDecoder: LabelOnlySegmentor}
