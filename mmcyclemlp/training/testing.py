"""Evaluate a checkpoint or an ONNX file, with or without a config."""

import copy
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS, DefaultScope

from ..checkpoints import latest_checkpoint
from ..compat.config import Config
from ..compat.devices import choose_device
from ..compat.imports import import_datasets
from ..config.backbone_needs import fit_test_batch, require_ops, require_rgb
from ..config.files import ConfigSource, load_config
from ..config.origins import CHECKPOINT, is_yours, written_by
from ..config.overrides import configure
from ..config.settings import has_masks, lookup, resize_heads, task_of
from ..config.sizes import pipeline_of
from ..config.stored import known_data
from ..config.table import Setting, show_settings
from ..data.splits import DataOptions, Request
from ..errors import InputError
from ..inference.description import Description, adopt, describe, preprocessing_settings, set_white_level
from ..inference.load import refuse_other_kinds_flags
from ..inference.onnx_module import OnnxModule
from ..inference.onnx_predictor import OnnxPredictor, is_onnx
from ..paths import CONFIGS, absolute
from ..system import log
from .caps import fit_detection_caps
from .datasets import attach_data
from .execute import save_outputs
from .launch import Processes, launch, world_size
from .provenance import stored_location
from .settings import device_setting
from .work_dir import choose_work_dir

_TRAINING_KEYS = ("train_cfg", "optim_wrapper", "param_scheduler", "val_cfg", "val_evaluator")


def _recipe_for(task: str, with_masks: bool, is_fpn: bool) -> Config:
    recipe = {
        "cls": "imagenet",
        "det": "mask_rcnn" if with_masks else "retinanet",
        "seg": "semantic_fpn" if is_fpn else "upernet",
    }[task]
    return load_config(CONFIGS / "_base_" / f"{recipe}.py")


def _with_our_test_setup(described: Config, stored: dict[str, Any]) -> Config:
    """A checkpoint gives the model and its preprocessing. The loader, the metric and the hooks are a recipe's."""
    is_fpn = lookup(described, "model.decode_head.type") == "FPNHead"
    config = _recipe_for(task_of(described), has_masks(described), is_fpn)
    config.model, config.data_preprocessor = described.model, described.get("data_preprocessor")
    config.test_dataloader.dataset.pipeline = pipeline_of(described, "test")
    return config


def _describe_exported(
    config: ConfigSource | None, path: str | Path, cfg_options: Any, white_level: int | None, runtime: str | None
) -> Description:
    """The config's model only stands for the file's kind, until ``with_exported_model`` replaces it."""
    file = OnnxPredictor(path, runtime, white_level=white_level)
    if file.metadata.dataset is None:
        log(f"{path} does not say which images its run held out, so unsplit data is scored whole. Export it again.")
    recipe = _recipe_for(file.task, file.metadata.mask_threshold is not None, is_fpn=True)
    cfg = configure(recipe if config is None else config, cfg_options)
    if task_of(cfg) != file.task or has_masks(cfg) != has_masks(recipe):
        raise InputError(f"{path} is a model of another kind than that of {cfg.filename}")
    cfg.train_dataloader = cfg.val_dataloader = None
    resize_heads(cfg, len(file.metadata.classes))
    with written_by(CHECKPOINT):
        cfg.image_white_level = file.white_level or cfg.get("image_white_level")
    set_white_level(cfg, white_level)
    return Description(str(path), {}, {}, file.dataset_meta, cfg)


def with_exported_model(config: Config, path: str | Path, runtime: str | None = None, amp: bool = False) -> Config:
    """A copy of a test's config, in which an ONNX file resizes the images and predicts."""
    config = copy.deepcopy(config)
    *steps, pack = pipeline_of(config, "test")
    if "meta_keys" in pack:
        pack["meta_keys"] = tuple(key for key in pack["meta_keys"] if key != "scale_factor")
    loading = [step for step in steps if step["type"].rpartition(".")[2].startswith("Load")]
    config.test_dataloader.dataset.pipeline = [*loading, pack]
    config.test_dataloader.batch_size = 1  # Images at their own sizes cannot be stacked.
    kind = f"{OnnxModule.__module__}.{OnnxModule.__name__}"
    config.model = {"type": kind, "path": absolute(path), "runtime": runtime, "amp": amp}
    config.load_from = config.data_preprocessor = None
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


def configure_test(
    config: ConfigSource | None,
    checkpoint: str | Path,
    work_dir: str | Path | None,
    data: DataOptions,
    *,
    cfg_options: Mapping[str, Any] | None = None,
    img_size: int | None = None,
    white_level: int | None = None,
    runtime: str | None = None,
) -> tuple[Config, list[Setting]]:
    """The config that tests a checkpoint on checked data, and its rows for the table of settings."""
    if is_onnx(checkpoint):
        description = _describe_exported(config, checkpoint, cfg_options, white_level, runtime)
    else:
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
    cfg.display_threshold = description.meta.get("display_threshold")
    cfg.model.backbone.init_cfg = None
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
    caps = fit_detection_caps(cfg, found, known.get("most_objects", 0))
    return cfg, [] if is_onnx(checkpoint) else rows + preprocessing_settings(cfg) + caps


def training_images(
    config: ConfigSource | None, checkpoint: str | Path, folder: Path, data: DataOptions, count: int
) -> list[str]:
    """Up to ``count`` images from all over the training split: that of ``data``, the config or the checkpoint's run."""
    description = describe(config, checkpoint, complete=_with_our_test_setup)
    cfg, record = description.config, lookup(description.stored, "run_record.data") or {}
    source = _with_our_test_setup(cfg, {}) if config is None else configure(config, None)
    cfg.train_dataloader, cfg.val_dataloader = source.train_dataloader, source.val_dataloader
    request = Request(data, True, folder / "data", known=known_data(description.meta, description.stored))
    if config is None:
        request = _point_at_the_runs_data(description, request, record)
        if not (record or data.names_a_place):
            request = dataclasses.replace(request, options=DataOptions(cfg.test_dataloader.dataset.get("data_root")))
    if found := attach_data(cfg, request, record):
        paths = found.splits["train"].paths
        return list(paths[:: -(-len(paths) // count)])
    import_datasets(cfg.default_scope)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        dataset = DATASETS.build(cfg.train_dataloader.dataset.to_dict())
    paths = [
        dataset.get_data_info(index).get("img_path") for index in range(0, len(dataset), -(-len(dataset) // count))
    ]
    if None in paths:
        raise InputError(f"{cfg.train_dataloader.dataset.type} has no image files. Give a folder with --data-root.")
    return paths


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
    runtime: str | None = None,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    processes: Processes | None = None,
) -> dict[str, Any]:
    """Evaluate a checkpoint or an ONNX file, and return the metrics. The arguments are ``mmcyclemlp test``'s flags.

    With ``config=None``, the checkpoint's own model is tested on its run's data.
    """
    of_the_model = any(key.partition(".")[0] == "model" for key in cfg_options or ())
    refuse_other_kinds_flags(checkpoint, runtime, device, img_size=img_size, tta=tta, cfg_options=of_the_model)
    device = "cpu" if is_onnx(checkpoint) else device
    chosen, world = choose_device(device), world_size(processes, device)
    settings: dict[str, Any] = {"img_size": img_size, "white_level": white_level, "runtime": runtime}
    cfg, rows = configure_test(config, checkpoint, work_dir, data, cfg_options=cfg_options, **settings)
    if is_onnx(checkpoint):
        cfg = with_exported_model(cfg, checkpoint, runtime, amp)
    else:
        cfg.test_cfg.update({"fp16": True} if amp else {})
        show_settings([*rows, device_setting(cfg, chosen, device, world)])
    if tta:
        _augment_at_test_time(cfg)
    save_outputs(cfg, out, show_dir)
    return launch(cfg, False, chosen, processes)


test.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it wherever it is imported.
