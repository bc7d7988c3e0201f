"""From a user's flags to the settings that run, and the table that shows who set each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from mmengine.registry import DATASETS, DefaultScope

from ..checkpoints import split_init_cfg
from ..compat.config import Config
from ..compat.imports import import_datasets
from ..config.backbone_needs import fit_layer_decay, fit_normalisation, fit_test_batch, require_ops, require_rgb
from ..config.files import length_in
from ..config.origins import CFG_OPTIONS, Author, fitted, origin_of, origins_in, written_by, you
from ..config.settings import has_our_backbone, lookup, preprocessor_of, task_of
from ..config.sizes import align_test_pipelines, describe_size, pipeline_of, set_image_size
from ..config.table import Setting, setting
from ..data.splits import DataSet
from ..errors import InputError
from ..inference.description import preprocessing_settings, set_white_level
from .batch import fit_batch
from .caps import fit_detection_caps
from .from_data import derive_anchors, derive_length, derive_size, space_validations, spare_cores
from .schedule import fit_schedule, updates_per_epoch


@dataclass(frozen=True)
class Flags:
    """The settings that have flags of their own. ``None`` leaves one to the config."""

    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    img_size: int | None = None
    white_level: int | None = None


def _set(config: Config, key: str, value: float | None, flag: str) -> None:
    if value is None:
        return
    if not 0 < value < np.inf:
        raise InputError(f"{flag} must be above 0, got {value}")
    if origin_of(config, key) == CFG_OPTIONS:
        raise InputError(f"Give {flag} or --cfg-options {key}, not both")
    with written_by(you(flag)):
        config.merge_from_dict({key: value})


def apply_flags(config: Config, flags: Flags) -> None:
    """Write the flags into ``config``. An iteration-based run learns its length later, from the data."""
    for key in ("train_dataloader", "train_cfg", "optim_wrapper"):
        if not config.get(key):
            raise InputError(f"{config.filename}: training needs a {key}")
    if flags.lr is not None and "optimizer" not in config.optim_wrapper:
        raise InputError(f"--lr: {config.filename} has several optimizers. Set their rates with --cfg-options.")
    by_epoch = not config.train_cfg.get("max_iters")
    _set(config, "train_cfg.max_epochs" if by_epoch else "train_cfg.max_iters", flags.epochs, "--epochs")
    _set(config, "global_batch_size", flags.batch_size, "--batch-size")
    _set(config, "optim_wrapper.optimizer.lr", flags.lr, "--lr")
    set_white_level(config, flags.white_level)
    align_test_pipelines(config)
    if flags.img_size is not None:
        set_image_size(config, flags.img_size, you("--img-size"))


def match_normalisation_to_weights(config: Config) -> list[Setting]:
    """Our backbones' ImageNet weights expect ImageNet's normalisation, which Caffe-style stock configs lack."""
    if not (has_our_backbone(config) and split_init_cfg(config.model.backbone.get("init_cfg"))[1]):
        return []
    is_caffe_style = lookup(preprocessor_of(config), "std") == [1.0] * 3
    return fit_normalisation(config, fitted("to the starting weights")) if is_caffe_style else []


def _known_size(dataset: dict[str, Any], data: DataSet | None) -> int | None:
    """A data set's length, if that is known without building it."""
    if str(dataset.get("type")).endswith("RepeatDataset"):
        once = _known_size(dataset["dataset"], data)
        return once and once * dataset["times"]
    if (indices := dataset.get("indices")) is not None:
        return abs(indices) if isinstance(indices, int) else len(indices)
    is_wrapper = "dataset" in dataset or "datasets" in dataset
    return None if data is None or is_wrapper else data.splits["train"].size


def _training_images(config: Config, data: DataSet | None) -> int | None:
    """The images of one epoch, with those that a wrapper repeats."""
    dataset = config.train_dataloader.dataset
    if (size := _known_size(dataset, data)) is not None:
        return size
    length = length_in(config.train_cfg)
    origin = length and origin_of(config, f"train_cfg.{length.key}")
    if data is None and (origin is None or origin.author in (Author.RECIPE, Author.STOCK)):
        return None  # Nothing depends on the count, and listing ImageNet takes a while.
    import_datasets(config.default_scope)
    with DefaultScope.overwrite_default_scope(config.default_scope):
        return len(DATASETS.build(dataset.to_dict()))


def _fit_length(config: Config, epochs: int | None, per_epoch: int | None) -> tuple[int | None, Setting]:
    """The run's updates, if they are known."""
    length = length_in(config.train_cfg)
    if length is None:
        return None, setting("length", "as the loop decides", [])
    origin = origin_of(config, f"train_cfg.{length.key}")
    if length.key == "max_iters" and epochs is None:
        return length.value, setting("length", f"{length.value} updates", [origin])
    updates = per_epoch and per_epoch * length.value
    if length.key == "max_iters":
        with written_by(you("--epochs")):
            config.train_cfg.max_iters = updates
    return updates, setting("length", f"{length.value} epochs" + f" ({updates} updates)" * bool(updates), [origin])


def fit_run(
    config: Config, flags: Flags, data: DataSet | None, processes: int, on_gpus: bool
) -> tuple[int, list[Setting]]:
    """Fit what the user left open to the data and the processes. Returns the global batch and the table's rows."""
    require_rgb(config)
    require_ops(config)
    backbone_rows = fit_test_batch(config) + fit_layer_decay(config)
    images = _training_images(config, data)
    batch, batch_rows = fit_batch(config, processes, images, on_gpus)
    # With `accumulative_counts`, mmengine counts each pass as an iteration.
    per_iteration = processes * batch.images * config.get("micro_batches", 1)
    per_epoch = images and updates_per_epoch(config, images, processes, per_iteration)
    derive_length(config, images, per_epoch)
    updates, length_row = _fit_length(config, flags.epochs, per_epoch)
    split = data.splits["train"] if data else None
    derive_size(config, split)
    spare_cores(config, processes, on_gpus)
    text, steps = describe_size(config.train_dataloader.dataset, task_of(config))
    rows = [length_row, *space_validations(config), *batch_rows, *fit_schedule(config, updates)]
    rows.append(setting("training size", text, origins_in(steps)))
    if pipeline_of(config, "test"):
        rows += preprocessing_settings(config)
    rows += derive_anchors(config, split)
    return batch.total, rows + backbone_rows + fit_detection_caps(config, data)


def device_setting(config: Config, device: object, flag: str | None, processes: int) -> Setting:
    is_mixed = "Amp" in str(lookup(config, "optim_wrapper.type")) or bool(lookup(config, "test_cfg.fp16"))
    text = f"{device}" + f" x {processes}" * (processes > 1) + ", mixed precision" * is_mixed
    text += ", TF32 products" * (str(device).startswith("cuda") and config.get("tf32", True))
    return setting("device", text, [you("--device") if flag else None, origin_of(config, "tf32")])
