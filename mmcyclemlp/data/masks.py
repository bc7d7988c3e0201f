"""Segmentation data: check the pairs of a folder and code their masks as labels."""

import functools
import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, some
from ..system import replacing
from . import mask_values
from .images import check_images, read_all
from .labels import IGNORED, Labels
from .mask_folders import Pairs, find_pairs, unwrapped
from .mask_values import Coding, MaskSummary, Value
from .splits import DataSet, Request, Split, read_lines

_CLASS_FILES = ("classes.txt", "labelmap.txt", "class_names.txt", "class_dict.csv")


def _ade20k_coding() -> Coding:
    from mmseg.datasets import ADE20KDataset

    classes = list(ADE20KDataset.METAINFO["classes"])
    return Coding(classes, list(range(1, len(classes) + 1)), [0])


def _coding(root: Path, request: Request, found: set[Value], lines: list[str] | None, is_ade20k: bool) -> Coding:
    known, ignore = {} if request.training else request.known, request.options.ignore_index
    if "mask_values" in known and ignore is None and request.options.classes is None:
        return Coding(list(known["classes"]), list(known["mask_values"]), list(known["ignored_values"]))
    if is_ade20k and lines is None and ignore is None:
        return _ade20k_coding()
    if known.get("reduce_zero_label") and ignore is None:
        ignore = ["0", str(IGNORED)]
    coding = mask_values.choose_coding(found, lines or known.get("classes"), ignore, root)
    if known.get("classes") and list(known["classes"]) != coding.classes:
        raise InputError(
            f"{root}: its classes are {some(coding.classes)}, but the checkpoint's are {some(known['classes'])}"
        )
    if not 2 <= len(coding.classes) <= IGNORED:
        raise InputError(f"{root}: segmentation takes 2 to {IGNORED} classes; the masks give {len(coding.classes)}")
    return coding


def _index_copy(path: str, out_dir: Path, label_map: Mapping[Value, int], by_colour: bool) -> str:
    stat = os.stat(path)
    key = hashlib.sha256(ascii((path, stat.st_size, stat.st_mtime_ns, label_map)).encode()).hexdigest()[:20]
    copy = out_dir / "masks" / f"{key}.png"
    if not copy.exists():
        with replacing(copy) as partial:
            mask_values.save_labels(mask_values.read_labels(path, label_map, by_colour), partial)
    return str(copy)


def _split(
    name: str,
    pairs: Pairs,
    summaries: list[MaskSummary],
    coding: Coding,
    label_map: dict[Value, int],
    by_colour: bool,
    request: Request,
) -> Split:
    images, masks = (list(paths) for paths in zip(*pairs, strict=True))
    counts: Counter[str] = Counter()
    for path, summary in zip(masks, summaries, strict=True):
        values: Any = summary.colours if by_colour else summary.indices
        if stray := [value for value in values if value not in label_map]:
            raise InputError(
                f"{path}: the value {some(stray)} is out of range for the {len(coding.classes)} classes "
                f"({some(coding.classes)}). Add it to --classes, or skip it with --ignore-index."
            )
        counts.update({coding.classes[label_map[v]]: n for v, n in values.items() if label_map[v] != IGNORED})
    facts = check_images(images, [summary.size for summary in summaries], request.decode)
    if by_colour or not all(summary.plain for summary in summaries):
        convert = functools.partial(_index_copy, out_dir=request.out_dir, label_map=label_map, by_colour=by_colour)
        files, relabel = read_all(convert, masks), []
    else:
        files, relabel = masks, [(v, label) for v, label in label_map.items() if v != label and v in range(256)]
    listing = {"pairs": list(zip(images, files, strict=True)), "label_map": relabel}

    def sample(index: int) -> tuple[str, Labels]:
        return images[index], Labels(
            coding.classes, label_map=mask_values.read_labels(masks[index], label_map, by_colour)
        )

    dataset = {"type": "mmcyclemlp.data.seg_dataset.ListedSegDataset", "ann_file": request.write_json(name, listing)}
    return Split(dataset, len(pairs), counts, facts, sample, images)


def read(request: Request) -> DataSet:
    """Find and check the splits. Every mask is decoded, since the classes come from their values."""
    root = unwrapped(request.options.root)
    pairs, held_out = find_pairs(root, request)
    summaries = {name: read_all(mask_values.summarise, [mask for _, mask in found]) for name, found in pairs.items()}
    everything = [summary for found in summaries.values() for summary in found]
    class_file = next((root / name for name in _CLASS_FILES if (root / name).is_file()), None)
    lines = request.options.class_lines() or (read_lines(class_file) if class_file else None)

    known_colours = (
        any(isinstance(value, str) for value in request.known.get("mask_values", [])) and not request.training
    )
    by_colour = known_colours or mask_values.goes_by_colour(everything)
    found: set[Value] = {value for s in everything for value in (s.colours if by_colour else s.indices or {})}
    named_colours = known_colours or mask_values.has_colours(lines)
    indices = mask_values.as_indices(map(str, found)) if by_colour and not named_colours else None
    is_ade20k = all(Path(image).name.startswith("ADE_") for image, _ in pairs["val"])
    coding = _coding(root, request, set(indices.values()) if indices else found, lines, is_ade20k)
    label_map = coding.label_map()
    if indices:
        label_map = {colour: label_map[index] for colour, index in indices.items() if index in label_map}
    label_map = {value: label for value, label in label_map.items() if isinstance(value, str) == by_colour}

    splits = {name: _split(name, pairs[name], summaries[name], coding, label_map, by_colour, request) for name in pairs}
    ignored = [value for value in coding.ignored if value in (indices.values() if indices else found)]
    splits[request.splits[0]].notes.append(f"mask values ignored (--ignore-index): {some(ignored) or 'none'}")
    metainfo = {"classes": coding.classes, "mask_values": coding.values, "ignored_values": coding.ignored}
    return DataSet(metainfo, splits, held_out)
