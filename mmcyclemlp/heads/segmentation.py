"""Streamlined subclasses of mmseg's parts. See ``streamline.py``."""

from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder, FCNHead, FPNHead, UPerHead
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss
from torch import Tensor

from ..models.layers.fusion import is_stock
from ..ops.fused import resized_scores
from .label_maps import label_maps


class RowCrossEntropyLoss(CrossEntropyLoss):
    """Takes channels-last scores as rows of pixels, where the stock loss would transpose them twice."""

    def forward(
        self, cls_score: Tensor, label: Tensor, weight: Tensor | None = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        plain = (
            not (self.use_sigmoid or self.use_mask or args or kwargs.get("reduction_override"))
            and self.reduction == "mean"
        )
        if plain and self.class_weight is not None and kwargs.get("avg_factor") is None:
            # mmseg's own sum fails on ignored pixels, which every padded crop has.
            counted = label[label != kwargs.get("ignore_index", -100)]
            kwargs["avg_factor"] = cls_score.new_tensor(self.class_weight, dtype=torch.float32)[counted].sum()
        if plain and cls_score.ndim == 4 and cls_score.is_contiguous(memory_format=torch.channels_last):
            cls_score, label = cls_score.permute(0, 2, 3, 1).flatten(0, 2), label.flatten()
            weight = None if weight is None else weight.flatten()
        return super().forward(cls_score, label, weight, *args, **kwargs)


class SmallScoresHead(BaseDecodeHead):
    """On the CPU, takes a plain cross entropy without enlarging the scores to the masks' size."""

    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: Any) -> dict[str, Tensor]:
        loss = self.loss_decode
        plain = is_stock(loss, RowCrossEntropyLoss) and not (loss.use_sigmoid or loss.use_mask)
        unweighted = plain and loss.reduction == "mean" and loss.class_weight is None and self.sampler is None
        if not (unweighted and self.ignore_index is not None and resized_scores.suits(seg_logits)):
            return super().loss_by_feat(seg_logits, batch_data_samples)
        labels = self._stack_batch_gt(batch_data_samples).squeeze(1)
        total, right = resized_scores.cross_entropy(seg_logits, labels, self.ignore_index, self.align_corners)
        counted, eps = int((labels != self.ignore_index).sum()), torch.finfo(torch.float32).eps
        return {
            loss.loss_name: loss.loss_weight * total / (counted + eps if loss.avg_non_ignore else labels.numel()),
            "acc_seg": 100 * (right[None] + eps) / (counted + eps),
        }


class SmallScoresFPNHead(SmallScoresHead, FPNHead):
    pass


class SmallScoresUPerHead(SmallScoresHead, UPerHead):
    pass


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
    CrossEntropyLoss: RowCrossEntropyLoss,
    FPNHead: SmallScoresFPNHead,
    UPerHead: SmallScoresUPerHead,
    FCNHead: SmallScoresFCNHead,
}
LEAN_OUTPUTS: dict[type, type] = {EncoderDecoder: LabelOnlySegmentor}
