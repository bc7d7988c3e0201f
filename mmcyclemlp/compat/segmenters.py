"""mmseg's cross entropy with class weights fails on ignored pixels, which every padded crop has."""

from typing import Any

import torch
from mmseg.models.losses import CrossEntropyLoss
from torch import Tensor


class CountedCrossEntropyLoss(CrossEntropyLoss):
    """Averages over the weights of the pixels that count."""

    def is_plain_mean(self, args: tuple, kwargs: dict[str, Any]) -> bool:
        is_softmax = not (self.use_sigmoid or self.use_mask)
        return is_softmax and self.reduction == "mean" and not (args or kwargs.get("reduction_override"))

    def forward(self, cls_score: Tensor, label: Tensor, weight: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        if self.is_plain_mean(args, kwargs) and self.class_weight is not None and kwargs.get("avg_factor") is None:
            counted = label[label != kwargs.get("ignore_index", -100)]
            kwargs["avg_factor"] = cls_score.new_tensor(self.class_weight, dtype=torch.float32)[counted].sum()
        return super().forward(cls_score, label, weight, *args, **kwargs)
