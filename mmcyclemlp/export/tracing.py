"""Trace a graph into ONNX."""

import ast
import logging
from collections.abc import Sequence

import onnx
import onnx_ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

from .graphs import Graph
from .layers import exportable
from .operators import OPSET, TRANSLATIONS

_TRACED_SHAPE = (2, 3, 320, 384)
_AXES = {0: "batch", 2: "height", 3: "width"}


def trace(graph: Graph, fixed: Sequence[int | None] = (None, 3, None, None)) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The graph as it is written, and with its ``checked_outputs`` too. Axes that are not ``fixed`` are dynamic."""
    graph = exportable(graph)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    program = torch.onnx.export(
        graph,
        (torch.zeros([size or traced for size, traced in zip(fixed, _TRACED_SHAPE, strict=True)]),),
        input_names=["images"],
        output_names=[*graph.outputs, *graph.checked_outputs],
        dynamic_shapes=({axis: name for axis, name in _AXES.items() if fixed[axis] is None},),
        opset_version=OPSET,
        custom_translation_table=TRANSLATIONS,
        verbose=False,
    )
    assert program is not None
    model = program.model
    for node in model.graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        node.name = "/".join([*scopes[-2:-1], str(node.name)])  # The layer's own name comes first.
        node.metadata_props.clear()  # They hold stack traces, with the paths of the exporting machine.
    for_checking = onnx_ir.to_proto(model)
    for _ in graph.checked_outputs:
        model.graph.outputs.pop()
    RemoveUnusedNodesPass()(model)
    return onnx_ir.to_proto(model), for_checking
