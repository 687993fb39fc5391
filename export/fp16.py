"""Choosing which ops of a graph work in FP16: at most the backbone, while geometry and head stay FP32."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import onnx
from onnx import TensorProto

from pstn.calibration.ranges import magnitudes
from pstn.export import op_groups
from pstn.export.casting import castable_nodes
from pstn.export.graph import backbone_nodes, element_types
from pstn.export.products import Product
from pstn.export.rounding import MOVING_OPS
from pstn.runtime.arrays import Pixels

logger = logging.getLogger(__name__)

FP16_MAX = 65504.0
NEAR_LIMIT = FP16_MAX / 4
"""Values above this stay FP32. Ranges are measured on a few photos, so they need headroom."""
WANTED_SHARE = 0.9
"""The share of a graph's multiplications that should be in FP16."""

_LARGE_LOGIT = 64.0
"""From here FP16's step is 1/16, which moves a weight of the softmax by up to 3%."""


@dataclass(frozen=True)
class OpPartition:
    """One way of sharing a graph's ops between FP16 and FP32."""

    in_fp16: frozenset[int]
    """The positions of the nodes that work in FP16."""
    kept: tuple[str, ...]
    """The groups of the backbone's ops that stay FP32, in words."""
    kept_ops: int
    """How many ops these have, without those that only move values."""
    share: float
    """The share of the whole graph's multiplications that are in FP16."""
    is_cheap: bool
    """False where more is kept than a few small groups, so that an engine may lose much speed."""


def largest_values(model: onnx.ModelProto, images: Pixels) -> dict[str, float]:
    """Measure each backbone value's largest magnitude, which says what FP16 could not hold on other images."""
    types = element_types(model.graph)
    floats = set()
    for position in backbone_nodes(model.graph):
        node = model.graph.node[position]
        floats |= {name for name in (*node.input, *node.output) if types.get(name) == TensorProto.FLOAT}
    return {name: float(value) for name, value in magnitudes(model, images, floats).items()}


def choices(
    graph: onnx.GraphProto, largest: Mapping[str, float], products: Mapping[int, Product]
) -> Iterator[OpPartition]:
    """Yield choices that each keep more ops in FP32 than the one before, beginning with those that gain most.

    LayerNorm and the softmax are always kept. A GPU may compute their inner sums in the type of their input, which
    no rounding of their results would show, and in FP16 a square overflows above 256.
    """
    types = element_types(graph)
    castable = castable_nodes(graph)
    floating = {position for position in castable if types.get(graph.node[position].output[0]) == TensorProto.FLOAT}
    computing = {position for position in floating if graph.node[position].op_type not in MOVING_OPS}
    own = {position: product for position, product in products.items() if position in floating}
    large = op_groups.large_products(own)
    cheap_steps = [
        {
            "LayerNorm and the softmax": op_groups.normalizations(graph),
            "the residual sums": op_groups.residual_sums(graph),
            "values near FP16's limit": _near_limit(graph, largest),
        },
        {
            "the first layer": set(sorted(own)[:1]),
            "large attention logits": op_groups.attention_logits(graph, largest, _LARGE_LOGIT),
        },
        {"biases and scales": op_groups.biases_and_scales(graph), "the readout": op_groups.readout(graph, own)},
    ]
    kept: dict[str, set[int]] = {}

    def choice(*, is_cheap: bool) -> OpPartition:
        in_any_group = set().union(*kept.values())
        positions = op_groups.with_moves_between(graph, floating & in_any_group)
        in_fp16 = castable - positions
        return OpPartition(
            in_fp16=frozenset(in_fp16),
            kept=tuple(name for name, group in kept.items() if group & floating),
            kept_ops=len(positions & computing),
            share=_share(products, in_fp16),
            is_cheap=is_cheap,
        )

    for step in cheap_steps:
        kept |= step
        yield choice(is_cheap=True)
    kept["every other op but the large products"] = computing - large
    last = choice(is_cheap=False)
    yield last
    # Attention's products come first, and then the earliest, whose errors pass through all later layers.
    attending = op_groups.attention_logits(graph, largest, 0)
    order = sorted(large & last.in_fp16, key=lambda position: (position not in attending, position))
    for least in (WANTED_SHARE, min(WANTED_SHARE, last.share) / 2):
        kept["some of those products"] = _first_within(order, products, last.share - least)
        yield choice(is_cheap=False)


def _share(products: Mapping[int, Product], positions: Collection[int]) -> float:
    """Return the share of a graph's multiplications that the nodes at these positions have."""
    total = sum(product.multiplications for product in products.values())
    return sum(products[position].multiplications for position in positions if position in products) / total


def _first_within(order: list[int], products: Mapping[int, Product], share: float) -> set[int]:
    """Take products in this order for as long as they stay within a share of the multiplications."""
    taken: set[int] = set()
    for position in order:
        if _share(products, {*taken, position}) > share:
            break
        taken.add(position)
    return taken


def _near_limit(graph: onnx.GraphProto, largest: Mapping[str, float]) -> set[int]:
    """Find the ops that touch a value near FP16's limit, or one that is not finite."""
    risky = {name for name, value in largest.items() if not value < NEAR_LIMIT}
    kept = set()
    for position in castable_nodes(graph):
        node = graph.node[position]
        if risky.intersection(node.input) or risky.intersection(node.output):
            kept.add(position)
    peak = max(largest, key=largest.__getitem__)
    if kept:
        logger.warning(
            "%d values come near FP16's limit of 65504, up to %.0f in %s. Their %d ops stay FP32.",
            len(risky),
            largest[peak],
            peak,
            len(kept),
        )
    else:
        logger.info("The backbone's largest value is %.0f, and FP16 holds 65504.", largest[peak])
    return kept
