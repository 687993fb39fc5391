"""The gate for a GPU: finding an FP16 graph that has half of each limit to spare when every value is really rounded.

A GPU rounds in other places than any simulation, so its gaps are another draw of the same size. The spare half is
what lets a node accept its engine.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from pstn.export.casting import SUFFIXES, cast_nodes
from pstn.export.fp16 import WANTED_SHARE, OpPartition, choices, largest_values
from pstn.export.graph import first_sample_graph
from pstn.export.products import Product, find_products
from pstn.export.rounding import RoundingSession, with_simulated_rounding
from pstn.runtime.arrays import Floats, Outputs, Pixels, join_outputs
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.comparison import Limits, describe_gaps, output_gaps
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.errors import WrongAnswersError

logger = logging.getLogger(__name__)

USABLE = 0.5
"""The share of each limit that rounding may use."""
_IMAGES_FOR_SUMS = 4
_LEAST_PROBABILITY = 1e-30
"""Nearer to FP32's smallest number, a probability no longer tells its logit."""


class NoMarginError(WrongAnswersError):
    """Rounding uses more than its share of an FP16 limit."""


@dataclass(frozen=True)
class Fp16Criteria:
    """What an FP16 graph is held to."""

    reference: Reference
    """The hardest images come first, since a choice of ops is dropped at its first image without the margin."""
    limits: Limits
    dense_output: str
    """An output with so many values that their mean error hardly varies by chance."""
    expected: Callable[[Reference, Outputs], Outputs] = lambda one, _: one.outputs
    """Gives PyTorch's outputs for one reference image, knowing the graph's. A tie between poses needs both."""
    first_sample: Fp16Criteria | None = None
    """What the graph is held to with one sample, if it stops early."""


@dataclass(frozen=True)
class Fp16Graph:
    """An FP16 graph, with its figures for the manifest."""

    model: onnx.ModelProto
    figures: dict[str, float]


def to_fp16_with_margin(graph: onnx.ModelProto, criteria: Fp16Criteria) -> Fp16Graph:
    """Convert an FP32 graph with the first choice of ops that leaves the margin. Raise if none does."""
    images = criteria.reference.images
    products = find_products(graph, images[0])
    tried: set[tuple[frozenset[int], bool]] = set()
    fault = ""
    for choice in choices(graph.graph, largest_values(graph, images), products):
        if (choice.in_fp16, choice.is_cheap) in tried:  # This backbone has none of the ops that the step adds.
            continue
        tried.add((choice.in_fp16, choice.is_cheap))
        model = cast_nodes(graph, choice.in_fp16, TensorProto.FLOAT16)
        try:
            if criteria.first_sample:  # It fails sooner and more often, since no mean evens out its rounding.
                _check_on_gpu_and_cpu(first_sample_graph(model), criteria.first_sample, is_strict=choice.is_cheap)
            expected, found = _check_on_gpu_and_cpu(model, criteria, is_strict=choice.is_cheap)
        except NoMarginError as error:
            fault = f"with {choice.share:.0%} of the multiplications in FP16, {error}"
            logger.info("With %d of the backbone's ops in FP32, %s.", choice.kept_ops, error)
            continue
        gaps = output_gaps(expected, found, criteria.limits)
        summing = with_simulated_rounding(model, _terms(graph, products))
        figures = {
            "fp16_share": choice.share,
            "fp32_ops": choice.kept_ops,
            "limit_used": max(_limits_used(gaps, criteria.limits).values()),
            "accumulation_factor": _accumulation_factor(summing, criteria, expected, found),
        }
        _report(choice, gaps, figures["limit_used"], figures["accumulation_factor"])
        return Fp16Graph(model, figures | {f"rounded_{name}": gap for name, gap in gaps.items()})
    raise NoMarginError(f"A GPU might refuse an FP16 engine: even {fault}")


def gap_if_in_doubt(expected: Floats, found: Floats) -> float:
    """Return the gap in probability that one image's errors would give if its two best classes were level."""
    best = np.argsort(expected)[-2:]
    if expected[best].min() < _LEAST_PROBABILITY:
        return 0.0
    errors = np.log(np.maximum(found[best], np.finfo(np.float32).tiny) / expected[best])
    return float(abs(errors[0] - errors[1])) / 4  # The slope of the logistic function at its middle.


def _check_on_gpu_and_cpu(
    model: onnx.ModelProto, criteria: Fp16Criteria, *, is_strict: bool
) -> tuple[Outputs, Outputs]:
    """Raise unless an FP16 graph has the margin both ways. Return PyTorch's outputs, and those as on a GPU."""
    outputs = _answer_with_margin(RoundingSession(with_simulated_rounding(model)).run, criteria, is_strict=is_strict)
    # The parity gate runs it on a CPU. Mostly the weights alone are then rounded, and that can be the worse draw.
    _answer_with_margin(OnnxRuntimeBackend(model.SerializeToString(), "fp16").run, criteria, is_strict=False)
    return outputs


def _answer_with_margin(
    run: Callable[[Pixels], Outputs], criteria: Fp16Criteria, *, is_strict: bool
) -> tuple[Outputs, Outputs]:
    """Return PyTorch's outputs and the graph's, or raise at the first image that leaves no margin.

    The gap in probability rests on the few images in doubt, on which a poor choice often passes by luck. So while
    `is_strict`, every image must also pass as if the model were in doubt on it.
    """
    all_expected = []
    all_found = []
    for row in range(len(criteria.reference.images)):
        one = criteria.reference.select([row])
        found = run(one.images)
        expected = criteria.expected(one, found)
        gaps = output_gaps(expected, found, criteria.limits)
        if is_strict and "probabilities" in gaps:
            if_in_doubt = gap_if_in_doubt(expected["probabilities"][0], found["probabilities"][0])
            gaps["probabilities"] = float(np.maximum(gaps["probabilities"], if_in_doubt))
        for name, used in _limits_used(gaps, criteria.limits).items():
            if not used <= USABLE:
                raise NoMarginError(f"rounding takes {used:.0%} of the limit in {name}, and may take {USABLE:.0%}")
        all_expected.append(expected)
        all_found.append(found)
    return join_outputs(all_expected), join_outputs(all_found)


def _accumulation_factor(summing: onnx.ModelProto, criteria: Fp16Criteria, expected: Outputs, found: Outputs) -> float:
    """Estimate how many times larger the errors are on a GPU that also keeps its running sums in FP16."""
    few = slice(_IMAGES_FOR_SUMS)
    name = criteria.dense_output
    summed = RoundingSession(summing).run(criteria.reference.images[few])
    with_sums = float(np.linalg.norm(summed[name] - expected[name][few]))
    without = float(np.linalg.norm(found[name][few] - expected[name][few]))
    return max(1.0, with_sums / without) if without else 1.0


def _terms(graph: onnx.ModelProto, products: Mapping[int, Product]) -> dict[str, int]:
    """Return the number of terms in each product's sums, by the name that its result has in FP16."""
    suffix = SUFFIXES[TensorProto.FLOAT16]
    return {graph.graph.node[position].output[0] + suffix: product.terms for position, product in products.items()}


def _limits_used(gaps: Mapping[str, float], limits: Limits) -> dict[str, float]:
    """Return each gap as a share of its limit."""
    return {name: gap / limits[name].gap for name, gap in gaps.items()}


def _report(choice: OpPartition, gaps: Mapping[str, float], used: float, factor: float) -> None:
    kept = f"{choice.kept_ops} of the backbone's ops stay FP32: {'; '.join(choice.kept)}"
    logger.info(
        "%.1f%% of the multiplications are in FP16. %s.",
        100 * choice.share,
        kept if choice.kept else "The whole backbone is FP16",
    )
    logger.info(
        "Really rounded: %s. That takes %.0f%% of a node's limit, or about %.0f%% on a GPU that sums in FP16.",
        describe_gaps(gaps),
        100 * used,
        100 * used * factor,
    )
    if used * factor > 1:
        logger.warning("A GPU that sums in FP16 may refuse this engine. Keep FP32 in the bundle, for it to take.")
    if not choice.is_cheap and choice.share < WANTED_SHARE:
        logger.warning("This model is so sensitive that its FP16 engine may be little faster. Compare with pstn-bench.")
