"""Checks on a written graph for what a node would refuse, or would build cleanly and then answer wrongly."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from pstn.export.graph import ancestors, element_types
from pstn.runtime.bundle.graph import BACKBONE_INPUT
from pstn.runtime.errors import PstnError

_RANDOM_OPS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
_FORBIDDEN = {
    "AffineGrid": "TensorRT does not support it",
    **dict.fromkeys(("Attention", "MultiHeadAttention"), "fused attention has given wrong answers in TensorRT"),
    **dict.fromkeys(("If", "Loop", "Scan"), "its subgraphs escape these checks"),
    **dict.fromkeys(_RANDOM_OPS, "its noise is not frozen"),
}
"""The reason against each op."""
_NEWEST_IR_VERSION = 10
_SAMPLING = {"mode": b"bilinear", "padding_mode": b"reflection", "align_corners": 0}
_SAMPLING_DEFAULTS = {"mode": b"bilinear", "padding_mode": b"zeros", "align_corners": 0}


def check_graph(path: Path, *, samples_image: bool) -> None:
    """Raise if a graph's file has a fault. With `samples_image`, it must have a GridSample."""
    found = list(find_faults(onnx.load(path, load_external_data=False), samples_image=samples_image))
    if not found:
        try:
            onnx.checker.check_model(path, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            found.append(f"it is not valid ONNX ({error})")
    if found:
        raise PstnError(
            f"{path.name} cannot be trusted on a node: {'; '.join(found[:5])}. "
            "Export with the versions in constraints.txt, or train another backbone."
        )


def find_faults(model: onnx.ModelProto, *, samples_image: bool) -> Iterator[str]:
    """Yield a description of each fault of a graph."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    if opsets.get("") not in (17, 18):
        yield f"its opset is {opsets.get('')}, where TensorRT may sample nearest-neighbour; it must be 17 or 18"
    if model.ir_version > _NEWEST_IR_VERSION:
        yield f"its IR version is {model.ir_version}, and a Jetson's ONNX Runtime reads up to {_NEWEST_IR_VERSION}"
    graph = model.graph
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in graph.initializer):
        yield "its weights are in another file"
    yield from _interface_faults(graph)
    yield from _op_faults(graph)
    if samples_image and not any(node.op_type == "GridSample" for node in graph.node):
        yield "it has no GridSample"
    types = element_types(graph)
    for position in sorted(ancestors(graph, BACKBONE_INPUT) | ancestors(graph, "pose")):
        node = graph.node[position]
        if any(types.get(name) == TensorProto.FLOAT16 for name in (*node.input, *node.output)):
            yield f"{node.name} computes geometry in FP16"


def _interface_faults(graph: onnx.GraphProto) -> Iterator[str]:
    inputs = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    if inputs != {"image": TensorProto.UINT8}:
        yield "its one input must be `image`, in uint8"
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.shape.dim[0].HasField("dim_value"):
            yield f"the batch size of `{value.name}` is frozen"
    for value in graph.output:
        if value.type.tensor_type.elem_type != TensorProto.FLOAT:
            yield f"`{value.name}` is not float32"


def _op_faults(graph: onnx.GraphProto) -> Iterator[str]:
    types = element_types(graph)
    producers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        if node.op_type in _FORBIDDEN:
            yield f"it has {node.op_type}, and {_FORBIDDEN[node.op_type]}"
        elif node.domain not in ("", "ai.onnx"):
            yield f"{node.domain}.{node.op_type} is not standard ONNX"
        elif node.op_type != "Cast" and any(types.get(name) == TensorProto.UINT8 for name in node.input):
            yield f"{node.op_type} works on uint8, which TensorRT allows only into a Cast"
        elif node.op_type == "GridSample":
            given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            settings = _SAMPLING_DEFAULTS | given
            if settings != _SAMPLING:
                yield f"GridSample is not bilinear with reflection: {settings}"
            if any(types.get(name) != TensorProto.FLOAT for name in node.input):
                yield "GridSample's image and grid are not both FP32"
        elif node.op_type == "ReduceMean" and types.get(node.input[0]) == TensorProto.FLOAT16:
            source = producers.get(node.input[0])
            if source is not None and source.op_type == "Pow":
                yield "a normalization is split into Pow and ReduceMean, which overflows in FP16"
