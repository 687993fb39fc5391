"""A graph's matrix products and convolutions, which hold nearly all of its multiplications."""

from __future__ import annotations

import math
from dataclasses import dataclass

import onnx

from pstn.calibration.ranges import shapes
from pstn.runtime.arrays import Pixels

PRODUCT_OPS = frozenset({"Conv", "Gemm", "MatMul"})


@dataclass(frozen=True)
class Product:
    """The size of one matrix product or convolution, for one image."""

    sums: int
    """The number of values that it gives."""
    terms: int
    """The multiplications that are added up in each."""

    @property
    def multiplications(self) -> int:
        return self.sums * self.terms


def find_products(model: onnx.ModelProto, image: Pixels) -> dict[int, Product]:
    """Measure each product of an FP32 graph on one H×W×3 image, by its position among the nodes."""
    nodes = {position: node for position, node in enumerate(model.graph.node) if node.op_type in PRODUCT_OPS}
    names = {name for node in nodes.values() for name in (*node.input, *node.output)}
    sizes = shapes(model, image, names)
    return {position: _product(node, sizes) for position, node in nodes.items()}


def _product(node: onnx.NodeProto, sizes: dict[str, list[int]]) -> Product:
    left = sizes[node.input[0]]
    right = sizes[node.input[1]]
    result = sizes[node.output[0]]
    if node.op_type == "Conv":
        terms = math.prod(right[1:])
    elif node.op_type == "Gemm":  # Either side may be transposed.
        terms = math.prod(left) // result[0]
    else:
        terms = left[-1]
    return Product(sums=math.prod(result), terms=terms)
