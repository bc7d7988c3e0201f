"""LabelMe JSON: a file for each image, split by folders."""

import functools
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from ..files import naming, read_json
from ..images import open_image, read_header
from ..splits import Request
from . import shapes
from .coco import top_level_keys
from .locating import ImageIndex, by_folder
from .records import NO_MASK, Annotations, Coordinate, Sources

_NOT_REGIONS = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: Annotated[str, msgspec.Meta(min_length=1)] | int
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: bytes | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: Any = None
    image_height: Any = None


def _mask_of(shape: _Shape, image: str) -> Any:
    kind, flat = shape.shape_type or "polygon", [value for point in shape.points for value in point]
    if kind in ("polygon", "oriented_rectangle", "rotation") or (kind == "rectangle" and len(flat) == 8):
        return [flat]
    if kind not in ("rectangle", "circle", "mask"):
        raise ValueError(f"its shape_type {kind!r} is unknown")
    if len(flat) != 4:
        raise ValueError(f"a {kind} needs two points, not {len(shape.points)}")
    if kind == "rectangle":
        return [shapes.rectangle(*flat)]
    if kind == "circle":
        return [shapes.ellipse(*shape.points[0], *[math.dist(*shape.points)] * 2)]
    with open_image(io.BytesIO(shape.mask or b""), name=f"A mask among the labels of {image}") as patch:
        inside = np.asarray(patch.convert("L")) > 0
    return shapes.code_patch(inside, int(flat[1]), int(flat[0]), *read_header(image).upright_size[::-1])


def _read(files: Sequence[str], request: Request, paths: list[str], split: str | None) -> Annotations:
    labels = Annotations(Path(paths[0]).parent, request.options.root, is_layered=True)
    index, kinds = ImageIndex(files, split, request), set()
    for path in paths:
        file: _File = read_json(path, _File)
        image = index.image_of(path, file.image_path)
        labels.add_picture(image, path, file.image_width, file.image_height)
        parts: dict[tuple, list[Any]] = {}  # Shapes with one label and one group_id are one object.
        for number, shape in enumerate(file.shapes):
            if shape.shape_type in _NOT_REGIONS:
                labels.not_regions[str(shape.shape_type)] += 1
                continue
            kinds.add(shape.shape_type)
            key = (str(shape.label), shape.group_id, number if shape.group_id in (None, "") else None)
            with naming(f"{path}: shapes[{number}]"):
                parts.setdefault(key, []).append(_mask_of(shape, image))
        for (name, *_), masks in parts.items():
            with naming(f"{path}: the shapes of a {name}"):
                size = read_header(image).upright_size if len(masks) > 1 else (0, 0)
                labels.add_object(name, mask=shapes.joined(masks, *size))
    if kinds == {"rectangle"}:  # These are boxes for a detector, and no model should learn them as masks.
        for found in labels.objects:
            found.bbox, found.segmentation = shapes.box_around(msgspec.json.decode(found.segmentation)), NO_MASK
    labels.names = dict(sorted(labels.names.items()))
    return labels


def find(request: Request, files: Sequence[str], base: Path) -> Sources:
    """The JSON files under ``base``, of those folders whose first ones are LabelMe's."""
    by_parent: dict[Path, list[str]] = {}
    for path in files:
        if path[-5:].lower() == ".json" and Path(path).is_relative_to(base):
            by_parent.setdefault(Path(path).parent, []).append(path)
    ours = [paths for paths in by_parent.values() if any("shapes" in (top_level_keys(p) or ()) for p in paths[:3])]
    return by_folder([path for paths in ours for path in paths], base, functools.partial(_read, files, request))
