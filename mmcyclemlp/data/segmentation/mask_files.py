"""Read masks of any kind, and refuse those whose values are no classes. A value is an index, or ``#rrggbb``."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ...errors import InputError, first_few
from ..class_tables import colour
from ..images import open_image

Value = int | str
_MOST_VALUES = 256
_FEWEST_THIN_VALUES, _SMALLEST_JUDGED_SIDE = 3, 16


class MaskSummary(NamedTuple):
    """A mask's (width, height), its pixels for each index (if it has indices) and for each colour."""

    size: tuple[int, int]
    indices: dict[int, int] | None
    colours: dict[str, int]
    palette: dict[int, str]
    plain: bool  # mmseg reads it rightly as it is.
    thin: frozenset[int]  # If most of its values never fill a 2x2 square, as along smoothed edges: those values.
    solid: frozenset[int]


def _packed(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("RGB"), np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def _thin_and_solid(pixels: np.ndarray, values: set[int]) -> tuple[frozenset[int], frozenset[int]]:
    if len(values) <= _FEWEST_THIN_VALUES or min(pixels.shape) < _SMALLEST_JUDGED_SIDE:
        return frozenset(), frozenset(values)
    level = pixels[:, :-1] == pixels[:, 1:]
    filled = level[:-1] & level[1:] & (pixels[:-1, :-1] == pixels[1:, :-1])
    filled[:, 1:] &= ~filled[:, :-1].copy()  # One square of each run is enough.
    solid = frozenset(np.unique(pixels[:-1, :-1][filled]).tolist())
    thin = frozenset(values - solid)
    return (thin if len(thin) >= max(_FEWEST_THIN_VALUES, len(solid)) else frozenset()), solid


def _summarise_colours(image: Image.Image, path: str) -> MaskSummary:
    found: list = image.convert("RGB").getcolors(_MOST_VALUES)  # type: ignore[assignment]
    if found is None:
        raise InputError(
            f"{path}: it has more than {_MOST_VALUES} colours, so it is a picture or was smoothed, not a mask"
        )
    indices = {rgb[0]: count for count, rgb in found} if all(r == g == b for _, (r, g, b) in found) else None
    colours = {colour(rgb): count for count, rgb in found}
    edges = _thin_and_solid(_packed(image), {int(name[1:], 16) for name in colours})
    return MaskSummary(image.size, indices, colours, {}, False, *edges)


def summarise(path: str) -> MaskSummary:
    """Decode a mask and count its values."""
    with open_image(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise InputError(f"{path}: JPEG compression changes a mask's values. Save masks as PNG.")
        plain = image.mode in ("L", "P") and image.getexif().get(0x0112, 1) == 1
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("RGB", "RGBA", "LA"):
            return _summarise_colours(image, path)
        pixels = np.asarray(image)
        if image.mode in ("1", "L", "P"):
            indices = {index: count for index, count in enumerate(image.histogram()) if count}
        else:
            if pixels.ndim != 2 or not np.array_equal(pixels, np.round(np.nan_to_num(pixels))):
                raise InputError(f"{path}: a mask of mode {image.mode} holds neither whole numbers nor RGB colours")
            values, counts = np.unique(pixels.astype(np.int64), return_counts=True)
            indices = dict(zip(values.tolist(), counts.tolist(), strict=True))
        table = [*(image.getpalette() or []), *[0] * 768]
        palette = {i: colour(table[3 * i : 3 * i + 3]) for i in indices} if image.mode == "P" else {}
        colours: Counter[str] = Counter()
        for index, count in indices.items():
            colours[palette.get(index) or colour([max(0, min(index, 255))] * 3)] += count
        return MaskSummary(image.size, indices, colours, palette, plain, *_thin_and_solid(pixels, set(indices)))


def goes_by_colour(summaries: Sequence[MaskSummary]) -> bool:
    """Whether colours tell the classes: in RGB masks, and where each file has a palette of its own."""
    entries = {entry for summary in summaries for entry in summary.palette.items()}
    return any(summary.indices is None for summary in summaries) or len(dict(entries)) < len(entries)


def refuse_smoothing(masks: Mapping[str, MaskSummary]) -> None:
    """One file of thin regions is no proof, if they are classes elsewhere."""
    solid = frozenset().union(*(summary.solid for summary in masks.values()))
    suspects = [path for path, summary in masks.items() if summary.thin]
    for path in suspects:
        if 2 * len(suspects) > len(masks) or len(masks[path].thin - solid) >= _FEWEST_THIN_VALUES:
            raise InputError(
                f"{path}: {len(masks[path].thin)} of its values occur only along edges, so the masks were smoothed. "
                "Resize masks with nearest-neighbour interpolation, and save them without loss."
            )


def _refuse_if_disjoint(first: Mapping[str, set], second: Mapping[str, set], remedy: str) -> None:
    first, second = ({path: values for path, values in group.items() if values} for group in (first, second))
    if first and second and set().union(*first.values()).isdisjoint(set().union(*second.values())):
        examples = (
            f"{path} has {first_few(sorted(group[path]))}" for group in (first, second) for path in [min(group)]
        )
        raise InputError(f"The masks mix two codings: {', but '.join(examples)}. {remedy}")


def refuse_two_codings(masks: Mapping[str, MaskSummary], white_is_settled: bool, colours_are_named: bool) -> None:
    """Refuse sets that mark objects with 255 here and with 1 there, or with indices here and with colours there."""
    indexed = {path: set(s.indices) - {0} for path, s in masks.items() if s.indices is not None and not s.palette}
    if not white_is_settled:
        white = {
            path: values for path, values in indexed.items() if values == {255} and 0 in (masks[path].indices or ())
        }
        others = {path: values for path, values in indexed.items() if path not in white}
        _refuse_if_disjoint(white, others, "Save them alike or, if 255 is unlabelled, give --ignore-index 255.")
    if not colours_are_named and any(summary.indices is None for summary in masks.values()):
        colours = {path: set(summary.colours) - {"#000000"} for path, summary in masks.items()}
        grey, coloured = (
            {p: found for p, found in colours.items() if (p in indexed) == kind} for kind in (True, False)
        )
        _refuse_if_disjoint(grey, coloured, "Save them alike.")


def read_labels(path: str, label_map: Mapping[Value, int], by_colour: bool) -> np.ndarray:
    """A mask as a uint8 array of labels."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if by_colour:
            pixels = _packed(image)
        else:
            pixels = np.asarray(image.convert("L") if image.mode in ("1", "RGB", "RGBA", "LA") else image)
    numbers = sorted((int(v[1:], 16) if isinstance(v, str) else v, label) for v, label in label_map.items())
    values, labels = np.array(numbers).T
    return labels.astype(np.uint8)[np.searchsorted(values, pixels)]


def save_labels(labels: np.ndarray, path: object) -> None:
    """Write labels as an index PNG."""
    Image.fromarray(labels).save(path, "PNG", compress_level=1)  # type: ignore[arg-type]
