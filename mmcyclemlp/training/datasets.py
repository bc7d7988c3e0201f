"""Point a config at a user's data, after checking it."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

from mmengine.logging import print_log

from ..compat.config import Config, dicts_in
from ..config.origins import fitted, is_yours, written_by
from ..config.settings import class_count, has_masks, lookup, resize_heads, task_of
from ..data import classification
from ..data.detection import reader as detection
from ..data.files import subfolders
from ..data.images import check_images, list_images, require_fitting_white_level
from ..data.segmentation import reader as segmentation
from ..data.splits import DataOptions, DataSet, Request
from ..errors import InputError, first_few
from ..results.drawing import palette
from ..system import without_garbage_collection
from .data_flags import read_as_recorded, with_recorded_flags

# These describe the recipe's own data set, and must not leak onto another.
LOCATION_KEYS = (
    "data_root",
    "ann_file",
    "data_prefix",
    "split",
    "img_suffix",
    "seg_map_suffix",
    "reduce_zero_label",
    "classes",
)
_READERS = {"CocoDataset", "ADE20KDataset", "ImageNet", "CustomDataset", "BaseDataset", "ListedSegDataset"}
_UNUSED_FLAGS = {
    "cls": ("train_ann", "val_ann", "ignore_index", "data_format", "crowd_as_objects"),
    "det": ("ignore_index",),
    "seg": ("crowd_as_objects",),
}
_COMMON_DEPTHS = (8, 10, 12, 14, 16)


def _loaders(config: Config, training: bool) -> list[tuple[str, str]]:
    """(split, config prefix) for each loader that the command runs, or keeps for a later test."""
    wanted = [("train", "train"), ("val", "val"), ("val", "test")] if training else [("val", "test")]
    return [(split, prefix) for split, prefix in wanted if config.get(f"{prefix}_dataloader")]


def _dataset(config: Config, prefix: str) -> Any:
    """A loader's data set, inside any wrappers that repeat or mix it."""
    dataset = config[f"{prefix}_dataloader"].dataset
    while isinstance(dataset.get("dataset"), dict):
        dataset = dataset["dataset"]
    return dataset


def _needs_masks(config: Config) -> bool:
    steps = dicts_in(lookup(config, "train_dataloader.dataset"))
    metrics = dicts_in([config.get("val_evaluator"), config.get("test_evaluator")])
    scores_masks = any("segm" in str(metric.get("metric")) for metric in metrics)
    return has_masks(config) or scores_masks or any(step.get("with_mask") for step in steps)


def _configured_paths(dataset: dict[str, Any]) -> tuple[Path | None, list[Path]]:
    """A data set's annotation file and folders, as the config gives them."""
    root, prefix = Path(dataset.get("data_root") or "").expanduser(), dataset.get("data_prefix") or {}
    folders = [root / folder for folder in ([prefix] if isinstance(prefix, str) else prefix.values())]
    ann_file = root / dataset["ann_file"] if dataset.get("ann_file") else None
    return ann_file and ann_file.absolute(), [folder.absolute() for folder in folders or [root]]


def _require_configured_paths(config: Config, training: bool) -> None:
    for _, prefix in _loaders(config, training)[:2]:
        for dataset in dicts_in(config[f"{prefix}_dataloader"].dataset):
            if not dataset.keys() & {"data_root", "ann_file"} or dataset.get("download") or "://" in str(dataset):
                continue
            ann_file, folders = _configured_paths(dataset)
            if absent := [path for path in (*folders, ann_file) if path and not path.exists()]:
                raise InputError(
                    f"The {prefix} data is missing: there is no {absent[0]}. Put it there, or give its "
                    "folder with --data-root."
                )


def _configured_coco(config: Config, request: Request) -> Request | None:
    """The request for the COCO files that the config itself names, if it is of that plain kind."""
    loaders = _loaders(config, request.training)[:2]
    datasets = {split: _dataset(config, prefix) for split, prefix in loaders}
    if tuple(datasets) != request.splits or any(dataset.type != "CocoDataset" for dataset in datasets.values()):
        return None
    if lookup(config, "test_evaluator.format_only") or "://" in str(datasets):
        return None
    places: dict[str, Any] = {}
    for split, dataset in datasets.items():
        ann_file, folders = _configured_paths(dataset)
        places |= {f"{split}_ann": str(ann_file), f"{split}_dir": str(folders[0])}
    classes = lookup(datasets[request.splits[0]], "metainfo.classes")
    classes = [classes] if isinstance(classes, str) else classes
    options = dataclasses.replace(request.options, **places, classes=request.options.classes or classes)
    return dataclasses.replace(request, options=options, subset=classes is not None)


def _is_imagenet(request: Request) -> bool:
    root = request.options.root
    if request.options != DataOptions(data_root=request.options.data_root) or not (root / "val").is_dir():
        return False
    wordnet_ids = [name for name in subfolders(root / "val") if re.fullmatch(r"n\d{8}", name)]
    return len(wordnet_ids) == 1000 or (root / "meta" / "val.txt").is_file()


@without_garbage_collection()
def _read(config: Config, request: Request) -> DataSet:
    match task_of(config):
        case "det":
            filters = request.training and _dataset(config, "train").get("filter_cfg")
            data = detection.read(request, _needs_masks(config), filters or {})
        case "seg":
            data = segmentation.read(request)
        case _:
            data = classification.read(request)
    return dataclasses.replace(data, options=request.options, is_subset=request.subset)


def _apply(config: Config, data: DataSet, request: Request, loaders: list[tuple[str, str]]) -> None:
    classes = data.metainfo["classes"]
    if not request.training and not request.known.get("classes") and class_count(config) != len(classes):
        raise InputError(
            f"{request.options.root} has {len(classes)} classes ({first_few(classes)}), but the config has "
            f"{class_count(config)} and the checkpoint does not name its own. List them in order with --classes FILE."
        )
    resize_heads(config, len(classes))
    colours = {} if task_of(config) == "cls" else {"palette": palette(len(classes))}
    for name, prefix in loaders:
        split, dataset = data.splits[name], _dataset(config, prefix)
        for key in LOCATION_KEYS:
            dataset.pop(key, None)
        dataset.update(
            split.dataset,
            metainfo={**(dataset.get("metainfo", {}) if data.is_subset else {}), **data.metainfo, **colours},
        )
        if task_of(config) == "det" and not _needs_masks(config):  # Then the checked labels have none.
            for step in dicts_in(dataset.get("pipeline")):
                if step.get("with_mask"):
                    step["with_mask"] = False
        for step in dicts_in([dataset, config.get("tta_pipeline") if prefix == "test" else None]):
            if step.get("type") == "LoadImageFromFile" and step.get("color_type", "color").startswith("color"):
                color_type = "color" if split.images.upright else "color_ignore_orientation"
                if step.get("color_type", "color") != color_type:
                    with written_by(fitted("to the labels' orientation")):
                        step["color_type"] = color_type
        for metric in dicts_in(config.get(f"{prefix}_evaluator")):
            if "ann_file" in metric:
                metric["ann_file"] = split.dataset["ann_file"]
    _fit_white_level(config, max(split.images.peak for split in data.splits.values()), request.options.root)


def _fit_white_level(config: Config, peak: int, root: Path) -> None:
    """12-bit cameras save 16-bit files. Scaled as if they had 16 bits, those would be nearly black."""
    if peak and not config.get("image_white_level"):
        with written_by(fitted(f"the brightest pixel is {peak}")):
            config.image_white_level = next((1 << bits) - 1 for bits in _COMMON_DEPTHS if peak < 1 << bits)
    elif peak and not is_yours(config, "image_white_level"):
        require_fitting_white_level(peak, peak // 2, config.image_white_level, root)


def _in_configs_own_folder(config: Config, request: Request, prefix: str) -> Request:
    """Flags that name no place apply to the config's own data."""
    dataset = _dataset(config, prefix)
    options = dataclasses.replace(request.options, data_root=dataset.get("data_root"))
    return dataclasses.replace(request, options=options, is_ade20k=dataset.type == "ADE20KDataset")


def attach_data(config: Config, request: Request, record: dict[str, Any] | None = None) -> DataSet | None:
    """Check the data and write it into ``config``. Returns ``None`` for data sets that we only locate.

    ``record`` is the data record of the run that is tested or resumed.
    """
    loaders = _loaders(config, request.training)
    for name in _UNUSED_FLAGS[task_of(config)]:
        if getattr(request.options, name):
            raise InputError(f"--{name.replace('_', '-')} does not apply to the task of {config.filename}")
    configured = None
    if not request.options.names_a_place:
        _require_configured_paths(config, request.training)
        configured = _configured_coco(config, request)
        if configured is None and request.options == DataOptions():
            return None
        request = configured or _in_configs_own_folder(config, request, loaders[0][1])
    if configured:
        if config.get("test_dataloader") != config.get("val_dataloader"):
            loaders = loaders[:2]  # A test set of the config's own is checked when it is tested.
    elif not request.options.root.is_dir():
        raise InputError(f"--data-root {request.options.data_root}: no such folder")
    else:
        datasets = [_dataset(config, prefix) for _, prefix in loaders]
        kind = datasets[0].type.rpartition(".")[2]
        if kind not in _READERS or (kind == "ImageNet" and _is_imagenet(with_recorded_flags(request, record))):
            _move_root(config, request, loaders)
            if kind == "ImageNet":
                paths = [path for split in request.splits for path in list_images(request.options.root / split)]
                check_images(paths, [None] * len(paths), request.decode)
            return None
    data = read_as_recorded(functools.partial(_read, config), request, record)
    _apply(config, data, request, loaders)
    held_out = " (held out, as the data has no validation split)" * bool(data.held_out)
    sizes = " and ".join(f"{split.size} {name}" for name, split in data.splits.items())
    classes = data.metainfo["classes"]
    notes = "".join(f"\n  {name}: {note}" for name, split in data.splits.items() for note in split.notes)
    print_log(f"Data: {sizes} images{held_out}, {len(classes)} classes ({first_few(classes)}){notes}", "current")
    return data


def _move_root(config: Config, request: Request, loaders: list[tuple[str, str]]) -> None:
    root = request.options.root
    if request.options != DataOptions(data_root=request.options.data_root):
        raise InputError(f"{config.filename}: its data set type has a fixed layout, so it takes --data-root alone")
    for _, prefix in loaders:
        for dataset in dicts_in(config[f"{prefix}_dataloader"].dataset):
            if "data_root" in dataset:
                for metric in dicts_in(config.get(f"{prefix}_evaluator")):
                    if "ann_file" in metric:
                        metric["ann_file"] = str(root / dataset["ann_file"])
                dataset["data_root"] = str(root)
    _require_configured_paths(config, request.training)
