"""Label maps for images of any size, in bounded memory. Stock mmseg holds every class's score for every pixel."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor

MAX_WHOLE_PIXELS = 2048 * 1024
_WINDOW, _MARGIN = 1024, 128
_SCORES_AT_ONCE = 1 << 26


def _contenders(scores: Tensor) -> Tensor:
    """The classes that can win somewhere. A score that is enlarged, then resized, lies between its 3x3 sources."""
    floor = (-F.max_pool2d(-scores[None], 3, 1, 1)).amax(1, keepdim=True)
    return (~(F.max_pool2d(scores[None], 3, 1, 1) < floor)).any(3).any(2)[0].nonzero()[:, 0]


def _best_classes(scores: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """The argmax of (1, C, h, w) ``scores`` resized to ``size``. A large map goes one class at a time."""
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


def _windows(length: int) -> Iterator[tuple[slice, slice]]:
    """Overlapping windows along one axis, and the part of the axis that each decides."""
    step = length if length <= _WINDOW else _WINDOW - 2 * _MARGIN
    for start in range(0, length, step):
        first = max(0, min(start - _MARGIN, length - _WINDOW))
        yield slice(first, min(length, first + _WINDOW)), slice(start, min(length, start + step))


def _scores(model: Any, images: Tensor, metas: list[dict[str, Any]]) -> Iterator[tuple[Tensor, Tensor]]:
    """For each image, the classes that can win, and their scores at the input's size."""
    head = model.decode_head
    if model.test_cfg.get("mode", "whole") != "whole" or type(head).predict is not BaseDecodeHead.predict:
        for scores in model.inference(images, metas).split(1):
            yield torch.arange(scores.shape[1], device=scores.device), scores
        return
    for scores in model(images, mode="tensor").split(1):
        classes = _contenders(scores[0])
        few = scores[:, classes].contiguous(memory_format=torch.channels_last)
        yield classes, head.predict_by_feat(few, metas)


def label_maps(model: Any, images: Tensor, metas: list[dict[str, Any]]) -> Iterator[Tensor]:
    """The (H, W) labels of each normalised image of a batch, at its original size."""
    if images.shape[2] * images.shape[3] <= MAX_WHOLE_PIXELS:
        for (classes, scores), meta in zip(_scores(model, images, metas), metas, strict=True):
            left, right, top, bottom = meta.get("img_padding_size", (0, 0, 0, 0))
            scores = scores[..., top : scores.shape[2] - bottom, left : scores.shape[3] - right]
            yield classes[_best_classes(scores, tuple(meta["ori_shape"]), model.align_corners).int()]
        return
    for image, meta in zip(images, metas, strict=True):
        labels = torch.empty(image.shape[1:], dtype=torch.int16, device=image.device)
        for rows, kept_rows in _windows(image.shape[1]):
            for columns, kept_columns in _windows(image.shape[2]):
                window = image[None, :, rows, columns]
                found = _best_classes(
                    model(window, mode="tensor"), (window.shape[2], window.shape[3]), model.align_corners
                )
                kept = labels[kept_rows, kept_columns]
                kept.copy_(
                    found[kept_rows.start - rows.start :, kept_columns.start - columns.start :][
                        : kept.shape[0], : kept.shape[1]
                    ]
                )
        _, right, _, bottom = meta.get("img_padding_size", (0, 0, 0, 0))
        labels = labels[: labels.shape[0] - bottom, : labels.shape[1] - right]
        yield F.interpolate(labels[None, None].float(), tuple(meta["ori_shape"]), mode="nearest-exact")[0, 0].short()
