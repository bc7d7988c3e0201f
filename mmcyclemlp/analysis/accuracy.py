"""A classifier's accuracy on class folders, for ``resolution`` and ``robustness``."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ..data.classification import Samples, find_samples
from ..data.splits import DataOptions, Request
from ..errors import InputError, first_few
from ..inference.predict import iter_predictions, load_image
from ..inference.predictor import predictor_of

_BATCH_SIZE = 64


def validation_samples(model: Any, options: DataOptions) -> Samples:
    """The images that ``test`` would score: of unsplit data, those that the model's run held out."""
    if model.task != "cls":
        raise InputError("This analysis is for classifiers")
    if not options.root.is_dir():
        raise InputError(f"--data-root {options.data_root}: no such folder")
    return find_samples(Request(options, training=False, out_dir=Path(), known=model.dataset_meta))[0]["val"]


def _labels(model: Any, samples: Samples) -> list[int]:
    """By name or, for ImageNet's WordNet ids, by order."""
    classes, names = model.dataset_meta["classes"], sorted({name for _, name in samples})
    if not set(names) <= set(classes):
        if len(names) != len(classes) or set(names) & set(classes):
            raise InputError(
                f"{Path(samples[0][0]).parents[1]}: its {len(names)} classes ({first_few(names)}) are not the model's "
                f"{len(classes)} ({first_few(classes)})"
            )
        classes = names
    index = {name: label for label, name in enumerate(classes)}
    return [index[name] for _, name in samples]


def accuracy(model: Any, samples: Samples, steps: list[dict[str, Any]], load: Any = load_image) -> float:
    """The share of ``samples`` whose best guess is right."""
    labels, correct = _labels(model, samples), 0
    results = iter_predictions(predictor_of(model), (path for path, _ in samples), _BATCH_SIZE, steps, load)
    for result, label in zip(results, labels, strict=True):
        if isinstance(result, InputError):
            raise result
        correct += int(np.asarray(result.labels)[0] == label)
    return correct / len(labels)


def centre_crop(size: int) -> list[dict[str, Any]]:
    """The paper's test-time resize and crop."""
    resize = {
        "type": "ResizeEdge",
        "scale": math.floor(size * 256 / 224),
        "backend": "pillow",
        "interpolation": "bicubic",
    }
    return [resize, {"type": "CenterCrop", "crop_size": size}]
