"""What ``predict`` needs of a model, be it a checkpoint's or an ONNX file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..data.labels import Labels
from .steps import Sample, Step


class Predictor(ABC):
    """A model with its preprocessing.

    Attributes:
        task: ``cls``, ``det`` or ``seg``.
        dataset_meta: Its ``classes``, and what else it knows of its data.
        steps: How images are resized for it.
        white_level: The value that is white in 16-bit images, if it is known.
        is_level_given: Whether that comes from the user, and so needs no check.
        pixels_per_batch: The most that it should take at once.
    """

    task: str
    dataset_meta: dict[str, Any]
    steps: list[Step]
    white_level: int | None
    is_level_given: bool
    pixels_per_batch: int

    @abstractmethod
    def preparer(self, steps: Sequence[Step]) -> Callable[[np.ndarray], Sample]:
        """A function from a BGR image to a sample with (C, H, W) ``inputs``. Several threads may call it at once."""

    @abstractmethod
    def run(self, samples: list[Sample]) -> list[Labels]:
        """The predictions for samples of one size."""


def predictor_of(model: Any) -> Predictor:
    """For anything that ``load_model`` returns."""
    if isinstance(model, Predictor):
        return model
    from .torch_predictor import TorchPredictor

    return TorchPredictor(model)
