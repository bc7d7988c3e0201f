"""Detection data: find the COCO JSON files of a folder and match their classes by name."""

import dataclasses
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, some
from . import coco_file
from .coco_file import CocoFile
from .holding_out import hold_out
from .images import ImageFacts, check_images, is_hidden
from .labels import Labels
from .splits import SPLIT_NAMES, DataSet, Request, Split, child, contents, require_known, split_of, subfolders

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", "labels_")


def _json_files(root: Path) -> list[Path]:
    folders = [root, *subfolders(root).values()]
    folders += [found for folder in folders[1:] if (found := child(folder, ["annotations"]))]
    names = ((folder, name) for folder in folders for name in sorted(os.listdir(folder)))
    return [
        folder / name
        for folder, name in names
        if name.lower().endswith(".json") and not is_hidden(name) and not name.startswith(_OTHER_TASKS)
    ]


def _find_files(request: Request) -> dict[str, Path]:
    """The file of each split, or one file under ``all`` if the data is not split."""
    root = request.options.root
    given = {split: path for split in ("train", "val") if (path := request.options.path(split, "ann"))}
    if given.keys() >= set(request.splits):
        return {split: given[split] for split in request.splits}
    files = _json_files(root)
    by_split: dict[str | None, list[Path]] = {split: [path] for split, path in given.items()}
    for path in files:
        split = split_of(path.name) or split_of(str(path.parent.relative_to(root)))
        if split not in given and (split or path not in given.values()):
            by_split.setdefault(split, []).append(path)
    if "val" in by_split:
        wanted = {split: by_split.get(split) or by_split.get(None, []) for split in request.splits}
    else:
        wanted = {"all": by_split.get("train") or by_split.get(None) or ([] if request.training else files)}
    for split, paths in wanted.items():
        if len(paths) != 1:
            flag = f"--{request.splits[0] if split == 'all' else split}-ann"
            found = f"the files {some(p.relative_to(root) for p in paths or files)}" if files else contents(root)
            raise InputError(f"{root}: cannot tell which COCO JSON file to use; found {found}. Name it with {flag}.")
    return {split: paths[0] for split, paths in wanted.items()}


def _image_folders(path: Path, split: str, request: Request) -> list[Path]:
    if given := request.options.path(split, "dir"):
        return [given]
    subset = path.stem.removeprefix("instances_")
    names = [subset, *SPLIT_NAMES[split]]
    near = [path.parent, *([path.parent.parent] if path.parent.name.lower() == "annotations" else [])]
    folders = [
        folder
        for base in (*near, request.options.root)
        for images in [child(base, ["images", "JPEGImages", "data"])]
        for folder in (child(base, names), child(images, names), images, base)
    ]
    return list(dict.fromkeys(folder for folder in folders if folder is not None))


def _read(path: Path, split: str, request: Request, needs_masks: bool) -> tuple[CocoFile, ImageFacts]:
    file = coco_file.load(path)
    paths = coco_file.locate_images(file, _image_folders(path, split, request), f"--{split}-dir")
    try:
        sizes = [
            (int(i["width"]), int(i["height"])) if i.get("width") and i.get("height") else None for i in file.images
        ]
        facts = check_images(paths, sizes, request.decode)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    for image, (width, height) in zip(file.images, facts.sizes, strict=True):
        file.mend(image, "width", width)
        file.mend(image, "height", height)
    coco_file.check_annotations(file, needs_masks)
    return file, facts


def _subset(file: CocoFile, images: list[dict[str, Any]]) -> CocoFile:
    if len(images) == len(file.images):
        return file
    ids = {image["id"] for image in images}
    annotations = [annotation for annotation in file.annotations if annotation["image_id"] in ids]
    return dataclasses.replace(
        file, content={**file.content, "images": images, "annotations": annotations}, changed=True
    )


def _order_categories(file: CocoFile, classes: list[str], request: Request) -> None:
    """List the file's categories in the model's order: mmdet numbers the labels by that list."""
    names = file.class_names()
    if request.subset and set(classes) <= set(names.values()):
        file.mend(file.content, "annotations", [a for a in file.annotations if names[a["category_id"]] in classes])
    require_known({names[a["category_id"]] for a in file.annotations}, classes, file.path, request)
    ids = {name: key for key, name in reversed(names.items())}
    spare = max(names, default=0) + 1
    ordered = [(ids.get(name, spare + i), name) for i, name in enumerate(classes)]
    if ordered != [(category["id"], category["name"]) for category in file.content["categories"]]:
        file.mend(file.content, "categories", [{"id": key, "name": name} for key, name in ordered])
        file.mend(
            file.content, "annotations", [{**a, "category_id": ids[names[a["category_id"]]]} for a in file.annotations]
        )


def _left_out(file: CocoFile, filters: dict[str, Any]) -> dict[str, int]:
    annotated = {annotation["image_id"] for annotation in file.annotations}
    reasons: Counter[str] = Counter()
    for image in file.images:
        if filters.get("filter_empty_gt") and image["id"] not in annotated:
            reasons["without annotations (filter_cfg.filter_empty_gt)"] += 1
        elif min(image["width"], image["height"]) < filters.get("min_size", 0):
            reasons[f"under {filters['min_size']} pixels a side (filter_cfg.min_size)"] += 1
    return reasons


def _split(name: str, file: CocoFile, facts: ImageFacts, classes: list[str], request: Request, filters: dict) -> Split:
    _order_categories(file, classes, request)
    label_of = {category["id"]: label for label, category in enumerate(file.content["categories"])}
    left_out = _left_out(file, filters if name == "train" else {})
    notes = [f"left out {count} images {reason}" for reason, count in left_out.items()]
    if tiny := sum(min(annotation["bbox"][2:]) < 1 for annotation in file.annotations):
        notes.append(f"{tiny} boxes under one pixel wide or high are not trained on")
    size = len(file.images) - sum(left_out.values())
    if not size:
        raise InputError(f"{file.path}: no image is left to train on: {some(notes)}")

    def sample(index: int) -> tuple[str, Labels]:
        image = file.images[index]
        found = [annotation for annotation in file.annotations if annotation["image_id"] == image["id"]]
        boxes = np.array([annotation["bbox"] for annotation in found], float).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        masks: Any = [coco_file.mask_of(annotation, image) for annotation in found]
        labels = np.array([label_of[annotation["category_id"]] for annotation in found], int)
        return str(file.image_dir / image["file_name"]), Labels(
            classes, labels, None, boxes, masks if all(masks) else None
        )

    dataset = {
        "type": "CocoDataset",
        "ann_file": request.write_json(name, file.content) if file.changed else str(file.path),
        "data_prefix": {"img": str(file.image_dir)},
    }
    counts = Counter(classes[label_of[annotation["category_id"]]] for annotation in file.annotations)
    paths = [os.path.join(file.image_dir, image["file_name"]) for image in file.images]
    most = max(Counter(annotation["image_id"] for annotation in file.annotations).values(), default=0)
    return Split(dataset, size, counts, facts, sample, paths, notes, most)


def read(request: Request, needs_masks: bool, filters: dict[str, Any]) -> DataSet:
    """Find and check the splits. ``filters`` is the training set's ``filter_cfg``."""
    metainfo: dict[str, Any] = {}
    held_out = None
    files = {
        split: _read(
            path,
            ("val" if request.options.val_dir and not request.training else "train") if split == "all" else split,
            request,
            needs_masks,
        )
        for split, path in _find_files(request).items()
    }
    names = next(iter(files.values()))[0].class_names()
    classes = request.given_classes() or list(dict.fromkeys(names[key] for key in sorted(names)))
    if "all" in files:
        file, facts = files["all"]
        # Paths, since a file name depends on which folder the images were found in.
        paths = [os.path.relpath(file.image_dir / image["file_name"], file.path.parent) for image in file.images]
        parts, held_out = hold_out(file.images, paths, request)
        files = {split: (_subset(file, images), facts) for split, images in parts.items()}
    splits = {name: _split(name, *files[name], classes, request, filters) for name in request.splits}
    metainfo["category_ids"] = [category["id"] for category in files["val"][0].content["categories"]]
    return DataSet({"classes": classes, **metainfo}, splits, held_out)
