"""One description of a trained model: its layers, classes and preprocessing. Every command starts from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS

from ..checkpoints import read_checkpoint
from ..compat.config import Config, dicts_in
from ..compat.imports import import_datasets
from ..config.files import ConfigSource, config_from
from ..config.origins import CFG_OPTIONS, CHECKPOINT, has_yours, is_yours, origin_of, origins_in, written_by, you
from ..config.overrides import configure
from ..config.settings import anchor_generators, class_count, lookup, preprocessor_of, resize_heads, task_of
from ..config.sizes import align_test_pipelines, describe_size, pipeline_of, set_image_size
from ..config.stored import stored_settings
from ..config.table import Setting, setting
from ..config.trust import trusted
from ..errors import InputError

_NORMALISING_KEYS = ("mean", "std", "bgr_to_rgb", "rgb_to_bgr", "to_rgb", "pad_size_divisor", "pad_value")
_NAME_THE_CONFIG = "before the checkpoint, on the command line or in Python (predict takes it as --config)"


@dataclass
class Description:
    """A checkpoint's ``contents``, the plain settings ``stored`` in it, its data's ``meta``, and the config to run."""

    source: str
    contents: dict[str, Any]
    stored: dict[str, Any]
    meta: dict[str, Any]
    config: Config


def _stored_config(stored: dict[str, Any], source: str) -> Config:
    parts = {key: stored[key] for key in ("default_scope", "model", "data_preprocessor") if stored.get(key)}
    if "model" not in parts:
        raise InputError(f"{source}: it holds no config. Name one {_NAME_THE_CONFIG}.")
    parts["test_dataloader"] = {"dataset": {"pipeline": pipeline_of(stored, "test")}}
    return config_from(trusted(parts, source, f"name its config {_NAME_THE_CONFIG}"), CHECKPOINT)


def adopt(part: Any, stored: Any, keys: Any) -> None:
    """Take the ``stored`` value of each of ``keys`` that the user has not set in ``part``."""
    with written_by(CHECKPOINT):
        for key in keys if part is not None and isinstance(stored, dict) else ():
            if stored.get(key) is not None and not any(dicts_in(stored[key])) and not is_yours(part, key):
                part[key] = stored[key]


def _adopt_backbone_size(backbone: Any, stored: Any) -> None:
    """Our backbones' ``img_size`` shapes their weights, so like the class count it outranks a config file."""
    kind = lookup(backbone, "type")
    if "mmcyclemlp." not in str(kind) or kind != lookup(stored, "type"):
        return
    if origin_of(backbone, "img_size") != CFG_OPTIONS:
        backbone.pop("img_size", None)
        adopt(backbone, stored, ["img_size"])


def adopt_model_settings(config: Config, stored: dict[str, Any]) -> None:
    """Size the backbone and the anchors, normalise images, and cut off detections, as the checkpoint's run did."""
    _adopt_backbone_size(lookup(config, "model.backbone"), lookup(stored, "model.backbone"))
    for ours, theirs in zip(anchor_generators(config.model), anchor_generators(stored.get("model")), strict=False):
        adopt(ours, theirs, ours.keys() & {"scales"})
    adopt(config, stored, ["image_white_level"])
    adopt(preprocessor_of(config), preprocessor_of(stored), _NORMALISING_KEYS)
    for key in ("", ".nms", ".rpn", ".rpn.nms", ".rcnn", ".rcnn.nms"):
        then = lookup(stored, f"model.test_cfg{key}")
        adopt(lookup(config, f"model.test_cfg{key}"), then, [name for name in then or () if name != "type"])


def _without_file_clients(pipeline: Any) -> list[dict[str, Any]]:
    clients = ("backend_args", "file_client_args")
    return [{key: value for key, value in step.items() if key not in clients} for step in pipeline or ()]


def _adopt_pipeline(config: Config, stored: dict[str, Any], source: str) -> None:
    ours, theirs = pipeline_of(config, "test"), pipeline_of(stored, "test")
    if not (ours and theirs) or _without_file_clients(ours) == _without_file_clients(theirs):
        return
    # The user's own pipeline is no news if the run started from it, and then replaced it with a flag.
    if has_yours(ours) and ours != lookup(stored, "run_record.replaced_test_pipeline"):
        return
    steps = trusted(theirs, source, "name the config in its work directory")
    readers = {step.type: step for step in ours if step.get("backend_args")}
    with written_by(CHECKPOINT):
        config.test_dataloader.dataset.pipeline = [readers.get(step["type"], step) for step in steps]


def _configured_classes(config: Config) -> list[str]:
    """The names that the config's own data set gives, or numbers if they do not fit its heads."""
    dataset, count = lookup(config, "test_dataloader.dataset") or {}, class_count(config) or 0
    names = lookup(dataset, "metainfo.classes")
    if names is None and "type" in dataset:
        with DATASETS.switch_scope_and_registry(config.default_scope) as registry:
            names = getattr(registry.get(dataset["type"]), "METAINFO", {}).get("classes")
    return list(names) if names and len(names) == count else [str(label) for label in range(count)]


def set_white_level(config: Config, white_level: int | None) -> None:
    """Apply ``--white-level``."""
    if white_level is not None:
        if not 1 <= white_level < 1 << 16:
            raise InputError(f"--white-level must be from 1 to 65535, got {white_level}")
        with written_by(you("--white-level")):
            config.image_white_level = white_level


def describe(
    config: ConfigSource | None,
    checkpoint: str | Path,
    cfg_options: Mapping[str, Any] | None = None,
    img_size: int | None = None,
    white_level: int | None = None,
    complete: Callable[[Config, dict[str, Any]], Config] | None = None,
) -> Description:
    """Join a checkpoint with the user's settings, which win. ``complete(config, stored)`` may fill in a stored one."""
    source, contents = str(checkpoint), read_checkpoint(checkpoint)
    stored = stored_settings(contents)
    if config is None:
        own = _stored_config(stored, source)
        cfg = configure(own if complete is None else complete(own, stored), cfg_options)
    else:
        cfg = configure(config, cfg_options)
    align_test_pipelines(cfg)
    cfg.train_dataloader = cfg.val_dataloader = None
    if config is not None:
        adopt_model_settings(cfg, stored)
        _adopt_pipeline(cfg, stored, source)
        align_test_pipelines(cfg)
    adopt(cfg, stored, ["image_white_level"])
    if img_size is not None:
        set_image_size(cfg, img_size, you("--img-size"))
    set_white_level(cfg, white_level)
    meta = dict(lookup(contents, "meta.dataset_meta") or {})
    if meta.get("classes"):
        resize_heads(cfg, len(meta["classes"]))
    return Description(source, contents, stored, meta, cfg)


def class_names(description: Description) -> list[str]:
    """The checkpoint's classes or, if it names none, the config's."""
    import_datasets(description.config.default_scope)
    return list(description.meta.get("classes") or _configured_classes(description.config))


def preprocessing_settings(config: Config) -> list[Setting]:
    """The rows of the table that say how a trained model sees images."""
    text, steps = describe_size(pipeline_of(config, "test"), task_of(config))
    rows = [setting("test size", text, origins_in(steps))]
    if level := config.get("image_white_level"):
        rows.append(setting("16-bit white", level, [origin_of(config, "image_white_level")]))
    return rows
