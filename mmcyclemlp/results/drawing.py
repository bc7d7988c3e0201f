"""Draw labels on images."""

import colorsys
from collections.abc import Collection, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw
from pycocotools.mask import decode

from ..data.labels import Labels
from .fonts import drawable
from .tags import Colour, FreeSpace, draw_tag, tag_size

DEFAULT_THRESHOLD = 0.3  # For a model that has no `display_threshold`.
_LONG_SIDES = (320, 2048)  # Pictures are scaled into this range, so that names stay legible.
_LEGEND_SHARE = 0.005
_LEGEND_ROWS = 5
_SMALLEST_TEXT = 11
_FEW_OBJECTS = 10  # With more, the text shrinks to suit them.
_GOLDEN_RATIO = 0.618034


class _Object(NamedTuple):
    box: np.ndarray
    label: int
    name: str
    score: str


def palette(count: int) -> list[Colour]:
    """``count`` RGB colours, with neighbours far apart."""
    shades = (
        colorsys.hsv_to_rgb(i * _GOLDEN_RATIO % 1, 0.9 - 0.25 * (i % 3), 1 - 0.2 * (i // 3 % 2)) for i in range(count)
    )
    return [(round(255 * r), round(255 * g), round(255 * b)) for r, g, b in shades]


def _draw_legend(
    pen: ImageDraw.ImageDraw, rows: Sequence[tuple[str, Colour]], space: FreeSpace, height: int, size: int
) -> None:
    """As many of ``rows`` as fit into ``height``."""
    step = size + 3
    rows = rows[: max(_LEGEND_ROWS, height // step)]
    if rows:
        left, top = space.emptiest_corner((max(tag_size(text, size)[0] for text, _ in rows), step * len(rows)))
        for row, (text, colour) in enumerate(rows):
            draw_tag(pen, (left, top + row * step), text, colour, size)


def _draw_names(
    picture: Image.Image, objects: Sequence[_Object], space: FreeSpace, colours: Sequence[Colour], size: int
) -> None:
    """Tag the objects that have room, each class once before any twice. A legend names the remaining colours."""
    pen = ImageDraw.Draw(picture)

    def tag(found: _Object, text: str) -> bool:
        corner = None if space.is_full else space.beside(found.box, tag_size(text, size))
        if corner is not None:
            draw_tag(pen, corner, text, colours[found.label], size)
        return corner is not None

    named, waiting = set(), []
    for found in objects:
        if found.label not in named and tag(found, found.name + found.score):
            named.add(found.label)
        else:
            waiting.append(found)
    unnamed = {found.label: (found.name, colours[found.label]) for found in waiting if found.label not in named}
    _draw_legend(pen, list(unnamed.values()), space, picture.height // 2, size)
    for found in waiting:
        if not tag(found, found.name + found.score) and found.score:
            tag(found, found.score.strip())


def _draw_objects(
    picture: Image.Image,
    objects: dict[int, _Object],
    faint: Collection[int] | None,
    colours: Sequence[Colour],
    size: int,
) -> None:
    pen = ImageDraw.Draw(picture)
    boxes = np.array([found.box for found in objects.values()])
    sides = (boxes[:, 2:] - boxes[:, :2]).min(1)
    if len(objects) > _FEW_OBJECTS:
        size = int(np.clip(np.median(sides) // 4, max(_SMALLEST_TEXT, size // 2), size))
    for (index, found), side in reversed(list(zip(objects.items(), sides, strict=True))):
        width = int(np.clip(side // 8, 1, size // 5))
        if faint is not None:
            width = 1 if index in faint else width + 1
        pen.rectangle(found.box.tolist(), outline=colours[found.label], width=width)
    named = [found for index, found in objects.items() if index not in (faint or ())]
    _draw_names(picture, named, FreeSpace(boxes, picture.size), colours, size)


def draw(
    image: np.ndarray,
    labels: Labels,
    min_score: float = DEFAULT_THRESHOLD,
    long_side: int | None = None,
    *,
    faint: Collection[int] | None = None,
) -> Image.Image:
    """A picture of a BGR image with its labels. Objects below ``min_score`` are left out.

    An object is named where that hides little of any object. With ``faint``, the objects at those indices get a thin
    box alone, and the others a bold one.
    """
    scale = (long_side or int(np.clip(max(image.shape[:2]), *_LONG_SIDES))) / max(image.shape[:2])
    size = (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
    pixels = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)[..., ::-1].copy()
    colours = palette(len(labels.classes))
    indices: list[int] = [] if labels.labels is None else labels.labels.tolist()
    scores = [""] * len(indices) if labels.scores is None else [f" {score:.2f}" for score in labels.scores]
    legend = list(zip(indices, scores, strict=True)) if labels.boxes is None else []
    shown = list(range(len(indices)))
    if labels.scores is not None:
        shown = [i for i in np.argsort(-labels.scores, kind="stable").tolist() if labels.scores[i] >= min_score]

    if labels.label_map is not None:
        label_map = cv2.resize(labels.label_map, size, interpolation=cv2.INTER_NEAREST_EXACT).astype(np.intp)
        known = label_map < len(colours)
        pixels[known] = pixels[known] // 2 + np.array(colours, np.uint8)[label_map[known]] // 2
        areas = np.bincount(label_map[known], minlength=len(colours))
        legend = [(i, "") for i in np.argsort(-areas).tolist() if areas[i] > _LEGEND_SHARE * label_map.size]
    dimmed = pixels // 2  # Masks that overlap must not add up to paint.
    for i in reversed(shown) if labels.masks else []:
        # The transposes keep the decoded mask, which is column-major, from being copied at full size.
        inside = cv2.resize(decode(labels.masks[i]).T, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT).T > 0  # type: ignore[index]
        pixels[inside] = dimmed[inside] + np.array(colours[indices[i]], np.uint8) // 2

    picture, text_size = Image.fromarray(pixels), max(_SMALLEST_TEXT, max(size) // 55)
    if labels.boxes is not None and shown:
        boxes = labels.boxes * scale
        boxes[:, 2:] = np.maximum(boxes[:, :2], boxes[:, 2:])
        names = {label: drawable(labels.classes[label], label) for label in set(indices)}
        objects = {i: _Object(boxes[i], indices[i], names[indices[i]], scores[i]) for i in shown}
        _draw_objects(picture, objects, faint, colours, text_size)
    rows = [(drawable(labels.classes[label], label) + score, colours[label]) for label, score in legend]
    _draw_legend(ImageDraw.Draw(picture), rows, FreeSpace(np.zeros((0, 4)), size), picture.height, text_size)
    return picture


def contact_sheet(pictures: Sequence[Image.Image], columns: int = 4, cell: int = 320) -> Image.Image:
    """The pictures in a grid."""
    columns = min(columns, len(pictures))
    sheet = Image.new("RGB", (columns * (cell + 4), -(-len(pictures) // columns) * (cell + 4)), "white")
    for i, picture in enumerate(pictures):
        picture.thumbnail((cell, cell))
        sheet.paste(picture, (i % columns * (cell + 4) + 2, i // columns * (cell + 4) + 2))
    return sheet
