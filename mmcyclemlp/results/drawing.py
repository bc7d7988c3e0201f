"""Draw labels on images."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw
from pycocotools.mask import decode

from ..data.labels import Labels
from .fonts import DEFAULT_FONT, font_for, sized

_LONG_SIDES = (320, 2048)  # Pictures are scaled into this range, so that names stay legible.
_LEGEND_SHARE = 0.005
_GOLDEN_RATIO = 0.618034


def palette(count: int) -> list[tuple[int, int, int]]:
    """``count`` RGB colours, with neighbours far apart."""
    shades = (
        colorsys.hsv_to_rgb(i * _GOLDEN_RATIO % 1, 0.9 - 0.25 * (i % 3), 1 - 0.2 * (i // 3 % 2)) for i in range(count)
    )
    return [(round(255 * r), round(255 * g), round(255 * b)) for r, g, b in shades]


def _tag(
    pen: ImageDraw.ImageDraw,
    corner: tuple[float, float],
    name: str,
    label: int,
    score: str,
    colour: tuple[int, ...],
    size: int,
) -> None:
    """A class's name in a font that has its letters or, if none is installed, the class's number."""
    file = font_for(name)
    runs = [(" ", DEFAULT_FONT), (name, file) if file else (f"#{label}", DEFAULT_FONT), (f"{score} ", DEFAULT_FONT)]
    widths = [sized(font, size).getlength(text) for text, font in runs]
    left, top = corner
    pen.rectangle((left, top, left + sum(widths), top + size + 2), fill=colour)
    for (text, font), width in zip(runs, widths, strict=True):
        pen.text((left, top + 0.9 * size), text, fill="black", font=sized(font, size), anchor="ls")
        left += width


def draw(image: np.ndarray, labels: Labels, min_score: float = 0.3, long_side: int | None = None) -> Image.Image:
    """A picture of a BGR image with its labels. Objects below ``min_score`` are left out."""
    scale = (long_side or int(np.clip(max(image.shape[:2]), *_LONG_SIDES))) / max(image.shape[:2])
    size = (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
    pixels = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)[..., ::-1].copy()
    colours = palette(len(labels.classes))
    indices: list[int] = [] if labels.labels is None else labels.labels.tolist()
    scores = [""] * len(indices) if labels.scores is None else [f" {score:.2f}" for score in labels.scores]
    names = [" ".join(name.split()) for name in labels.classes]
    legend = list(zip(indices, scores, strict=True)) if labels.boxes is None else []
    shown = [i for i in range(len(indices)) if labels.scores is None or labels.scores[i] >= min_score]

    if labels.label_map is not None:
        label_map = cv2.resize(labels.label_map, size, interpolation=cv2.INTER_NEAREST_EXACT).astype(np.intp)
        known = label_map < len(colours)
        pixels[known] = pixels[known] // 2 + np.array(colours, np.uint8)[label_map[known]] // 2
        areas = np.bincount(label_map[known], minlength=len(colours))
        legend = [(i, "") for i in np.argsort(-areas) if areas[i] > _LEGEND_SHARE * label_map.size]
    for i in shown if labels.masks else []:
        # The transposes keep the decoded mask, which is column-major, from being copied at full size.
        inside = cv2.resize(decode(labels.masks[i]).T, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT).T > 0  # type: ignore[index]
        pixels[inside] = pixels[inside] // 2 + np.array(colours[indices[i]], np.uint8) // 2

    picture = Image.fromarray(pixels)
    pen, text_size = ImageDraw.Draw(picture), max(11, max(size) // 55)
    for i in reversed(shown) if labels.boxes is not None else []:
        left, top, right, bottom = (labels.boxes[i] * scale).tolist()  # type: ignore[index]
        pen.rectangle(
            (left, top, max(left, right), max(top, bottom)), outline=colours[indices[i]], width=text_size // 5
        )
        _tag(
            pen,
            (left, max(0, top - text_size - 2)),
            names[indices[i]],
            indices[i],
            scores[i],
            colours[indices[i]],
            text_size,
        )
    for row, (label, score) in enumerate(legend):
        _tag(pen, (2, 2 + row * (text_size + 3)), names[label], label, score, colours[label], text_size)
    return picture


def contact_sheet(pictures: Sequence[Image.Image], columns: int = 4, cell: int = 320) -> Image.Image:
    """The pictures in a grid."""
    columns = min(columns, len(pictures))
    sheet = Image.new("RGB", (columns * (cell + 4), -(-len(pictures) // columns) * (cell + 4)), "white")
    for i, picture in enumerate(pictures):
        picture.thumbnail((cell, cell))
        sheet.paste(picture, (i % columns * (cell + 4) + 2, i // columns * (cell + 4) + 2))
    return sheet
