"""Tables on the screen, and the JSON reports of the analyses."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..results.tables import format_metrics, format_table


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(format_table(header, rows))


def print_metrics(metrics: dict[str, float]) -> None:
    if metrics and os.environ.get("RANK", "0") == "0":
        print(format_metrics(metrics))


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
