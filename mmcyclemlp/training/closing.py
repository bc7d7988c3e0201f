"""The last lines of a training run: its metrics, its files and the next command."""

import shlex
from pathlib import Path
from typing import Any

from ..checkpoints import latest_checkpoint
from ..engine.best import BestHook
from ..engine.hooks import hook_of
from ..engine.progress import counts_epochs
from ..engine.report import ReportHook
from ..results.own_files import CURVES_NAME, REPORT_NAME
from ..results.pictures import is_ours
from ..results.tables import format_metrics


def _short(path: str | Path) -> str:
    path = Path(path)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def closing_lines(runner: Any, metrics: dict[str, float]) -> str:
    """They name only what this run has made."""
    files: dict[str, str] = {}
    best, report = hook_of(runner, BestHook), hook_of(runner, ReportHook)
    if is_ours(curves := Path(runner.work_dir, CURVES_NAME)):
        files["Curves"] = _short(curves)
    if report and report.has_reported:
        files["Report"] = f"{_short(Path(runner.work_dir, REPORT_NAME))} (of the last validation)"
    if checkpoint := latest_checkpoint(runner.work_dir):
        files["Last"] = _short(checkpoint)
    if best and best.path and (record := best.record):
        checkpoint = str(best.path)
        when = f"epoch {record['epoch']}" if counts_epochs(runner) else f"update {record['iter']}"
        files["Best"] = f"{_short(checkpoint)} ({record['metric']} {record['value']:.4g}, at {when})"
    if checkpoint:
        files["Next"] = f"mmcyclemlp predict {shlex.quote(_short(checkpoint))} IMAGES"
    lines = [f"{title + ':':8}{text}" for title, text in files.items()]
    return "\n".join(["Training has ended.", *[format_metrics(metrics)] * bool(metrics), *lines])
