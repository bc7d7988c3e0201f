"""Point a config at a user's data, after checking it."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from mmengine.logging import print_log

from ..compat.config import Config, dicts_in
from ..config.origins import fitted, is_yours, written_by
from ..config.settings import class_count, has_masks, lookup, resize_heads, task_of
from ..data import class_folders, coco, masks
from ..data.images import check_images, list_images, require_fitting_white_level
from ..data.splits import DataOptions, DataSet, Request, subfolders
from ..errors import InputError, some
from ..results.drawing import palette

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
_UNUSED_FLAGS = {"cls": ("train_ann", "val_ann", "ignore_index"), "det": ("ignore_index",), "seg": ()}
_COMMON_DEPTHS = (8, 10, 12, 14, 16)


def _loaders(config: Config, training: bool) -> list[tuple[str, str]]:
    """(split, config prefix) for each loader that the command runs, or keeps for a later test."""
    wanted = [("train", "train"), ("val", "val"), ("val", "test")] if training else [("val", "test")]
    return [(split, prefix) for split, prefix in wanted if config.get(f"{prefix}_dataloader")]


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
    datasets = {split: config[f"{prefix}_dataloader"].dataset for split, prefix in loaders}
    if tuple(datasets) != request.splits or any(dataset.type != "CocoDataset" for dataset in datasets.values()):
        return None
    if lookup(config, "test_evaluator.format_only") or "://" in str(datasets):
        return None
    places: dict[str, Any] = {}
    for split, dataset in datasets.items():
        ann_file, folders = _configured_paths(dataset)
        places |= {f"{split}_ann": str(ann_file), f"{split}_dir": str(folders[0])}
    classes = lookup(datasets[request.splits[0]], "metainfo.classes")
    options = DataOptions(**places, classes=[classes] if isinstance(classes, str) else classes)
    return dataclasses.replace(request, options=options, subset=classes is not None)


def _is_imagenet(request: Request) -> bool:
    root = request.options.root
    if request.options != DataOptions(data_root=request.options.data_root) or not (root / "val").is_dir():
        return False
    wordnet_ids = [name for name in subfolders(root / "val") if re.fullmatch(r"n\d{8}", name)]
    return len(wordnet_ids) == 1000 or (root / "meta" / "val.txt").is_file()


def _read(config: Config, request: Request) -> DataSet:
    match task_of(config):
        case "det":
            return coco.read(request, has_masks(config), lookup(config, "train_dataloader.dataset.filter_cfg") or {})
        case "seg":
            return masks.read(request)
    return class_folders.read(request)


def _apply(config: Config, data: DataSet, request: Request, loaders: list[tuple[str, str]]) -> None:
    classes = data.metainfo["classes"]
    if not request.training and not request.known.get("classes") and class_count(config) != len(classes):
        raise InputError(
            f"{request.options.root} has {len(classes)} classes ({some(classes)}), but the config has "
            f"{class_count(config)} and the checkpoint does not name its own. List them in order with --classes FILE."
        )
    resize_heads(config, len(classes))
    colours = {} if task_of(config) == "cls" else {"palette": palette(len(classes))}
    for name, prefix in loaders:
        split, dataset = data.splits[name], config[f"{prefix}_dataloader"].dataset
        for key in LOCATION_KEYS:
            dataset.pop(key, None)
        dataset.update(
            split.dataset,
            metainfo={**(dataset.get("metainfo", {}) if request.subset else {}), **data.metainfo, **colours},
        )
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


def _settled(config: Config, options: DataOptions, loaders: list[tuple[str, str]]) -> DataOptions:
    """Refuse flags that the task has no use for. Those that name no place apply to the config's own data."""
    for name in _UNUSED_FLAGS[task_of(config)]:
        if getattr(options, name) is not None:
            raise InputError(f"--{name.replace('_', '-')} does not apply to the task of {config.filename}")
    names_no_place = options == DataOptions(classes=options.classes, ignore_index=options.ignore_index)
    root = lookup(config, f"{loaders[0][1]}_dataloader.dataset.data_root") if loaders else None
    if options != DataOptions() and names_no_place and root and Path(root).is_dir():
        return dataclasses.replace(options, data_root=root)
    return options


def attach_data(config: Config, request: Request) -> DataSet | None:
    """Check the data and write it into ``config``. Returns ``None`` for data sets that we only locate."""
    loaders = _loaders(config, request.training)
    request = dataclasses.replace(request, options=_settled(config, request.options, loaders))
    if request.options == DataOptions():
        _require_configured_paths(config, request.training)
        if (configured := _configured_coco(config, request)) is None:
            return None
        # A test set of the config's own is checked when it is tested.
        request, loaders = (
            configured,
            loaders[:2] if config.get("test_dataloader") != config.get("val_dataloader") else loaders,
        )
    elif not request.options.root.is_dir():
        raise InputError(f"--data-root {request.options.data_root}: no such folder")
    else:
        datasets = [config[f"{prefix}_dataloader"].dataset for _, prefix in loaders]
        kind = datasets[0].type.rpartition(".")[2]
        if kind not in _READERS or (kind == "ImageNet" and _is_imagenet(request)):
            _move_root(config, request, loaders)
            if kind == "ImageNet":
                paths = [path for split in request.splits for path in list_images(request.options.root / split)]
                check_images(paths, [None] * len(paths), request.decode)
            return None
    data = dataclasses.replace(_read(config, request), options=request.options, is_subset=request.subset)
    _apply(config, data, request, loaders)
    held_out = " (held out, as the data has no validation split)" * bool(data.held_out)
    sizes = " and ".join(f"{split.size} {name}" for name, split in data.splits.items())
    classes = data.metainfo["classes"]
    notes = "".join(f"; {name}: {note}" for name, split in data.splits.items() for note in split.notes)
    print_log(f"Data: {sizes} images{held_out}, {len(classes)} classes ({some(classes)}){notes}", "current")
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
