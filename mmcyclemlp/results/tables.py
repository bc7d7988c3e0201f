"""Tables as text."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

_OBJECT_SIZES = {"s": "small", "m": "medium", "l": "large"}


def _columns(text: str) -> int:
    """How wide a terminal shows ``text``."""
    letters = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table, which also reads well in a terminal."""
    cells = [[" ".join(str(cell).split()).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(_columns(row[i]) for row in cells) for i in range(len(header))]
    lines = []
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        padded = (cell + " " * (width - _columns(cell)) for cell, width in zip(row, widths, strict=True))
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def why_unmeasured(name: str, value: float) -> str | None:
    """COCO's metrics are -1 where there was no object to score."""
    if value != -1 or "mAP" not in name:
        return None
    size = _OBJECT_SIZES.get(name.rpartition("_")[2])
    return f"no {size} objects" if size else "no objects"


def format_metrics(metrics: Mapping[str, float]) -> str:
    rows = [(name, why_unmeasured(name, value) or f"{value:.4g}") for name, value in metrics.items()]
    return format_table(["metric", "value"], rows)
