"""Check the masks that a file gives, and make masks from other shapes. Only checked ones reach pycocotools."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from pycocotools import mask as run_lengths

from ..images import MAX_PIXELS

Polygons = list[list[float]]
_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_PIXELS)]
_ELLIPSE_CORNERS = 64


class RunLengths(msgspec.Struct):
    size: tuple[_Count, _Count]
    counts: list[_Count] | str


@functools.cache
def _decoders(bits: int) -> tuple[msgspec.json.Decoder, ...]:
    """For plain polygons, and for masks in any form. Filling a polygon takes memory for each pixel of its outline."""
    number: Any = Annotated[float, msgspec.Meta(ge=-(1 << bits), le=2 << bits)]
    plain = Annotated[list[Annotated[list[number], msgspec.Meta(min_length=6)]], msgspec.Meta(min_length=1)]
    any_form = list[number | list[number | list[number]]] | RunLengths | None
    return msgspec.json.Decoder(plain), msgspec.json.Decoder(any_form, strict=False)


def plain_polygon_reader(width: int, height: int) -> Callable[[msgspec.Raw], Polygons]:
    """It raises for anything but polygons of three points or more, near an image of this size."""
    return _decoders(max(width, height).bit_length())[0].decode


def _flattened(part: Any) -> list[float]:
    return [value for item in part for value in _flattened(item)] if isinstance(part, list) else [part]


def _expanded(text: str) -> np.ndarray:
    """The counts in COCO's compressed form: signed numbers in groups of 5 bits, each relative to the last but one."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    if not len(ends) or ends[-1] != len(codes) - 1 or codes.min() < 0 or codes.max() > 63 or lengths.max() > 6:
        raise ValueError("its counts are not COCO's compressed run lengths")
    starts = ends - lengths + 1
    counts = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - np.repeat(starts, lengths)), starts)
    counts -= (codes[ends] >> 4 & 1) << 5 * lengths
    for first in (1, 2):
        counts[first::2] = counts[first::2].cumsum()
    return counts


def _checked_run_lengths(mask: RunLengths, width: int, height: int) -> dict[str, Any]:
    if mask.size != (height, width):
        raise ValueError(f"its size is {list(mask.size)}, not the image's height and width, {[height, width]}")
    counts = _expanded(mask.counts) if isinstance(mask.counts, str) else np.array(mask.counts, np.int64)
    if counts.sum() != width * height or counts.min() < 0:
        raise ValueError(f"its counts cover {counts.sum()} pixels, not the image's {width * height}")
    return _compressed(counts.tolist(), width, height)


def _compressed(counts: list[int], width: int, height: int) -> dict[str, Any]:
    coded = run_lengths.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    return {"size": [height, width], "counts": coded["counts"].decode()}


def read_mask(text: msgspec.Raw, width: int, height: int) -> tuple[Polygons | dict[str, Any] | None, str | None]:
    """Checked polygons or run lengths, and what was mended to get them. Raises ``ValueError``."""
    mask = None if bytes(text) in (b'""', b"{}") else _decoders(max(width, height).bit_length())[1].decode(text)
    if not mask:
        return None, None
    if isinstance(mask, RunLengths):
        return _checked_run_lengths(mask, width, height), None
    is_flat = not all(isinstance(part, list) for part in mask)
    is_nested = not is_flat and any(isinstance(item, list) for part in mask for item in part)
    parts = [_flattened(part) for part in ([mask] if is_flat else mask)] if is_flat or is_nested else mask
    if any(len(part) < 6 or len(part) & 1 for part in parts):
        return _mended_polygons(parts)
    return parts, "polygons in another nesting" if is_flat or is_nested else None


def _mended_polygons(parts: Polygons) -> tuple[Polygons | None, str | None]:
    if any(len(part) & 1 for part in parts):
        raise ValueError("a polygon has an odd number of coordinates")
    if len(parts) > 1 and all(len(part) == 2 for part in parts):
        return _mended_polygons([_flattened(parts)])[0], "polygons written as [x, y] points"
    if len(parts) == 1 and len(parts[0]) == 4:
        return [rectangle(*parts[0])], "rectangles given by two corners"
    if not any(parts):
        return None, None
    return [part for part in parts if len(part) >= 6], "polygons with parts of under three points"


def as_run_lengths(mask: Polygons | dict[str, Any], width: int, height: int) -> dict[str, Any]:
    if isinstance(mask, dict):
        return _compressed(mask["counts"], width, height) if isinstance(mask["counts"], list) else mask
    return run_lengths.merge(run_lengths.frPyObjects(mask, height, width))


def box_around(mask: Polygons | dict[str, Any]) -> list[float]:
    if isinstance(mask, dict):
        return run_lengths.toBbox(mask).tolist()
    xs, ys = ([value for part in mask for value in part[axis::2]] or [0.0] for axis in (0, 1))
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


def rectangle(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [left, top, right, top, right, bottom, left, bottom]


def ellipse(x: float, y: float, x_radius: float, y_radius: float) -> list[float]:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    return np.stack([x + x_radius * np.cos(angles), y + y_radius * np.sin(angles)], 1).ravel().tolist()


def rotated(polygon: Sequence[float], degrees: float) -> list[float]:
    """Turned clockwise on the screen, about its centre."""
    points, angle = np.reshape(polygon, (-1, 2)), math.radians(degrees)
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    return ((points - points.mean(0)) @ turn + points.mean(0)).ravel().tolist()


def code_patch(patch: np.ndarray, top: int, left: int, height: int, width: int) -> dict[str, Any]:
    """COCO's run-length code of an image that is empty but for ``patch``."""
    patch = patch[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
    columns, rows = np.nonzero(np.diff(patch.T, prepend=False, append=False))
    edges = (columns + max(0, left)) * height + rows + max(0, top)
    # A run that leaves the bottom of one column and enters the top of the next is one run.
    edges, repeats = np.unique(edges, return_counts=True)
    return code_edges(edges[(repeats == 1) & (edges < height * width)], height, width)


def code_edges(edges: np.ndarray, height: int, width: int) -> dict[str, Any]:
    """COCO's run-length code of a mask that changes at these pixels, counted down each column in turn."""
    return _compressed(np.diff(edges, prepend=0, append=height * width).tolist(), width, height)


def joined(masks: Sequence[Any], width: int, height: int) -> Polygons | dict[str, Any]:
    """One mask from the parts of an object."""
    if len(masks) == 1 or not any(isinstance(mask, dict) for mask in masks):
        return masks[0] if len(masks) == 1 else [part for mask in masks for part in mask]
    checked = (read_mask(msgspec.Raw(msgspec.json.encode(mask)), width, height)[0] for mask in masks)
    merged = run_lengths.merge([as_run_lengths(mask, width, height) for mask in checked if mask])
    return {"size": [height, width], "counts": merged["counts"].decode()}
