"""Rewriting some ops of an FP32 graph to a 16-bit type, with casts where the two types meet."""

from __future__ import annotations

import copy
from collections.abc import Collection

import onnx
from onnx import TensorProto, helper, numpy_helper

from pstn.export.graph import backbone_nodes, element_types

SUFFIXES: dict[int, str] = {TensorProto.FLOAT: "", TensorProto.FLOAT16: "/fp16", TensorProto.BFLOAT16: "/bf16"}
"""A float has a name for each type in which it exists. Its FP32 form keeps the original name."""

_FLOAT = TensorProto.FLOAT
# These take a type from an attribute, or have float inputs that ONNX defines as FP32.
_ALWAYS_FP32 = frozenset({"Cast", "Constant", "ConstantOfShape", "Range", "Resize"})


def castable_nodes(graph: onnx.GraphProto) -> set[int]:
    """Return the positions of the backbone's nodes that can work in 16 bits."""
    return {position for position in backbone_nodes(graph) if graph.node[position].op_type not in _ALWAYS_FP32}


def cast_nodes(model: onnx.ModelProto, positions: Collection[int], to: int) -> onnx.ModelProto:
    """Return a copy in which the nodes at these positions, and their weights, have the TensorProto type `to`."""
    converted = copy.deepcopy(model)
    graph = converted.graph
    floats = {name for name, kind in element_types(model.graph).items() if kind == _FLOAT}
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    existing = set(weights)

    def in_type(name: str, wanted: int) -> str:
        """Return the name of a float in a type, and add the weight or the cast if it does not exist yet."""
        form = name + SUFFIXES[wanted]
        if form in existing:
            return form
        existing.add(form)
        if name in weights:
            values = numpy_helper.to_array(weights[name]).astype(helper.tensor_dtype_to_np_dtype(wanted))
            graph.initializer.append(numpy_helper.from_array(values, form))
        else:
            other_type = to if wanted == _FLOAT else _FLOAT
            source = name + SUFFIXES[other_type]
            graph.node.append(helper.make_node("Cast", [source], [form], f"{name}/cast", to=wanted))
        return form

    del graph.node[:]
    for position, original in enumerate(model.graph.node):
        node = copy.deepcopy(original)
        wanted = to if position in positions else _FLOAT
        node.input[:] = [in_type(name, wanted) if name in floats else name for name in node.input]
        node.output[:] = [name + SUFFIXES[wanted] if name in floats else name for name in node.output]
        existing.update(node.output)
        graph.node.append(node)
    for output in graph.output:
        in_type(output.name, _FLOAT)
    _describe_and_prune(graph, to)
    return converted


def _describe_and_prune(graph: onnx.GraphProto, to: int) -> None:
    """Give the 16-bit values their types, and drop the FP32 weights that nothing reads any more."""
    used = {name for node in graph.node for name in (*node.input, *node.output)}
    for value in list(graph.value_info):
        if value.name + SUFFIXES[to] in used:
            narrow = graph.value_info.add()
            narrow.CopyFrom(value)
            narrow.name = value.name + SUFFIXES[to]
            narrow.type.tensor_type.elem_type = to
    for entries in (graph.initializer, graph.value_info):
        for index in reversed(range(len(entries))):
            if entries[index].name not in used:
                del entries[index]
