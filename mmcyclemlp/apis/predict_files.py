"""Predict on files, folders and globs, and write pictures and results."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..data.drawing import draw
from ..data.images import is_image, list_images
from ..data.results import json_list, output_names, records
from ..errors import InputError
from .inference import iter_predictions, load_image, preprocessing

_OUTPUTS = ("predictions.json", "pictures", "masks")


def expand_inputs(inputs: Sequence[str], out_dir: Path) -> list[str]:
    """The image files that ``inputs`` name, each once. Our own earlier outputs are not inputs."""
    ours = tuple(str((out_dir / name).resolve()) + os.sep for name in _OUTPUTS)
    paths: list[str] = []
    for given in inputs:
        if os.path.isfile(given):
            paths.append(given)
            continue
        matches = [given] if os.path.isdir(given) else sorted(glob.glob(given, recursive=True))
        found = [p for m in matches for p in (list_images(m) if os.path.isdir(m) else [m]) if is_image(p)]
        found = [path for path in found if not os.path.realpath(path).startswith(ours)]
        if not found and (matches or glob.has_magic(given)):
            raise InputError(f"{given}: no images there")
        paths += found or [given]  # A missing file is reported in its turn, like any unreadable one.
    return list(dict.fromkeys(map(os.path.normpath, paths)))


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
    category_ids = model.dataset_meta.get("category_ids") or range(1, len(model.dataset_meta["classes"]) + 1)
    results = iter_predictions(model, paths, batch_size, preprocessing(model, keep_size))
    with json_list(out_dir / "predictions.json") as append:
        for number, (path, name, result) in enumerate(zip(paths, output_names(paths), results, strict=True), 1):
            if isinstance(result, InputError):
                yield result
                continue
            # COCO names its files by image id.
            image_id = int(name) if name.isascii() and name.isdigit() and len(name) == 12 else number
            for record in records(result, path, image_id, name, out_dir, category_ids):
                append(record)
            if min_score is not None:
                (out_dir / "pictures").mkdir(exist_ok=True)
                draw(load_image(model, path), result, min_score).save(out_dir / "pictures" / f"{name}.jpg", quality=90)
            yield None


def fresh_folder(base: Path) -> Path:
    """``base``, or ``base-2`` and so on if it holds earlier results."""
    candidates = (base.with_name(f"{base.name}-{n}") if n > 1 else base for n in range(1, 1 << 30))
    return next(folder for folder in candidates if not any((folder / name).exists() for name in _OUTPUTS))
