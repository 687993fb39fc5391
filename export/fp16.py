"""Writing FP16 into the graph: the backbone alone, while geometry, head and softmax stay FP32."""

from __future__ import annotations

import logging

import onnx
from onnx import TensorProto

from pstn.calibration.ranges import magnitudes
from pstn.export.casting import cast_nodes, castable_nodes
from pstn.export.graph import backbone_nodes, element_types
from pstn.runtime.arrays import Pixels

logger = logging.getLogger(__name__)

FP16_MAX = 65504.0
NEAR_LIMIT = FP16_MAX / 4
"""Values above this stay FP32. Ranges are measured on a few photos, so they need headroom."""


def largest_values(model: onnx.ModelProto, images: Pixels) -> dict[str, float]:
    """Measure each backbone value's largest magnitude, since ONNX Runtime on a CPU would hide an FP16 overflow."""
    types, nodes = element_types(model.graph), [model.graph.node[place] for place in backbone_nodes(model.graph)]
    floats = {name for node in nodes for name in (*node.input, *node.output) if types.get(name) == TensorProto.FLOAT}
    return {name: float(value) for name, value in magnitudes(model, images, floats).items()}


def to_half(model: onnx.ModelProto, largest: dict[str, float]) -> onnx.ModelProto:
    """Convert the backbone to FP16. Ops stay FP32 if they touch a value that is near FP16's limit in `largest`."""
    return cast_nodes(model, _nodes_to_halve(model.graph, largest), TensorProto.FLOAT16)


def _nodes_to_halve(graph: onnx.GraphProto, largest: dict[str, float]) -> set[int]:
    risky = {name for name, value in largest.items() if not value < NEAR_LIMIT}
    backbone = castable_nodes(graph)
    kept = {p for p in backbone if risky.intersection([*graph.node[p].input, *graph.node[p].output])}
    peak = max(largest, key=largest.__getitem__)
    if kept:
        logger.warning(
            "%d values come near FP16's limit of 65504, up to %.0f in %s. Their %d ops stay FP32.",
            *(len(risky), largest[peak], peak, len(kept)),
        )
    else:
        logger.info("The backbone's largest value is %.0f, and FP16 holds 65504.", largest[peak])
    return backbone - kept
