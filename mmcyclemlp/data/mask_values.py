"""Read masks of any kind, and decide which class each value in them stands for.

A value is an index, or a colour written ``#rrggbb``.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ..errors import InputError, some
from .images import open_image
from .labels import IGNORED

Value = int | str
_COLOUR_LINE = re.compile(r"(?P<name>.+?)\s*[:,]\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*:*")


def _colour(rgb: Iterable[int]) -> str:
    return "#{:02x}{:02x}{:02x}".format(*rgb)


def _voc_colour(index: int) -> str:
    """PASCAL VOC deals the bits of an index out to red, green and blue, from the top bit down."""
    return _colour(sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3)) for channel in range(3))


_VOC_INDEX = {_voc_colour(index): index for index in range(256)}


class MaskSummary(NamedTuple):
    """A mask's (width, height), its pixels for each index (if it has indices) and for each colour."""

    size: tuple[int, int]
    indices: dict[int, int] | None
    colours: dict[str, int]
    palette: dict[int, str]
    plain: bool  # mmseg reads it rightly as it is.


def summarise(path: str) -> MaskSummary:
    """Decode a mask and count its values."""
    with open_image(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise InputError(f"{path}: JPEG compression changes a mask's values. Save masks as PNG.")
        plain = image.mode in ("L", "P") and image.getexif().get(0x0112, 1) == 1
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("RGB", "RGBA", "LA"):
            found = image.convert("RGB").getcolors(256)
            if found is None:
                raise InputError(
                    f"{path}: it has more than 256 colours, so it is a picture or was smoothed, not a mask"
                )
            grey = all(r == g == b for _, (r, g, b) in found)  # type: ignore[misc]
            indices = {rgb[0]: count for count, rgb in found} if grey else None  # type: ignore[index]
            return MaskSummary(image.size, indices, {_colour(rgb): count for count, rgb in found}, {}, False)  # type: ignore[arg-type]
        if image.mode in ("1", "L", "P"):
            indices = {index: count for index, count in enumerate(image.histogram()) if count}
        else:
            values, counts = np.unique(np.asarray(image), return_counts=True)
            if values.dtype.kind not in "iu" or np.asarray(image).ndim != 2:
                raise InputError(f"{path}: a mask of mode {image.mode} holds neither indices nor RGB colours")
            indices = dict(zip(values.tolist(), counts.tolist(), strict=True))
        table = [*(image.getpalette() or []), *[0] * 768]
        palette = {i: _colour(table[3 * i : 3 * i + 3]) for i in indices} if image.mode == "P" else {}
        colours: Counter[str] = Counter()
        for index, count in indices.items():
            colours[palette.get(index) or _colour([min(index, 255)] * 3)] += count
        return MaskSummary(image.size, indices, colours, palette, plain)


def goes_by_colour(summaries: Sequence[MaskSummary]) -> bool:
    """Whether colours tell the classes: in RGB masks, and where each file has a palette of its own."""
    entries = {entry for summary in summaries for entry in summary.palette.items()}
    return any(summary.indices is None for summary in summaries) or len(dict(entries)) < len(entries)


@dataclass(frozen=True)
class Coding:
    """The name and the mask value of each class, and the values to ignore."""

    classes: list[str]
    values: list[Value]
    ignored: list[Value]

    def label_map(self) -> dict[Value, int]:
        """The label for each value."""
        return dict.fromkeys(self.ignored, IGNORED) | {value: label for label, value in enumerate(self.values)}


def read_labels(path: str, label_map: Mapping[Value, int], by_colour: bool) -> np.ndarray:
    """A mask as a uint8 array of labels."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if by_colour:
            pixels = np.asarray(image.convert("RGB"), np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
        else:
            pixels = np.asarray(image.convert("L") if image.mode in ("1", "RGB", "RGBA", "LA") else image)
    numbers = sorted((int(v[1:], 16) if isinstance(v, str) else v, label) for v, label in label_map.items())
    values, labels = np.array(numbers).T
    return labels.astype(np.uint8)[np.searchsorted(values, pixels)]


def save_labels(labels: np.ndarray, path: object) -> None:
    """Write labels as an index PNG."""
    Image.fromarray(labels).save(path, "PNG", compress_level=1)  # type: ignore[arg-type]


def as_indices(colours: Iterable[str]) -> dict[str, int] | None:
    """The index of each colour, if they are PASCAL VOC's, which many tools use for any classes."""
    indices = {colour: _VOC_INDEX.get(colour, -1) for colour in colours}
    return indices if all(index >= 0 for index in indices.values()) and not _is_sparse(indices.values()) else None


def _is_sparse(indices: Iterable[int]) -> bool:
    real = set(indices) - {IGNORED}
    return max(real, default=0) > 20 + 4 * len(real)


def _ignored_values(found: set[Value], given: Sequence[str] | None, source: object) -> list[Value]:
    if given is not None:
        if wrong := [text for text in given if not re.fullmatch(r"\d+|#[0-9a-fA-F]{6}|none", str(text))]:
            raise InputError(f"--ignore-index takes numbers, colours such as '#000000', or 'none'; got {some(wrong)}")
        return [int(text) if str(text).isdigit() else text.lower() for text in given if text != "none"]
    if found == {0, 255}:  # A black and white mask: white is the object, not a region to skip.
        return []
    if IGNORED in found and _is_sparse(value for value in found if isinstance(value, int)):
        raise InputError(
            f"{source}: the masks hold the grey levels {some(sorted(found), 12)}, so 255 may be a class or "
            "unlabelled. Say which with --ignore-index none or --ignore-index 255."
        )
    return [IGNORED]


def choose_coding(
    found: set[Value], lines: Sequence[str] | None, ignore: Sequence[str] | None, source: object
) -> Coding:
    """The coding for masks that hold the values ``found``, given the class list and ignore flag, if any."""
    ignored = _ignored_values(found, ignore, source)
    real = sorted(found - set(ignored))
    if not lines:
        return Coding([str(value) for value in real], real, ignored)
    matches = [_COLOUR_LINE.fullmatch(line) for line in lines]
    if any(matches):  # "name:r,g,b" as CVAT writes it, or a table with a header.
        rows = [match for match in matches if match]
        names = [row["name"] for row in rows]
        if any(isinstance(value, str) for value in found):
            colours: list[Value] = [_colour(map(int, row.groups()[1:])) for row in rows]
            ignored = [colours[v] if isinstance(v, int) and v < len(colours) else v for v in ignored]
            return _without(ignored, names, colours)
    else:
        names = list(lines)
        if any(isinstance(value, str) for value in found):
            raise InputError(
                f"{source}: the masks hold colours ({some(real)}). Give each class as name:r,g,b in --classes."
            )
    if found == {0, 255} and len(names) == 2 and not ignored:
        return Coding(names, [0, 255], [])
    # Names count up from value 0. The list may name the ignored values too, or skip them.
    if all(isinstance(value, int) and value < len(names) for value in real):
        return _without(ignored, names, list(range(len(names))))
    skipping: list[Value] = [value for value in range(len(names) + len(ignored)) if value not in ignored]
    return Coding(names, skipping[: len(names)], ignored)


def _without(ignored: list[Value], names: list[str], values: list[Value]) -> Coding:
    kept = [i for i, value in enumerate(values) if value not in ignored]
    return Coding([names[i] for i in kept], [values[i] for i in kept], ignored)


def has_colours(lines: Sequence[str] | None) -> bool:
    """Whether a class list gives a colour for each name."""
    return any(_COLOUR_LINE.fullmatch(line) for line in lines or [])
