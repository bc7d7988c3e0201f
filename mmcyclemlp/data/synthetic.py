"""Generate a small data set of shapes on clutter, for the demo and the tests."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

CLASSES = ("circle", "square", "triangle")
_CORNERS = {"circle": 24, "square": 4, "triangle": 3}


def _outline(kind: str, centre: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
    corners = _CORNERS[kind]
    angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners + np.pi / 2 + rng.uniform(-0.25, 0.25)
    return np.round(centre + radius * np.stack([np.cos(angles), np.sin(angles)], 1)).astype(np.int32)


def _scene(size: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """An image, and the label and outline of each shape. Colour says nothing of the class."""
    backdrop = cv2.resize(rng.uniform(20, 110, (4, 4, 3)), (size, size), interpolation=cv2.INTER_CUBIC)
    image = np.clip(backdrop + rng.normal(0, 6, backdrop.shape), 0, 255).astype(np.uint8)
    shapes: list[tuple[int, np.ndarray]] = []
    placed: list[tuple[np.ndarray, float]] = []
    for _ in range(10 * count):
        radius = size * (rng.uniform(0.25, 0.42) if count == 1 else rng.uniform(0.14, 0.24))
        centre = rng.uniform(radius, size - 1 - radius, 2)
        if len(shapes) < count and all(np.linalg.norm(centre - other) > radius + reach for other, reach in placed):
            label = int(rng.integers(len(CLASSES)))
            outline = _outline(CLASSES[label], centre, radius, rng)
            cv2.fillPoly(image, [outline], rng.uniform(130, 255, 3).tolist(), cv2.LINE_AA)
            shapes.append((label, outline))
            placed.append((centre, radius))
    return image, shapes


def _save(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imencode(path.suffix, image)[1].tofile(path)


def _objects(image_id: int, shapes: list[tuple[int, np.ndarray]]) -> Iterator[dict[str, Any]]:
    for label, outline in shapes:
        polygon = outline + 0.5  # COCO measures from pixel corners, OpenCV from their centres.
        corner = polygon.min(0)
        yield {
            "image_id": image_id,
            "category_id": label + 1,
            "bbox": [*corner.tolist(), *(polygon.max(0) - corner).tolist()],
            "area": cv2.contourArea(outline),
            "segmentation": [polygon.ravel().tolist()],
            "iscrowd": 0,
        }


def generate(root: Path, task: str, train: int, val: int, size: int = 128, seed: int = 0) -> None:
    """Write ``train`` and ``val`` images under ``root``, in the usual layout of ``task``: cls, det or seg."""
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        images: list[dict[str, Any]] = []
        objects: list[dict[str, Any]] = []
        for number in range(1, count + 1):
            image, shapes = _scene(size, 1 if task == "cls" else 3, rng)
            name = f"{split}_{number:04}"
            if task == "cls":
                _save(root / split / CLASSES[shapes[0][0]] / f"{name}.jpg", image)
                continue
            _save(root / "images" / split / f"{name}.jpg", image)
            images.append({"id": number, "file_name": f"{name}.jpg", "width": size, "height": size})
            objects += _objects(number, shapes)
            if task == "seg":
                mask = np.zeros((size, size), np.uint8)
                for label, outline in shapes:
                    cv2.fillPoly(mask, [outline], [label + 1])
                _save(root / "annotations" / split / f"{name}.png", mask)
        if task == "det":
            content = {
                "info": {"description": "Generated shapes"},
                "images": images,
                "annotations": [{"id": number, **found} for number, found in enumerate(objects, 1)],
                "categories": [{"id": label + 1, "name": name} for label, name in enumerate(CLASSES)],
            }
            (root / "annotations").mkdir(exist_ok=True)
            (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
    if task == "seg":
        (root / "classes.txt").write_text("\n".join(["background", *CLASSES]) + "\n")
