"""A report's numbers, as a table and as JSON."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..tables import format_table
from .objects import MATCHING_IOU, ScoreCounts, precisions
from .tally import Counts

UNITS = {"cls": "images", "det": "objects", "seg": "pixels"}
_SHAPES = {"bbox": "box", "segm": "mask"}


def _plain(value: Any, digits: int) -> Any:
    return None if math.isnan(value) else round(value.item(), digits)


class Report:
    """The ``columns`` have a value for each class: NaN where there is nothing to divide by.

    A detector's were counted at ``threshold``, and its ``curves`` are the (recall, class) precisions at IoU 0.5.
    """

    def __init__(
        self,
        task: str,
        classes: Sequence[str],
        counts: Counts,
        scores: ScoreCounts | None = None,
        threshold: float | None = None,
    ) -> None:
        self.task, self.classes, self.counts, self.scores, self.threshold = task, classes, counts, scores, threshold
        true, predicted, right = np.zeros((3, len(classes)), np.int64)
        for (row, column), count in counts.confusion.items():
            if row is not None:
                true[row] += count
            if column is not None:
                predicted[column] += count
            if row == column:
                right[row] += count
        self.columns: dict[str, np.ndarray] = {UNITS[task]: true}
        self.curves: dict[str, np.ndarray] = {}
        for kind, evaluations in counts.evaluations.items():
            values, shape = precisions(evaluations), _SHAPES[kind]
            self.curves[shape] = values[0, :, :, -1]
            self.columns[f"{shape} AP"] = values[..., 0].mean((0, 1))
            self.columns[f"{shape} AP50"] = self.curves[shape].mean(0)
        with np.errstate(invalid="ignore"):
            if task == "seg":
                self.columns["IoU"] = right / (true + predicted - right)
            self.columns["precision"] = right / predicted
            self.columns["recall"] = right / true
            self.columns["F1"] = 2 * right / (true + predicted)

    def _name(self, label: int | None) -> str | None:
        return None if label is None else self.classes[label]

    def _rows(self, digits: int) -> list[dict[str, Any]]:
        return [
            {"label": label, "class": name}
            | {title: _plain(values[label], digits) for title, values in self.columns.items()}
            for label, name in enumerate(self.classes)
        ]

    def text(self) -> str:
        """The table for each class, without those that are neither in the data nor predicted."""

        def cell(value: Any) -> Any:
            return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else value

        rows = [[cell(value) for value in row.values()] for row in self._rows(3) if row["F1"] is not None]
        lines = [format_table(["#", "class", *self.columns], rows)]
        if absent := len(self.classes) - len(rows):
            lines.append(f"Left out: {absent} of {len(self.classes)} classes, neither in these images nor predicted.")
        if self.scores is not None:
            best = self.scores.best()
            lines.append(
                f"Precision, recall and F1 count scores from {self.threshold:g}, at IoU {MATCHING_IOU}. "
                + (
                    f"F1 over all objects is best from {best[0]:g}: {best[1]:.3f}."
                    if best
                    else "No detection is right."
                )
            )
        return "\n".join(lines)

    def content(self) -> dict[str, Any]:
        """For ``report.json``."""
        content: dict[str, Any] = {"task": self.task, "images": self.counts.images}
        if self.scores is not None:
            threshold, f1 = self.scores.best() or (None, 0.0)
            content |= {"threshold": self.threshold, "best_threshold": threshold, "best_f1": round(f1, 4)}
        cells = sorted(self.counts.confusion.items(), key=lambda cell: (-cell[1], str(cell[0])))
        return content | {
            "classes": self._rows(4),
            "confusion": [
                {"truth": self._name(row), "predicted": self._name(column), "count": count}
                for (row, column), count in cells
            ],
            "worst": [{"index": example.index, "file_name": example.path} for example in self.counts.worst],
        }
