"""CVAT's XML for images: one file, split by its images' subsets or by its own name."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any
from xml.etree.ElementTree import Element

import msgspec
import numpy as np

from ...errors import InputError
from ..files import child, naming, read_xml, split_of, subfolders
from ..images import MAX_PIXELS
from ..splits import Request
from . import shapes
from .locating import locate_listed_images
from .records import Annotations, Coordinate, Sources, box_between
from .voc import root_tag

_Side = Annotated[int, msgspec.Meta(ge=1, le=MAX_PIXELS)]


class _Image(msgspec.Struct):
    name: str
    width: _Side
    height: _Side


class _Shape(msgspec.Struct, kw_only=True):
    label: Annotated[str, msgspec.Meta(min_length=1)]
    group_id: str = "0"
    z_order: int = 0
    rotation: Coordinate = 0


class _Box(_Shape):
    xtl: Coordinate
    ytl: Coordinate
    xbr: Coordinate
    ybr: Coordinate


class _Polygon(_Shape):
    points: str


class _Ellipse(_Shape):
    cx: Coordinate
    cy: Coordinate
    rx: Coordinate
    ry: Coordinate


class _Mask(_Shape):
    rle: str  # Lengths of runs along the rows of the mask's own box, starting outside the object.
    left: Coordinate
    top: Coordinate
    width: _Side
    height: _Side


_SHAPES = {"box": _Box, "polygon": _Polygon, "ellipse": _Ellipse, "mask": _Mask}


def _numbers(text: str, kind: Any, field: str) -> list[Any]:
    try:
        return msgspec.convert(text.replace(";", " ").replace(",", " ").split(), list[kind], strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{field}: {error}") from error


def _outline(shape: _Shape, image: _Image) -> Any:
    """A shape's mask. An upright box has none."""
    if isinstance(shape, _Box):
        corners = shapes.rectangle(shape.xtl, shape.ytl, shape.xbr, shape.ybr)
        return [shapes.rotated(corners, shape.rotation)] if shape.rotation else None
    if isinstance(shape, _Ellipse):
        return [shapes.rotated(shapes.ellipse(shape.cx, shape.cy, shape.rx, shape.ry), shape.rotation)]
    if isinstance(shape, _Polygon):
        return [_numbers(shape.points, Coordinate, "points")]
    assert isinstance(shape, _Mask)
    runs = _numbers(shape.rle, Annotated[int, msgspec.Meta(ge=0)], "rle")
    if sum(runs) != shape.width * shape.height or max(sum(runs), image.width * image.height) > MAX_PIXELS:
        raise ValueError(f"its rle covers {sum(runs)} pixels, which does not fit its width and height, or the image's")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape.height, shape.width)
    return shapes.code_patch(patch, int(shape.top), int(shape.left), image.height, image.width)


def _add_objects(labels: Annotations, element: Element, image: _Image) -> None:
    parts: dict[tuple, list[tuple[Any, Any]]] = {}  # Outlines with one label and one group_id are one object.
    for number, part in enumerate(element, 1):
        if part.tag not in _SHAPES:
            labels.not_regions[part.tag] += 1
            continue
        with naming(f"{labels.source}: shape {number} ({part.tag}) of {image.name}"):
            shape = msgspec.convert(part.attrib, _SHAPES[part.tag], strict=False)
            outline = _outline(shape, image)
        is_alone = shape.group_id in ("", "0") or outline is None
        parts.setdefault((shape.label, shape.group_id, is_alone and number), []).append((shape, outline))
    for group in sorted(parts.values(), key=lambda group: group[0][0].z_order):
        shape, outline = group[0]
        if outline is None:
            labels.add_object(shape.label, box_between(shape.xtl, shape.ytl, shape.xbr, shape.ybr))
            continue
        with naming(f"{labels.source}: the shapes of a {shape.label} in {image.name}"):
            labels.add_object(shape.label, mask=shapes.joined([part for _, part in group], image.width, image.height))


def _read(path: Path, root: Element, elements: list[Element], split: str | None, request: Request) -> Annotations:
    declared = (label for label in root.findall("meta/*/labels/label") if label.findtext("type") != "tag")
    names = (name for label in declared if not label.findtext("parent") and (name := label.findtext("name")))
    labels = Annotations(path, path.parent, names={name: name for name in names}, is_layered=True)
    for number, element in enumerate(elements, 1):
        with naming(f"{path}: image {element.get('name', number)}"):
            image = msgspec.convert(element.attrib, _Image, strict=False)
        labels.add_picture(image.name, None, image.width, image.height)
        _add_objects(labels, element, image)
    images = child(path.parent, ["images", "data"]) or path.parent
    own = child(images, [elements[0].get("subset", path.stem)])
    folders = [*([own] if own else []), images, path.parent, *subfolders(images).values()]
    locate_listed_images(labels, list(dict.fromkeys(folders)), split, request)
    return labels


def _refuse_two(paths: list[Path]) -> Annotations:
    raise InputError(
        f"Cannot tell whether to use {' or '.join(map(str, paths))}. Name one with --train-ann or --val-ann."
    )


def find(request: Request, files: Sequence[str], base: Path) -> Sources:
    """The CVAT files among those of ``files`` that are ``base`` or lie under it."""
    sources: Sources = {}
    owners: dict[str | None, Path] = {}
    paths = [Path(path) for path in files if path[-4:].lower() == ".xml" and Path(path).is_relative_to(base)]
    for path in (path for path in paths if root_tag(str(path)) == "annotations"):
        root = read_xml(path)
        if root.find("track") is not None:
            raise InputError(f"{path}: this is CVAT's format for video. Export it as 'CVAT for images'.")
        by_split: dict[str | None, list[Element]] = {}
        for element in root.findall("image"):
            split = split_of(element.get("subset", "")) or split_of(str(path.relative_to(base)))
            by_split.setdefault(split, []).append(element)
        for split, elements in by_split.items():
            is_first = owners.setdefault(split, path) == path
            read = functools.partial(_read, path, root, elements, split, request)
            sources[split] = read if is_first else functools.partial(_refuse_two, [owners[split], path])
    return sources
