"""Classification data: one folder of images for each class."""

import os
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from mmengine.logging import print_log

from ..errors import InputError, first_few
from .files import SPLIT_NAMES, child, contents, list_files
from .holding_out import hold_out
from .images import check_images, is_image
from .labels import Labels
from .splits import DataSet, Request, Split, require_known, unused_classes

Samples = list[tuple[str, str]]


def list_samples(folder: Path) -> Samples:
    """(path, class name) for each image under the class folders of ``folder``."""
    samples, unused, start = [], [], len(os.path.join(folder, ""))
    for path in list_files(folder):
        name, is_inside, _ = path[start:].partition(os.sep)
        if is_inside and is_image(path):
            samples.append((path, unicodedata.normalize("NFC", name)))
        else:
            unused.append(path[start:])
    if not samples:
        raise InputError(f"{folder}: expected a folder of images for each class; found {contents(folder)}")
    if unused:
        print_log(
            f"{folder}: left out {len(unused)} files that are not images in a class folder: {first_few(unused)}",
            "current",
        )
    return samples


def find_samples(request: Request) -> tuple[dict[str, Samples], list[str] | None]:
    """The samples of each split that the request needs, and the record of those held out."""
    root = request.options.root
    folders = {s: request.options.path(s, "dir") or child(root, SPLIT_NAMES[s]) for s in ("train", "val")}
    folders["val"] = folders["val"] or (None if request.training else child(root, SPLIT_NAMES["test"]))
    if folders["val"] is not None:
        if request.training and folders["train"] is None:
            raise InputError(f"{root}: found {contents(root)}, but no training folder. Name it with --train-dir.")
        return {split: list_samples(folders[split] or root) for split in request.splits}, None
    if folders["train"] and child(root, SPLIT_NAMES["test"]):
        raise InputError(
            f"{root}: found a test folder but no validation folder. To validate on it, give --val-dir test."
        )
    pool = folders["train"] or root
    samples = list_samples(pool)
    return hold_out(samples, [os.path.relpath(path, pool) for path, _ in samples], request)


def _split(name: str, samples: Samples, classes: list[str], request: Request) -> Split:
    counts = Counter(label for _, label in samples)
    require_known(counts, classes, f"{request.options.root} ({name})", request)
    facts = check_images([path for path, _ in samples], [None] * len(samples), request.decode)
    index = {label: i for i, label in enumerate(classes)}
    records = [{"img_path": path, "gt_label": index[label]} for path, label in samples]
    dataset = {"type": "BaseDataset", "ann_file": request.write_json(name, {"metainfo": {}, "data_list": records})}
    return Split(
        dataset,
        len(samples),
        counts,
        facts,
        lambda i: (samples[i][0], Labels(classes, np.array([index[samples[i][1]]]))),
        [path for path, _ in samples],
        unused_classes(classes, counts) * (name == "train"),
    )


def read(request: Request) -> DataSet:
    """Find and check the splits. Classes are the folder names, sorted."""
    found, held_out = find_samples(request)
    pools = found.values() if held_out else [found[request.splits[0]]]
    classes = request.given_classes() or sorted({label for samples in pools for _, label in samples})
    if len(classes) < 2:
        raise InputError(f"{request.options.root}: a classifier needs two classes or more; found only {classes[0]!r}")
    splits = {name: _split(name, samples, classes, request) for name, samples in found.items()}
    return DataSet(
        {
            "classes": classes,
        },
        splits,
        held_out,
    )
