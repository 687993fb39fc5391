"""Writing INT8 into the backbone, as the Q/DQ pairs that TensorRT reads and ONNX Runtime fuses.

The ranges are fixed at export. Dynamic ones would be taken over a whole batch, and an answer would depend on it.
"""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType  # noqa: TID251
from onnxruntime.quantization.calibrate import TensorsData  # noqa: TID251

from pstn.calibration.ranges import magnitudes, mean_magnitudes, second_moments
from pstn.export.graph import backbone_nodes
from pstn.export.weight_rounding import round_weights
from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.bundle.graph import BACKBONE_INPUT
from pstn.runtime.errors import PstnError

_SMOOTHING = 0.6
"""How much of the channels' unevenness moves from a layer's input to its weights."""
_LINEAR = ("MatMul", "Gemm")
_IN_FLOAT = 1 / 12
"""The share of the linear layers that stay in float: those to which rounding would add the most noise."""
_IMAGES_FOR_MEANS = 8
_IMAGES_FOR_MOMENTS = 16


class _ExactLayer(NamedTuple):
    """A linear layer before it is quantized."""

    weight: Floats
    input_moments: Floats


def to_int8(model: onnx.ModelProto, images: Pixels) -> onnx.ModelProto:
    """Return an FP32 graph with most of its backbone's layers in INT8, for the ranges that N×H×W×3 images give."""
    converted = copy.deepcopy(model)
    layers = _weighted_layers(converted.graph)
    if not layers:
        raise PstnError("This backbone has no layer that INT8 would speed up. Leave out --precision int8.")
    linear = [layer for layer in layers if layer.op_type in _LINEAR]
    convolutions = [layer for layer in layers if layer.op_type == "Conv"]
    linear_inputs = {layer.input[0] for layer in linear}
    around_convolutions = {layer.input[0] for layer in convolutions} | {layer.output[0] for layer in convolutions}
    largest = magnitudes(model, images, whole=around_convolutions, by_channel=linear_inputs)
    usual = mean_magnitudes(model, images[:_IMAGES_FOR_MEANS], linear_inputs)

    noise = {layer.name: _noise_share(converted.graph, layer, largest, usual) for layer in linear}
    noisiest_first = sorted(noise, key=noise.__getitem__, reverse=True)
    in_float = noisiest_first[: int(_IN_FLOAT * len(linear))]
    linear = [layer for layer in linear if layer.name not in in_float]
    largest |= _smooth(converted.graph, linear, largest)

    moments = second_moments(converted, images[:_IMAGES_FOR_MOMENTS], {layer.input[0] for layer in linear})
    weights = {weight.name: weight for weight in converted.graph.initializer}
    exact = {
        layer.name: _ExactLayer(numpy_helper.to_array(weights[layer.input[1]]), moments[layer.input[0]])
        for layer in linear
    }
    quantized = _quantize(converted, [layer.name for layer in layers if layer.name not in in_float], largest)
    _round_weights_again(quantized.graph, exact)
    return quantized


def _quantize(model: onnx.ModelProto, names: list[str], largest: dict[str, Floats]) -> onnx.ModelProto:
    """Put Q/DQ pairs around the layers of these names."""
    spans = {name: np.asarray(values.max(), np.float32) for name, values in largest.items()}
    quantizer = QDQQuantizer(
        model,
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


def _round_weights_again(graph: onnx.GraphProto, exact: dict[str, _ExactLayer]) -> None:
    """Replace the integers of these layers, which the quantizer has rounded one by one. Their steps stay."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    for layer in graph.node:
        if layer.name not in exact:
            continue
        dequantize = producers[layer.input[1]]
        integers = tensors[dequantize.input[0]]
        steps = numpy_helper.to_array(tensors[dequantize.input[1]])
        largest = int(np.abs(numpy_helper.to_array(integers)).max())
        inputs_first = np.moveaxis(exact[layer.name].weight, _input_axis(layer), 0)
        rounded = round_weights(inputs_first, steps, exact[layer.name].input_moments, largest)
        integers.CopyFrom(numpy_helper.from_array(np.moveaxis(rounded, 0, _input_axis(layer)), integers.name))


def _weighted_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """List the layers to quantize: those with unshared weights, except the first and any with a single channel."""
    readers = _reader_counts(graph)
    shapes = {weight.name: weight.dims for weight in graph.initializer if readers[weight.name] == 1}
    layers = []
    for position in sorted(backbone_nodes(graph)):
        node = graph.node[position]
        if node.op_type not in (*_LINEAR, "Conv") or node.input[1] not in shapes:
            continue
        has_channels = min(shapes[node.input[1]][:2]) > 1
        if has_channels and node.input[0] != BACKBONE_INPUT:
            layers.append(node)
    return layers


def _reader_counts(graph: onnx.GraphProto) -> Counter[str]:
    return Counter(name for node in graph.node for name in node.input)


def _noise_share(
    graph: onnx.GraphProto, layer: onnx.NodeProto, largest: dict[str, Floats], usual: dict[str, Floats]
) -> float:
    """Estimate what rounding a layer's smoothed input adds to its output, up to a constant.

    It is most where a few tokens are huge, as in a transformer's middle, since the steps must span those too.
    """
    weight = next(numpy_helper.to_array(weight) for weight in graph.initializer if weight.name == layer.input[1])
    output_axis = 1 - _input_axis(layer)
    source = layer.input[0]
    factors = _smoothing_factors(largest[source], abs(weight).max(output_axis))
    gains = np.linalg.norm(weight, axis=output_axis)
    step = (largest[source] / factors).max()
    noise = step * np.linalg.norm(gains * factors)
    signal = np.linalg.norm(gains * usual[source])
    return float(noise / (signal + 1e-12))


def _input_axis(layer: onnx.NodeProto) -> int:
    """Return the axis of a linear layer's weight along which its input channels lie."""
    is_transposed = any(attribute.name == "transB" and attribute.i for attribute in layer.attribute)
    return 1 if is_transposed else 0


def _smoothing_factors(largest_inputs: Floats, largest_weights: Floats) -> Floats:
    """Return the factor that moves from each input channel to its weights, given the largest of each."""

    def floored(values: Floats) -> Floats:
        return np.asarray(np.maximum(values, 1e-3 * values.max() + 1e-12))

    return np.asarray(floored(largest_inputs) ** _SMOOTHING / floored(largest_weights) ** (1 - _SMOOTHING), np.float32)


def _smooth(graph: onnx.GraphProto, layers: list[onnx.NodeProto], largest: dict[str, Floats]) -> dict[str, Floats]:
    """Even out the layers' input channels, as in SmoothQuant (Xiao et al., 2023), and return their new ranges.

    A transformer has a few huge channels, which would leave the others a handful of the 255 steps.
    """
    weights = {weight.name: weight for weight in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    readers = _reader_counts(graph)

    def rescale(name: str, factors: Floats) -> None:
        weights[name].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights[name]) * factors, name))

    ranges = {}
    for source, group in _by_input(layers).items():
        output_axes = {layer.input[1]: 1 - _input_axis(layer) for layer in group}
        by_layer = [abs(numpy_helper.to_array(weights[name])).max(axis) for name, axis in output_axes.items()]
        factors = _smoothing_factors(largest[source], np.max(by_layer, axis=0))
        for name, axis in output_axes.items():
            rescale(name, np.expand_dims(factors, axis))

        producer = producers[source]
        has_own_weights = all(name in weights and readers[name] == 1 for name in producer.input[1:])
        if producer.op_type == "LayerNormalization" and has_own_weights and readers[source] == len(group):
            smoothed = source  # The norm's scale and bias divide by the factors, at no cost.
            for name in producer.input[1:]:
                rescale(name, np.reciprocal(factors))
        else:
            smoothed = _add_division(graph, source, factors)
        for layer in group:
            layer.input[0] = smoothed
        ranges[smoothed] = largest[source] / factors + 1e-12
    return ranges


def _add_division(graph: onnx.GraphProto, source: str, factors: Floats) -> str:
    """Add a node that divides a value's channels by the factors, and return the name of its result."""
    result = f"{source}/smoothed"
    reciprocals = f"{source}/smoothing"
    graph.initializer.append(numpy_helper.from_array(1 / factors, reciprocals))
    graph.node.append(helper.make_node("Mul", [source, reciprocals], [result], result))
    graph.value_info.append(helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, None))
    return result


def _by_input(layers: list[onnx.NodeProto]) -> dict[str, list[onnx.NodeProto]]:
    groups = defaultdict(list)
    for layer in layers:
        groups[layer.input[0]].append(layer)
    return groups
