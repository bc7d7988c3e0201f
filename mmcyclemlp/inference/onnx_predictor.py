"""Predict with an exported file, from its metadata alone. It needs neither torch nor OpenMMLab."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from ..data.labels import TOP_K, Labels
from ..errors import InputError
from . import onnx_outputs
from .metadata import Metadata, Preprocessing
from .predictor import Predictor
from .runtimes import DEFAULT_RUNTIME, open_session
from .steps import KEEP_SIZE, Sample, Step, function_of, new_sample


def is_onnx(path: str | Path) -> bool:
    return str(path).lower().endswith(".onnx")


def normalised(image: np.ndarray, settings: Preprocessing) -> np.ndarray:
    """The (3, H, W) input for a resized BGR image, with its padding."""
    multiple = settings.pad_to_multiple_of
    size = settings.pad_to or [-(-side // multiple) * multiple for side in image.shape[:2]]
    inputs = np.full((3, *size), settings.pad_value, np.float32)
    channels = cv2.split(image)[:: -1 if settings.channel_order == "RGB" else 1]
    for out, channel, mean, std in zip(
        inputs, channels, settings.mean or [0] * 3, settings.std or [1] * 3, strict=True
    ):
        table = (np.arange(256, dtype=np.float32) - np.float32(mean)) / np.float32(std)
        out[: image.shape[0], : image.shape[1]] = cv2.LUT(channel, table)
    return inputs


def preparer_of(steps: Sequence[Step], settings: Preprocessing, source: object) -> Callable[[np.ndarray], Sample]:
    if unknown := [step for step in steps if function_of(step) is None]:
        raise InputError(f"{source}: only OpenMMLab has the step {unknown[0]} of this model. Use the checkpoint.")
    functions = [function for step in steps if (function := function_of(step))]

    def prepare(image: np.ndarray) -> Sample:
        sample = new_sample(image)
        for function in functions:
            sample = function(sample)
        return sample | {"inputs": normalised(sample.pop("img"), settings)}

    return prepare


class OnnxPredictor(Predictor):
    """``top_k`` is the number of a classifier's guesses."""

    pixels_per_batch = 0  # On a CPU, the runtimes gain nothing from batches, and a fixed shape has none.
    top_k = TOP_K

    def __init__(
        self, path: str | Path, runtime: str | None = None, amp: bool = False, white_level: int | None = None
    ) -> None:
        self._path = str(Path(path).expanduser())
        self._session = open_session(self._path, runtime or DEFAULT_RUNTIME, in_bfloat16=amp)
        self.metadata = metadata = Metadata.from_texts(self._session.metadata, path)
        if metadata.task == "backbone":
            raise InputError(f"{path}: it is a backbone alone, which gives features and no predictions")
        self.task, self.steps = metadata.task, metadata.preprocessing.steps
        known = {"category_ids": metadata.category_ids or None, "display_threshold": metadata.display_threshold}
        self.dataset_meta = (metadata.dataset or {}) | {key: value for key, value in known.items() if value is not None}
        self.dataset_meta["classes"] = metadata.classes
        self.white_level = white_level or metadata.preprocessing.white_level_of_16_bit_images
        self.is_level_given = white_level is not None

    def preparer(self, steps: Sequence[Step]) -> Callable[[np.ndarray], Sample]:
        if self.metadata.preprocessing.pad_to and KEEP_SIZE in steps:
            raise InputError(f"{self._path}: it has a fixed shape, so images cannot keep their size. Give --tile.")
        return preparer_of(steps, self.metadata.preprocessing, self._path)

    def _predict(self, sample: Sample) -> Labels:
        outputs = {name: values[0] for name, values in self._session.run(sample["inputs"][None]).items()}
        if self.task == "cls":
            return onnx_outputs.classes_of(outputs, self.metadata, self.top_k)
        decode = onnx_outputs.objects_of if self.task == "det" else onnx_outputs.label_map_of
        return decode(outputs, self.metadata, sample)

    def run(self, samples: list[Sample]) -> list[Labels]:
        return list(map(self._predict, samples))
