"""The sheet of the worst images."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ...data.labels import Labels
from ..drawing import draw
from ..fonts import drawable
from ..tags import draw_tag
from .summary import Report
from .tally import PICTURE_SIDE, Example

_TEXT, _LINE, _GAP = 14, 19, 14
_CLASSIFIED_SIDE = 300
_WHITE = (255, 255, 255)


def _captioned(picture: Image.Image, lines: list[str], width: int) -> Image.Image:
    cell = Image.new("RGB", (width, picture.height + _LINE * len(lines)), _WHITE)
    for row, line in enumerate(lines):
        draw_tag(ImageDraw.Draw(cell), (0, row * _LINE), line, _WHITE, _TEXT)
    cell.paste(picture, (0, _LINE * len(lines)))
    return cell


def _grid(cells: list[Image.Image], columns: int, gap: int) -> Image.Image:
    rows = [cells[start : start + columns] for start in range(0, len(cells), columns)]
    tops = np.cumsum([0, *(max(cell.height for cell in row) + gap for row in rows)]).tolist()
    step = max(cell.width for cell in cells) + gap
    sheet = Image.new("RGB", (step * len(rows[0]) + gap, tops[-1] + gap), _WHITE)
    for top, row in zip(tops, rows, strict=False):
        for column, cell in enumerate(row):
            sheet.paste(cell, (gap + column * step, gap + top))
    return sheet


def _file_name(example: Example) -> str:
    return drawable(Path(example.path).name, example.index) if example.path else f"image {example.index}"


def _classified(example: Example, image: np.ndarray) -> Image.Image:
    truth, guess = (
        drawable(labels.names[0], int(np.asarray(labels.labels)[0]), 22) for labels in (example.truth, example.found)
    )
    lines = [_file_name(example), f"truth: {truth}", f"predicted: {guess} {example.badness:.2f}"]
    return _captioned(draw(image, Labels(()), long_side=_CLASSIFIED_SIDE), lines, _CLASSIFIED_SIDE)


def _side_by_side(example: Example, image: np.ndarray, threshold: float) -> Image.Image:
    truth = draw(image, example.truth, long_side=PICTURE_SIDE, faint=set(example.right[0]))
    found = draw(image, example.found, threshold, PICTURE_SIDE, faint=set(example.right[1]))
    halves = [
        _captioned(truth, [f"Truth: {_file_name(example)}"], PICTURE_SIDE),
        _captioned(found, [f"Predicted: {example.verdict}"], PICTURE_SIDE),
    ]
    return _grid(halves, 2, 3)


def worst_sheet(report: Report, read_image: Callable[[Example], np.ndarray | None]) -> Image.Image | None:
    """Truth beside prediction, worst first. ``None`` if there is no mistake, or no image to show it on."""
    cells = []
    for example in report.counts.worst:
        if (image := read_image(example)) is None:
            continue
        if report.task == "cls":
            cells.append(_classified(example, image))
        else:
            cells.append(_side_by_side(example, image, report.threshold or 0))
    if not cells:
        return None
    sheet = _grid(cells, 4 if report.task == "cls" else 2, _GAP)
    if report.task == "det":
        return _captioned(sheet, ["   Mistakes are bold. Matched objects and crowds have a thin box."], sheet.width)
    return sheet
