"""The resizing steps of test pipelines, without OpenMMLab. They give the pixels that its steps of those names give."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..errors import InputError

Step = dict[str, Any]
Sample = dict[str, Any]  # ``img``, and what OpenMMLab's models need to know of it.
KEEP_SIZE: Step = {"type": "Resize", "scale_factor": 1.0}
_SHORTEST_SIDE = 3  # Of what the stem can take.
_LONGEST_STRETCH = 20_000  # RetinaNet sets only the short side, so a small banner could take gigabytes.
_FILTERS = {
    "nearest": (cv2.INTER_NEAREST, Image.Resampling.NEAREST),
    "bilinear": (cv2.INTER_LINEAR, Image.Resampling.BILINEAR),
    "bicubic": (cv2.INTER_CUBIC, Image.Resampling.BICUBIC),
    "area": (cv2.INTER_AREA, Image.Resampling.BOX),
    "lanczos": (cv2.INTER_LANCZOS4, Image.Resampling.LANCZOS),
}


def _resized(sample: Sample, size: Sequence[int], interpolation: str = "bilinear", backend: str = "cv2") -> Sample:
    image, (width, height) = sample["img"], size
    if backend == "pillow":
        resized = np.array(Image.fromarray(image).resize((width, height), _FILTERS[interpolation][1]))
    else:
        resized = cv2.resize(image, (width, height), interpolation=_FILTERS[interpolation][0])
    factors = (width / image.shape[1], height / image.shape[0])
    return sample | {"img": resized, "img_shape": (height, width), "scale_factor": factors}


def _scaled(image: np.ndarray, factor: float) -> tuple[int, int]:
    return int(image.shape[1] * factor + 0.5), int(image.shape[0] * factor + 0.5)


def _size_within(image: np.ndarray, scale: Any) -> tuple[int, int]:
    """The size at which the long side fits the larger of ``scale``, and the short side the smaller."""
    return _scaled(image, min(np.max(scale) / max(image.shape[:2]), np.min(scale) / min(image.shape[:2])))


def _resize(
    sample: Sample, scale: Any, keep_ratio: bool = False, interpolation: str = "bilinear", backend: str = "cv2"
) -> Sample:
    size = _size_within(sample["img"], scale) if keep_ratio else np.broadcast_to(scale, 2).tolist()
    return _resized(sample, size, interpolation, backend)


def _resize_edge(
    sample: Sample, scale: int, edge: str = "short", interpolation: str = "bilinear", backend: str = "cv2"
) -> Sample:
    height, width = sample["img"].shape[:2]
    sets_width = {"short": width < height, "long": width > height}.get(edge, edge == "width")
    size = (scale, int(scale * height / width)) if sets_width else (int(scale * width / height), scale)
    return _resized(sample, size, interpolation, backend)


def _resize_to_multiple(sample: Sample, size_divisor: int = 32, interpolation: str | None = None) -> Sample:
    size = [-(-side // size_divisor) * size_divisor for side in sample["img"].shape[1::-1]]
    return _resized(sample, size, interpolation or "bilinear")


def _centre_crop(sample: Sample, crop_size: Any) -> Sample:
    image, (width, height) = sample["img"], np.broadcast_to(crop_size, 2).tolist()
    top, left = max(0, round((image.shape[0] - height) / 2)), max(0, round((image.shape[1] - width) / 2))
    crop = image[top : top + height, left : left + width]
    return sample | {"img": crop, "img_shape": crop.shape[:2]}


def _fit_inside(sample: Sample, height: int, width: int) -> Sample:
    image = sample["img"]
    size = _scaled(image, min(height / image.shape[0], width / image.shape[1]))
    return _resized(sample, [max(1, side) for side in size])


_STEPS: dict[str, Callable[..., Sample]] = {
    "Resize": _resize,
    "ResizeEdge": _resize_edge,
    "ResizeToMultiple": _resize_to_multiple,
    "CenterCrop": _centre_crop,
    "FitInside": _fit_inside,  # Ours, for exports of a fixed shape.
}


def function_of(step: Step) -> Callable[[Sample], Sample] | None:
    """What ``step`` does to a sample, if we know it with all its settings."""
    if step == KEEP_SIZE:
        return lambda sample: sample | {"scale_factor": (1.0, 1.0)}
    function = _STEPS.get(step["type"])
    settings = {key: value for key, value in step.items() if key not in ("type", "_scope_")}
    if function is None or not settings.keys() <= inspect.signature(function).parameters.keys():
        return None
    return functools.partial(function, **settings) if settings.get("interpolation") in (None, *_FILTERS) else None


def new_sample(image: np.ndarray) -> Sample:
    return {"img": image, "img_shape": image.shape[:2], "ori_shape": image.shape[:2], "img_id": 0, "img_path": None}


def require_resizable(image: np.ndarray, steps: Sequence[Step], name: object) -> None:
    """Refuse a strip that keeping its proportions would shrink to nothing or blow up beyond the memory."""
    height, width = image.shape[:2]
    if min(height, width) < _SHORTEST_SIDE and KEEP_SIZE in steps:
        raise InputError(f"{name}: at {width}x{height} it is too small to keep its size")
    for step in steps:
        if step.get("keep_ratio") and step.get("scale"):
            size = _size_within(image, step["scale"])
            if min(size) < _SHORTEST_SIDE or max(size) > max(height, width, _LONGEST_STRETCH):
                raise InputError(
                    f"{name}: at {width}x{height} it is too narrow, and would be resized to {size[0]}x{size[1]}. "
                    "Give --tile or --keep-size."
                )
