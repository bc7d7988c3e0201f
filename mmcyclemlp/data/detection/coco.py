"""COCO JSON, as COCO, CVAT, Roboflow and Label Studio lay it out."""

import functools
import os
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from ...errors import InputError, first_few
from ..files import SPLIT_NAMES, child, is_hidden, read_json, split_of, subfolders
from ..splits import Request
from .locating import locate_listed_images
from .records import Annotations, Id, Object, Picture, Sources

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", "labels_")
_LARGEST_INSPECTED = 50 << 20  # A larger JSON file is taken for COCO's without a look.


class Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: Any = None


class CocoFile(msgspec.Struct):
    images: list[Picture]
    annotations: list[Object]
    categories: list[Category]


def top_level_keys(path: str | Path) -> set[str] | None:
    """The keys of a JSON object, none for other JSON, and ``None`` for a damaged file."""
    try:
        content = read_json(path, dict[str, msgspec.Raw] | list[msgspec.Raw])
    except InputError:
        return None
    return set(content) if isinstance(content, dict) else set()


def _candidates(root: Path) -> list[Path]:
    folders = [root, *subfolders(root).values()]
    folders += [
        inner for folder in folders[1:] for name in ("annotations", "Annotations") if (inner := folder / name).is_dir()
    ]
    found_files = []
    for folder in {folder.stat().st_ino: folder for folder in folders}.values():  # Some disks ignore case.
        for name in sorted(name for name in os.listdir(folder) if name[-5:].lower() == ".json"):
            if is_hidden(name) or name.startswith(_OTHER_TASKS):
                continue
            keys = None if (folder / name).stat().st_size > _LARGEST_INSPECTED else top_level_keys(folder / name)
            if keys and "shapes" in keys:  # A folder of LabelMe's files.
                break
            if keys is None or keys & {"images", "annotations"}:
                found_files.append(folder / name)
    return found_files


def _read_only(paths: list[Path], split: str | None, request: Request) -> Annotations:
    if len(paths) > 1:
        root, flag = request.options.root, f"--{split if split == 'val' else request.splits[0]}-ann"
        names = first_few(path.relative_to(root) for path in paths)
        raise InputError(f"{root}: cannot tell which COCO JSON file to use; found {names}. Name it with {flag}.")
    return read(paths[0], split, request)


def _may_hold_labels(path: Path) -> bool:
    """Tells a damaged label file from a training log, which is no valid JSON either."""
    return path.stat().st_size > _LARGEST_INSPECTED or b'"annotations"' in path.read_bytes().replace(b"\0", b"")


def find(request: Request) -> Sources:
    root = request.options.root
    named = [request.options.path(split, "ann") for split in ("train", "val")]
    by_split: dict[str | None, list[Path]] = {}
    for path in _candidates(root):
        split = split_of(str(path.relative_to(root)))
        if split or path not in named:
            by_split.setdefault(split, []).append(path)
    if "train" in by_split:
        by_split[None] = list(filter(_may_hold_labels, by_split.get(None, ())))
    return {split: functools.partial(_read_only, paths, split, request) for split, paths in by_split.items() if paths}


def _plain(key: Id) -> Id:
    """``7``, ``7.0`` and ``"7"`` are one id."""
    is_number = key.isascii() and key.isdigit() and len(key) < 19 if isinstance(key, str) else key == int(key)
    return int(key) if is_number else key


def _settle_ids(path: Path, section: str, records: list[Any], objects: list[Object], field: str) -> None:
    """Keep the file's ids, which predictions will carry, if they are whole numbers. Otherwise count from 1."""
    ids = [_plain(record.id) for record in records]
    if len(set(ids)) < len(ids):
        raise InputError(
            f"{path}: duplicate ids in {section!r}: {first_few(k for k, n in Counter(ids).items() if n > 1)}"
        )
    are_usable = all(type(key) is int and 0 <= key < 1 << 63 for key in ids)
    new_ids = dict(zip(ids, ids if are_usable else range(1, len(ids) + 1), strict=True))
    for record, key in zip(records, ids, strict=True):
        record.id = new_ids[key]
    used = [getattr(found, field) for found in objects]
    if are_usable and set(map(type, used)) <= {int} and new_ids.keys() >= set(used):
        return
    for index, (found, key) in enumerate(zip(objects, map(_plain, used), strict=True)):
        if key not in new_ids:
            raise InputError(f"{path}: annotations[{index}] has the {field} {key!r}, which is not in {section!r}")
        setattr(found, field, new_ids[key])


def _class_names(file: CocoFile) -> dict[Id, str]:
    """In the order of their ids, without the unused parent category that Roboflow adds."""
    used = {found.category_id for found in file.annotations}
    parents = [category.supercategory for category in file.categories]
    return {
        category.id: str(category.name)
        for category in sorted(file.categories, key=lambda category: category.id)
        if category.id in used or category.supercategory != "none" or category.name not in parents
    }


def _image_folders(path: Path, split: str | None, request: Request) -> list[Path]:
    names = [path.stem.removeprefix("instances_"), *SPLIT_NAMES[split or "train"]]
    near = [path.parent, *([path.parent.parent] if path.parent.name.lower() == "annotations" else [])]
    folders = [
        folder
        for base in (*near, request.options.root)
        for images in [child(base, ["images", "JPEGImages", "data"])]
        for folder in (child(base, names), child(images, names), images, base)
    ]
    return list(dict.fromkeys(folder for folder in folders if folder is not None))


def read(path: Path, split: str | None, request: Request) -> Annotations:
    file: CocoFile = read_json(path, CocoFile)
    if not file.images:
        raise InputError(f"{path}: it lists no images")
    _settle_ids(path, "images", file.images, file.annotations, "image_id")
    _settle_ids(path, "categories", file.categories, file.annotations, "category_id")
    labels = Annotations(path, path.parent, file.images, file.annotations, _class_names(file))
    locate_listed_images(labels, _image_folders(path, split, request), split, request)
    return labels
