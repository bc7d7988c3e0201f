"""Whole models through ``predict``, beside ONNX Runtime and OpenVINO on an exported file."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import torch

from ...config.overrides import configure
from ...data.images import list_images, read_image
from ...data.synthetic import generate
from ...errors import InputError
from ...export.describing import metadata_of
from ...export.exporter import graph_for
from ...export.quantising import quantise
from ...export.tracing import trace
from ...inference.load import load_model
from ...inference.metadata import Metadata
from ...inference.model import build_model, initialise
from ...inference.onnx_predictor import preparer_of
from ...inference.predict import predict
from ...inference.runtimes import installed_runtimes, open_session
from ...ops import cpu_multiplies
from .candidates import raise_scores
from .timing import Call

_MODELS = {"det": ("retinanet", (800, 1344)), "seg": ("fpn", (512, 672))}
_RUNTIMES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}


def _picture(folder: Path, height: int, width: int) -> np.ndarray:
    generate(folder / "pictures", "det", train=1, val=1, size=256)
    return cv2.resize(read_image(list_images(folder / "pictures")[0]), (width, height))


def _save_checkpoint(name: str, options: dict[str, Any], image: np.ndarray, path: Path) -> None:
    model = build_model(configure(name, options))
    initialise(model)
    if hasattr(model, "bbox_head"):
        batch = {"inputs": [torch.from_numpy(image).permute(2, 0, 1)], "data_samples": None}
        raise_scores(model, model.data_preprocessor(batch)["inputs"])
    torch.save({"state_dict": model.state_dict()}, path)


def _export(model: Any, image: np.ndarray, path: Path, int8: bool) -> Path:
    """As ``export --shape``, without the checks."""
    metadata = metadata_of(model, False, (image.shape[0], image.shape[1]))
    proto = trace(graph_for(model, int8), (1, 3, *image.shape[:2]))[0]
    onnx.helper.set_model_props(proto, metadata.as_texts())
    if int8:
        quantise(proto, path, [_inputs(metadata, image)], metadata.score_threshold)
    else:
        onnx.save(proto, path)
    return path


def _inputs(metadata: Metadata, image: np.ndarray) -> np.ndarray:
    return preparer_of([], metadata.preprocessing, "")(image)["inputs"][None]


def _baselines_by_task(paths: Sequence[str]) -> dict[str, str]:
    by_task = {Metadata.from_texts(open_session(path).metadata, path).task: path for path in paths}
    if len(by_task) < len(paths) or by_task.keys() - _MODELS.keys():
        raise InputError(f"--baseline takes one exported detector, one segmenter, or both; got {', '.join(paths)}")
    return {str(task): path for task, path in by_task.items()}


def contenders(
    arch: str, stepsize: int, baselines: Sequence[str], folder: Path
) -> Iterator[tuple[str, dict[str, Call]]]:
    """For each model, its name and its calls. The runtimes get a ready tensor of a fixed shape; ours get an image."""
    given, threads = _baselines_by_task(baselines), torch.get_num_threads()
    runtimes = {title: name for title, name in _RUNTIMES.items() if name in installed_runtimes()}
    for task, (family, size) in _MODELS.items():
        name, image, checkpoint = f"{family}_cyclemlp_{arch}", _picture(folder, *size), folder / "weights.pth"
        options = {"model.backbone.stepsize": stepsize, "model.backbone.init_cfg": None}
        _save_checkpoint(name, options, image, checkpoint)
        model = load_model(name, checkpoint, "cpu", options)
        baseline = given.get(task) or str(_export(model, image, folder / f"{family}.onnx", int8=False))
        inputs = _inputs(metadata_of(model, False, None), image)
        sessions = {"ONNX Runtime": open_session(baseline, threads=threads)}
        ours = {"ours": model}
        if "OpenVINO" in runtimes:
            sessions["OpenVINO"] = open_session(baseline, "openvino", threads, shape=inputs.shape)
        if cpu_multiplies(torch.bfloat16):
            ours["ours, bfloat16"] = load_model(name, checkpoint, "cpu", options, amp=True)
            if "OpenVINO" in runtimes:
                sessions["OpenVINO, bfloat16"] = open_session(baseline, "openvino", threads, True, shape=inputs.shape)
        rounded = _export(model, image, folder / f"{family}-int8.onnx", int8=True)
        ours |= {f"ours, int8 in {title}": load_model(None, rounded, runtime=key) for title, key in runtimes.items()}
        calls: dict[str, Call] = {title: functools.partial(found.run, inputs) for title, found in sessions.items()}
        calls |= {title: functools.partial(predict, found, image) for title, found in ours.items()}
        yield f"{family}, 1x{size[0]}x{size[1]}", calls
