"""Writing FP16 into the graph: the backbone alone, while geometry, head and softmax stay FP32."""

from __future__ import annotations

import copy
import logging

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pstn.calibration.ranges import magnitudes
from pstn.export.graph import backbone_nodes, element_types
from pstn.runtime.arrays import Pixels

logger = logging.getLogger(__name__)

FP16_MAX = 65504.0
NEAR_LIMIT = FP16_MAX / 4
"""Values above this stay FP32. Ranges are measured on a few photos, so they need headroom."""

_FLOAT, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16
# These take a type from an attribute, or have float inputs that ONNX defines as FP32.
_ALWAYS_FP32 = frozenset({"Cast", "Constant", "ConstantOfShape", "Range", "Resize"})


def largest_values(model: onnx.ModelProto, images: Pixels) -> dict[str, float]:
    """Measure each backbone value's largest magnitude, since ONNX Runtime on a CPU would hide an FP16 overflow."""
    types, nodes = element_types(model.graph), [model.graph.node[place] for place in backbone_nodes(model.graph)]
    floats = {name for node in nodes for name in (*node.input, *node.output) if types.get(name) == _FLOAT}
    return {name: float(value) for name, value in magnitudes(model, images, floats).items()}


def to_half(model: onnx.ModelProto, largest: dict[str, float]) -> onnx.ModelProto:
    """Convert the backbone to FP16. Ops stay FP32 if they touch a value that is near FP16's limit in `largest`."""
    converted = copy.deepcopy(model)
    graph, types = converted.graph, element_types(model.graph)
    halved = _nodes_to_halve(model.graph, largest)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    # Each float has a name per type in which it exists. Its FP32 form keeps the original name.
    forms: set[tuple[str, int]] = {(name, _FLOAT) for name in weights}

    def form(name: str, wanted: int) -> str:
        return name if wanted == _FLOAT else f"{name}/fp16"

    def obtain(name: str, wanted: int) -> str:
        if (name, wanted) not in forms:
            forms.add((name, wanted))
            if name in weights:
                values = numpy_helper.to_array(weights[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, form(name, wanted)))
            else:
                source = form(name, _HALF if wanted == _FLOAT else _FLOAT)
                cast = helper.make_node("Cast", [source], [form(name, wanted)], f"{name}/cast", to=wanted)
                graph.node.append(cast)
        return form(name, wanted)

    del graph.node[:]
    for position, original in enumerate(model.graph.node):
        node, wanted = copy.deepcopy(original), _HALF if position in halved else _FLOAT
        node.input[:] = [obtain(name, wanted) if types.get(name) == _FLOAT else name for name in node.input]
        for index, name in enumerate(node.output):
            if types.get(name) == _FLOAT:
                forms.add((name, wanted))
                node.output[index] = form(name, wanted)
        graph.node.append(node)
    for output in graph.output:
        obtain(output.name, _FLOAT)
    _describe_and_prune(graph)
    return converted


def _nodes_to_halve(graph: onnx.GraphProto, largest: dict[str, float]) -> set[int]:
    risky = {name for name, value in largest.items() if not value < NEAR_LIMIT}
    backbone = {position for position in backbone_nodes(graph) if graph.node[position].op_type not in _ALWAYS_FP32}
    kept = {p for p in backbone if risky.intersection([*graph.node[p].input, *graph.node[p].output])}
    peak = max(largest, key=largest.__getitem__)
    if kept:
        logger.warning(
            "%d values come near FP16's limit of 65504, up to %.0f in %s. Their %d ops stay FP32.",
            *(len(risky), largest[peak], peak, len(kept)),
        )
    else:
        logger.info("The backbone's largest value is %.0f, and FP16 holds 65504.", largest[peak])
    return backbone - kept


def _describe_and_prune(graph: onnx.GraphProto) -> None:
    """Give the FP16 values their types, and drop the FP32 weights that nothing reads any more."""
    used = {name for node in graph.node for name in (*node.input, *node.output)}
    for value in list(graph.value_info):
        if f"{value.name}/fp16" in used:
            half = graph.value_info.add()
            half.CopyFrom(value)
            half.name, half.type.tensor_type.elem_type = f"{value.name}/fp16", _HALF
    for entries in (graph.initializer, graph.value_info):
        for index in reversed(range(len(entries))):
            if entries[index].name not in used:
                del entries[index]
