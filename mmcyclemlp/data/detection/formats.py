"""Tell which format a folder has, and read the splits that a command needs."""

import contextlib
import filecmp
import functools
import os
from collections.abc import Iterable
from pathlib import Path

from ...errors import InputError, first_few
from ..files import list_files
from ..splits import Request
from ..unreadable import unreadable_layout
from . import coco, cvat, labelme, voc, yolo
from .records import Annotations, Sources

READABLE = "COCO JSON, YOLO, PASCAL VOC XML, LabelMe JSON and CVAT XML"
_FINDERS = {"yolo": yolo.find, "voc": voc.find, "labelme": labelme.find, "cvat": cvat.find}


def _other_formats(request: Request, files: list[str], base: Path) -> Sources:
    wanted = request.options.data_format
    found = {name: find(request, files, base) for name, find in _FINDERS.items() if wanted in (None, name)}
    found = {name: sources for name, sources in found.items() if sources}
    if len(found) > 1:
        raise InputError(f"{base}: it has labels as {' and as '.join(found)}. Choose with --data-format.")
    return next(iter(found.values()), {})


def _named(path: Path, split: str, request: Request) -> Sources:
    """What ``--train-ann`` or ``--val-ann`` gives: that split or, for a file that knows its splits, all of them."""
    if path.is_file() and voc.is_list(path):
        return {split: functools.partial(voc.read_list, path, split, request)}
    if path.is_file() and path.suffix.lower() not in (".xml", ".yaml", ".yml"):
        return {split: functools.partial(coco.read, path, split, request)}
    root = request.options.root
    files = list_files(root if request.options.data_root and path.is_relative_to(root) else path.parent)
    sources = _other_formats(request, files, path)
    if not sources:
        raise InputError(f"--{split}-ann {path}: it holds none of {READABLE}")
    if len(sources) == 1:
        return {split: next(iter(sources.values()))}
    if split not in sources:
        raise InputError(f"--{split}-ann {path}: it has several splits, and none is called {split}")
    return sources if split == "train" else {split: sources[split]}


def find_sources(request: Request) -> Sources:
    """COCO JSON comes first, since other formats are often made from it and left beside it."""
    named: Sources = {}
    for split in ("train", "val"):
        if path := request.options.path(split, "ann"):
            named |= _named(path, split, request)
    if named.keys() >= set(request.splits):
        return named
    root = request.options.root
    found = coco.find(request) if request.options.data_format in (None, "coco") else {}
    found = found or _other_formats(request, list_files(root), root)
    return {split: read for split, read in found.items() if split or "train" not in named} | named


def _without_copies(images: list[str], splits: Iterable[Annotations]) -> list[str]:
    """The images that none of the splits has, itself or as a copy."""
    by_name: dict[str, list[str]] = {}
    for labels in splits:
        for picture in labels.pictures:
            path = os.path.join(labels.folder, picture.file_name)
            by_name.setdefault(os.path.basename(path), []).append(path)

    def is_copy(image: str) -> bool:
        namesakes = filter(os.path.isfile, by_name.get(os.path.basename(image), ()))
        return any(filecmp.cmp(image, other) for other in namesakes)

    return [image for image in images if os.path.isfile(image) and not is_copy(image)]


def _require_all_in_a_split(sources: Sources, splits: list[Annotations]) -> None:
    """Labelled images beside a training split would be lost. The set that the splits were cut from may stay."""
    try:
        labels = sources[None]()
    except InputError as error:  # Any stray JSON or XML file ends up here, so it does not stop the run.
        splits[0].notes.append(f"passed over files outside the splits: {error}")
        return
    labelled = {found.image_id for found in labels.objects}
    images = [os.path.join(labels.folder, picture.file_name) for picture in labels.pictures if picture.id in labelled]
    lost = _without_copies(images, splits)
    if lost and "test" in sources:
        with contextlib.suppress(InputError):  # A test split need not have labels.
            lost = _without_copies(lost, [sources["test"]()])
    if lost:
        raise InputError(
            f"{labels.source}: {len(lost)} labelled images in {first_few(sorted(set(map(os.path.dirname, lost))))} "
            "belong to no split, though others do. Move them into a split, or name the labels to use with --train-ann "
            "and --val-ann."
        )


def read_splits(request: Request, sources: Sources) -> dict[str, Annotations]:
    """The labels of each split that the request needs or, under ``all``, those of data that is not split."""
    root, unsplit = request.options.root, sources.get("train") or sources.get(None)
    if not sources:
        raise unreadable_layout(root, list_files(root), READABLE, "Name a file elsewhere with --train-ann.")
    if request.training and unsplit is None:
        raise InputError(f"{root}: it has labels for {' and '.join(map(str, sources))}, but no training split")
    if "val" in sources:
        splits = {split: (sources.get(split) or unsplit)() for split in request.splits}  # type: ignore[misc]
    else:
        splits = {"all": (unsplit or sources["test"])()}
    if request.training and sources.keys() >= {"train", None}:
        _require_all_in_a_split(sources, list(splits.values()))
    return splits
