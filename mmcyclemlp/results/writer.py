"""The one writer of predictions, for ``predict`` and for ``test``."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data.labels import Labels
from ..data.video import is_video
from ..errors import InputError, first_few
from .drawing import DEFAULT_THRESHOLD, draw, palette
from .pictures import require_replaceable, save_picture


def _output_names(paths: Sequence[str]) -> list[str]:
    """A different name for each input: its stem, numbered from the second use on."""
    taken: set[str] = set()
    uses: dict[str, int] = {}
    names = []
    for path in paths:
        name = stem = Path(path).stem
        while name.casefold() in taken:  # Some file systems ignore case.
            uses[stem] = uses.get(stem, 1) + 1
            name = f"{stem}-{uses[stem]}"
        taken.add(name.casefold())
        names.append(name)
    return names


class PredictionWriter:
    """Saves label maps under ``mask_root`` and pictures in ``picture_dir``, unless those are ``None``.

    It refuses at once to replace an input, or any file that it did not write.
    """

    def __init__(
        self,
        paths: Sequence[str],
        category_ids: Sequence[int],
        mask_root: Path | None,
        picture_dir: Path | None,
        min_score: float = DEFAULT_THRESHOLD,
    ) -> None:
        self.paths, self.names = paths, _output_names(paths)
        self._category_ids, self._min_score = category_ids, min_score
        self._mask_root, self._picture_dir = mask_root, picture_dir
        targets = [path for index in range(len(paths)) for path in self._targets(index) if os.path.lexists(path)]
        require_replaceable(targets)
        if targets and (inputs := set(map(os.path.realpath, paths)).intersection(map(os.path.realpath, targets))):
            raise InputError(f"The results would replace their inputs: {first_few(inputs, 3)}. Choose another folder.")

    def _mask_name(self, index: int, frame: int | None = None) -> str:
        return f"masks/{self.names[index]}.png" if frame is None else f"masks/{self.names[index]}/{frame:06}.png"

    def picture_path(self, index: int) -> Path | None:
        suffix = ".mp4" if is_video(self.paths[index]) else ".jpg"
        return self._picture_dir and self._picture_dir / (self.names[index] + suffix)

    def _targets(self, index: int) -> list[Path]:
        pictures = [path] if (path := self.picture_path(index)) else []
        if self._mask_root and is_video(self.paths[index]):
            return [*pictures, *(self._mask_root / self._mask_name(index, 0)).parent.glob("*.png")]
        return [*pictures, self._mask_root / self._mask_name(index)] if self._mask_root else pictures

    def remove_earlier_frames(self, index: int) -> None:
        """Those of a longer video would stay among this one's. They were all found to be ours at the start."""
        for path in self._targets(index):
            path.unlink(missing_ok=True)

    def picture(self, image: np.ndarray, labels: Labels) -> Image.Image:
        return draw(image, labels, self._min_score)

    def save_picture(self, index: int, labels: Labels, read_image: Callable[[], np.ndarray]) -> None:
        if (path := self.picture_path(index)) and os.path.isfile(self.paths[index]):
            save_picture(self.picture(read_image(), labels), path)

    def write(
        self,
        index: int,
        labels: Labels,
        image_id: int,
        read_image: Callable[[], np.ndarray] | None = None,
        frame: int | None = None,
    ) -> list[dict[str, Any]]:
        """Save one image's or frame's label map and, with ``read_image``, its picture. Returns its JSON records."""
        source: dict[str, Any] = {"file_name": self.paths[index]} | ({} if frame is None else {"frame": frame})
        if read_image:
            self.save_picture(index, labels, read_image)
        if labels.label_map is not None:
            if self._mask_root:
                mask = Image.fromarray(labels.label_map)
                if mask.mode == "L":  # The pixels stay class indices; the palette only makes them visible.
                    mask.putpalette([level for colour in palette(len(labels.classes)) for level in colour])
                save_picture(mask, self._mask_root / self._mask_name(index, frame))
            return [source | {"mask": self._mask_name(index, frame)}]
        assert labels.labels is not None and labels.scores is not None
        guesses = list(zip(labels.labels.tolist(), labels.names, labels.scores.tolist(), strict=True))
        if labels.boxes is None:
            return [{**source, "top": [{"label": i, "name": name, "score": score} for i, name, score in guesses]}]
        return [
            {"image_id": image_id, **source, "category_id": self._category_ids[label], "category": name}
            | {"score": score, "bbox": [left, top, right - left, bottom - top]}
            | ({} if labels.masks is None else {"segmentation": labels.masks[i]})
            for i, ((label, name, score), (left, top, right, bottom)) in enumerate(
                zip(guesses, labels.boxes.tolist(), strict=True)
            )
        ]
