"""Count a classifier's or a segmenter's predictions as they come, keeping only the worst images."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from hotcoco.metrics import pixel_confusion

from ...data.labels import Labels

WORST_IMAGES = 12
PICTURE_SIDE = 480


@dataclass
class Example:
    """One image of a data set, with its ``shape`` (height, width) as the model saw it.

    ``crowds`` marks the true objects that are crowds. ``right`` has the indices of the true and of the found objects
    that match.
    """

    index: int
    path: str | None
    shape: tuple[int, ...] | None
    truth: Labels
    found: Labels
    crowds: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    right: tuple[Sequence[int], Sequence[int]] = ((), ())
    badness: float = 0
    verdict: str = ""


@dataclass
class Counts:
    """What a process has counted. ``confusion`` is by (true, predicted) label, where ``None`` is the background."""

    images: int = 0
    confusion: Counter[tuple[int | None, int | None]] = field(default_factory=Counter)
    worst: list[Example] = field(default_factory=list)
    evaluations: dict[str, list[Any]] = field(default_factory=dict)

    def keep_if_worst(self, example: Example) -> None:
        if example.badness > 0:
            self.worst = sorted([*self.worst, example], key=lambda kept: (-kept.badness, kept.index))[:WORST_IMAGES]

    @classmethod
    def merged(cls, parts: Sequence["Counts"]) -> "Counts":
        total = cls(sum(part.images for part in parts))
        for part in parts:
            total.confusion.update(part.confusion)
            for example in part.worst:
                total.keep_if_worst(example)
            for kind, evaluations in part.evaluations.items():
                total.evaluations.setdefault(kind, []).extend(evaluations)
        return total


class ImageTally:
    """For classifiers. The worst images are the most confident mistakes."""

    def __init__(self) -> None:
        self._counts = Counts()

    def add(self, example: Example) -> None:
        assert example.truth.labels is not None
        assert example.found.labels is not None and example.found.scores is not None
        truth, guess = int(example.truth.labels[0]), int(example.found.labels[0])
        self._counts.images += 1
        self._counts.confusion[truth, guess] += 1
        if truth != guess:
            self._counts.keep_if_worst(dataclasses.replace(example, badness=float(example.found.scores[0])))

    def counts(self) -> Counts:
        return self._counts


def _shrunk(labels: Labels) -> Labels:
    assert labels.label_map is not None
    scale = min(1, PICTURE_SIDE / max(labels.label_map.shape))
    size = [max(1, round(side * scale)) for side in labels.label_map.shape[::-1]]
    return Labels(labels.classes, label_map=cv2.resize(labels.label_map, size, interpolation=cv2.INTER_NEAREST_EXACT))


class PixelTally:
    """For segmenters. The worst images have the largest share of wrong pixels."""

    def __init__(self, class_count: int, ignored: int) -> None:
        self._counts, self._ignored = Counts(), ignored
        self._matrix = np.zeros((class_count, class_count), np.uint64)

    def add(self, example: Example) -> None:
        truth, found, count = example.truth.label_map, example.found.label_map, len(self._matrix)
        assert truth is not None and found is not None
        unlabelled = np.iinfo(np.uint16).max
        known = truth.astype(np.uint16)
        known[(truth == self._ignored) | (known >= count)] = unlabelled
        matrix = pixel_confusion(known, found, count, ignore_index=unlabelled)
        self._matrix += matrix
        self._counts.images += 1
        wrong = float(matrix.sum() - matrix.trace()) / max(1, int(matrix.sum()))
        small = {"truth": _shrunk(Labels(example.truth.classes, label_map=known)), "found": _shrunk(example.found)}
        verdict = f"{wrong:.1%} of pixels wrong"
        self._counts.keep_if_worst(dataclasses.replace(example, **small, badness=wrong, verdict=verdict))  # type: ignore[arg-type]

    def counts(self) -> Counts:
        cells = np.argwhere(self._matrix).tolist()
        self._counts.confusion = Counter({(row, column): int(self._matrix[row, column]) for row, column in cells})
        return self._counts
