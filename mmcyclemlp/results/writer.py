"""The one writer of predictions, for ``predict`` and for ``test``."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data.labels import Labels
from ..errors import InputError, first_few
from .drawing import draw, palette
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
        min_score: float = 0.3,
    ) -> None:
        self.paths, self.names = paths, _output_names(paths)
        self._category_ids, self._min_score = category_ids, min_score
        self._masks = [mask_root / "masks" / f"{name}.png" for name in self.names] if mask_root else []
        self._pictures = [picture_dir / f"{name}.jpg" for name in self.names] if picture_dir else []
        targets = [path for path in self._masks + self._pictures if os.path.lexists(path)]
        require_replaceable(targets)
        if targets and (inputs := set(map(os.path.realpath, paths)).intersection(map(os.path.realpath, targets))):
            raise InputError(f"The results would replace their inputs: {first_few(inputs, 3)}. Choose another folder.")

    def write(
        self, index: int, labels: Labels, image_id: int, read_image: Callable[[], np.ndarray]
    ) -> list[dict[str, Any]]:
        """Save the files of one image's prediction, and return its JSON records."""
        path = self.paths[index]
        if self._pictures and os.path.isfile(path):
            save_picture(draw(read_image(), labels, self._min_score), self._pictures[index])
        if labels.label_map is not None:
            if self._masks:
                mask = Image.fromarray(labels.label_map)
                if mask.mode == "L":  # The pixels stay class indices; the palette only makes them visible.
                    mask.putpalette([level for colour in palette(len(labels.classes)) for level in colour])
                save_picture(mask, self._masks[index])
            return [{"file_name": path, "mask": f"masks/{self.names[index]}.png"}]
        assert labels.labels is not None and labels.scores is not None
        guesses = list(zip(labels.labels.tolist(), labels.names, labels.scores.tolist(), strict=True))
        if labels.boxes is None:
            return [
                {"file_name": path, "top": [{"label": i, "name": name, "score": score} for i, name, score in guesses]}
            ]
        return [
            {"image_id": image_id, "file_name": path, "category_id": self._category_ids[label], "category": name}
            | {"score": score, "bbox": [left, top, right - left, bottom - top]}
            | ({} if labels.masks is None else {"segmentation": labels.masks[i]})
            for i, ((label, name, score), (left, top, right, bottom)) in enumerate(
                zip(guesses, labels.boxes.tolist(), strict=True)
            )
        ]
