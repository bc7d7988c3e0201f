"""The image size of a config's pipelines: read it, set it, and keep validation and testing alike."""

import copy
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..compat.config import Config, dicts_in
from ..errors import InputError
from .origins import CFG_OPTIONS, PROGRAM, Origin, fitted, has_yours, is_recipes, origins_in, written_by
from .settings import lookup, preprocessor_of, task_of

SMALLEST_SIZE, LARGEST_SIZE = 16, 8192
_SIZING_STEPS = ("Resize", "Crop", "Pad", "Mosaic", "MixUp", "SegDataPreProcessor")
_SIZE_KEYS = ("scale", "scales", "img_scale", "crop_size", "size", "padding")


def pipeline_of(config: Any, loop: str) -> Any:
    """The pipeline of the ``train``, ``val`` or ``test`` loader."""
    return lookup(config, f"{loop}_dataloader.dataset.pipeline")


def _sizes_in(section: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Each step and key that holds a size in pixels. Fractions under the same keys are not sizes."""
    for step in dicts_in(section):
        if any(word in str(step.get("type")) for word in _SIZING_STEPS):
            yield from ((step, key) for key in _SIZE_KEYS if np.asarray(step.get(key)).dtype.kind == "i")


def _pairs(size: Any) -> list[list[int]]:
    return np.resize(size, (-(-np.size(size) // 2), 2)).tolist()


def _scaled(size: Any, factor: float, square: bool = False) -> Any:
    if not isinstance(size, list | tuple):
        return round(size * factor)
    if square and np.ndim(size) == 1:
        return (round(min(size) * factor),) * 2
    return type(size)(_scaled(item, factor, square) for item in size)


def _crops_and_resizes(section: Any) -> tuple[list[tuple[dict, str]], list[tuple[dict, str]]]:
    sizes = [(step, key) for step, key in _sizes_in(section) if key != "padding"]
    crops, resizes = ([entry for entry in sizes if word in str(entry[0]["type"])] for word in ("Crop", "Resize"))
    return crops, resizes


def nominal_size(section: Any, task: str) -> int | None:
    """The side that ``--img-size`` replaces. Of several scales, it is the largest's."""
    crops, resizes = _crops_and_resizes(section)
    if crops and task != "det":
        step, key = crops[-1]
        return int(np.min(step[key]))
    sides = [
        max(pair) if task == "det" and not step.get("keep_ratio") else min(pair)
        for step, key in resizes
        for pair in _pairs(step[key])
    ]
    return max(sides, default=None)


def has_recipes_size(config: Config) -> bool:
    """Whether each loader's data has a size, and nobody but the recipe has set any."""
    datasets = [lookup(config, f"{loop}_dataloader.dataset") for loop in ("train", "val", "test")]
    are_sized = all(nominal_size(dataset, task_of(config)) for dataset in datasets if dataset)
    return are_sized and all(is_recipes(step, key) for step, key in _sizes_in([datasets, preprocessor_of(config)]))


def describe_size(section: Any, task: str) -> tuple[str, list[dict[str, Any]]]:
    """A pipeline's size in words, and the steps that set it."""
    crops, resizes = _crops_and_resizes(section)
    is_crop = bool(crops) and task != "det"
    if not (is_crop or resizes):
        return "as stored", []
    step, key = (crops if is_crop else resizes)[-1]
    pairs = _pairs(step[key])
    short, long = sorted(max(pairs, key=min))
    if is_crop or not step.get("keep_ratio"):
        text = "x".join(map(str, pairs[-1]))
    elif short == long:
        text = f"long side {long}"
    else:
        text = f"short side {short}"
    return ("up to " if len(pairs) > 1 else "") + text, [step]


def set_image_size(config: Config, size: int, origin: Origin) -> None:
    """Make ``size`` a detector's long side, a segmenter's crop and test short side, or a classifier's crop."""
    if not SMALLEST_SIZE <= size <= LARGEST_SIZE:
        raise InputError(f"--img-size must be from {SMALLEST_SIZE} to {LARGEST_SIZE}, got {size}")
    task = task_of(config)
    for loop in ("train", "val", "test"):
        dataset = lookup(config, f"{loop}_dataloader.dataset")
        if not dataset:
            continue
        before = nominal_size(dataset, task)
        if before is None:
            raise InputError(f"--img-size: the {loop} pipeline of {config.filename} has no resize or crop with a size")
        entries = list(_sizes_in(dataset))
        if loop == "train":  # These pad a batch to the crop.
            entries += _sizes_in([config.get("data_preprocessor"), config.model.get("data_preprocessor")])
        if loop == "test" and lookup(config, "model.test_cfg.mode") == "slide":
            entries += [(config.model.test_cfg, key) for key in ("crop_size", "stride")]
        with written_by(origin):
            for step, key in entries:
                step[key] = _scaled(step[key], size / before, square=task == "det" and step.get("keep_ratio", False))
    if task == "cls" and config.get("train_dataloader") and "mmcyclemlp." in str(config.model.backbone.type):
        config.model.backbone.img_size = size  # T2T-ViT's position table and Spatial FC are made for one size.
    _centre_views_on_test_size(config)


def _centre_views_on_test_size(config: Config) -> None:
    """Test-time augmentation keeps its ratios, around the size that is tested."""
    views = [step for step, key in _sizes_in(config.get("tta_pipeline")) if key == "scale"]
    tested = [step for step, key in _crops_and_resizes(pipeline_of(config, "test"))[1] if key == "scale"]
    if not (views and tested):
        return
    middle = statistics.median_low(np.min(view["scale"]) for view in views)
    if any(view["scale"] == tested[0]["scale"] and np.min(view["scale"]) == middle for view in views):
        return
    with written_by(fitted("to the test size")):
        for view in views:
            view["scale"] = _scaled(tested[0]["scale"], float(np.min(view["scale"]) / middle))
            view["keep_ratio"] = tested[0].get("keep_ratio", False)


def _precedence(pipeline: Any) -> int:
    """An override outranks a user's file, which outranks a recipe."""
    return has_yours(pipeline) + any(origin in (CFG_OPTIONS, PROGRAM) for origin in origins_in(pipeline))


def align_test_pipelines(config: Config) -> None:
    """Let testing follow validation, and its augmentation follow testing, unless the user set those too."""
    validation, test = pipeline_of(config, "val"), pipeline_of(config, "test")
    if test and _precedence(validation) > _precedence(test):
        config.test_dataloader.dataset.pipeline = copy.deepcopy(validation)
    if not has_yours(config.get("tta_pipeline")):
        _centre_views_on_test_size(config)
