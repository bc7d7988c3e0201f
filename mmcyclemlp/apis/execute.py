"""Run a resolved config in this process."""

import re
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.registry import RUNNERS

from ..compat.config import Config
from ..compat.imports import import_datasets
from ..data.results import write_json
from ..engine import Runner
from ..errors import InputError
from .settings import blaming_unknown_keys


def _run_here(config: Config, training: bool) -> dict[str, Any]:
    import_datasets(config.default_scope)
    runner = RUNNERS.build(config) if "runner_type" in config else Runner.from_cfg(config)
    if training:
        runner.train()
        metrics = getattr(runner, "last_metrics", {})
        if metrics is None and runner.val_loop is not None:  # Resumed after the last update.
            metrics = runner.val()
    else:
        metrics = runner.test()
    metrics = {
        name: float(value)
        for name, value in (metrics or {}).items()
        if isinstance(value, int | float) or getattr(value, "ndim", 1) == 0
    }
    if is_main_process() and metrics:
        write_json(Path(config.work_dir, "metrics.json" if training else "test_metrics.json"), metrics)
    return metrics


def run_here(config: Config, training: bool) -> dict[str, Any]:
    """Train or test in this process, and return the metrics."""
    try:
        with blaming_unknown_keys(config):
            return _run_here(config, training)
    except InputError as error:
        # A loader's worker sends its whole traceback as the message. Ours is the end of it.
        raise InputError(re.split(r"(?m)^[\w.]*InputError: ", str(error))[-1].strip()) from error
