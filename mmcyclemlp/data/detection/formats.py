"""Tell which format a folder has, and read the splits that a command needs."""

import functools
from pathlib import Path

from ...errors import InputError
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


def read_splits(request: Request, sources: Sources) -> dict[str, Annotations]:
    """The labels of each split that the request needs or, under ``all``, those of data that is not split."""
    root, unsplit = request.options.root, sources.get("train") or sources.get(None)
    if not sources:
        raise unreadable_layout(root, list_files(root), READABLE, "Name a file elsewhere with --train-ann.")
    if request.training and unsplit is None:
        raise InputError(f"{root}: it has labels for {' and '.join(map(str, sources))}, but no training split")
    if "val" in sources:
        return {split: (sources.get(split) or unsplit)() for split in request.splits}  # type: ignore[misc]
    return {"all": (unsplit or sources["test"])()}
