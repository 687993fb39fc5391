"""Writing INT8 into the backbone, as the Q/DQ pairs that TensorRT reads and ONNX Runtime fuses.

The ranges are fixed at export. Dynamic ones would be taken over a whole batch, and an answer would depend on it.
"""

from __future__ import annotations

import copy
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType, TensorsData

from pstn.calibration.ranges import magnitudes
from pstn.export.graph import BACKBONE_INPUT, backbone_nodes
from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.errors import PstnError

_SMOOTHING = 0.5
"""How much of the channels' unevenness moves from a layer's input to its weights."""
_LINEAR = ("MatMul", "Gemm")


def to_int8(model: onnx.ModelProto, images: Pixels) -> onnx.ModelProto:
    converted = copy.deepcopy(model)
    layers = _weighted_layers(converted.graph)
    if not layers:
        raise PstnError("This backbone has no layer that INT8 would speed up. Leave out --precision int8.")
    linear = [layer for layer in layers if layer.op_type in _LINEAR]
    convolved = {name for layer in layers if layer.op_type == "Conv" for name in (layer.input[0], layer.output[0])}
    largest = magnitudes(model, images, convolved, {layer.input[0] for layer in linear})
    names = [layer.name for layer in layers]
    largest |= _smooth(converted.graph, {layer.name for layer in linear}, largest)
    spans = {name: np.asarray(values.max(), np.float32) for name, values in largest.items()}
    quantizer = QDQQuantizer(
        converted,
        per_channel=True,
        # With 8 bits, the sums of a CPU without VNNI saturate, and it would answer unlike the one that ran the gate.
        reduce_range=True,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QInt8,
        tensors_range=TensorsData(CalibrationMethod.MinMax, {name: (-span, span) for name, span in spans.items()}),
        nodes_to_quantize=names,
        nodes_to_exclude=[],
        op_types_to_quantize=[*_LINEAR, "Conv"],
        # TensorRT takes neither a zero point nor a quantized bias.
        extra_options={
            "ActivationSymmetric": True,
            "WeightSymmetric": True,
            "QuantizeBias": False,
            "OpTypesToExcludeOutputQuantization": _LINEAR,
        },
    )
    quantized: onnx.ModelProto = quantizer.quantize_model()
    return quantized


def _weighted_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those that own their weights, but for the one that reads the pixels and any that gives a single channel."""
    readers = Counter(name for node in graph.node for name in node.input)
    shapes = {weight.name: weight.dims for weight in graph.initializer if readers[weight.name] == 1}
    nodes = (graph.node[position] for position in sorted(backbone_nodes(graph)))
    return [
        node
        for node in nodes
        if node.op_type in (*_LINEAR, "Conv")
        and min(shapes.get(node.input[1], [1])[:2]) > 1
        and node.input[0] != BACKBONE_INPUT
    ]


def _smooth(graph: onnx.GraphProto, layers: set[str], largest: dict[str, Floats]) -> dict[str, Floats]:
    """Even out each layer's input channels, as in SmoothQuant (Xiao et al., 2023), and return their new ranges.

    A transformer has a few huge channels, which would leave the others a handful of the 255 steps.
    """
    weights, nodes, smoothed = {weight.name: weight for weight in graph.initializer}, [], {}
    for node in graph.node:
        if node.name in layers:
            is_transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
            stored = weights[node.input[1]]
            weight = numpy_helper.to_array(stored).T if is_transposed else numpy_helper.to_array(stored)
            inputs, rows = (np.maximum(v, 1e-3 * v.max() + 1e-12) for v in (largest[node.input[0]], abs(weight).max(1)))
            factors = inputs**_SMOOTHING / rows ** (1 - _SMOOTHING)
            weight = weight * factors[:, None]
            stored.CopyFrom(numpy_helper.from_array(weight.T if is_transposed else weight, stored.name))
            graph.initializer.append(numpy_helper.from_array(1 / factors, f"{node.name}/evening"))
            even = f"{node.name}/even"
            nodes.append(helper.make_node("Mul", [node.input[0], f"{node.name}/evening"], [even], even))
            graph.value_info.append(helper.make_tensor_value_info(even, onnx.TensorProto.FLOAT, None))
            node.input[0], smoothed[even] = even, inputs / factors
        nodes.append(copy.deepcopy(node))
    del graph.node[:]
    graph.node.extend(nodes)
    return smoothed
