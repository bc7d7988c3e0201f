"""The rules that say which class each mask value stands for. ``docs/own_data.md`` lists them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...compat.imports import import_datasets
from ...errors import InputError, first_few
from ..class_tables import ClassTable, colour, means_no_class
from ..labels import IGNORED
from .mask_files import Value

_VOC_CLASSES = 21
_CAMVID_VOID = 11
_CITYSCAPES_IDS: list[Value] = [7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]


@dataclass(frozen=True)
class Coding:
    """The name and the mask value of each class, and the values to ignore."""

    classes: list[str]
    values: list[Value]
    ignored: list[Value]
    notes: list[str] = field(default_factory=list)

    def label_map(self) -> dict[Value, int]:
        """The label for each value."""
        return dict.fromkeys(self.ignored, IGNORED) | {value: label for label, value in enumerate(self.values)}


def standard_coding(layout: str | None, found: set[Value]) -> Coding | None:
    """The coding of a public data set."""
    if layout not in ("ADE20K", "Cityscapes", "Cityscapes trainIds", "VOC"):
        return None
    import_datasets("mmseg")
    from mmseg.datasets import ADE20KDataset, CityscapesDataset, PascalVOCDataset

    if layout == "ADE20K":
        return Coding(list(ADE20KDataset.METAINFO["classes"]), list(range(1, 151)), [0])
    if layout == "VOC":  # People keep other data in a folder of that name too.
        values: list[Value] = list(range(_VOC_CLASSES))
        is_complete = found - {IGNORED} == set(values)
        return Coding(list(PascalVOCDataset.METAINFO["classes"]), values, [IGNORED]) if is_complete else None
    classes = list(CityscapesDataset.METAINFO["classes"])
    if layout == "Cityscapes":
        return Coding(classes, _CITYSCAPES_IDS, [value for value in range(34) if value not in _CITYSCAPES_IDS])
    return Coding(classes, list(range(len(classes))), [IGNORED])


def _voc_colour(index: int) -> str:
    """PASCAL VOC deals the bits of an index out to red, green and blue, from the top bit down."""
    return colour(sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3)) for channel in range(3))


def voc_indices(colours: Iterable[str], class_count: int) -> dict[str, int] | None:
    """The index of each colour, if all are VOC's for that many classes or its own 21. Many tools draw with those."""
    palette = {_voc_colour(index): index for index in (*range(max(class_count, _VOC_CLASSES)), IGNORED)}
    colours = list(colours)
    return {name: palette[name] for name in colours} if palette.keys() >= set(colours) else None


def parse_ignored(given: Sequence[str]) -> list[Value]:
    texts = [str(text).lower() for text in given]
    if wrong := [text for text in texts if not re.fullmatch(r"-?[0-9]+|#[0-9a-f]{6}|none", text)]:
        raise InputError(f"--ignore-index takes numbers, colours such as '#000000', or 'none'; got {first_few(wrong)}")
    return [text if text.startswith("#") else int(text) for text in texts if text != "none"]


def _ignored_by_default(found: set[Value], table: ClassTable | None, has_palette: bool, source: object) -> list[Value]:
    if table and table.values:
        return [value for value in (IGNORED, -1) if value not in table.values]
    if found == {0, 255} and not (table and len(table.names) > 2):  # In black and white, white is the object.
        return []
    numbers = {value for value in found - {IGNORED} if isinstance(value, int)}
    are_named = table is not None and max(numbers, default=0) <= len(table.names)
    are_grey_levels = len(numbers) > 1 and not any(value + 1 in numbers for value in numbers)
    if IGNORED in found and are_grey_levels and not (has_palette or are_named):
        raise InputError(
            f"{source}: the masks hold the grey levels {first_few(sorted(found), 12)}, so 255 may be a class or "
            "unlabelled. Say which with --ignore-index none or --ignore-index 255."
        )
    return [IGNORED, *sorted(value for value in numbers if value < 0)]


def _values_of_names(names: list[str], real: list[Value], ignored: list[Value], source: object) -> list[Value]:
    """Names count up from 0, or from 1 if the masks do. The list may name the ignored values too, or skip them."""
    count = len(names)
    if any(isinstance(value, str) for value in real):
        raise InputError(
            f"{source}: the masks hold colours ({first_few(real)}). Give each class as name:r,g,b in --classes."
        )
    if real == [0, 255] and count == 2:
        return real
    if real and 0 not in real and 0 not in ignored:
        if real[-1] == count:
            return list(range(1, count + 1))
        if int(real[-1]) < count and not (means_no_class(names[0]) or names[0].strip("_").lower() == "background"):
            raise InputError(
                f"{source}: the masks hold {first_few(real, 12)}, so the {count} names could count from 0 or from 1. "
                "Give each class as value,name in --classes."
            )
    if all(int(value) < count for value in real):
        return list(range(count))
    skipping: list[Value] = [value for value in range(count + len(ignored)) if value not in ignored]
    return skipping[:count]


def choose_coding(
    found: set[Value],
    table: ClassTable | None,
    ignore: Sequence[str] | None,
    layout: str | None,
    has_palette: bool,
    source: object,
) -> Coding:
    """The coding for masks that hold the values ``found``, given the class table and the ignore flag, if any."""
    ignored = _ignored_by_default(found, table, has_palette, source) if ignore is None else parse_ignored(ignore)
    real = sorted(found - set(ignored))
    if table is None:
        if layout == "CamVid" and ignore is None and real and real[-1] == _CAMVID_VOID:
            raise InputError(
                f"{source}: in CamVid's layout, {_CAMVID_VOID} usually marks unlabelled pixels. Give --ignore-index "
                f"{_CAMVID_VOID} if it does here, or --ignore-index none if it is a class."
            )
        return Coding([str(value) for value in real], real, ignored)
    values: list[Value]
    if table.colours and any(isinstance(value, str) for value in found):
        values = list(table.colours)
        by_number = dict(zip(table.values or range(len(values)), values, strict=True))
        ignored = [by_number.get(value, value) if isinstance(value, int) else value for value in ignored]
    else:
        values = list(table.values or _values_of_names(table.names, real, ignored, source))
    keeps_all = ignore is not None and not ignored
    void = {
        value: name for name, value in zip(table.names, values, strict=True) if means_no_class(name) and not keeps_all
    }
    ignored = list(dict.fromkeys([*ignored, *void]))
    counted = [i for i, value in enumerate(values) if value not in ignored]
    notes = [f"the class {name!r} is ignored; --ignore-index none trains it" for name in void.values()]
    return Coding([table.names[i] for i in counted], [values[i] for i in counted], ignored, notes)
