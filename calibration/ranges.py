"""How large a graph's values get on real images: what INT8 must span, what FP16 must hold, and their shapes."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.backends.onnx_runtime import load_onnx_runtime, session_options


def magnitudes(
    model: onnx.ModelProto, images: Pixels, whole: Collection[str], by_channel: Collection[str] = ()
) -> dict[str, Floats]:
    """The largest magnitude over N×H×W×3 images of each named float, or of each channel along its last axis."""
    weights = (weight for weight in model.graph.initializer if weight.name in whole)
    largest = {weight.name: np.abs(numpy_helper.to_array(weight)).max(initial=0) for weight in weights}
    for name, value in _reduced(model, images, whole, by_channel, "ReduceMax"):
        largest[name] = np.maximum(largest.get(name, value), value)
    return largest


def mean_magnitudes(model: onnx.ModelProto, images: Pixels, by_channel: Collection[str]) -> dict[str, Floats]:
    """The same for each channel's mean magnitude."""
    means: dict[str, Floats] = {}
    for name, value in _reduced(model, images, (), by_channel, "ReduceMean"):
        means[name] = means.get(name, 0) + value / len(images)
    return means


def shapes(model: onnx.ModelProto, image: Pixels, names: Collection[str]) -> dict[str, list[int]]:
    """The shape of each named value for one H×W×3 image. The graph itself states some sizes only as formulas."""
    found = {weight.name: list(weight.dims) for weight in model.graph.initializer if weight.name in names}
    probed = copy.deepcopy(model)
    graph = probed.graph
    del graph.node[:], graph.output[:]
    for node in model.graph.node:
        graph.node.append(node)
        for name in (name for name in node.output if name in names):
            graph.node.append(helper.make_node("Shape", [name], [f"{name}/shape"]))
            graph.output.append(helper.make_tensor_value_info(f"{name}/shape", TensorProto.INT64, None))
    for name, shape in _probe(probed, image[None]):
        found[name.removesuffix("/shape")] = shape.tolist()
    return found


def _reduced(
    model: onnx.ModelProto, images: Pixels, whole: Collection[str], by_channel: Collection[str], reduction: str
) -> Iterator[tuple[str, Any]]:
    """Yield each value's name and reduced magnitude, image by image."""
    if not (whole or by_channel):
        return
    probed = copy.deepcopy(model)
    graph = probed.graph
    del graph.node[:], graph.output[:]
    graph.initializer.append(numpy_helper.from_array(np.array([0]), "rows"))
    for node in model.graph.node:
        graph.node.append(node)
        for name in (name for name in node.output if name in whole or name in by_channel):
            graph.node.append(helper.make_node("Abs", [name], [f"{name}/abs"]))
            if name in by_channel:
                graph.node.append(helper.make_node("Flatten", [f"{name}/abs"], [f"{name}/rows"], axis=-1))
            reduced = [f"{name}/rows", "rows"] if name in by_channel else [f"{name}/abs"]
            graph.node.append(helper.make_node(reduction, reduced, [f"{name}/max"], keepdims=0))
            graph.output.append(helper.make_tensor_value_info(f"{name}/max", TensorProto.FLOAT, None))
    for name, value in _probe(probed, images):
        yield name.removesuffix("/max"), value


def _probe(probed: onnx.ModelProto, images: Pixels) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each of a graph's outputs, image by image."""
    graph = probed.graph
    onnxruntime = load_onnx_runtime("cpu")
    options = session_options(onnxruntime)
    # In the default order every reduction comes last, and all activations wait for it: 15 GB for Swin-B.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(probed.SerializeToString(), options, ["CPUExecutionProvider"])
    for image in images:
        for output, value in zip(graph.output, session.run(None, {graph.input[0].name: image[None]}), strict=True):
            yield output.name, value
