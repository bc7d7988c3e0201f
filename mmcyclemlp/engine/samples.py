"""Follow the predictions of a validation or a test, image by image."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info
from mmengine.hooks import Hook

from ..data.images import read_image


def image_as_seen(path: str, shape: Sequence[int] | None, config: Any) -> np.ndarray:
    """With or without its EXIF rotation, whichever gives the ``shape`` that the model saw."""
    read = functools.partial(read_image, path, white_level=config.get("image_white_level"))
    image = read()
    return image if shape is None or image.shape[:2] == tuple(shape) else read(upright=False)


class SampleHook(Hook):
    """Calls ``start``, then ``see`` for each image of this rank, without the repeats that fill the last batches."""

    def start(self, runner: Any, is_test: bool) -> None:
        raise NotImplementedError

    def see(self, runner: Any, index: int, sample: Any) -> None:
        raise NotImplementedError

    def _follow(self, runner: Any, loader: Any, is_test: bool) -> None:
        rank, world_size = get_dist_info()
        self.dataset = loader.dataset
        self.classes = list((getattr(self.dataset, "metainfo", None) or {}).get("classes") or ())
        self._indices = itertools.islice(loader.sampler, len(range(rank, len(self.dataset), world_size)))
        self.start(runner, is_test)

    def before_val_epoch(self, runner: Any) -> None:
        self._follow(runner, runner.val_dataloader, is_test=False)

    def before_test_epoch(self, runner: Any) -> None:
        self._follow(runner, runner.test_dataloader, is_test=True)

    def _after_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None, mode: str = "train"
    ) -> None:
        if mode != "train":
            for sample, index in zip(outputs, self._indices, strict=False):
                self.see(runner, index, sample)
