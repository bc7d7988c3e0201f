"""Detection data: check the labels of any format, count what the loss will see, and write them for mmdet."""

import dataclasses
import functools
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from ...errors import InputError, first_few
from ..holding_out import hold_out
from ..labels import Labels
from ..splits import DataSet, Request, Split, require_known, unused_classes
from . import shapes
from .checks import Checked, check
from .formats import find_sources, read_splits
from .records import Annotations, Object, Picture, Sources

LABELMES_IGNORED = "__ignore__"
_OBJECTS_AT_ONCE = 500


def path_of(picture: Picture, labels: Annotations) -> str:
    return os.path.join(labels.folder, picture.file_name)


def _part(checked: Checked, pictures: list[Picture]) -> Checked:
    ids = {picture.id for picture in pictures}
    objects = [found for found in checked.labels.objects if found.image_id in ids]
    return dataclasses.replace(checked, labels=dataclasses.replace(checked.labels, pictures=pictures, objects=objects))


def checked_splits(
    request: Request, sources: Sources, needs_masks: bool
) -> tuple[dict[str, Checked], list[str] | None]:
    """The checked labels of each split that the request needs, and the record of the images held out."""
    splits = {}
    for name, labels in read_splits(request, sources).items():
        labels.names = {key: unicodedata.normalize("NFC", text) for key, text in labels.names.items()}
        splits[name] = check(labels, needs_masks, request.decode)
    if "all" not in splits:
        return splits, None
    labels = splits["all"].labels
    # Paths, since a file name depends on which folder the images were found in.
    base = labels.source.parent if labels.source.suffix.lower() == ".json" else request.options.root
    parts, held_out = hold_out(
        labels.pictures, [os.path.relpath(path_of(p, labels), base) for p in labels.pictures], request
    )
    return {name: _part(splits["all"], pictures) for name, pictures in parts.items()}, held_out


def _left_out(picture: Picture, annotated: set[Any], filters: dict[str, Any]) -> str | None:
    if filters.get("filter_empty_gt") and picture.id not in annotated:
        return "without annotations (filter_cfg.filter_empty_gt)"
    if min(picture.width, picture.height) < filters.get("min_size", 0):
        return f"under {filters['min_size']} pixels a side (filter_cfg.min_size)"
    return None


def _require_something_to_learn(split: Split, source: object) -> None:
    crowd, dropped = split.apart["crowd"], split.apart["dropped"]
    if lost := [name for name in crowd + dropped if not split.counts[name]]:
        if any(crowd[name] for name in lost):
            cause = "marked as crowd or difficult. If they are single objects, give --crowd-as-objects"
        else:
            cause = f"dropped ({first_few(split.notes)}). Mend them, or remove the class"
        raise InputError(f"{source}: every training object of {first_few(map(repr, lost))} is {cause}.")
    if not split.counts.total():
        raise InputError(f"{source}: no image is left to train on: {first_few(split.notes) or 'it has no objects'}")


def _as_json(pictures: list[Picture], objects: list[Object], categories: dict[str, int]) -> Iterator[bytes]:
    """COCO's format, in pieces."""
    listed = [{"id": key, "name": name} for name, key in categories.items()]  # mmdet numbers labels by this order.
    yield msgspec.json.encode({"info": {}, "categories": listed, "images": pictures})[:-1] + b',"annotations":['
    for start in range(0, len(objects), _OBJECTS_AT_ONCE):
        yield b"," * bool(start) + msgspec.json.encode(objects[start : start + _OBJECTS_AT_ONCE])[1:-1]
    yield b"]}"


def _category_ids(labels: Annotations, classes: list[str]) -> dict[str, int]:
    """A COCO file's own ids. Other classes, and those of other formats, count on from 1."""
    own = {name: key for key, name in reversed(labels.names.items()) if isinstance(key, int)}
    spare = max(own.values(), default=0) + 1
    return {name: own.get(name, spare + i) for i, name in enumerate(classes)}


def _usable_objects(
    name: str, checked: Checked, classes: list[str], request: Request
) -> tuple[list[Object], dict[int, str]]:
    """The objects of the model's classes, and the reasons to drop some, by id."""
    labels = checked.labels
    present = {labels.names[key] for key in {found.category_id for found in labels.objects}}
    skipped = present - set(classes) if request.subset and set(classes) <= set(labels.names.values()) else set()
    skipped |= present & {LABELMES_IGNORED}
    require_known(sorted(present - skipped), classes, labels.source, request)
    objects = (
        [found for found in labels.objects if labels.names[found.category_id] not in skipped]
        if skipped
        else labels.objects
    )
    dropped = dict(checked.dropped)
    if name == "train":  # mmdet passes over these, though COCO's protocol scores them.
        thin = (found.id for found in objects if found.bbox[2] < 1 or found.bbox[3] < 1)  # type: ignore[index]
        dropped = dict.fromkeys(thin, "boxes under one pixel wide or high") | dropped
    return objects, dropped


def _object_sizes(pictures: list[Picture], objects: list[Object]) -> tuple[np.ndarray, np.ndarray]:
    long_sides = {picture.id: max(picture.width, picture.height) for picture in pictures}
    single = [found for found in objects if not found.iscrowd]
    scales = np.array([long_sides[found.image_id] for found in single])
    sides = np.array([found.bbox for found in single], float)[:, 2:]
    return sides / scales[:, None], np.array([found.category_id for found in single])


def _split(name: str, checked: Checked, classes: list[str], request: Request, filters: dict[str, Any]) -> Split:
    labels, categories = checked.labels, _category_ids(checked.labels, classes)
    objects, dropped = _usable_objects(name, checked, classes, request)
    annotated = {found.image_id for found in objects if found.id not in dropped}
    left_out = {p.id: reason for p in labels.pictures if (reason := _left_out(p, annotated, filters))}
    apart: dict[str, Counter[str]] = {"crowd": Counter(), "dropped": Counter(), "mended": Counter()}
    reasons: Counter[str] = Counter()
    usable, class_of, mended = [], labels.names, checked.mended
    new_id = {key: categories.get(text) for key, text in class_of.items()}
    for found in objects:
        if found.id in dropped or found.image_id in left_out:
            apart["dropped"][class_of[found.category_id]] += 1
            reasons[f"dropped {{}} {dropped.get(found.id, 'objects of images that are left out')}"] += 1
            continue
        if found.id in mended:
            apart["mended"][class_of[found.category_id]] += 1
            reasons[f"mended {{}} {mended[found.id]}"] += 1
        if (found.iscrowd or found.ignore) and not request.options.crowd_as_objects:
            apart["crowd"][class_of[found.category_id]] += 1
            found.iscrowd = 1  # type: ignore[assignment]  # COCO's format has a number here.
        else:
            found.iscrowd = 0  # type: ignore[assignment]
        found.ignore = False
        found.category_id = new_id[found.category_id]  # type: ignore[assignment]
        usable.append(found)
    by_id = Counter(found.category_id for found in usable)
    counts = Counter({text: by_id[key] for text, key in categories.items()}) - apart["crowd"]
    notes = [f"left out {count} images {reason}" for reason, count in Counter(left_out.values()).items()]
    notes += [text.format(count) for text, count in reasons.items()]
    label_of: dict[Any, int] = {key: label for label, key in enumerate(categories.values())}
    pictures = [picture for picture in labels.pictures if picture.id not in left_out]

    def sample(index: int) -> tuple[str, Labels]:
        picture = pictures[index]
        shown = [found for found in usable if found.image_id == picture.id and not found.iscrowd]
        boxes = np.array([found.bbox for found in shown], float).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        masks = [msgspec.json.decode(found.segmentation) for found in shown]
        coded = [shapes.as_run_lengths(mask, picture.width, picture.height) for mask in masks if mask]
        indices = np.array([label_of[found.category_id] for found in shown], np.int64)
        return path_of(picture, labels), Labels(classes, indices, None, boxes, coded or None)

    most = max(Counter(found.image_id for found in usable).values(), default=0)
    paths = [path_of(picture, labels) for picture in pictures]
    split = Split(
        {}, len(pictures), counts, checked.images, sample, paths, notes, most, {k: +v for k, v in apart.items()}
    )
    if name == "train":
        split.object_sizes = functools.partial(_object_sizes, pictures, usable)
        _require_something_to_learn(split, labels.source)
        split.notes += unused_classes(classes, counts)
    elif not counts.total():
        raise InputError(f"{labels.source}: the {len(pictures)} validation images have no object to score")
    ann_file = request.write(name, _as_json(pictures, usable, categories))
    split.dataset = {"type": "CocoDataset", "ann_file": ann_file, "data_prefix": {"img": str(labels.folder)}}
    return split


def reader_notes(labels: Annotations) -> list[str]:
    passed_over = first_few(f"{count} {kind}" for kind, count in labels.not_regions.items())
    return labels.notes + [f"passed over shapes that are no regions: {passed_over}"] * bool(passed_over)


def read(request: Request, needs_masks: bool, filters: dict[str, Any]) -> DataSet:
    """Find and check the splits. ``filters`` is the training set's ``filter_cfg``."""
    checked, held_out = checked_splits(request, find_sources(request), needs_masks)
    declared = dict.fromkeys(checked[request.splits[0]].labels.names.values())
    classes = request.given_classes() or [name for name in declared if name != LABELMES_IGNORED]
    ids = list(_category_ids(checked["val"].labels, classes).values())
    splits = {
        name: _split(name, part, classes, request, filters if name == "train" else {}) for name, part in checked.items()
    }
    for name in request.splits[: 1 if held_out else 2]:
        splits[name].notes += reader_notes(checked[name].labels)
    return DataSet({"classes": classes, "category_ids": ids}, splits, held_out)
