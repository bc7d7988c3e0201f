"""Derive a run's length, image size and anchors from its data, where a recipe's ``from_data`` asks for that.

Only the recipe's own values are replaced. The user's stay, and so do those that a resumed run took from its checkpoint.
"""

import math
from typing import Any

import numpy as np

from ..compat.config import Config, dicts_in
from ..config.files import length_in
from ..config.origins import fitted, is_recipes, origin_of, written_by
from ..config.settings import anchor_generators, lookup, task_of
from ..config.sizes import has_recipes_size, nominal_size, set_image_size
from ..config.table import Setting, setting
from ..data.splits import Split
from ..system import cores

_STRIDE = 32  # Of the coarsest map. Other sizes would be padded.
_SMALL_OBJECTS = 0.2  # The share of objects that may be narrower than the recipe wants.
_MOST_ENLARGEMENT = 1.5  # Of a detector's images. It gives tiny objects more anchors, but no more detail.
_ANCHOR_SCALES = (2, 8)  # In strides.
_FEWEST_EPOCHS = 5
_VALIDATIONS = 5
_CORES_FOR_THE_MODEL = 2


def _quantile_over_classes(values: np.ndarray, labels: np.ndarray, share: float) -> float:
    """Each class weighs the same, as it does in mAP, so a rare class of small objects is not overlooked."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.argsort(values)
    weights = np.cumsum(1 / counts[classes[order]])
    return float(values[order][np.searchsorted(weights, share * weights[-1])])


def _wanted_size(config: Config, split: Split) -> tuple[float, str]:
    """The side that the data asks for, and why."""
    if task_of(config) != "det":
        side = np.median(np.min(split.images.sizes, 1))
        return side, f"the images' short side is {side:.0f}"
    assert split.object_sizes is not None
    sides, labels = split.object_sizes()
    narrow = _quantile_over_classes(sides.min(1), labels, _SMALL_OBJECTS)
    stored = np.median(np.max(split.images.sizes, 1))
    wanted = min(config.recipe.from_data.object_side / narrow, _MOST_ENLARGEMENT * stored)
    return wanted, f"small objects are {narrow * stored:.0f} of {stored:.0f} pixels wide"


def derives_size(config: Config) -> bool:
    """Whether the image size is left to the data."""
    return bool(lookup(config, "recipe.from_data")) and has_recipes_size(config)


def derive_size(config: Config, split: Split | None) -> None:
    if split and derives_size(config):
        wanted, reason = _wanted_size(config, split)
        size = np.clip(round(wanted) // _STRIDE * _STRIDE, *config.recipe.from_data.sizes)
        set_image_size(config, int(size), fitted(reason))


def derive_anchors(config: Config, split: Split | None) -> list[Setting]:
    """Size the finest map's anchors like the middling object, within what suits that map's stride."""
    if not lookup(config, "recipe.from_data"):
        return []
    rows = []
    size = nominal_size(config.train_dataloader.dataset, task_of(config))
    for generator in anchor_generators(config.model):
        if split and split.object_sizes and size and is_recipes(generator, "scales"):
            sides, labels = split.object_sizes()
            middling = size * _quantile_over_classes(np.sqrt(sides.prod(1)), labels, 0.5)
            with written_by(fitted(f"the median object is {middling:.0f} pixels at the training size")):
                generator.scales = [int(np.clip(round(middling / np.min(generator.strides)), *_ANCHOR_SCALES))]
        if generator.get("scales"):
            anchors = np.outer(generator.strides, generator.scales)
            text = f"{anchors.min():g} to {anchors.max():g} pixels"
            rows.append(setting("anchors", text, [origin_of(generator, "scales")]))
    return rows


def derive_length(config: Config, images: int | None, updates_per_epoch: int | None) -> None:
    """Four times the images get half the epochs: more data earns a longer run, but not in proportion."""
    epochs_on_100, length = lookup(config, "recipe.from_data.epochs_on_100_images"), length_in(config.train_cfg)
    if epochs_on_100 and images and updates_per_epoch and length and is_recipes(config.train_cfg, length.key):
        epochs = max(_FEWEST_EPOCHS, round(epochs_on_100 * math.sqrt(100 / images)))
        with written_by(fitted(f"to {images} images")):
            config.train_cfg[length.key] = epochs * (updates_per_epoch if length.key == "max_iters" else 1)


def space_validations(config: Config) -> list[Setting]:
    """Validate and save a few times in a run of any length. So small a model spends much of an epoch on either."""
    length = length_in(config.train_cfg)
    if not (length and lookup(config, "recipe.from_data")):
        return []
    intervals: list[tuple[Any, str]] = [(config.train_cfg, "val_interval")]
    intervals += [(hook, "interval") for hook in dicts_in(lookup(config, "default_hooks.checkpoint"))]
    with written_by(fitted("to the run's length")):
        for part, key in intervals:
            if is_recipes(part, key):
                part[key] = max(1, length.value // _VALIDATIONS)
    unit = "epochs" if length.key == "max_epochs" else "updates"
    text = f"every {config.train_cfg.get('val_interval', 1)} {unit}"
    return [setting("validation", text, [origin_of(config.train_cfg, "val_interval")])]


def spare_cores(config: Config, processes: int, on_gpus: bool) -> None:
    """With no core to spare, a loader's worker would keep one of the model's threads, and so all of them, waiting."""
    if lookup(config, "recipe.from_data") and not on_gpus and cores() <= _CORES_FOR_THE_MODEL * processes:
        with written_by(fitted("to the cores")):
            for loader in (config.get(f"{loop}_dataloader") for loop in ("train", "val", "test")):
                if is_recipes(loader, "num_workers"):
                    loader.update(num_workers=0, persistent_workers=False)
