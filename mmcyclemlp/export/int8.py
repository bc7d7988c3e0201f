"""Calibrate an int8 copy of a graph on a run's training images, and hold its score against the original's."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from tqdm import tqdm

from ..compat.config import Config
from ..config.files import ConfigSource
from ..data.images import read_image
from ..data.splits import DataOptions
from ..errors import InputError
from ..inference.metadata import Metadata
from ..inference.onnx_predictor import preparer_of
from ..inference.runtimes import DEFAULT_RUNTIME, installed_runtimes
from ..system import log
from ..training.launch import launch
from ..training.testing import configure_test, training_images, with_exported_model
from .quantising import quantise

_CALIBRATION_IMAGES = 32
# The metrics that may not drop, with the factor that makes them points.
_METRICS = {"coco/bbox_mAP": 100, "coco/segm_mAP": 100, "mIoU": 1, "accuracy/top1": 1}


def _points(test: Config) -> dict[str, float]:
    metrics = launch(test, False, torch.device("cpu"), None)
    if not metrics.keys() & _METRICS.keys():
        raise InputError(f"--int8 needs one of the metrics {', '.join(_METRICS)}, but got {', '.join(metrics)}")
    return {name: factor * metrics[name] for name, factor in _METRICS.items() if name in metrics}


class Int8Trial:
    """It finds and checks the data when it is made. ``settings`` are those of ``test``."""

    def __init__(
        self, config: ConfigSource | None, checkpoint: str | Path, folder: Path, data: DataOptions, **settings: Any
    ) -> None:
        self._folder = folder
        self._test = configure_test(config, checkpoint, folder, data, **settings)[0]
        self._test.report, self._test.log_level = False, "WARNING"
        self._paths = training_images(config, checkpoint, folder, data, _CALIBRATION_IMAGES)

    def _inputs(self, metadata: Metadata) -> Iterator[np.ndarray]:
        settings = metadata.preprocessing
        prepare = preparer_of(settings.steps, settings, "--int8")
        for path in tqdm(self._paths, "Calibrating", unit="image", disable=None, leave=False):
            yield prepare(read_image(path, white_level=settings.white_level_of_16_bit_images))["inputs"][None]

    def _file_points(self, path: Path, runtime: str = DEFAULT_RUNTIME) -> dict[str, float]:
        print(f"Scoring the {path.stem} graph on the validation split, in {runtime}")
        return _points(with_exported_model(self._test, path, runtime))

    def quantised(self, proto: onnx.ModelProto, metadata: Metadata, max_drop: float, out: object) -> onnx.ModelProto:
        exact, rounded = self._folder / "float32.onnx", self._folder / "int8.onnx"
        onnx.save(proto, exact)
        log(f"Calibrating on {len(self._paths)} training images")
        quantise(proto, rounded, self._inputs(metadata), metadata.score_threshold)
        if metadata.preprocessing.pad_to:  # A fixed shape can cost more than the rounding.
            print("Scoring the checkpoint, which has no fixed shape, on the validation split")
            print(", ".join(f"{name}: {points:.2f}" for name, points in _points(copy.deepcopy(self._test)).items()))
        before = self._file_points(exact)
        for runtime in installed_runtimes():  # Each has int8 kernels of its own.
            for name, after in self._file_points(rounded, runtime).items():
                print(f"{name}: {before[name]:.2f} in float32, {after:.2f} in int8")
                if not (drop := round(before[name] - after, 6)) <= max_drop:
                    raise InputError(
                        f"{out} was not written: in int8, {name} drops by {drop:.2f} points in {runtime}, "
                        f"from {before[name]:.2f}. --max-drop allows {max_drop:g}."
                    )
        result = onnx.load(rounded)
        onnx.helper.set_model_props(result, metadata.as_texts())  # Without the quantiser's own, which is no JSON.
        return result
