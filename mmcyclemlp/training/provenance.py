"""Record where a run's data is, and point a later test back at it."""

from pathlib import Path
from typing import Any

from ..compat.config import Config
from ..config.settings import lookup, task_of
from ..data.splits import DataSet
from ..errors import InputError
from ..inference.description import Description
from .data_flags import recorded_options, validation_digest
from .datasets import LOCATION_KEYS

# Data set types that read only images, JSON and text. CIFAR's check the sums of their pickles before they open them.
_SAFE_TYPES = {
    "cls": ("ImageNet", "CIFAR10", "CIFAR100", "CustomDataset", "BaseDataset"),
    "det": ("CocoDataset",),
    "seg": ("ADE20KDataset", "mmcyclemlp.data.seg_dataset.ListedSegDataset"),
}


def _annotation_files(config: Config) -> list[str | None]:
    return [lookup(config, f"{loop}_dataloader.dataset.ann_file") for loop in ("train", "val")]


def data_record(config: Config, found: DataSet | None, inherited: dict[str, Any] | None) -> dict[str, Any] | None:
    """What a checkpoint must know of its data. A saved config's record holds while it reads the same files."""
    if inherited and inherited["files"] == _annotation_files(config):
        return inherited
    if found is None:
        return None
    return {
        "files": _annotation_files(config),
        "options": recorded_options(found.options),
        "subset": found.is_subset,
        "trained_on": found.trained_on,
        "validated_on": validation_digest(found),
        "held_out": found.held_out,
        "most_objects": max(split.most_objects for split in found.splits.values()),
    }


def stored_location(config: Config, description: Description, required: bool) -> None:
    """Give the test set the place of the run's validation set. Nothing else of the stored data set is taken."""
    stored = lookup(description.stored, "val_dataloader.dataset") or lookup(
        description.stored, "test_dataloader.dataset"
    )
    place = {key: value for key, value in (stored or {}).items() if key in ("type", *LOCATION_KEYS)}
    is_plain_file = Path(str(place.get("ann_file") or "none.txt")).suffix in (".json", ".txt")
    if place.get("type") not in _SAFE_TYPES[task_of(config)] or not is_plain_file or "://" in str(place):
        if required:
            raise InputError(f"{description.source}: it does not say where its data is. Give --data-root, or a config.")
        return
    if not (required or place["type"].startswith("CIFAR")):
        return
    dataset = config.test_dataloader.dataset
    for key in LOCATION_KEYS:
        dataset.pop(key, None)
    dataset.update(place, **({"download": False} if place["type"].startswith("CIFAR") else {}))
    if classes := description.meta.get("classes"):
        dataset.metainfo = {"classes": list(classes)}
