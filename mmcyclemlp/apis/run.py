"""Train and test: resolve the config and check its inputs once, then run it on one process or many."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..checkpoints import latest_checkpoint, local_file, read_checkpoint, split_init_cfg
from ..compat.config import Config
from ..data.splits import DataOptions, DataSet, Request
from ..errors import InputError
from ..ops import default_backend
from .datasets import attach_data
from .execute import run_here
from .launch import Processes, run_distributed, world_size
from .recipe import check_batch_sizes, fit_batch, fit_schedule
from .settings import ConfigSource, configure, explicit_settings, has_masks, lookup, shipped_recipe
from .stored import adopt_stored_settings
from .work_dir import claimed, set_aside


def _absolute(source: str | Path) -> str:
    return str(source) if "://" in str(source) else str(Path(source).expanduser().absolute())


def _start(source: ConfigSource, overrides: Mapping[str, Any] | None, work_dir: str | Path | None) -> Config:
    config = configure(source, overrides)
    config.work_dir = _absolute(
        work_dir or config.get("work_dir") or Path("work_dirs", Path(config.filename or "run").stem)
    )
    config.launcher = "pytorch" if "LOCAL_RANK" in os.environ else "none"
    return config


def _save_outputs(config: Config, out_dir: str | Path | None, show_dir: str | Path | None) -> None:
    if out_dir or show_dir:
        hook = {"out_dir": out_dir and _absolute(out_dir), "show_dir": show_dir and _absolute(show_dir)}
        config.merge_from_dict(
            {"default_hooks.save_outputs": {"type": "mmcyclemlp.engine.outputs.SaveOutputsHook", **hook}}
        )


def _run(config: Config, training: bool, processes: Processes | None) -> dict[str, Any]:
    if processes is None:
        return run_here(config, training)
    if not torch.cuda.device_count():
        default_backend("cpu")  # Compile the kernels once, before the ranks start.
    return run_distributed(config, training, processes)


def _choose_start(config: Config, pretrained: str | Path | None, resume: bool | str | Path) -> str | None:
    """Settle where the weights come from. Returns the checkpoint to resume from, if there is one."""
    if pretrained is not None:
        random_start = str(pretrained).lower() == "none"
        config.model.backbone.init_cfg = (
            None if random_start else {"type": "Pretrained", "checkpoint": _absolute(pretrained)}
        )
        if config.get("load_from"):
            raise InputError(f"Give --pretrained or load_from ({config.load_from}), not both")
    others, files = split_init_cfg(config.model.get("init_cfg"))
    if len(files) == 1 and not files[0].get("prefix") and not config.get("load_from"):
        config.load_from, config.model.init_cfg = (
            files[0]["checkpoint"],
            others or None,
        )  # mmengine would load it leniently.
    config.resume = bool(resume or config.get("resume"))
    if not isinstance(resume, bool):
        config.resume_from = _absolute(resume)
    return (config.get("resume_from") or latest_checkpoint(config.work_dir)) if config.resume else None


def _starting_weights(config: Config) -> list[str]:
    if config.get("load_from"):
        return [config.load_from]
    return [step["checkpoint"] for step in split_init_cfg(config.model.backbone.get("init_cfg"))[1]]


def _fetch_starting_weights(config: Config) -> None:
    for source in _starting_weights(config):
        if not re.match(r"(?!https?:)\w+://", source):  # Other backbones may use mmengine's own schemes.
            local_file(source)


def _training_images(config: Config, data: DataSet | None) -> int | None:
    indices = config.train_dataloader.dataset.get("indices")
    if indices is not None:
        return abs(indices) if isinstance(indices, int) else len(indices)
    return None if data is None else data.splits["train"].size


def train(
    config: ConfigSource,
    *,
    work_dir: str | Path | None = None,
    data: DataOptions = DataOptions(),
    pretrained: str | Path | None = None,
    resume: bool | str | Path = False,
    overwrite: bool = False,
    amp: bool = False,
    auto_scale_lr: bool = False,
    show_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    processes: Processes | None = None,
) -> dict[str, Any]:
    """Train, and return the last validation's metrics. The arguments are the flags of ``mmcyclemlp train``."""
    cfg = _start(config, cfg_options, work_dir)
    recipe = shipped_recipe(cfg)
    is_explicit = explicit_settings(cfg, recipe, cfg_options)
    if amp:
        cfg.optim_wrapper.type = "mmcyclemlp.engine.AmpOptimWrapper"
    if auto_scale_lr:
        if not lookup(cfg, "auto_scale_lr.base_batch_size"):
            raise InputError(f"{cfg.filename}: --auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
        cfg.auto_scale_lr.enable = True
    _save_outputs(cfg, None, show_dir)
    resume_from = _choose_start(cfg, pretrained, resume)
    work_dir = Path(cfg.work_dir)
    is_first = int(os.environ.get("RANK", 0)) == 0 and (processes is None or processes.node_rank == 0)
    with claimed(work_dir, resume_from, overwrite) if is_first else contextlib.nullcontext():
        found = attach_data(cfg, Request(data, training=True, out_dir=work_dir / "data"))
        if resume_from is None:
            _fetch_starting_weights(cfg)
        elif (seed := read_checkpoint(resume_from).get("meta", {}).get("seed")) is not None:
            cfg.merge_from_dict({"randomness.seed": seed})  # The samplers take it before mmengine would restore it.
        images, world = _training_images(cfg, found), world_size(processes)
        fit_batch(cfg, world, images, is_explicit)
        fit_schedule(cfg, recipe, world, images, is_explicit)
        check_batch_sizes(cfg, world)
        if overwrite and is_first:
            set_aside(work_dir, resume_from, in_use=[resume_from] if resume_from else _starting_weights(cfg))
        return _run(cfg, True, processes)


def _augment_at_test_time(config: Config) -> None:
    if has_masks(config):
        raise InputError(
            "--tta: mmdet cannot merge the masks of several views, so Mask R-CNN has no test-time augmentation"
        )
    if not (config.get("tta_model") and config.get("tta_pipeline")):
        raise InputError(f"--tta: {config.filename} has no tta_model and tta_pipeline")
    config.model = {**config.tta_model, "module": config.model}
    config.test_dataloader.dataset.pipeline = config.tta_pipeline


def prepare_test(config: Config, checkpoint: str | Path, data: DataOptions) -> None:
    """Turn ``config`` into one that evaluates ``checkpoint`` on ``data``, with the checkpoint's classes."""
    for key in (
        "train_dataloader",
        "train_cfg",
        "optim_wrapper",
        "param_scheduler",
        "val_dataloader",
        "val_cfg",
        "val_evaluator",
    ):
        config[key] = None
    config.load_from, config.resume = _absolute(checkpoint), False
    config.model.backbone.init_cfg = None
    known = adopt_stored_settings(config, read_checkpoint(checkpoint))
    attach_data(config, Request(data, training=False, out_dir=Path(config.work_dir, "data"), known=known))
    check_batch_sizes(config, 1)


def test(
    config: ConfigSource,
    checkpoint: str | Path,
    *,
    work_dir: str | Path | None = None,
    data: DataOptions = DataOptions(),
    tta: bool = False,
    amp: bool = False,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    processes: Processes | None = None,
) -> dict[str, Any]:
    """Evaluate a checkpoint, and return the metrics. The arguments are the flags of ``mmcyclemlp test``."""
    cfg = _start(config, cfg_options, work_dir)
    cfg.get("default_hooks", {}).pop("save_outputs", None)
    prepare_test(cfg, checkpoint, data)
    if tta:
        _augment_at_test_time(cfg)
    if amp:
        from ..engine.optim import can_mix_precision

        cfg.test_cfg.fp16 = can_mix_precision()
    _save_outputs(cfg, out, show_dir)
    return _run(cfg, False, processes)


test.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it wherever it is imported.
