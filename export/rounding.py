"""Running a graph on a CPU with the rounding that 16-bit hardware would give it.

ONNX Runtime on a CPU computes most FP16 ops in FP32 and drops the casts between them, which hides their rounding.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pstn.export.casting import cast_nodes, castable_nodes
from pstn.export.graph import element_types
from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.backends.onnx_runtime import load_onnx_runtime, session_options

MOVING_OPS = frozenset(
    {"Concat", "Expand", "Gather", "Identity", "Pad", "Slice", "Split", "Transpose"}
    | {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}
)
"""Ops that only move values, and so round nothing."""

_NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TERMS_AT_ONCE = 16
"""A tensor core adds up this many terms before it rounds its running sum."""


def with_simulated_rounding(model: onnx.ModelProto, summed: Mapping[str, int] | None = None) -> onnx.ModelProto:
    """Return a 16-bit graph as an FP32 one in which each 16-bit value is rounded. Run it with `RoundingSession`.

    `summed` names results of products, with the terms in each sum. They get the error of a 16-bit running sum.
    """
    rounded = copy.deepcopy(model)
    graph = rounded.graph
    types = element_types(model.graph)
    for weight in graph.initializer:
        if weight.data_type in _NARROW:
            widened = numpy_helper.to_array(weight).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(widened, weight.name))
    for value in graph.value_info:
        if value.type.tensor_type.elem_type in _NARROW:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.node[:]
    for original in model.graph.node:
        graph.node.extend(_with_rounded_outputs(original, types, summed or {}))
    return rounded


def rounded_backbone(model: onnx.ModelProto, to: int) -> onnx.ModelProto:
    """Return an FP32 graph with its backbone's values and weights rounded to the TensorProto type `to`."""
    return with_simulated_rounding(cast_nodes(model, castable_nodes(model.graph), to))


class RoundingSession:
    """Runs a graph on the CPU with no optimization, since an optimizer would take the rounding out again."""

    def __init__(self, model: onnx.ModelProto) -> None:
        onnxruntime = load_onnx_runtime("cpu")
        options = session_options(onnxruntime)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self._input = model.graph.input[0].name
        self._names = [output.name for output in model.graph.output]

    def run(self, images: Pixels) -> Outputs:
        """Answer N×H×W×3 images of any number, one at a time."""
        return join_outputs([self.run_batch(image[None]) for image in images])

    def run_batch(self, images: Pixels) -> Outputs:
        values = self._session.run(self._names, {self._input: images})
        return dict(zip(self._names, values, strict=True))


def _with_rounded_outputs(
    original: onnx.NodeProto, types: Mapping[str, int], summed: Mapping[str, int]
) -> list[onnx.NodeProto]:
    """Return the node in FP32, followed by the rounding of each of its 16-bit outputs."""
    node = copy.deepcopy(original)
    nodes = [node]
    for index, name in enumerate(original.output):
        if types.get(name) not in _NARROW or node.op_type in MOVING_OPS:
            continue
        if node.op_type == "Cast":
            target_type = next(attribute for attribute in node.attribute if attribute.name == "to")
            target_type.i = TensorProto.FLOAT
        exact = f"{name}/exact"
        node.output[index] = exact
        if name in summed:
            nodes += _summing_error(exact, name, types[name], summed[name])
        else:
            nodes += _rounding(exact, name, types[name])
    return nodes


def _rounding(source: str, target: str, to: int) -> list[onnx.NodeProto]:
    """Make nodes that round an FP32 value to a type. Without the Identity, ONNX Runtime would drop both casts."""
    return [
        helper.make_node("Cast", [source], [f"{target}/narrow"], to=to),
        helper.make_node("Identity", [f"{target}/narrow"], [f"{target}/held"]),
        helper.make_node("Cast", [f"{target}/held"], [target], to=TensorProto.FLOAT),
    ]


def _summing_error(source: str, target: str, to: int, terms: int) -> list[onnx.NodeProto]:
    """Make nodes that add about as much error to a sum as rounding it at every step would.

    The earlier running sums have on average half the square of the last, and so half the variance in their errors.
    The last one's error is scaled up to stand for all, since summing in steps would take many times as long.
    """
    earlier_sums = math.ceil(terms / _TERMS_AT_ONCE) - 1
    return [
        *_rounding(source, f"{target}/rounded", to),
        helper.make_node("Sub", [f"{target}/rounded", source], [f"{target}/error"]),
        helper.make_node("Constant", [], [f"{target}/factor"], value_float=math.sqrt(1 + earlier_sums / 2)),
        helper.make_node("Mul", [f"{target}/error", f"{target}/factor"], [f"{target}/errors"]),
        helper.make_node("Add", [source, f"{target}/errors"], [target]),
    ]
