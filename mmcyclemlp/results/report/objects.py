"""Count a detector's predictions: first to choose a score threshold, then at that threshold."""

import dataclasses
import pickle
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import hotcoco
import numpy as np
from hotcoco.primitives import bbox_iou, mask_iou

from ...data.labels import Labels
from .tally import Counts, Example

MATCHING_IOU = 0.5
THRESHOLDS = np.arange(1001) / 1000
_BYTES_IN_MEMORY = 1 << 24


@dataclass
class ScoreCounts:
    """For each of ``THRESHOLDS``, the right and the wrong detections whose scores reach it but not the next."""

    objects: int = 0
    right: np.ndarray = field(default_factory=lambda: np.zeros(len(THRESHOLDS), np.int64))
    wrong: np.ndarray = field(default_factory=lambda: np.zeros(len(THRESHOLDS), np.int64))

    def __add__(self, other: "ScoreCounts") -> "ScoreCounts":
        return ScoreCounts(self.objects + other.objects, self.right + other.right, self.wrong + other.wrong)

    def curves(self) -> dict[str, np.ndarray]:
        """Precision, recall and F1 of all classes together, at each threshold."""
        right, wrong = (counts[::-1].cumsum()[::-1] for counts in (self.right, self.wrong))
        with np.errstate(invalid="ignore"):
            return {
                "precision": right / (right + wrong),
                "recall": right / self.objects,
                "F1": 2 * right / (right + wrong + self.objects),
            }

    def best(self) -> tuple[float, float] | None:
        """The threshold with the best F1, and that F1. ``None`` if no detection is right."""
        if not self.right.any():
            return None
        f1 = self.curves()["F1"]
        first = int(f1.argmax())
        equals = int(np.cumprod(f1[first:] == f1[first]).sum())
        # The middle of a gap between two scores leaves the most room for other images.
        return float(THRESHOLDS[first + (equals - 1) // 2]), float(f1[first])


def _steps(scores: Any) -> np.ndarray:
    """The last threshold that each score reaches, compared in the scores' own precision as ``draw`` does."""
    return (np.searchsorted(THRESHOLDS.astype(scores.dtype), scores, "right") - 1).clip(0)


def _corner_and_size(boxes: Any) -> np.ndarray:
    boxes = boxes.astype(np.float64)
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _has_masks(example: Example) -> bool:
    return example.truth.masks is not None and example.found.masks is not None


def _overlapping(example: Example) -> list[tuple[int, int]]:
    """The (found, true) pairs that overlap enough, in COCO's order: by score, objects before crowds, then by IoU."""
    truth, found = example.truth, example.found
    assert found.scores is not None
    if _has_masks(example):
        overlaps = mask_iou(found.masks, truth.masks, example.crowds)  # type: ignore[arg-type]
    else:
        overlaps = bbox_iou(_corner_and_size(found.boxes), _corner_and_size(truth.boxes), example.crowds)
    rows, columns = np.nonzero(overlaps >= MATCHING_IOU)
    order = np.lexsort((-columns, -overlaps[rows, columns], example.crowds[columns], rows, -found.scores[rows]))
    return list(zip(rows[order].tolist(), columns[order].tolist(), strict=True))


def _match(example: Example, pairs: Sequence[tuple[int, int]], across_classes: bool = False) -> dict[int, int]:
    """The true object of each found one that has any. An object is taken once, and a crowd any number of times.

    With ``across_classes``, whatever is left over may then match an object of another class.
    """
    assert example.truth.labels is not None and example.found.labels is not None
    true_labels, labels, crowds = example.truth.labels.tolist(), example.found.labels.tolist(), example.crowds.tolist()
    candidates = [(found, true) for found, true in pairs if labels[found] == true_labels[true]]
    if across_classes:
        candidates += [(found, true) for found, true in pairs if not crowds[true]]
    matches: dict[int, int] = {}
    taken = set()
    for found, true in candidates:
        if found not in matches and (crowds[true] or true not in taken):
            matches[found] = true
            taken.add(true)
    return matches


def _annotations(image: int, labels: Labels, kind: str, **columns: Any) -> list[dict[str, Any]]:
    """COCO's records. Their areas only have to lie in the one range that is scored."""
    assert labels.labels is not None
    shapes = {"bbox": _corner_and_size(labels.boxes).tolist(), "category_id": labels.labels.tolist()}
    shapes |= {"segmentation": labels.masks} if kind == "segm" else {}
    fields = shapes | {name: np.asarray(values).tolist() for name, values in columns.items()}
    rows = zip(*fields.values(), strict=True)
    return [{"image_id": image, "area": 1, **dict(zip(fields, row, strict=True))} for row in rows]


class ObjectTally:
    """For detectors. The worst images have the most mistakes. With masks, objects match by those.

    The threshold is known only at the end, so the examples wait in a temporary file. ``caps`` are the detections of
    one class in an image that count for AP and for AP50.
    """

    def __init__(self, classes: Sequence[str], caps: Sequence[int]) -> None:
        self.scores = ScoreCounts()
        self._classes, self._caps = classes, list(caps)
        self._waiting = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._images = 0
        weakref.finalize(self, self._waiting.close)

    def add(self, example: Example) -> None:
        pairs = _overlapping(example)
        matches = _match(example, pairs)
        steps = _steps(example.found.scores)
        np.add.at(self.scores.right, steps[[found for found, true in matches.items() if not example.crowds[true]]], 1)
        np.add.at(self.scores.wrong, np.delete(steps, list(matches)), 1)
        self.scores.objects += int((~example.crowds).sum())
        # Or each image would carry a copy of all the names.
        nameless = {side: dataclasses.replace(getattr(example, side), classes=()) for side in ("truth", "found")}
        pickle.dump((dataclasses.replace(example, **nameless), pairs), self._waiting)
        self._images += 1

    def _examples(self) -> Iterator[tuple[Example, list[tuple[int, int]]]]:
        self._waiting.seek(0)
        for _ in range(self._images):
            example, pairs = pickle.load(self._waiting)
            example.truth.classes = example.found.classes = self._classes
            yield example, pairs

    def _evaluation(self, kind: str) -> Any:
        settings = hotcoco.Params(kind)
        settings.max_dets = self._caps
        settings.area_rng = [[0, 1e18]]
        settings.area_rng_lbl = ["all"]
        categories = [{"id": label, "name": str(label)} for label in range(len(self._classes))]
        return hotcoco.StreamingEval(categories, kind, params=settings)

    def counts(self, threshold: float) -> Counts:
        counts = Counts(self._images)
        for example, pairs in self._examples():
            counts.confusion.update(_judge(example, pairs, threshold))
            counts.keep_if_worst(example)
            truth, found, image = example.truth, example.found, example.index
            height, width = example.shape or (0, 0)
            for kind in ("bbox", "segm") if _has_masks(example) else ("bbox",):
                if kind not in counts.evaluations:
                    counts.evaluations[kind] = [self._evaluation(kind)]
                numbers = range(1, len(example.crowds) + 1)
                counts.evaluations[kind][0].update(
                    [{"id": image, "height": height, "width": width}],
                    _annotations(image, truth, kind, id=numbers, iscrowd=example.crowds.astype(int)),
                    _annotations(image, found, kind, score=found.scores),
                )
        return counts


def _judge(example: Example, pairs: Sequence[tuple[int, int]], threshold: float) -> Counter:
    """Give ``example`` its verdict at ``threshold``, and return its part of the confusion matrix."""
    truth, found = example.truth, example.found
    assert truth.labels is not None and found.labels is not None and found.scores is not None
    is_shown = found.scores >= threshold
    matches = _match(example, [pair for pair in pairs if is_shown[pair[0]]], across_classes=True)
    true_labels, labels = truth.labels.tolist(), found.labels.tolist()
    missed = set(np.flatnonzero(~example.crowds).tolist()) - set(matches.values())
    false = set(np.flatnonzero(is_shown).tolist()) - matches.keys()
    right = {i: true for i, true in matches.items() if labels[i] == true_labels[true]}
    mistakes = {"missed": len(missed), "false": len(false), "of the wrong class": len(matches) - len(right)}
    example.right = ([*right.values(), *np.flatnonzero(example.crowds).tolist()], list(right))
    example.badness = sum(mistakes.values())
    example.verdict = ", ".join(f"{count} {kind}" for kind, count in mistakes.items() if count)
    return Counter(
        [(true_labels[true], labels[i]) for i, true in matches.items() if not example.crowds[true]]
        + [(true_labels[true], None) for true in missed]
        + [(None, labels[i]) for i in false]
    )


def precisions(evaluations: Sequence[Any]) -> np.ndarray:
    """The (IoU, recall, class, cap) precisions of all processes' evaluations. NaN for a class without objects."""
    evaluation = hotcoco.StreamingEval.merge(evaluations).finalize()
    evaluation.accumulate()
    assert evaluation.eval is not None
    values = np.asarray(evaluation.eval["precision"])[:, :, :, 0]
    return np.where(values < 0, np.nan, values)
