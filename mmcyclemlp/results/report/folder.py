"""Write a report's folder."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..own_files import REPORT_FILES, is_in_the_way, replace_json, replace_picture
from ..pictures import is_ours
from .plots import plot_confusion, plot_precision_recall
from .sheet import worst_sheet
from .summary import Report
from .tally import Example


def write_report(
    report: Report, folder: Path, about: Mapping[str, Any], read_image: Callable[[Example], np.ndarray | None]
) -> None:
    """Replace an earlier report, but none of a user's files. ``about`` says in the JSON what was scored."""
    if is_in_the_way(folder, folder.is_dir()):
        return
    numbers, confusion, curves, worst = (folder / name for name in REPORT_FILES)
    replace_json({**about, **report.content()}, numbers)
    pictures = {
        confusion: plot_confusion(report),
        curves: plot_precision_recall(report) if report.task == "det" else None,
        worst: worst_sheet(report, read_image),
    }
    for path, picture in pictures.items():
        if picture is not None:
            replace_picture(picture, path)
        elif is_ours(path):  # It would pass for part of this report.
            path.unlink()
