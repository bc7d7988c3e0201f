"""Paste a mask head's (K, h, w) probabilities into their boxes, and run-length code them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..compat.detectors import paste_mask, paste_whole_masks
from ..data.detection.shapes import code_edges, code_patch

_PIXELS_AT_ONCE = 1 << 25


def code_from_boxes(
    masks: Tensor, boxes: Tensor, threshold: float, height: int, width: int
) -> Iterator[dict[str, Any]]:
    """For the CPU: only the pixels of each box are computed."""
    for mask, box in zip(masks, boxes, strict=True):
        if box[0] >= width + 1 or box[1] >= height + 1:  # Wholly in the padding.
            yield code_patch(np.zeros((0, 0), bool), 0, 0, height, width)
            continue
        patch, (rows, columns) = paste_mask(mask, box, height, width)
        yield code_patch((patch >= threshold).numpy(), int(rows.start), int(columns.start), height, width)


def code_on_device(masks: Tensor, boxes: Tensor, threshold: float, height: int, width: int) -> Iterator[dict[str, Any]]:
    """For a GPU: many whole masks at once, of which only the edges come to the host."""
    count = max(1, _PIXELS_AT_ONCE // (height * width))
    for start in range(0, len(masks), count):
        pasted = paste_whole_masks(masks[start : start + count], boxes[start : start + count], height, width)
        pixels = (pasted >= threshold).mT.flatten(1)
        owners, edges = pixels.diff(prepend=torch.zeros_like(pixels[:, :1])).nonzero().cpu().numpy().T
        for own in np.split(edges, np.searchsorted(owners, range(1, len(pixels)))):
            yield code_edges(own, height, width)
