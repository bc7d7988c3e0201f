"""The paper's analyses, from configs and checkpoints."""

import math
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.registry import DefaultScope
from tqdm import tqdm

from ..analysis import erf, flops, robustness
from ..checkpoints import load_backbone
from ..data.class_folders import Samples, list_samples
from ..data.images import list_images, read_image
from ..data.splits import SPLIT_NAMES, child
from ..errors import InputError, some
from .inference import iter_predictions, load_image
from .model import build_model, initialise
from .settings import ConfigSource, configure, lookup, task_of

# The sizes that the sources of the paper's tables count at. Table 9 follows Swin's 512x2048.
_COUNTING_SIZES = {"cls": (224, 224), "det": (800, 1280), "seg": (512, 512), "UPerHead": (512, 2048)}
_PACK: dict[str, Any] = {"type": "PackInputs"}
_BATCH_SIZE = 64


def count_flops(
    config: ConfigSource, size: tuple[int, int] | None = None, cfg_options: Mapping[str, Any] | None = None
) -> tuple[flops.Cost, tuple[int, int]]:
    """A config's cost, and the (height, width) that it was counted at."""
    cfg = configure(config, cfg_options)
    side = lookup(cfg, "model.backbone.img_size")
    usual = _COUNTING_SIZES.get(lookup(cfg, "model.decode_head.type")) or _COUNTING_SIZES[task_of(cfg)]
    size = size or ((side, side) if isinstance(side, int) and task_of(cfg) == "cls" else usual)
    return flops.measure(build_model(cfg), size), size


def _probe_images(folder: str | None, size: tuple[int, int], count: int) -> Iterator[torch.Tensor]:
    if folder is None:
        yield from torch.randn(count, 3, *size, generator=torch.Generator().manual_seed(0))
        return
    if not (paths := list_images(folder)):
        raise InputError(f"{folder}: no images there")
    for path in paths[:: max(1, len(paths) // count)][:count]:
        rgb = cv2.resize(read_image(path), size[::-1])[..., ::-1] / 255
        yield torch.from_numpy((rgb - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).float().permute(2, 0, 1)


def receptive_field(
    config: ConfigSource, checkpoint: str | None, images: str | None, size: tuple[int, int], count: int
) -> torch.Tensor:
    """The field of a config's backbone. Without a checkpoint it has random weights; without images, noise."""
    cfg = configure(config)
    cfg.model.backbone.init_cfg = None
    torch.manual_seed(0)
    backbone = build_model(cfg).backbone
    if hasattr(backbone, "out_type"):
        backbone.out_type = "featmap"
    if checkpoint is None:
        initialise(backbone)
    else:
        load_backbone(backbone, checkpoint)
    backbone.to(get_device()).requires_grad_(False).eval()
    return erf.receptive_field(backbone, (image.to(get_device()) for image in _probe_images(images, size, count)))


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
