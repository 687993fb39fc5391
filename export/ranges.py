"""How large the backbone's values get. ONNX Runtime on a CPU would hide an overflow of FP16."""

from __future__ import annotations

import copy

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from pstn.export.graph import backbone_nodes, element_types
from pstn.runtime.arrays import Pixels


def largest_values(model: onnx.ModelProto, images: Pixels) -> dict[str, float]:
    """The largest magnitude over N×H×W×3 images of each float that a backbone node reads or writes."""
    probed = copy.deepcopy(model)
    graph, types = probed.graph, element_types(model.graph)
    backbone = [model.graph.node[position] for position in backbone_nodes(model.graph)]
    watched = {
        name for node in backbone for name in (*node.input, *node.output) if types.get(name) == TensorProto.FLOAT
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
    options = onnxruntime.SessionOptions()
    # In the default order every reduction comes last, and all activations wait for it: 15 GB for Swin-B.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(probed.SerializeToString(), options, ["CPUExecutionProvider"])
    for image in images:
        for output, value in zip(graph.output, session.run(None, {"image": image[None]}), strict=True):
            name = output.name.removesuffix("/max")
            largest[name] = max(largest.get(name, 0.0), float(value))
    return largest
