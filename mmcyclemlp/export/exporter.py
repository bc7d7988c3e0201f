"""Trace a graph, describe it in the file's metadata, and check it in ONNX Runtime."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config.files import ConfigSource
from ..config.settings import lookup, preprocessor_of
from ..errors import InputError
from ..inference.model import load_model
from ..inference.predict import preprocessing
from ..models.layers.branches import SpatialFC
from ..system import replacing
from .graphs import BackboneGraph, ClassifierGraph, Graph, SegmenterGraph
from .layers import exportable
from .operators import OPSET, TRANSLATIONS

TOLERANCE = 1e-3
_TRACED_SHAPE = (2, 3, 320, 384)
_CHECKED_SHAPES = ((1, 3, 224, 288), (3, 3, 197, 131))


def _graph_for(model: Any) -> Graph:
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


def _trace(graph: Graph, fixed_size: tuple[int, ...] | None = None) -> onnx.ModelProto:
    graph = exportable(graph)
    axes = {0: "batch"} if fixed_size else {0: "batch", 2: "height", 3: "width"}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    program = torch.onnx.export(
        graph,
        (torch.zeros(*_TRACED_SHAPE[:2], *(fixed_size or _TRACED_SHAPE[2:])),),
        input_names=["images"],
        output_names=list(graph.outputs),
        dynamic_shapes=(axes,),
        opset_version=OPSET,
        custom_translation_table=TRANSLATIONS,
        verbose=False,
    )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:  # These hold stack traces, with the paths of the exporting machine.
        del node.metadata_props[:]
    return proto


def _session(proto: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Leave the cores to torch between runs.
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def runtime_session(backbone: nn.Module) -> onnxruntime.InferenceSession:
    """A backbone in ONNX Runtime, as ``export`` would write it."""
    return _session(_trace(BackboneGraph(backbone)))


def _metadata(model: Any, backbone_only: bool) -> dict[str, str]:
    normalising = preprocessor_of(model.cfg)
    facts = {
        "task": "backbone" if backbone_only else model.task,
        "preprocessing": {
            "channel_order": "RGB",
            "steps": [step for step in preprocessing(model) if not step["type"].startswith("Pack")],
            "mean": normalising.get("mean"),
            "std": normalising.get("std"),
            "pad_to_multiple_of": normalising.get("pad_size_divisor", 1),
            "white_level_of_16_bit_images": model.cfg.get("image_white_level"),
        },
    }
    if not backbone_only:
        facts["classes"] = model.dataset_meta["classes"]
        if model.task == "det":
            facts["score_threshold"] = model.cfg.model.test_cfg.get("rcnn", model.cfg.model.test_cfg).score_thr
    return {key: json.dumps(value) for key, value in facts.items()}


def _probe(shape: tuple[int, ...]) -> Tensor:
    """Blobs under noise: more like a picture than noise alone, so that scores are not all alike."""
    generator = torch.Generator().manual_seed(0)
    blobs = F.interpolate(torch.randn(*shape[:2], 7, 7, generator=generator), shape[2:])
    return blobs + 0.2 * torch.randn(shape, generator=generator)


def export(
    config: ConfigSource | None,
    checkpoint: str | Path,
    out: str | Path,
    backbone_only: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    *,
    img_size: int | None = None,
    white_level: int | None = None,
) -> dict[tuple[int, ...], float]:
    """Write ``out``, unless it disagrees with PyTorch. Returns the difference at each checked input shape."""
    if Path(out).suffix != ".onnx":
        raise InputError(f"{out}: the name must end in .onnx")
    model = load_model(
        config, checkpoint, "cpu", cfg_options, img_size=img_size, white_level=white_level, backbone_only=backbone_only
    )
    graph = BackboneGraph(model.backbone) if backbone_only else _graph_for(model)
    fixed_size = None
    if any(isinstance(module, SpatialFC) for module in graph.modules()):
        side = lookup(model.cfg, "model.backbone.img_size") or 224
        fixed_size = (side, side) if isinstance(side, int) else tuple(side)
    proto = _trace(graph, fixed_size)
    onnx.helper.set_model_props(proto, _metadata(model, backbone_only))
    if foreign := {node.domain for node in proto.graph.node} - {""}:
        raise InputError(f"{out} was not written: the graph needs ops outside standard ONNX ({foreign})")

    session, agreement = _session(proto), {}
    for shape in _CHECKED_SHAPES:
        images = _probe((*shape[:2], *(fixed_size or shape[2:])))
        found = [torch.from_numpy(output) for output in session.run(None, {"images": images.numpy()})]
        with torch.no_grad():
            agreement[tuple(images.shape)] = difference = graph.difference(images, found)
        if not difference <= TOLERANCE:
            raise InputError(
                f"{out} was not written: on an input of {tuple(images.shape)} it differs from PyTorch by "
                f"{difference:.1e}"
            )
    with replacing(out) as partial:
        partial.write_bytes(proto.SerializeToString())
    return agreement
