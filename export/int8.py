"""Writing INT8 into the backbone, as the Q/DQ pairs that TensorRT reads and ONNX Runtime fuses.

The ranges are fixed at export. Dynamic ones would be taken over a whole batch, and an answer would depend on it.
"""

from __future__ import annotations

import copy
from collections import Counter, defaultdict

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType  # noqa: TID251
from onnxruntime.quantization.calibrate import TensorsData  # noqa: TID251

from pstn.calibration.ranges import magnitudes, mean_magnitudes
from pstn.export.graph import backbone_nodes
from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.bundle.graph import BACKBONE_INPUT
from pstn.runtime.errors import PstnError

_SMOOTHING = 0.5
"""How much of the channels' unevenness moves from a layer's input to its weights."""
_LINEAR = ("MatMul", "Gemm")
_IN_FLOAT = 1 / 12
"""The share of the linear layers that stay in float: those to which rounding would add the most noise."""
_IMAGES_FOR_MEANS = 8


def to_int8(model: onnx.ModelProto, images: Pixels) -> onnx.ModelProto:
    converted = copy.deepcopy(model)
    layers = _weighted_layers(converted.graph)
    if not layers:
        raise PstnError("This backbone has no layer that INT8 would speed up. Leave out --precision int8.")
    linear = [layer for layer in layers if layer.op_type in _LINEAR]
    convolved = {name for layer in layers if layer.op_type == "Conv" for name in (layer.input[0], layer.output[0])}
    largest = magnitudes(model, images, convolved, {layer.input[0] for layer in linear})
    usual = mean_magnitudes(model, images[:_IMAGES_FOR_MEANS], {layer.input[0] for layer in linear})
    noise = {layer.name: _noise_share(converted.graph, layer, largest, usual) for layer in linear}
    floats = sorted(noise, key=noise.__getitem__, reverse=True)[: int(_IN_FLOAT * len(linear))]
    names = [layer.name for layer in layers if layer.name not in floats]
    largest |= _smooth(converted.graph, [layer for layer in linear if layer.name not in floats], largest)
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
            # ONNX Runtime fuses no layer that shares its pair with another.
            "DedicatedQDQPair": True,
            "OpTypesToExcludeOutputQuantization": _LINEAR,
        },
    )
    quantizer.quantize_model()
    quantizer.model.topological_sort()
    quantized: onnx.ModelProto = quantizer.model.model
    return quantized


def _weighted_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The layers to quantize: those with unshared weights, except the first and any with a single channel."""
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


def _noise_share(
    graph: onnx.GraphProto, layer: onnx.NodeProto, largest: dict[str, Floats], usual: dict[str, Floats]
) -> float:
    """Estimate what rounding a layer's smoothed input adds to its output, up to a constant.

    It is most where a few tokens are huge, as in a transformer's middle, since the steps must span those too.
    """
    weight = next(numpy_helper.to_array(weight) for weight in graph.initializer if weight.name == layer.input[1])
    axis, source = 1 - _input_axis(layer), layer.input[0]
    factors, gains = _factors(largest[source], abs(weight).max(axis)), np.linalg.norm(weight, axis=axis)
    step = (largest[source] / factors).max()
    return float(step * np.linalg.norm(gains * factors) / (np.linalg.norm(gains * usual[source]) + 1e-12))


def _input_axis(layer: onnx.NodeProto) -> int:
    return int(any(attribute.name == "transB" and attribute.i for attribute in layer.attribute))


def _factors(inputs: Floats, rows: Floats) -> Floats:
    """From each input channel's largest value and largest weight."""
    inputs, rows = (np.maximum(values, 1e-3 * values.max() + 1e-12) for values in (inputs, rows))
    return np.asarray(inputs**_SMOOTHING / rows ** (1 - _SMOOTHING), np.float32)


def _smooth(graph: onnx.GraphProto, layers: list[onnx.NodeProto], largest: dict[str, Floats]) -> dict[str, Floats]:
    """Even out the layers' input channels, as in SmoothQuant (Xiao et al., 2023), and return their new ranges.

    A transformer has a few huge channels, which would leave the others a handful of the 255 steps.
    """
    weights, smoothed = {weight.name: weight for weight in graph.initializer}, {}
    producers = {node.output[0]: node for node in graph.node}
    readers = Counter(name for node in graph.node for name in node.input)

    def rescale(name: str, factors: Floats) -> None:
        weights[name].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights[name]) * factors, name))

    for source, group in _by_input(layers).items():
        axes = {layer.input[1]: _input_axis(layer) for layer in group}
        rows = np.max([abs(numpy_helper.to_array(weights[name])).max(1 - axis) for name, axis in axes.items()], 0)
        factors = _factors(largest[source], rows)
        for name, axis in axes.items():
            rescale(name, np.expand_dims(factors, 1 - axis))
        norm, even = producers[source], source
        is_own = readers[source] == len(group) and all(n in weights and readers[n] == 1 for n in norm.input[1:])
        if norm.op_type == "LayerNormalization" and is_own:
            for name in norm.input[1:]:
                rescale(name, np.reciprocal(factors))
        else:
            even = f"{source}/even"
            graph.initializer.append(numpy_helper.from_array(1 / factors, f"{source}/evening"))
            graph.node.append(helper.make_node("Mul", [source, f"{source}/evening"], [even], even))
            graph.value_info.append(helper.make_tensor_value_info(even, onnx.TensorProto.FLOAT, None))
        for layer in group:
            layer.input[0] = even
        smoothed[even] = largest[source] / factors + 1e-12
    return smoothed


def _by_input(layers: list[onnx.NodeProto]) -> dict[str, list[onnx.NodeProto]]:
    groups = defaultdict(list)
    for layer in layers:
        groups[layer.input[0]].append(layer)
    return groups
