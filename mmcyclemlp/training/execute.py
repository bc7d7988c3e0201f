"""Run a resolved config in this process."""

import re
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.registry import RUNNERS

from ..compat.config import Config
from ..compat.devices import mmengine_on, tensor_cores
from ..compat.imports import import_datasets, quiet_coco_loading
from ..config.settings import blaming_unknown_keys, lookup
from ..engine import Runner
from ..engine.optim import can_mix_precision
from ..engine.progress import scalars
from ..errors import InputError
from ..paths import absolute
from ..results.json_files import write_json
from ..system import reporting_full_disk
from .closing import closing_lines


def save_outputs(config: Config, out_dir: str | Path | None, show_dir: str | Path | None) -> None:
    """Add the hook that writes predictions and pictures."""
    if out_dir or show_dir:
        hook = {"out_dir": out_dir and absolute(out_dir), "show_dir": show_dir and absolute(show_dir)}
        config.merge_from_dict(
            {"default_hooks.save_outputs": {"type": "mmcyclemlp.engine.outputs.SaveOutputsHook", **hook}}
        )


def _run_here(config: Config, training: bool) -> dict[str, Any]:
    import_datasets(config.default_scope)
    if not training and lookup(config, "test_cfg.fp16"):
        config.test_cfg.fp16 = can_mix_precision()
    runner = RUNNERS.build(config) if "runner_type" in config else Runner.from_cfg(config)
    if training:
        runner.train()
        metrics = getattr(runner, "last_metrics", {})
    else:
        metrics = runner.test()
    metrics = scalars(metrics or {})
    if is_main_process() and metrics:
        write_json(Path(config.work_dir, "metrics.json" if training else "test_metrics.json"), metrics)
    if is_main_process() and training:
        runner.logger.info(closing_lines(runner, metrics))
    return metrics


def run_here(settings: dict[str, Any], filename: str | None, training: bool, device: torch.device) -> dict[str, Any]:
    """Train or test in this process, and return the metrics."""
    config = Config(settings, cfg_text=" ", filename=filename)
    try:
        with (
            mmengine_on(device),
            tensor_cores(device, config.get("tf32", True)),
            blaming_unknown_keys(config),
            quiet_coco_loading(),
            reporting_full_disk(config.work_dir),
        ):
            return _run_here(config, training)
    except InputError as error:
        # A loader's worker sends its whole traceback as the message. Ours is the end of it.
        raise InputError(re.split(r"(?m)^[\w.]*InputError: ", str(error))[-1].strip()) from error
