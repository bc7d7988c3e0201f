"""Turn one image's outputs of an exported graph into ``Labels``, in the image's own pixels."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from ..data.detection.shapes import code_patch
from ..data.labels import Labels
from .metadata import Metadata
from .steps import Sample

Outputs = Mapping[str, np.ndarray]
_MASK_THRESHOLD, _BINARY_THRESHOLD = 0.5, 0.3  # The defaults of mmdet and mmseg.


def classes_of(outputs: Outputs, metadata: Metadata, count: int) -> Labels:
    best = np.argsort(-outputs["scores"], kind="stable")[:count]
    return Labels(metadata.classes, best, outputs["scores"][best])


def _stretching(start: float, stop: float, length: int, cells: int) -> tuple[int, np.ndarray]:
    """The first pixel of a box's side, and the (pixels, cells) weights that stretch a mask over it."""
    pixels = np.arange(max(0, int(start) - 1), min(length, int(np.ceil(stop)) + 1), dtype=np.float32)
    position = (pixels + 0.5 - start) / max(stop - start, 1e-6) * cells - 0.5
    return max(0, int(start) - 1), np.maximum(0, 1 - np.abs(position[:, None] - np.arange(cells, dtype=np.float32)))


def _pasted(mask: np.ndarray, box: np.ndarray, height: int, width: int, threshold: float) -> dict[str, Any]:
    top, rows = _stretching(box[1], box[3], height, mask.shape[0])
    left, columns = _stretching(box[0], box[2], width, mask.shape[1])
    return code_patch(rows @ mask @ columns.T >= threshold, top, left, height, width)


def objects_of(outputs: Outputs, metadata: Metadata, sample: Sample) -> Labels:
    height, width = sample["ori_shape"]
    corner = np.array([width, height, width, height], np.float32)
    with_padding = outputs["boxes"] * (corner / np.tile(sample["img_shape"][::-1], 2).astype(np.float32))
    boxes = np.minimum(with_padding, corner)  # The graph cannot tell the image from its padding.
    is_found = (outputs["scores"] > (metadata.score_threshold or 0)) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    found = Labels(metadata.classes, outputs["labels"][is_found], outputs["scores"][is_found], boxes[is_found])
    if "masks" in outputs:
        threshold = metadata.mask_threshold or _MASK_THRESHOLD
        covers = zip(outputs["masks"][is_found], with_padding[is_found], strict=True)
        found.masks = [_pasted(mask, box, height, width, threshold) for mask, box in covers]
    return found


def _contenders(logits: np.ndarray) -> list[int]:
    """The classes that can win somewhere. A resized score lies between those of its 3x3 sources."""
    window, floor = np.ones((3, 3), np.uint8), np.full(logits.shape[1:], -np.inf, np.float32)
    for scores in logits:
        np.maximum(floor, cv2.erode(scores, window), out=floor)
    lowest = cv2.erode(floor, window)
    return [label for label, scores in enumerate(logits) if not (scores < lowest).all()]


def label_map_of(outputs: Outputs, metadata: Metadata, sample: Sample) -> Labels:
    """One class at a time, so that memory does not grow with their number."""
    logits = outputs["logits"] if "logits" in outputs else outputs["coarse_logits"]
    if len(logits) == 1:  # One score for two classes. The background wins up to the threshold.
        threshold = metadata.mask_threshold or _BINARY_THRESHOLD
        logits = np.concatenate([np.full_like(logits, np.log(threshold / (1 - threshold))), logits])
    (height, width), (seen_height, seen_width) = sample["ori_shape"], sample["img_shape"]
    best = np.full((height, width), -np.inf, np.float32)
    label_map = np.zeros((height, width), np.uint8 if len(logits) <= 256 else np.uint16)
    for label in _contenders(logits):
        enlarged = cv2.resize(logits[label], sample["inputs"].shape[:0:-1])
        scores = cv2.resize(enlarged[:seen_height, :seen_width], (width, height))
        np.maximum(label_map, (scores > best) * label_map.dtype.type(label), out=label_map)  # Labels only rise.
        np.maximum(best, scores, out=best)
    return Labels(metadata.classes, label_map=label_map)
