"""Predict on images and videos, and write pictures and results."""

import collections
import glob
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..data.images import is_image, list_images, name_skipped_pictures
from ..data.labels import Labels
from ..data.video import Video, announced_length, is_video
from ..errors import InputError, first_few
from ..results.drawing import DEFAULT_THRESHOLD
from ..results.json_files import json_list
from ..results.pictures import is_ours
from ..results.video import video_file
from ..results.writer import PredictionWriter
from ..system import ahead, log
from .predict import TileSize, iter_predictions, load_image
from .predictor import Predictor
from .steps import KEEP_SIZE

Outcome = list[dict[str, Any]] | InputError  # An image's JSON records, or why it has none.
_PAINTERS, _FRAMES_AT_ONCE = 3, 4
_OUTPUTS = ("predictions.json", "pictures", "masks")
_GAPS_IN_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


def _is_earlier_result(path: str) -> bool:
    folders = Path(os.path.abspath(path)).parts[-3:-1]  # A video's masks lie one folder deeper.
    return any(folder in _OUTPUTS for folder in folders) and is_ours(path)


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
            raise InputError(f"{given}: no images there. A video must be named as a file.")
        paths += found or [given]  # A missing file is reported in its turn, like any unreadable one.
    if not any(map(os.path.isfile, paths)):
        raise InputError(f"{first_few(paths)}: no such file")
    return list(dict.fromkeys(map(os.path.normpath, paths)))


def category_ids(model: Any) -> Sequence[int]:
    """The ids of the data that the model was trained on. Checkpoints from stock scripts do not hold them."""
    classes = model.dataset_meta["classes"]
    if ids := model.dataset_meta.get("category_ids"):
        return ids
    if model.task == "det":
        from mmdet.datasets import CocoDataset

        if tuple(classes) == tuple(CocoDataset.METAINFO["classes"]):
            return [number for number in range(1, 91) if number not in _GAPS_IN_COCO_IDS]
        log("The model holds no category ids, so category_id counts its classes from 1")
    return range(1, len(classes) + 1)


@dataclass
class FileJob:
    """Predicts on ``paths`` and writes the results to ``out_dir``. ``min_score=None`` draws no pictures."""

    predictor: Predictor
    paths: Sequence[str]
    out_dir: Path
    batch_size: int = 16
    keep_size: bool = False
    tile: TileSize | None = None
    min_score: float | None = DEFAULT_THRESHOLD

    def __post_init__(self) -> None:
        mask_root = self.out_dir if self.predictor.task == "seg" else None
        picture_dir = None if self.min_score is None else self.out_dir / "pictures"
        self._frame_ids = itertools.count(len(self.paths) + 1)
        ids = category_ids(self.predictor)
        self._writer = PredictionWriter(self.paths, ids, mask_root, picture_dir, self.min_score or 0)

    def _predictions(self, sources: Iterable[Any], batch_size: int) -> Iterator[Labels | InputError]:
        steps = [KEEP_SIZE] if self.keep_size else None
        return iter_predictions(self.predictor, sources, batch_size, steps, tile=self.tile)

    def _image_id(self, index: int) -> int:
        name = self._writer.names[index]  # COCO names its files by image id.
        return int(name) if name.isascii() and name.isdigit() and len(name) == 12 else index + 1

    def _images(self, indices: list[int]) -> Iterator[Outcome]:
        def draw(found: tuple[int, Any]) -> tuple[int, Any]:
            index, result = found
            if not isinstance(result, InputError):
                self._writer.save_picture(index, result, lambda: load_image(self.predictor, self.paths[index]))
            return found

        results = self._predictions([self.paths[index] for index in indices], self.batch_size)
        for index, result in ahead(draw, zip(indices, results, strict=True), _PAINTERS):
            yield result if isinstance(result, InputError) else self._writer.write(index, result, self._image_id(index))

    def _frames(self, index: int) -> Iterator[Outcome]:
        path, video = self._writer.picture_path(index), Video(self.paths[index])
        frames, to_predict = _twice(video.frames())

        def draw(found: tuple[Any, np.ndarray]) -> tuple[Labels, Any]:
            result, frame = found
            if isinstance(result, InputError):
                raise InputError(f"{self.paths[index]}: {result}")
            return result, path and self._writer.picture(frame, result)

        results = zip(self._predictions(to_predict, min(self.batch_size, _FRAMES_AT_ONCE)), frames, strict=False)
        self._writer.remove_earlier_frames(index)
        with video_file(path or Path(), video.rate) as add_frame:
            for number, (result, picture) in enumerate(ahead(draw, results, _PAINTERS)):
                if picture:
                    add_frame(picture)
                yield self._writer.write(index, result, next(self._frame_ids), frame=number)
        video.require_all_frames_read()

    def _outcomes(self) -> Iterator[Outcome]:
        for are_videos, indices in itertools.groupby(range(len(self.paths)), lambda i: is_video(self.paths[i])):
            for index in indices if are_videos else ():
                try:
                    yield from self._frames(index)
                except InputError as error:
                    yield error
            if not are_videos:
                yield from self._images(list(indices))

    def count(self) -> int:
        """How many images and frames there seem to be."""
        return sum(announced_length(path) if is_video(path) else 1 for path in self.paths)

    def run(self) -> Iterator[InputError | None]:
        """Yields, for each image or frame, its error or ``None``."""
        with json_list(self.out_dir / "predictions.json") as append:
            for outcome in self._outcomes():
                for record in [] if isinstance(outcome, InputError) else outcome:
                    append(record)
                yield outcome if isinstance(outcome, InputError) else None


def _twice(items: Iterator[Any]) -> tuple[Iterator[Any], Iterator[Any]]:
    """A follower, and the leader that it must not pass. ``itertools.tee`` would hold dozens of frames at a time."""
    passed: collections.deque[Any] = collections.deque()

    def lead() -> Iterator[Any]:
        for item in items:
            passed.append(item)
            yield item

    return (passed.popleft() for _ in itertools.count()), lead()


def fresh_folder(base: Path) -> Path:
    """``base``, or ``base-2`` and so on if it holds earlier results."""
    candidates = (base.with_name(f"{base.name}-{n}") if n > 1 else base for n in range(1, 1 << 30))
    return next(folder for folder in candidates if not any((folder / name).exists() for name in _OUTPUTS))
