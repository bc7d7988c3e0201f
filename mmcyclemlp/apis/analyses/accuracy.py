"""A classifier's accuracy at other sizes, and on corrupted images."""

import math
import threading
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from tqdm import tqdm

from ...analysis import robustness
from ...data.class_folders import Samples, list_samples
from ...data.splits import SPLIT_NAMES, child
from ...errors import InputError, some
from ..inference import iter_predictions, load_image

_PACK: dict[str, Any] = {"type": "PackInputs"}
_BATCH_SIZE = 64


def _labelled(model: Any, folder: Path) -> tuple[Samples, list[int]]:
    """The samples of class folders and their labels: by name, or for ImageNet's WordNet ids, by order."""
    if model.task != "cls":
        raise InputError("This analysis is for classifiers")
    samples, classes = list_samples(folder), model.dataset_meta["classes"]
    names = sorted({name for _, name in samples})
    if not set(names) <= set(classes):
        if len(names) != len(classes) or set(names) & set(classes):
            raise InputError(
                f"{folder}: its {len(names)} classes ({some(names)}) are not the model's {len(classes)} "
                f"({some(classes)})"
            )
        classes = names
    index = {name: label for label, name in enumerate(classes)}
    return samples, [index[name] for _, name in samples]


def _accuracy(model: Any, folder: Path, steps: list[dict[str, Any]], load: Any = load_image) -> float:
    samples, labels = _labelled(model, folder)
    correct = 0
    results = iter_predictions(model, (path for path, _ in samples), _BATCH_SIZE, steps, load)
    for result, label in zip(results, labels, strict=True):
        if isinstance(result, InputError):
            raise result
        correct += int(np.asarray(result.labels)[0] == label)
    return correct / len(labels)


def _centre_crop(size: int) -> list[dict[str, Any]]:
    resize = {
        "type": "ResizeEdge",
        "scale": math.floor(size * 256 / 224),
        "backend": "pillow",
        "interpolation": "bicubic",
    }
    return [resize, {"type": "CenterCrop", "crop_size": size}]


def _validation_folder(root: str | Path) -> Path:
    if not Path(root).is_dir():
        raise InputError(f"--data-root {root}: no such folder")
    return child(Path(root), SPLIT_NAMES["val"]) or Path(root)


def accuracy_by_size(model: Any, data_root: str | Path, sizes: Sequence[int]) -> dict[int, float]:
    """Top-1 accuracy in percent at each test size, without fine-tuning (Figure 3)."""
    folder = _validation_folder(data_root)
    return {size: 100 * _accuracy(model, folder, [*_centre_crop(size), _PACK]) for size in tqdm(sizes, disable=None)}


def errors_by_corruption(
    model: Any, data_root: str | Path, names: Sequence[str], generate: bool
) -> dict[str, list[float]]:
    """Top-1 error at each severity (Table 10), on ImageNet-C or on corruptions generated from clean images."""
    if unknown := set(names) - robustness.ALEXNET_ERRORS.keys():
        raise InputError(f"Unknown corruption {some(unknown)}: choose from {', '.join(robustness.ALEXNET_ERRORS)}")
    clean = _validation_folder(data_root)
    folders = {} if generate else robustness.find_corruptions(Path(data_root), names)
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        crop = Compose(_centre_crop(224))
    global_generator = threading.Lock()  # The corruptions draw from NumPy's, and images are read on threads.

    def error(name: str, severity: int) -> float:
        def corrupt(model: Any, path: str) -> np.ndarray:
            image = crop({"img": load_image(model, path)})["img"]
            with global_generator:
                return robustness.corrupted(image, name, severity, zlib.crc32(ascii((Path(path).name, name)).encode()))

        # ImageNet-C is stored at 224, so there is no resizing.
        steps: list[dict[str, Any]] = [{"type": "CenterCrop", "crop_size": 224}, _PACK]
        return 1 - (
            _accuracy(model, clean, steps, corrupt)
            if generate
            else _accuracy(model, folders[name] / str(severity), steps)
        )

    return {name: [error(name, severity) for severity in robustness.SEVERITIES] for name in tqdm(names, disable=None)}
