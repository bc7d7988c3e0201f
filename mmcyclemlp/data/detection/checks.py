"""Hold labels against their images: mend what has one reading, drop what is empty, and refuse the rest."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from pycocotools import mask as run_lengths

from ...errors import InputError
from ..files import naming
from ..images import ImageFacts, check_images
from . import shapes
from .records import NO_MASK, Annotations, Id, Object, Picture

_ROUNDING = 1  # A box may pass the image's edge by this many pixels.
_BOXES_COMPARED = 200
_LARGEST_AREA = 1e12


@dataclass
class Checked:
    """Annotations whose pictures have their sizes and whose objects all have a box, an area and, if needed, a mask.

    ``mended`` and ``dropped`` hold the reason for each object, by its ``id``, which is its position from 1.
    """

    labels: Annotations
    images: ImageFacts
    mended: dict[int, str]
    dropped: dict[int, str]


def _labelled_size(picture: Picture, source: object) -> tuple[int, int] | None:
    width, height = picture.width, picture.height
    if type(width) is int and type(height) is int and width > 0 and height > 0:
        return width, height
    if not (width and height):
        return None
    with naming(f"{source}: the width or height of {picture.file_name}"):
        width, height = msgspec.convert([width, height], tuple[int, int], strict=False)
    return (width, height) if width > 0 and height > 0 else None


def _measure_pictures(labels: Annotations, decode: bool) -> ImageFacts:
    folder = os.path.join(labels.folder, "")
    paths = [name if name.startswith("/") else folder + name for name in (p.file_name for p in labels.pictures)]
    sizes = [_labelled_size(p, labels.label_files.get(p.id, labels.source)) for p in labels.pictures]
    try:
        facts = check_images(paths, sizes, decode)
    except InputError as error:
        raise InputError(f"{labels.source}: {error}") from error
    for picture, size in zip(labels.pictures, facts.sizes, strict=True):
        picture.width, picture.height = size
    return facts


def _scale_to_pixels(labels: Annotations, pictures: dict[Id, Picture]) -> None:
    for found in labels.objects:
        size = np.array([pictures[found.image_id].width, pictures[found.image_id].height])
        if found.bbox:
            found.bbox = (np.reshape(found.bbox, (2, 2)) * size).ravel().tolist()
        else:
            polygons = [
                (np.reshape(part, (-1, 2)) * size).ravel().tolist() for part in msgspec.json.decode(found.segmentation)
            ]
            found.segmentation = msgspec.Raw(msgspec.json.encode(polygons))


def _overlap(a: list[float], b: list[float]) -> float:
    return float(run_lengths.iou([a], [b], [0])[0, 0])


def _require_x_y_width_height(labels: Annotations, pictures: dict[Id, Picture]) -> None:
    """Converters write corners, centres or fractions into COCO's ``bbox``. No single box shows that, but many do."""
    boxed = [
        found for found in labels.objects[:: len(labels.objects) // _BOXES_COMPARED + 1] if len(found.bbox or ()) == 4
    ]
    boxes: list[Any] = [found.bbox for found in boxed]
    if boxes and all(max(box) <= 1 for box in boxes) and any(map(any, boxes)):
        raise InputError(f"{labels.source}: every bbox lies within [0, 1]. COCO's format takes pixels, not fractions.")
    votes: Counter[str] = Counter()
    for found, (left, top, third, fourth) in zip(boxed, boxes, strict=True):
        picture = pictures[found.image_id]
        votes["could be corners"] += (
            left <= third <= picture.width + _ROUNDING and top <= fourth <= picture.height + _ROUNDING
        )
        votes["too large"] += left + third > 1.05 * picture.width or top + fourth > 1.05 * picture.height
        votes["area of corners"] += found.area == (third - left) * (fourth - top) != third * fourth
        try:
            mask = shapes.read_mask(found.segmentation, picture.width, picture.height)[0]
        except (ValueError, msgspec.ValidationError):  # That is reported in its turn, if masks are needed.
            continue
        if mask and third > 0 and fourth > 0:
            votes["masks"] += 1
            votes["off its mask"] += _overlap(shapes.box_around(mask), [left, top, third, fourth]) < 0.5
    off_masks = votes["off its mask"] > max(1, votes["masks"] / 2)
    contradicted = (
        off_masks or votes["too large"] > max(1, len(boxes) / 10) or votes["area of corners"] > len(boxes) / 2
    )
    if contradicted and votes["could be corners"] == len(boxes):
        raise InputError(
            f"{labels.source}: its boxes, such as {boxes[0]}, look like corners x1, y1, x2, y2. "
            "COCO's bbox is [x, y, width, height]."
        )
    if off_masks:
        raise InputError(f"{labels.source}: most boxes do not fit their masks. COCO's bbox is [x, y, width, height].")


def _settle_mask(found: Object, picture: Picture, needs_masks: bool) -> tuple[Any, str | None]:
    try:
        mask, mended = shapes.read_mask(found.segmentation, picture.width, picture.height)
    except (ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"its segmentation cannot be used: {error}") from error
    if mask is None and needs_masks:
        raise ValueError("it has a box but no mask. This model needs masks; RetinaNet trains on boxes alone")
    if mask is None:
        raise ValueError("it has neither a bbox nor a segmentation")
    found.segmentation = msgspec.Raw(msgspec.json.encode(mask))
    return mask, mended


def _settle_box(found: Object, picture: Picture) -> str | None:
    """Returns what was mended."""
    box: Any = found.bbox
    if len(box) != 4:
        raise ValueError(f"its bbox {box} is not [x, y, width, height]")
    (left, right), (top, bottom) = sorted((box[0], box[0] + box[2])), sorted((box[1], box[1] + box[3]))
    if left > picture.width or top > picture.height or right < 0 or bottom < 0:
        raise ValueError(f"its bbox {box} is outside the {picture.width}x{picture.height} image")
    overshoot = max(-left, -top, right - picture.width, bottom - picture.height)
    is_flipped = box[2] < 0 or box[3] < 0
    left, top = max(left, 0.0), max(top, 0.0)
    inside = [left, top, min(right, picture.width) - left, min(bottom, picture.height) - top]
    if is_flipped or overshoot > _ROUNDING or (overshoot > 0 and min(inside[2:]) < 1):
        found.bbox = inside
    if is_flipped:
        return "boxes with a negative width or height"
    return "boxes that reach past the image" if overshoot > _ROUNDING else None


def _area(found: Object, mask: Any, picture: Picture) -> float:
    try:
        area = float(found.area)
    except (OverflowError, TypeError, ValueError):
        area = 0.0
    if 0 < area < _LARGEST_AREA:
        return area
    if mask:
        return float(run_lengths.area(shapes.as_run_lengths(mask, picture.width, picture.height)))
    return found.bbox[2] * found.bbox[3]  # type: ignore[index]


def _settle(found: Object, picture: Picture, needs_masks: bool, checked: Checked) -> None:
    mask, mended = None, None
    if needs_masks or not found.bbox:
        mask, mended = _settle_mask(found, picture, needs_masks)
        found.bbox = found.bbox or shapes.box_around(mask)
    if mended := _settle_box(found, picture) or mended:
        checked.mended[found.id] = mended
    found.area = _area(found, mask if needs_masks else None, picture)
    if not (found.bbox[2] and found.bbox[3]):
        checked.dropped[found.id] = "boxes of no size"
    elif mask == [] or not found.area:
        checked.dropped[found.id] = "masks of no size"


def _is_in_order(found: Object, picture: Picture, read_polygons: Any) -> bool:
    """Whether there is nothing to settle, as for nearly every object."""
    try:
        left, top, width, height = found.bbox  # type: ignore[misc]
        for part in read_polygons(found.segmentation) if read_polygons else ():
            if len(part) & 1:
                return False
        is_inside = 0 <= left < left + width <= picture.width and 0 <= top < top + height <= picture.height
        return is_inside and type(found.area) is float and 0 < found.area < _LARGEST_AREA
    except (TypeError, ValueError, msgspec.ValidationError):
        return False


def check(labels: Annotations, needs_masks: bool, decode: bool) -> Checked:
    """Check the images, then each object. Without ``needs_masks``, a mask is read only where the box is missing."""
    checked = Checked(labels, _measure_pictures(labels, decode), {}, {})
    pictures = {picture.id: picture for picture in labels.pictures}
    if labels.in_fractions:
        _scale_to_pixels(labels, pictures)
    elif not labels.label_files and not labels.is_layered:
        _require_x_y_width_height(labels, pictures)
    with_readers = {p.id: (p, needs_masks and shapes.plain_polygon_reader(p.width, p.height)) for p in labels.pictures}
    for number, found in enumerate(labels.objects, 1):
        found.id = number  # COCO's evaluators take a match with annotation 0 for a miss.
        picture, read_polygons = with_readers[found.image_id]
        if not _is_in_order(found, picture, read_polygons):
            try:
                _settle(found, picture, needs_masks, checked)
            except ValueError as error:
                raise InputError(f"{labels.place_of(found)}: {error}") from error
        if not needs_masks:
            found.segmentation = NO_MASK
    return checked
