"""How large the backbone's values get. ONNX Runtime on a CPU would hide an overflow of FP16."""

from __future__ import annotations

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pstn.export.graph import backbone_nodes, element_types
from pstn.runtime.arrays import Pixels
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend


def largest_values(model: onnx.ModelProto, images: Pixels) -> dict[str, float]:
    """The largest magnitude over N×H×W×3 images of each float that a backbone node reads or writes."""
    probed = copy.deepcopy(model)
    graph, types = probed.graph, element_types(model.graph)
    backbone = [model.graph.node[position] for position in backbone_nodes(model.graph)]
    watched = {
        name
        for node in backbone
        for name in (*node.input, *node.output)
        if types.get(name) == TensorProto.FLOAT
    }
    largest = {
        tensor.name: float(np.abs(numpy_helper.to_array(tensor)).max(initial=0))
        for tensor in graph.initializer
        if tensor.name in watched
    }
    del graph.node[:], graph.output[:]
    for node in model.graph.node:
        graph.node.append(node)
        for name in watched.intersection(node.output):
            graph.node.append(helper.make_node("Abs", [name], [f"{name}/abs"]))
            graph.node.append(helper.make_node("ReduceMax", [f"{name}/abs"], [f"{name}/max"], keepdims=0))
            graph.output.append(helper.make_tensor_value_info(f"{name}/max", TensorProto.FLOAT, []))
    backend = OnnxRuntimeBackend(probed.SerializeToString(), "fp32")
    for image in images:
        for output, value in backend.run(image[None]).items():
            name = output.removesuffix("/max")
            largest[name] = max(largest.get(name, 0.0), float(value))
    return largest
