"""Segmentation data: check the pairs of a folder and code their masks as labels."""

import functools
import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, first_few
from ...system import replacing
from ..class_tables import ClassTable, read_classes
from ..detection import formats
from ..detection.reader import checked_splits, reader_notes
from ..files import SPLIT_NAMES, child, list_files
from ..images import check_images, read_all
from ..labels import IGNORED, Labels
from ..splits import DataSet, Request, Split, unused_classes
from ..unreadable import unreadable_layout
from . import layouts, mask_files, polygons
from .coding import Coding, choose_coding, standard_coding, voc_indices
from .layouts import Pair
from .mask_files import MaskSummary, Value

_CLASS_FILES = ("classes.txt", "labelmap.txt", "class_names.txt", "class_dict.csv", "_classes.csv", "classes.csv")


@dataclass(frozen=True)
class _Reading:
    """How a set's files become labels: ``label_map`` is keyed by what they hold, indices or colours."""

    coding: Coding
    label_map: dict[Value, int]
    by_colour: bool = False


def _class_table(root: Path, request: Request) -> ClassTable | None:
    folders = filter(None, (root, *(child(root, SPLIT_NAMES[split]) for split in ("train", "val"))))
    file = next((folder / name for folder in folders for name in _CLASS_FILES if (folder / name).is_file()), None)
    return request.options.class_table() or (read_classes(file) if file else None)


def _public_data_set(root: Path, request: Request) -> str | None:
    names = {root.name, request.options.root.name}
    is_named = any(re.fullmatch(r"ADEChallengeData2016|ADE20K", name, re.IGNORECASE) for name in names)
    if is_named or request.is_ade20k or (root / "objectInfo150.txt").is_file():
        return "ADE20K"
    return "VOC" if re.fullmatch(r"VOC20\d\d", root.name) else None


def _known_coding(request: Request) -> Coding | None:
    known, options = request.known, request.options
    if "mask_values" not in known or options.ignore_index is not None or options.classes is not None:
        return None
    return Coding(list(known["classes"]), list(known["mask_values"]), list(known["ignored_values"]))


def _coding(
    root: Path, request: Request, found: set[Value], table: ClassTable | None, layout: str | None, has_palette: bool
) -> Coding:
    ignore, trained = request.options.ignore_index, list(request.known.get("classes") or ())
    standard = standard_coding(layout, found) if table is None and ignore is None else None
    if (known := _known_coding(request)) and not (standard and standard.classes == known.classes):
        return known
    if standard:
        return standard
    if request.known.get("reduce_zero_label") and ignore is None:
        ignore = ["0", str(IGNORED)]
    if table is None and trained and not request.training:
        table = ClassTable(trained)
    return choose_coding(found, table, ignore, layout, has_palette, root)


def _reading(root: Path, request: Request, masks: dict[str, MaskSummary], layout: str | None) -> _Reading:
    table, known = _class_table(root, request), _known_coding(request)
    known_colours = known is not None and any(isinstance(value, str) for value in known.values)
    colours_are_named = known_colours or bool(table and table.colours)
    if not (known and request.training):  # A run that has begun on these masks may finish.
        white_is_settled = known is not None or request.options.ignore_index is not None or bool(table and table.values)
        mask_files.refuse_smoothing(masks)
        mask_files.refuse_two_codings(masks, white_is_settled, colours_are_named)
    by_colour = known_colours or mask_files.goes_by_colour(list(masks.values()))
    found: set[Value] = {value for s in masks.values() for value in (s.colours if by_colour else s.indices or {})}
    count = len(table.names) if table else 0
    count = max([count, *(int(value) + 1 for value in known.values)]) if known and not known_colours else count
    indices = voc_indices(map(str, found), count) if by_colour and not colours_are_named else None
    has_palette = bool(indices) or all(summary.palette for summary in masks.values())
    values: set[Value] = set(indices.values()) if indices else found
    coding = _coding(root, request, values, table, layout or _public_data_set(root, request), has_palette)
    coding.notes.append(
        f"mask values ignored (--ignore-index): {first_few(v for v in coding.ignored if v in values) or 'none'}"
    )
    label_map = coding.label_map()
    if indices:
        label_map = {colour: label_map[index] for colour, index in indices.items() if index in label_map}
    return _Reading(coding, {v: label for v, label in label_map.items() if isinstance(v, str) == by_colour}, by_colour)


def _index_copy(
    job: tuple[str, tuple[int, int]], out_dir: Path, label_map: Mapping[Value, int], by_colour: bool
) -> str:
    path, size = job
    stat = os.stat(path)
    key = hashlib.sha256(ascii((job, stat.st_size, stat.st_mtime_ns, label_map)).encode()).hexdigest()[:20]
    copy = out_dir / "masks" / f"{key}.png"
    if not copy.exists():
        with replacing(copy) as partial:
            mask_files.save_labels(np.resize(mask_files.read_labels(path, label_map, by_colour), size[::-1]), partial)
    return str(copy)


def _split(
    name: str, pairs: list[Pair], summaries: dict[str, MaskSummary], reading: _Reading, request: Request
) -> Split:
    images, masks = (list(paths) for paths in zip(*pairs, strict=True))
    classes, label_map, by_colour = reading.coding.classes, reading.label_map, reading.by_colour
    counts: Counter[str] = Counter()
    for path in masks:
        values: Any = summaries[path].colours if by_colour else summaries[path].indices
        if stray := [value for value in values if value not in label_map]:
            raise InputError(
                f"{path}: the value {first_few(stray)} is out of range for the {len(classes)} classes "
                f"({first_few(classes)}). Add it to --classes, or skip it with --ignore-index."
            )
        counts.update({classes[label_map[v]]: n for v, n in values.items() if label_map[v] != IGNORED})
    if len(counts) < (2 if name == "train" else 1):
        held = f"only {first_few(counts)}" if counts else "only ignored pixels"
        raise InputError(f"{request.options.root}: the {name} masks hold {held}, so there is nothing to learn or score")
    # Roboflow does not resize the mask of an image that has no objects. A mask of one value fits any size.
    sizes = [
        summaries[path].size if len(summaries[path].indices or summaries[path].colours) > 1 else None for path in masks
    ]
    facts = check_images(images, sizes, request.decode)
    # mmseg drops every axis of length 1 from a mask, and then fails on it.
    if thin := [path for path, size in zip(images, facts.sizes, strict=True) if min(size) < 2]:
        raise InputError(f"{first_few(thin, 2)}: an image must be at least 2 pixels wide and high to be segmented")
    resized = {i: size for i, size in enumerate(facts.sizes) if size != summaries[masks[i]].size}
    if by_colour or resized or not all(summaries[path].plain for path in masks):
        convert = functools.partial(_index_copy, out_dir=request.out_dir, label_map=label_map, by_colour=by_colour)
        files, relabel = read_all(convert, list(zip(masks, facts.sizes, strict=True))), []
    else:
        files, relabel = masks, [(v, label) for v, label in label_map.items() if v != label and v in range(256)]
    notes = unused_classes(classes, counts) if name == "train" else []
    notes += [f"mended {len(resized)} blank masks of another size than their images"] * bool(resized)
    listing = {"pairs": list(zip(images, files, strict=True)), "label_map": relabel}

    def sample(index: int) -> tuple[str, Labels]:
        return images[index], Labels(classes, label_map=mask_files.read_labels(masks[index], label_map, by_colour))

    dataset = {"type": "mmcyclemlp.data.seg_dataset.ListedSegDataset", "ann_file": request.write_json(name, listing)}
    return Split(dataset, len(pairs), counts, facts, sample, images, notes)


def _from_polygons(request: Request) -> tuple[dict[str, list[Pair]], list[str] | None, Coding, list[str]]:
    """Each split's pairs, the held-out images, the painted masks' coding, and the class names in the label files."""
    root = request.options.root
    if not (sources := formats.find_sources(request)):
        readable = f"{layouts.READABLE}; and polygons in {formats.READABLE}"
        flags = "Name other folders with --{0}-dir and --{0}-ann.".format(request.splits[0])
        raise unreadable_layout(root, list_files(root), readable, flags)
    if request.options.ignore_index is not None:
        raise InputError(f"--ignore-index is for mask values, but {root} has polygons. Name such a class 'void'.")
    checked, held_out = checked_splits(request, sources, needs_masks=True)
    first = checked[request.splits[0]]
    classes = polygons.classes_of(first, request)
    _require_class_count(classes, root)
    notes = [
        f"{text} {n} {reason}"
        for text, group in (("mended", first.mended), ("dropped", first.dropped))
        for reason, n in Counter(group.values()).items()
    ]
    coding = Coding(classes, list(range(len(classes))), [IGNORED], notes + reader_notes(first.labels))
    pairs = {name: polygons.painted_pairs(part, classes, request) for name, part in checked.items()}
    return pairs, held_out, coding, list(first.labels.names.values())


def _require_class_count(classes: list[str], root: Path) -> None:
    if not 2 <= len(classes) <= IGNORED:
        raise InputError(f"{root}: segmentation takes 2 to {IGNORED} classes; the labels give {len(classes)}")


def _names_label_files(request: Request) -> bool:
    """Whether a flag points at polygons, not at masks."""
    named = filter(None, (request.options.path(split, "ann") for split in ("train", "val")))
    return bool(request.options.data_format) or any(map(Path.is_file, named))


def read(request: Request) -> DataSet:
    """Find and check the splits. Every mask is decoded, since the classes come from their values."""
    root = layouts.unwrapped(request.options.root)
    found = None if _names_label_files(request) else layouts.find_pairs(root, request)
    if found is None:
        pairs, held_out, coding, polygon_names = _from_polygons(request)
    else:
        pairs, held_out, layout = found
    paths = list(dict.fromkeys(mask for split in pairs.values() for _, mask in split))
    summaries = dict(zip(paths, read_all(mask_files.summarise, paths), strict=True))
    reading = _Reading(coding, coding.label_map()) if found is None else _reading(root, request, summaries, layout)
    classes, trained = reading.coding.classes, list(request.known.get("classes") or ())
    if trained and trained != classes and not request.training:
        raise InputError(f"{root}: its classes are {first_few(classes)}, but the checkpoint's are {first_few(trained)}")
    _require_class_count(classes, root)
    splits = {name: _split(name, split, summaries, reading, request) for name, split in pairs.items()}
    splits[request.splits[0]].notes += reading.coding.notes
    metainfo = {"classes": classes, "mask_values": reading.coding.values, "ignored_values": reading.coding.ignored}
    if found is None:
        metainfo["polygon_names"] = polygon_names
    return DataSet(metainfo, splits, held_out)
