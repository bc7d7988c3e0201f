"""ImageNet-C (Hendrycks and Dietterich, 2019): its layout, its corruptions and its score."""

import inspect
import threading
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from tqdm import tqdm

from ..data.files import contents, subfolders
from ..data.splits import DataOptions
from ..errors import InputError, first_few
from ..inference.predict import load_image
from .accuracy import accuracy, centre_crop, validation_samples

SEVERITIES = (1, 2, 3, 4, 5)
# AlexNet's top-1 error on each corruption, averaged over the severities. The score is relative to it.
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}


def find_corruptions(root: Path, names: Sequence[str]) -> dict[str, Path]:
    """The folder of each corruption: in ``root``, or one level down, as in ``noise/`` and ``blur/``."""
    if not root.is_dir():
        raise InputError(f"--data-root {root}: no such folder")
    top = subfolders(root)
    found = {name: path for folder in top.values() for name, path in subfolders(folder).items()} | top
    absent = [
        f"{name}/{level}"
        for name in names
        for level in SEVERITIES
        if not (found.get(name, root / name) / str(level)).is_dir()
    ]
    if absent:
        raise InputError(
            f"{root}: it lacks {first_few(absent)} of ImageNet-C's layout; found {contents(root)}. For a folder "
            "of clean images, add --generate."
        )
    return {name: found[name] for name in names}


def corrupted(image: np.ndarray, name: str, severity: int, seed: int) -> np.ndarray:
    """A BGR image with one corruption from the ``imagecorruptions`` library, the same for the same seed."""
    from imagecorruptions import corrupt, corruption_dict

    np.random.seed(seed)
    seeded = {"seed": seed} if "seed" in inspect.signature(corruption_dict[name]).parameters else {}
    return corrupt(np.ascontiguousarray(image[..., ::-1]), severity, name, **seeded)[..., ::-1].copy()


def corruption_errors(errors: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """CE, in percent of AlexNet's error, from each corruption's top-1 errors as fractions."""
    return {name: 100 * fmean(by_severity) / ALEXNET_ERRORS[name] for name, by_severity in errors.items()}


def mean_corruption_error(errors: Mapping[str, Sequence[float]]) -> float | None:
    """mCE. It is defined only over all fifteen corruptions."""
    return fmean(corruption_errors(errors).values()) if errors.keys() == ALEXNET_ERRORS.keys() else None


def errors_by_corruption(model: Any, data: DataOptions, names: Sequence[str], generate: bool) -> dict[str, list[float]]:
    """Top-1 error at each severity (Table 10), on ImageNet-C or on corruptions generated from clean images."""
    if unknown := set(names) - ALEXNET_ERRORS.keys():
        raise InputError(f"Unknown corruption {first_few(unknown)}: choose from {', '.join(ALEXNET_ERRORS)}")
    clean = validation_samples(model, data) if generate else []
    folders = {} if generate else find_corruptions(data.path("val", "dir") or data.root, names)
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        crop = Compose(centre_crop(224))
    steps: list[dict[str, Any]] = [{"type": "CenterCrop", "crop_size": 224}]  # ImageNet-C is stored at 224.
    global_generator = threading.Lock()  # The corruptions draw from NumPy's, and images are read on threads.

    def error(name: str, severity: int) -> float:
        def corrupt(predictor: Any, path: str) -> np.ndarray:
            image = crop({"img": load_image(predictor, path)})["img"]
            with global_generator:
                return corrupted(image, name, severity, zlib.crc32(ascii((Path(path).name, name)).encode()))

        if generate:
            return 1 - accuracy(model, clean, steps, corrupt)
        folder = str(folders[name] / str(severity))
        stored = validation_samples(model, DataOptions(folder, val_dir=data.val_dir and folder))
        return 1 - accuracy(model, stored, steps)

    return {name: [error(name, severity) for severity in SEVERITIES] for name in tqdm(names, disable=None)}
