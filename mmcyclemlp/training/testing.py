"""Evaluate a checkpoint, with or without a config."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..checkpoints import latest_checkpoint
from ..compat.config import Config
from ..compat.devices import choose_device
from ..config.backbone_needs import fit_test_batch, require_ops, require_rgb
from ..config.files import ConfigSource, load_config
from ..config.origins import is_yours
from ..config.settings import has_masks, lookup, task_of
from ..config.sizes import pipeline_of
from ..config.stored import known_data
from ..config.table import show_settings
from ..data.splits import DataOptions, Request
from ..errors import InputError
from ..inference.description import Description, adopt, describe, preprocessing_settings
from ..paths import CONFIGS, absolute
from .caps import fit_detection_caps
from .datasets import attach_data
from .execute import save_outputs
from .launch import Processes, launch, world_size
from .provenance import stored_location
from .settings import device_setting
from .work_dir import choose_work_dir

_TRAINING_KEYS = ("train_cfg", "optim_wrapper", "param_scheduler", "val_cfg", "val_evaluator")


def _with_our_test_setup(described: Config, stored: dict[str, Any]) -> Config:
    """A checkpoint gives the model and its preprocessing. The loader, the metric and the hooks are a recipe's."""
    recipe = {
        "cls": "imagenet",
        "det": "mask_rcnn" if has_masks(described) else "retinanet",
        "seg": "semantic_fpn" if lookup(described, "model.decode_head.type") == "FPNHead" else "upernet",
    }[task_of(described)]
    config = load_config(CONFIGS / "_base_" / f"{recipe}.py")
    config.model, config.data_preprocessor = described.model, described.get("data_preprocessor")
    config.test_dataloader.dataset.pipeline = pipeline_of(described, "test")
    return config


def _default_work_dir(checkpoint: str | Path) -> Path:
    folder = Path(checkpoint).expanduser().parent
    return folder if latest_checkpoint(folder) else Path("work_dirs", Path(checkpoint).stem)


def _point_at_the_runs_data(description: Description, request: Request, record: dict[str, Any]) -> Request:
    """Without a config, test on the data that the run validated on, unless the user names other data."""
    config, options = description.config, request.options
    dataset = config.test_dataloader.dataset
    if any(is_yours(dataset, key) for key in ("type", "data_root", "ann_file")):
        return request
    if not options.names_a_place:
        adopt(dataset, lookup(description.stored, "val_dataloader.dataset"), ["indices"])
    if not record:
        stored_location(config, description, required=not options.names_a_place)
        return request
    root = record["options"]["data_root"]
    if options.data_root or (options.names_a_place and not Path(root).is_dir()):
        return request
    return dataclasses.replace(request, options=dataclasses.replace(options, data_root=root))


def _augment_at_test_time(config: Config) -> None:
    if has_masks(config):
        raise InputError(
            "--tta: mmdet cannot merge the masks of several views, so Mask R-CNN has no test-time augmentation"
        )
    if not (config.get("tta_model") and config.get("tta_pipeline")):
        raise InputError(f"--tta: {config.filename} has no tta_model and tta_pipeline")
    config.model = {**config.tta_model, "module": config.model}
    config.test_dataloader.dataset.pipeline = config.tta_pipeline


def test(
    config: ConfigSource | None,
    checkpoint: str | Path,
    *,
    work_dir: str | Path | None = None,
    data: DataOptions = DataOptions(),
    img_size: int | None = None,
    white_level: int | None = None,
    device: str | None = None,
    tta: bool = False,
    amp: bool = False,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    processes: Processes | None = None,
) -> dict[str, Any]:
    """Evaluate a checkpoint, and return the metrics. The arguments are the flags of ``mmcyclemlp test``.

    With ``config=None``, the checkpoint's own model is tested on its run's data.
    """
    chosen, world = choose_device(device), world_size(processes, device)
    description = describe(config, checkpoint, cfg_options, img_size, white_level, _with_our_test_setup)
    cfg = description.config
    if config is None and not (work_dir or cfg.get("work_dir")):
        work_dir = _default_work_dir(checkpoint)
    folder = choose_work_dir(cfg, work_dir)
    for key in _TRAINING_KEYS:
        cfg[key] = None
    cfg.get("default_hooks", {}).pop("save_outputs", None)
    cfg.pop("run_record", None)
    cfg.load_from, cfg.resume = absolute(checkpoint), False
    cfg.model.backbone.init_cfg = None
    if amp:
        cfg.test_cfg.fp16 = True
    require_rgb(cfg)
    require_ops(cfg)
    rows = fit_test_batch(cfg)

    known = known_data(description.meta, description.stored)
    request = Request(data, training=False, out_dir=folder / "data", known=known)
    record = lookup(description.stored, "run_record.data") or {}
    if config is None:
        request = _point_at_the_runs_data(description, request, record)
    found = attach_data(cfg, request, record)
    repeats_validation = request.options.data_root and not data.names_a_place
    if repeats_validation and found and record.get("held_out") and not found.held_out:
        raise InputError(
            f"{request.options.root}: it has been split since the run, so its validation images may be training "
            "images. To test on them anyway, name the folder with --data-root."
        )
    rows += preprocessing_settings(cfg) + fit_detection_caps(cfg, found, record.get("most_objects", 0))
    show_settings([*rows, device_setting(cfg, chosen, device, world)])
    if tta:
        _augment_at_test_time(cfg)
    save_outputs(cfg, out, show_dir)
    del description  # It holds the weights, which the runner reads for itself.
    return launch(cfg, False, chosen, processes)


test.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it wherever it is imported.
