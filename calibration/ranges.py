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
    """Measure the largest magnitude of floats over N×H×W×3 images.

    Those in `whole` get one number, and those in `by_channel` one for each channel along their last axis.
    """
    weights = (weight for weight in model.graph.initializer if weight.name in whole)
    largest = {weight.name: np.abs(numpy_helper.to_array(weight)).max(initial=0) for weight in weights}
    for name, value in _reduced(model, images, whole, by_channel, "ReduceMax"):
        largest[name] = np.maximum(largest.get(name, value), value)
    return largest


def mean_magnitudes(model: onnx.ModelProto, images: Pixels, by_channel: Collection[str]) -> dict[str, Floats]:
    """Measure each channel's mean magnitude over N×H×W×3 images, for the named floats."""
    means: dict[str, Floats] = {}
    for name, value in _reduced(model, images, (), by_channel, "ReduceMean"):
        means[name] = means.get(name, 0) + value / len(images)
    return means


def second_moments(model: onnx.ModelProto, images: Pixels, names: Collection[str]) -> dict[str, Floats]:
    """Sum x·xᵀ over N×H×W×3 images, for the vectors x along the last axis of each named float: C×C."""
    probed = _without_nodes(model)
    graph = probed.graph
    for node in model.graph.node:
        graph.node.append(node)
        for name in node.output:
            if name in names:
                rows = f"{name}/rows"
                graph.node.append(helper.make_node("Flatten", [name], [rows], axis=-1))
                graph.node.append(helper.make_node("Gemm", [rows, rows], [f"{name}/moments"], transA=1))
                graph.output.append(helper.make_tensor_value_info(f"{name}/moments", TensorProto.FLOAT, None))
    sums: dict[str, Floats] = {}
    for output, moments in _probe(probed, images):
        name = output.removesuffix("/moments")
        sums[name] = sums.get(name, 0) + moments
    return sums


def shapes(model: onnx.ModelProto, image: Pixels, names: Collection[str]) -> dict[str, list[int]]:
    """Measure each named value's shape for one H×W×3 image. The graph itself states some sizes only as formulas."""
    found = {weight.name: list(weight.dims) for weight in model.graph.initializer if weight.name in names}
    probed = _without_nodes(model)
    graph = probed.graph
    for node in model.graph.node:
        graph.node.append(node)
        for name in node.output:
            if name in names:
                graph.node.append(helper.make_node("Shape", [name], [f"{name}/shape"]))
                graph.output.append(helper.make_tensor_value_info(f"{name}/shape", TensorProto.INT64, None))
    for name, shape in _probe(probed, image[None]):
        found[name.removesuffix("/shape")] = shape.tolist()
    return found


def _reduced(
    model: onnx.ModelProto, images: Pixels, whole: Collection[str], by_channel: Collection[str], reduction: str
) -> Iterator[tuple[str, Any]]:
    """Yield each value's name and reduced magnitude, image by image."""
    probed = _without_nodes(model)
    graph = probed.graph
    graph.initializer.append(numpy_helper.from_array(np.array([0]), "rows"))
    for node in model.graph.node:
        graph.node.append(node)
        for name in node.output:
            if name not in whole and name not in by_channel:
                continue
            graph.node.append(helper.make_node("Abs", [name], [f"{name}/abs"]))
            inputs = [f"{name}/abs"]
            if name in by_channel:
                graph.node.append(helper.make_node("Flatten", inputs, [f"{name}/rows"], axis=-1))
                inputs = [f"{name}/rows", "rows"]
            graph.node.append(helper.make_node(reduction, inputs, [f"{name}/reduced"], keepdims=0))
            graph.output.append(helper.make_tensor_value_info(f"{name}/reduced", TensorProto.FLOAT, None))
    for name, value in _probe(probed, images):
        yield name.removesuffix("/reduced"), value


def _without_nodes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Copy a model without its nodes and outputs, so that probes can go in between the nodes."""
    emptied = copy.deepcopy(model)
    del emptied.graph.node[:]
    del emptied.graph.output[:]
    return emptied


def _probe(probed: onnx.ModelProto, images: Pixels) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each of a graph's outputs, image by image."""
    graph = probed.graph
    if not graph.output:
        return
    onnxruntime = load_onnx_runtime("cpu")
    options = session_options(onnxruntime)
    # In the default order every reduction comes last, and all activations wait for it: 15 GB for Swin-B.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(probed.SerializeToString(), options, ["CPUExecutionProvider"])
    for image in images:
        values = session.run(None, {graph.input[0].name: image[None]})
        for output, value in zip(graph.output, values, strict=True):
            yield output.name, value
