"""Write a model as ONNX, unless the file disagrees with PyTorch."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

from ..config.files import ConfigSource
from ..config.settings import lookup
from ..config.sizes import LARGEST_SIZE, SMALLEST_SIZE
from ..data.splits import DataOptions
from ..errors import InputError
from ..inference.load import load_model
from ..inference.onnx_predictor import is_onnx
from ..inference.runtimes import open_session
from ..models.layers.branches import SpatialFC
from ..system import log, replacing
from .describing import metadata_of
from .graphs import BackboneGraph, ClassifierGraph, CoarseSegmenterGraph, Graph, SegmenterGraph
from .int8 import Int8Trial
from .tracing import trace

TOLERANCE = 1e-3
_CHECKED_SHAPES = ((1, 3, 224, 288), (3, 3, 197, 131))


def graph_for(model: Any, int8: bool = False) -> Graph:
    if model.task == "seg" and int8 and not model.align_corners:
        return CoarseSegmenterGraph(model)
    if model.task != "det":
        return {"cls": ClassifierGraph, "seg": SegmenterGraph}[model.task](model)
    from .detectors import MaskRCNNGraph, RetinaNetGraph

    heads = (
        lookup(model.cfg, "model.bbox_head.type"),
        lookup(model.cfg, "model.rpn_head.type"),
        lookup(model.cfg, "model.roi_head.type"),
    )
    if heads[0] == "RetinaHead":
        return RetinaNetGraph(model)
    if heads[1:] == ("RPNHead", "StandardRoIHead") and model.roi_head.with_mask:
        return MaskRCNNGraph(model)
    raise InputError(
        f"Of the detectors, RetinaNet and Mask R-CNN export, not {model.cfg.model.type}. --backbone exports "
        "its backbone."
    )


def _probe(shape: tuple[int, ...]) -> Tensor:
    """Blobs under noise: more like a picture than noise alone, so that scores are not all alike."""
    generator = torch.Generator().manual_seed(0)
    blobs = F.interpolate(torch.randn(*shape[:2], 7, 7, generator=generator), shape[2:])
    return blobs + 0.2 * torch.randn(shape, generator=generator)


def _fixed_axes(graph: Graph, model: Any, shape: tuple[int, int] | None) -> Sequence[int | None]:
    if shape:
        return (1, 3, *shape)
    if not any(isinstance(module, SpatialFC) for module in graph.modules()):
        return (None, 3, None, None)
    side = lookup(model.cfg, "model.backbone.img_size") or 224
    return (None, 3, *((side, side) if isinstance(side, int) else side))


def _differences(graph: Graph, proto: onnx.ModelProto, fixed: Sequence[int | None]) -> dict[tuple[int, ...], float]:
    session, differences = open_session(proto.SerializeToString()), {}
    for checked in _CHECKED_SHAPES[: 1 if all(fixed) else None]:
        images = _probe(tuple(size or other for size, other in zip(fixed, checked, strict=True)))
        found = {name: torch.from_numpy(output) for name, output in session.run(images.numpy()).items()}
        with torch.no_grad():
            differences[tuple(images.shape)] = graph.difference(images, found)
    return differences


def _require_sound_request(out: str | Path, checkpoint: str | Path, shape: tuple[int, int] | None) -> None:
    if Path(out).suffix != ".onnx":
        raise InputError(f"{out}: the name must end in .onnx")
    if is_onnx(checkpoint):
        raise InputError(f"{checkpoint}: export takes a checkpoint, not an ONNX file")
    if shape and not SMALLEST_SIZE <= min(shape) <= max(shape) <= LARGEST_SIZE:
        raise InputError(f"--shape takes sides from {SMALLEST_SIZE} to {LARGEST_SIZE}, got {shape[0]}x{shape[1]}")


def export(
    config: ConfigSource | None,
    checkpoint: str | Path,
    out: str | Path,
    backbone_only: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    *,
    img_size: int | None = None,
    white_level: int | None = None,
    shape: tuple[int, int] | None = None,
    int8: bool = False,
    data: DataOptions = DataOptions(),
    max_drop: float = 1.0,
) -> dict[tuple[int, ...], float]:
    """Write ``out``, unless it disagrees with PyTorch. Returns the difference at each checked input shape.

    ``shape`` fixes the input's height and width, and its batch at 1. With ``int8``, the file is calibrated and scored
    on the run's data or on ``data``, and is not written if it loses more than ``max_drop`` points.
    """
    _require_sound_request(out, checkpoint, shape)
    if int8 and backbone_only:
        raise InputError("--int8 scores what it writes, so it takes whole models, not --backbone")
    if data != DataOptions() and not int8:
        raise InputError("The data flags are for --int8, which calibrates and scores on the data")
    settings: dict[str, Any] = {"img_size": img_size, "white_level": white_level}
    model = load_model(config, checkpoint, "cpu", cfg_options, backbone_only=backbone_only, **settings)
    if shape and model.task == "cls" and not backbone_only:
        if shape[0] != shape[1] or img_size not in (None, shape[0]):
            raise InputError("A classifier sees a square crop, so --shape must be square, and equal to any --img-size")
        settings["img_size"] = shape[0]
        model = load_model(config, checkpoint, "cpu", cfg_options, **settings)
    graph = BackboneGraph(model.backbone) if backbone_only else graph_for(model, int8)
    metadata, fixed = metadata_of(model, backbone_only, shape), _fixed_axes(graph, model, shape)
    with tempfile.TemporaryDirectory() as folder:
        if int8:  # A fault in the data is reported before the slow steps.
            trial = Int8Trial(config, checkpoint, Path(folder), data, cfg_options=cfg_options, **settings)
        log("Tracing the model, which may take a minute")
        proto, for_checking = trace(graph, fixed)
        onnx.helper.set_model_props(proto, metadata.as_texts())
        if foreign := {node.domain for node in proto.graph.node} - {""}:
            raise InputError(f"{out} was not written: the graph needs ops outside standard ONNX ({foreign})")
        log("Checking the graph against PyTorch")
        differences = _differences(graph, for_checking, fixed)
        for size, difference in differences.items():
            if not difference <= TOLERANCE:
                raise InputError(
                    f"{out} was not written: on an input of {size} it differs from PyTorch by {difference:.1e}"
                )
        if int8:
            proto = trial.quantised(proto, metadata, max_drop, out)
    with replacing(out) as partial:
        partial.write_bytes(proto.SerializeToString())
    return differences
