"""Tables on the screen, and the JSON reports of the analyses."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, which also reads well in a terminal."""
    cells = [[" ".join(str(cell).split()).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(len(row[i]) for row in cells) for i in range(len(header))]
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")


def print_metrics(metrics: dict[str, float]) -> None:
    if metrics and os.environ.get("RANK", "0") == "0":
        print_table(["metric", "value"], [(name, f"{value:.4g}") for name, value in metrics.items()])


def _report_path(text: str) -> Path:
    if Path(text).suffix.lower() == ".png" or os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text}: name the JSON file, such as report.json. A plot goes beside it.")
    return Path(text)


def add_report(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument(
        "--out",
        type=_report_path,
        default=Path(f"work_dirs/{name}.json"),
        metavar="FILE",
        help="the JSON report (default: %(default)s)",
    )


def save_report(path: Path, report: object, plotted: bool = False) -> None:
    from ..results.json_files import write_json

    write_json(path, report)
    print(f"Saved {path}" + f" and {path.with_suffix('.png')}" * plotted)
