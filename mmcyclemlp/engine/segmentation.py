"""Streamlined subclasses of mmseg's parts. See ``streamline.py``."""

import functools
from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder
from mmseg.models.losses import CrossEntropyLoss
from torch import Tensor

from .chunked import chunked_sum, chunks_pay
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
        if plain and cls_score.ndim == 4 and cls_score.is_contiguous(memory_format=torch.channels_last):
            cls_score, label = cls_score.permute(0, 2, 3, 1).flatten(0, 2), label.flatten()
            weight = None if weight is None else weight.flatten()
            if (
                weight is None
                and self.class_weight is None
                and not self.avg_non_ignore
                and "avg_factor" not in kwargs
                and chunks_pay(cls_score)
            ):
                summed = functools.partial(super().forward, **{**kwargs, "reduction_override": "sum"})
                return chunked_sum(cls_score, lambda chunk, rows: summed(chunk, label[rows])) / len(label)
        return super().forward(cls_score, label, weight, *args, **kwargs)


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


SUBCLASSES: dict[type, type] = {CrossEntropyLoss: RowCrossEntropyLoss}
LEAN_OUTPUTS: dict[type, type] = {EncoderDecoder: LabelOnlySegmentor}
