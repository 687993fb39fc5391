"""The groups of a backbone's ops that export may keep in FP32. An op is known by its position among the nodes."""

from __future__ import annotations

import math
from collections.abc import Mapping

import onnx
from onnx import TensorProto

from pstn.export.graph import ancestors, element_types
from pstn.export.products import PRODUCT_OPS, Product
from pstn.export.rounding import MOVING_OPS

_NORMALIZING_OPS = frozenset({"InstanceNormalization", "LayerNormalization", "Softmax"})
_LARGE_SHARE = 1e-3
"""A product is large from this share of the backbone's multiplications."""


def normalizations(graph: onnx.GraphProto) -> set[int]:
    """Find each LayerNorm and softmax."""
    return {position for position, node in enumerate(graph.node) if node.op_type in _NORMALIZING_OPS}


def residual_sums(graph: onnx.GraphProto) -> set[int]:
    """Find the additions that carry a transformer's tokens from one LayerNorm to the next. A bias is none."""
    weights = {weight.name for weight in graph.initializer}
    stream = {node.input[0] for node in graph.node if node.op_type == "LayerNormalization"}
    found = set()
    for position, node in reversed(list(enumerate(graph.node))):
        if not stream.intersection(node.output):
            continue
        if node.op_type == "Add" and weights.isdisjoint(node.input):
            found.add(position)
        if position in found or node.op_type in MOVING_OPS:
            stream.update(node.input)
    return found


def attention_logits(graph: onnx.GraphProto, largest: Mapping[str, float], above: float) -> set[int]:
    """Find the ops from a product to its softmax, where the product's magnitude in `largest` is beyond `above`.

    A softmax turns an absolute error into a relative one, and FP16 rounds a logit of 300 to the nearest quarter.
    The logits themselves would mislead, since a mask adds -100 to those that do not count.
    """
    producers = {name: position for position, node in enumerate(graph.node) for name in node.output}
    found = set()
    for softmax in graph.node:
        if softmax.op_type != "Softmax":
            continue
        name = softmax.input[0]
        between = []
        while name in producers and graph.node[producers[name]].op_type in ("Add", "Div", "Mul", "Reshape"):
            between.append(producers[name])
            name = graph.node[producers[name]].input[0]
        is_product = name in producers and graph.node[producers[name]].op_type in PRODUCT_OPS
        if is_product and largest.get(name, 0) > above:
            found.update([producers[name], *between])
    return found


def biases_and_scales(graph: onnx.GraphProto) -> set[int]:
    """Find the ops that shift or scale by learned values. Their rounding is alike in all tokens, so no mean helps."""
    learned = {weight.name for weight in graph.initializer if math.prod(weight.dims) > 1}
    nodes = enumerate(graph.node)
    return {position for position, node in nodes if node.op_type in ("Add", "Mul") and learned.intersection(node.input)}


def large_products(products: Mapping[int, Product]) -> set[int]:
    """Find those of a backbone's products that matter to its speed."""
    total = sum(product.multiplications for product in products.values())
    return {position for position, product in products.items() if product.multiplications >= _LARGE_SHARE * total}


def readout(graph: onnx.GraphProto, products: Mapping[int, Product]) -> set[int]:
    """Find the ops that lead to none of the large `products`: those that pool the last maps into features."""
    results = [graph.node[position].output[0] for position in large_products(products)]
    return set(range(len(graph.node))) - ancestors(graph, *results)


def with_moves_between(graph: onnx.GraphProto, kept: set[int]) -> set[int]:
    """Add the ops that only move values from one kept op to another. In FP16 they would round them on the way."""
    floats = {name for name, kind in element_types(graph).items() if kind == TensorProto.FLOAT}
    moves = [(position, node) for position, node in enumerate(graph.node) if node.op_type in MOVING_OPS]
    # Forwards, the values that a kept op wrote, however they were moved since. Backwards, those that one reads.
    written = floats.intersection(name for position in kept for name in graph.node[position].output)
    for _, node in moves:
        if written.intersection(node.input):
            written.update(node.output)
    read = {name for position in kept for name in graph.node[position].input}
    between = set()
    for position, node in reversed(moves):
        if read.intersection(node.output) and written.intersection(node.output):
            between.add(position)
            read.update(node.input)
    return kept | between
