"""Quantise a graph to int8 with ONNX Runtime's tool. The products are rounded; norms, gates and sums are not."""

import copy
import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

# These layers cost little, and stay in float32.
_SENSITIVE_LAYERS = (
    # Their results are scores and coordinates, for which 256 steps are too few.
    *(
        "gate.fc1",
        "gate.fc2",
        "retina_reg",
        "rpn_cls",
        "rpn_reg",
        "fc_cls",
        "fc_reg",
        "conv_logits",
        "conv_seg",
        "head.fc",
    ),
    # These start a stage's residual sum. Rounding it doubles the model's error, and OpenVINO 2026.5 misreads it on
    # dynamic shapes.
    *("stem.proj", "downsample.proj"),
)
_CLASS_LOGITS = ".retina_cls/"


class _Images(quantization.CalibrationDataReader):
    def __init__(self, inputs: Iterable[np.ndarray]) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"images": images} for images in self._inputs), None)


def _logit_ranges(graph: onnx.GraphProto, threshold: float | None) -> dict[str, Any]:
    """RetinaNet's class layer is too large to stay in float32. Its 256 steps go to the scores that are kept."""
    if not (threshold and 0 < threshold < 1):
        return {}
    lowest = np.float32(min(math.log(threshold / (1 - threshold)), 0) - 0.5)
    return {node.output[0]: [{"rmin": lowest}] for node in graph.node if _CLASS_LOGITS in node.name}


def quantise(proto: onnx.ModelProto, target: Path, inputs: Iterable[np.ndarray], threshold: float | None) -> None:
    """Ranges are measured on the normalised batches ``inputs``. A detector drops scores up to its ``threshold``."""
    logging.disable(logging.WARNING)  # The tool asks for optimisations that tracing has made already.
    try:
        quantization.quantize_static(
            copy.deepcopy(proto),
            target,
            _Images(inputs),
            op_types_to_quantize=["Conv", "Gemm", "MatMul"],
            nodes_to_exclude=[
                node.name for node in proto.graph.node if node.name.partition("/")[0].endswith(_SENSITIVE_LAYERS)
            ],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # Processors without VNNI overflow on weights of all eight bits.
            extra_options={
                "MatMulConstBOnly": True,
                "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"],
                "TensorQuantOverrides": _logit_ranges(proto.graph, threshold),
            },
        )
    finally:
        logging.disable(logging.NOTSET)
