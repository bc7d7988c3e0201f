"""The confusion matrix and the precision-recall curves."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from ..figures import plain_style, rendered
from ..fonts import drawable
from .objects import MATCHING_IOU, THRESHOLDS
from .summary import UNITS, Report

_NAMED_IN_MATRIX = 24
_NAMED_CURVES = 10
_OVERVIEW_CELLS = 300
_LONGEST_NAME = 26
_BACKGROUND, _OTHERS = "(background)", "(other classes)"


def _most_confused(report: Report) -> list[int]:
    """The classes to name: all that occur or, of too many, those of the commonest mistakes."""
    cells = sorted(report.counts.confusion.items(), key=lambda cell: (cell[0][0] == cell[0][1], -cell[1], str(cell[0])))
    labels = dict.fromkeys(label for pair, _ in cells for label in pair if label is not None)
    return sorted(list(labels)[:_NAMED_IN_MATRIX])


def _short(count: int) -> str:
    """At most four letters."""
    for unit, letter in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= 0.9995 * unit:
            return f"{count / unit:.{int(count < 9.95 * unit)}f}{letter}"
    return str(count)


def _row_shares(matrix: np.ndarray) -> np.ndarray:
    return matrix / matrix.sum(1, keepdims=True).clip(1)


def _plot_named_matrix(panel: Any, report: Report, labels: list[int], names: list[str]) -> Any:
    places: dict[int | None, int] = {label: place for place, label in enumerate(labels)}
    if report.task == "det":
        places[None] = len(names) - 1
    matrix = np.zeros((len(names), len(names)), np.int64)
    for (row, column), count in report.counts.confusion.items():
        matrix[places.get(row, len(labels)), places.get(column, len(labels))] += count
    shares = _row_shares(matrix)
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.55 else "black"
        size = 8 if len(names) > 8 else 10
        panel.text(column, row, _short(matrix[row, column]), ha="center", va="center", color=colour, fontsize=size)
    panel.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    panel.set_yticks(range(len(names)), names)
    panel.set(xlabel="predicted", ylabel="truth")
    return panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)


def _plot_overview(panel: Any, report: Report) -> None:
    """Every class, by its number. Of very many, neighbours share a cell."""
    count = len(report.classes)
    group = -(-count // _OVERVIEW_CELLS)
    matrix = np.zeros((-(-count // group),) * 2)
    totals = np.bincount(np.arange(count) // group, report.columns[UNITS[report.task]])
    for (row, column), amount in report.counts.confusion.items():
        if row is not None and column is not None:
            matrix[row // group, column // group] += amount
    edges = (-0.5, len(matrix) * group - 0.5)
    shares = matrix / totals[:, None].clip(1)
    panel.imshow(shares, cmap="Blues", vmin=0, vmax=1, extent=(*edges, *edges[::-1]), interpolation="nearest")
    panel.set(title=f"All {count} classes", xlabel="predicted (class number)", ylabel="truth (class number)")


def plot_confusion(report: Report) -> Image.Image:
    """Counts, shaded by their share of the row. With many classes: the most confused, and all of them beside that."""
    labels = _most_confused(report)
    has_others = len(labels) < np.isfinite(report.columns["F1"]).sum()
    names = [drawable(report.classes[label], label, _LONGEST_NAME) for label in labels]
    names += [_OTHERS] * int(has_others) + [_BACKGROUND] * (report.task == "det")
    names = names or [_OTHERS]  # Every pixel was unlabelled.
    title = UNITS[report.task].capitalize()
    title += f", at scores from {report.threshold:g} and IoU {MATCHING_IOU}" if report.task == "det" else ""
    title += f": the {len(labels)} classes of the commonest mistakes" if has_others else ""
    # Inches. A layout engine would draw every number twice to find these.
    side, margin = max(4.0, 0.36 * len(names)), 0.6 + 0.09 * max(map(len, names))
    below, overview = 0.25 + 0.75 * margin, 7.0 * has_others
    width, height = margin + side + 1.2 + overview, below + side + 0.5
    with plain_style(names):
        figure = Figure((width, height))

        def panel(left: float, across: float, down: float) -> Any:
            return figure.add_axes((left / width, (below + side - down) / height, across / width, down / height))

        named = panel(margin, side, side)
        named.set_title(title, fontsize=11)
        image = _plot_named_matrix(named, report, labels, names)
        figure.colorbar(image, panel(margin + side + 0.2, 0.15, side), label="share of the row")
        if has_others:
            _plot_overview(panel(width - overview + 0.7, 6, 6), report)
        return rendered(figure)


def _plot_classes(panel: Any, report: Report, shape: str, names: dict[int, str]) -> None:
    curves, average = report.curves[shape], report.columns[f"{shape} AP50"]
    recall, present = np.linspace(0, 1, len(curves)), np.flatnonzero(np.isfinite(average))
    lines, texts = [], []
    if len(present):
        lines += panel.plot(recall, curves[:, present].mean(1), color="black", linewidth=3, zorder=3)
        texts.append(f"{average[present].mean():.3f}  mean of {len(present)}")
    for label, name in names.items():
        lines += panel.plot(recall, curves[:, label], linewidth=1.4)
        texts.append(f"{average[label]:.3f}  {name}")
    if others := [np.column_stack([recall, curves[:, label]]) for label in present if label not in names]:
        lines.append(panel.add_collection(LineCollection(others, colors="0.87", linewidths=0.6, zorder=1)))
        texts.append(f"{len(others)} classes in between")
    panel.legend(lines, texts, title="AP50", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, alignment="left")
    panel.set(title=f"By {shape}, at IoU {MATCHING_IOU}", xlabel="recall", ylabel="precision")


def _plot_thresholds(panel: Any, report: Report) -> None:
    assert report.scores is not None
    for name, values in report.scores.curves().items():
        panel.plot(THRESHOLDS, values, label=name, linewidth=2.5 if name == "F1" else 1.4)
    best = report.scores.best()
    if best is not None:
        panel.axvline(best[0], color="black", linestyle="--", label=f"best F1, {best[1]:.3f}, from {best[0]:g}")
    if best is None or best[0] != report.threshold:
        panel.axvline(report.threshold, color="grey", linestyle=":", label=f"in use: {report.threshold:g}")
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    panel.set(title="All objects together", xlabel="score threshold")


def _best_and_worst(report: Report, shape: str) -> dict[int, str]:
    average = report.columns[f"{shape} AP50"]
    labels = [label for label in np.argsort(-average, kind="stable").tolist() if np.isfinite(average[label])]
    if len(labels) > _NAMED_CURVES:
        labels = labels[:3] + labels[3 - _NAMED_CURVES :]
    return {label: drawable(report.classes[label], label, _LONGEST_NAME) for label in labels}


def plot_precision_recall(report: Report) -> Image.Image:
    """A curve for each class, of which the best and the worst are named, and F1 over the score threshold."""
    named = {shape: _best_and_worst(report, shape) for shape in report.curves}
    with plain_style(name for names in named.values() for name in names.values()):
        height = 4.2 * (len(named) + 1)
        figure = Figure((9.6, height))
        spacing = {"left": 0.07, "right": 0.62, "bottom": 0.55 / height, "top": 1 - 0.4 / height, "hspace": 0.28}
        panels = figure.subplots(len(named) + 1, gridspec_kw=spacing)
        for panel, (shape, names) in zip(panels, named.items(), strict=False):
            _plot_classes(panel, report, shape, names)
        _plot_thresholds(panels[-1], report)
        for panel in panels:
            panel.set(xlim=(0, 1), ylim=(-0.01, 1.02))
            panel.grid(alpha=0.3)
        return rendered(figure)
