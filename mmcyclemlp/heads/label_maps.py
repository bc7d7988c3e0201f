"""Label maps for images of any size, in bounded memory. Stock mmseg holds every class's score for every pixel."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor

from ..ops import heads

_SCORES_AT_ONCE = 1 << 26


def _contenders(scores: Tensor) -> Tensor:
    """The classes that can win somewhere. A score that is enlarged, then resized, lies between its 3x3 sources."""
    floor = (-F.max_pool2d(-scores[None], 3, 1, 1)).amax(1, keepdim=True)
    return (~(F.max_pool2d(scores[None], 3, 1, 1) < floor)).any(3).any(2)[0].nonzero()[:, 0]


def _on_kernel(scores: Tensor, steps: tuple[list, list], align_corners: bool) -> Tensor:
    """The argmax of (1, C, h, w) ``scores`` after each axis's ``steps``. See ``heads.resizing``."""
    axes = zip(scores.shape[2:], steps, strict=True)
    return heads.best_classes(scores, *(heads.resizing(*axis, align_corners) for axis in axes))[0]


def _best_classes(scores: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """The argmax of (1, C, h, w) ``scores`` resized to ``size``. A large map goes one class at a time."""
    if heads.can_resize_scores(scores):
        return _on_kernel(scores, ([size[0]], [size[1]]), align_corners)
    resize = functools.partial(F.interpolate, size=size, mode="bilinear", align_corners=align_corners)
    if scores.shape[1] * size[0] * size[1] <= _SCORES_AT_ONCE:
        return (scores if scores.shape[2:] == size else resize(scores)).max(1).indices[0]
    best = scores.new_full(size, -torch.inf)
    labels = torch.zeros(size, dtype=torch.int16, device=scores.device)
    for label in _contenders(scores[0]).tolist():
        value = resize(scores[:, label : label + 1].contiguous())[0, 0]
        labels.masked_fill_(value > best, label)
        torch.maximum(best, value, out=best)
    return labels


def _unpadded(scores: Tensor, meta: dict[str, Any]) -> tuple[slice, slice]:
    left, right, top, bottom = meta.get("img_padding_size", (0, 0, 0, 0))
    return slice(top, scores.shape[2] - bottom), slice(left, scores.shape[3] - right)


def label_maps(model: Any, images: Tensor, metas: list[dict[str, Any]]) -> Iterator[Tensor]:
    """The (H, W) labels of each normalised image of a batch, at its original size.

    Stock mmseg enlarges the scores to the input's size, crops the padding, and resizes them to the original's.
    """
    head, align_corners = model.decode_head, model.align_corners
    small = model.test_cfg.get("mode", "whole") == "whole" and type(head).predict is BaseDecodeHead.predict
    batch = model(images, mode="tensor") if small else model.inference(images, metas)
    for scores, meta in zip(batch.split(1), metas, strict=True):
        size, classes = tuple(meta["ori_shape"]), torch.arange(scores.shape[1], device=scores.device)
        if small and type(head).predict_by_feat is BaseDecodeHead.predict_by_feat and heads.can_resize_scores(scores):
            enlarged = head.predict_by_feat(scores[:, :1], metas)
            rows, columns = map(list, zip(enlarged.shape[2:], _unpadded(enlarged, meta), size, strict=False))
            yield _on_kernel(scores, (rows, columns), align_corners).long()
            continue
        if small:
            classes = _contenders(scores[0])
            scores = head.predict_by_feat(scores[:, classes].contiguous(memory_format=torch.channels_last), metas)
        yield classes[_best_classes(scores[(..., *_unpadded(scores, meta))], size, align_corners).int()]
