"""Predict on files, folders and globs, and write pictures and results."""

import functools
import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmengine.logging import print_log

from ..data.images import is_image, list_images, name_skipped_pictures
from ..errors import InputError, first_few
from ..results.json_files import json_list
from ..results.pictures import is_ours
from ..results.writer import PredictionWriter
from .predict import iter_predictions, load_image, preprocessing

_OUTPUTS = ("predictions.json", "pictures", "masks")
_GAPS_IN_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


def _is_earlier_result(path: str) -> bool:
    return os.path.basename(os.path.dirname(os.path.abspath(path))) in _OUTPUTS and is_ours(path)


def expand_inputs(inputs: Sequence[str]) -> list[str]:
    """The image files that ``inputs`` name, each once. Folders and globs leave out our own earlier results."""
    paths: list[str] = []
    for given in inputs:
        if os.path.isfile(given):
            paths.append(given)
            continue
        matches = [given] if os.path.isdir(given) else sorted(glob.glob(given, recursive=True))
        name_skipped_pictures(matches)
        found = [p for m in matches for p in (list_images(m) if os.path.isdir(m) else [m]) if is_image(p)]
        found = [path for path in found if not _is_earlier_result(path)]
        if not found and (matches or glob.has_magic(given)):
            raise InputError(f"{given}: no images there")
        paths += found or [given]  # A missing file is reported in its turn, like any unreadable one.
    if not any(map(os.path.isfile, paths)):
        raise InputError(f"{first_few(paths)}: no such file")
    return list(dict.fromkeys(map(os.path.normpath, paths)))


def _category_ids(model: Any) -> Sequence[int]:
    """The ids of the data that the model was trained on. Checkpoints from stock scripts do not hold them."""
    classes = model.dataset_meta["classes"]
    if ids := model.dataset_meta.get("category_ids"):
        return ids
    if model.task == "det":
        from mmdet.datasets import CocoDataset

        if tuple(classes) == tuple(CocoDataset.METAINFO["classes"]):
            return [number for number in range(1, 91) if number not in _GAPS_IN_COCO_IDS]
        print_log("The checkpoint holds no category ids, so category_id counts its classes from 1", "current")
    return range(1, len(classes) + 1)


def predict_files(
    model: Any,
    paths: Sequence[str],
    out_dir: Path,
    *,
    batch_size: int = 16,
    keep_size: bool = False,
    min_score: float | None = 0.3,
) -> Iterator[InputError | None]:
    """Write results for ``paths``, yielding each one's error or ``None``. ``min_score=None`` draws no pictures."""
    mask_root = out_dir if model.task == "seg" else None
    picture_dir = None if min_score is None else out_dir / "pictures"
    writer = PredictionWriter(paths, _category_ids(model), mask_root, picture_dir, min_score or 0)
    results = iter_predictions(model, paths, batch_size, preprocessing(model, keep_size))
    with json_list(out_dir / "predictions.json") as append:
        for index, (name, result) in enumerate(zip(writer.names, results, strict=True)):
            if isinstance(result, InputError):
                yield result
                continue
            # COCO names its files by image id.
            image_id = int(name) if name.isascii() and name.isdigit() and len(name) == 12 else index + 1
            for record in writer.write(index, result, image_id, functools.partial(load_image, model, paths[index])):
                append(record)
            yield None


def fresh_folder(base: Path) -> Path:
    """``base``, or ``base-2`` and so on if it holds earlier results."""
    candidates = (base.with_name(f"{base.name}-{n}") if n > 1 else base for n in range(1, 1 << 30))
    return next(folder for folder in candidates if not any((folder / name).exists() for name in _OUTPUTS))
