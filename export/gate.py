"""The parity gate: a written graph against the eager model, under the same noise."""

from __future__ import annotations

import logging
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx

from pstn.export.doubtful import in_doubt
from pstn.export.margin import Fp16Criteria, Fp16Graph, NoMarginError, to_fp16_with_margin
from pstn.runtime.arrays import Outputs
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.comparison import refuse_other_outputs, run_at_sizes
from pstn.runtime.bundle.early_stop import with_one_sample
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.bundle.parity import FIRST_SAMPLE_PREFIX, GEOMETRY_ONLY, LIMITS, POSE_LIMIT, Gaps
from pstn.runtime.errors import WrongAnswersError
from pstn.train.model.eager import Eager

logger = logging.getLogger(__name__)

BATCH_SIZES = (1, 2, 3, 5)
_STANDS_OUT = 1.5
"""A class stands out at so many times the probability that all would have if they were equal."""


def fp16_for_gpu(graph: onnx.ModelProto, eager: Eager, reference: Reference, *, has_fp32: bool) -> Fp16Graph | None:
    """Convert a classifier to FP16 with a margin. If that fails, warn where the bundle `has_fp32`, and else raise."""
    criteria = _fp16_criteria(eager.all_samples(), reference)
    if eager.early_stop_lead is not None:
        first_sample = _fp16_criteria(eager.first_sample(), first_sample_reference(eager, reference))
        criteria = replace(criteria, first_sample=first_sample)
    try:
        return to_fp16_with_margin(graph, criteria)
    except NoMarginError as error:
        if not has_fp32:
            raise WrongAnswersError(f"{error}. No bundle was written. Export with --precision fp32.") from None
        logger.warning("%s. FP16 is left out, so a GPU will run FP32.", error)
        return None


def _fp16_criteria(eager: Eager, reference: Reference) -> Fp16Criteria:
    def with_tie_settled(one: Reference, found: Outputs) -> Outputs:
        if "posterior" in found and np.abs(one.outputs["pose"] - found["pose"]).max() > POSE_LIMIT:
            return eager(one.images, found["posterior"])
        return one.outputs

    confidences = reference.outputs["probabilities"].max(1)
    return Fp16Criteria(
        reference=reference.select(np.argsort(confidences).tolist()),
        limits=LIMITS["fp16"].as_limits(),
        dense_output="features",
        expected=with_tie_settled,
    )


def first_sample_reference(eager: Eager, reference: Reference) -> Reference:
    """Answer a reference's images from their first sample alone."""
    return Reference(reference.images, eager.first_sample()(reference.images))


def pass_gate(graph: Path, precision: str, eager: Eager, reference: Reference) -> dict[str, float]:
    """Compare a graph with PyTorch, and return the gaps for the manifest. Raise if one is beyond its limit.

    `reference` has the answers from all S samples. A model that stops early must also pass with its first alone.
    """
    gaps, ties = _gaps_within_limits(graph, precision, eager.all_samples(), reference)
    count = len(reference.images)
    doubtful = int(in_doubt(reference).sum())
    tie_note = f", {ties} tied poses" if "posterior" in reference.outputs else ""
    logger.info("Parity in %s over %d images, %d in doubt: %s%s.", precision, count, doubtful, gaps, tie_note)
    figures = asdict(gaps)
    if eager.early_stop_lead is not None:
        first_gaps, _ = _gaps_within_limits(
            with_one_sample(graph.read_bytes()),
            precision,
            eager.first_sample(),
            first_sample_reference(eager, reference),
        )
        logger.info("Parity in %s with the first sample alone: %s.", precision, first_gaps)
        figures |= {FIRST_SAMPLE_PREFIX + name: gap for name, gap in asdict(first_gaps).items()}
    if precision in LIMITS:
        figures["limit"] = LIMITS[precision].probabilities
    return figures | {"images": count, "doubtful": doubtful, "ties": ties}


def _gaps_within_limits(graph: Path | bytes, precision: str, eager: Eager, reference: Reference) -> tuple[Gaps, int]:
    """Return a graph's gaps from PyTorch and its tied poses, or raise with the remedy."""
    found = run_at_sizes(OnnxRuntimeBackend(graph, precision).run, reference.images, BATCH_SIZES)
    try:
        refuse_other_outputs(reference.outputs, found)
        gaps, ties = eager.gaps(reference.images, reference.outputs, found)
        if fault := gaps.fault(LIMITS.get(precision, GEOMETRY_ONLY)):
            raise WrongAnswersError(fault)
    except WrongAnswersError as error:
        if precision != "fp32":
            remedy = "Export with --precision fp32"
        elif eager.unsteady(reference.images[in_doubt(reference)]).any():
            remedy = "On one of the images rounding moves PyTorch's own answer too. Try another --seed or --samples"
        else:
            remedy = "Use the versions in constraints.txt"
        what = f"{precision}, with the first sample alone" if eager.is_first_sample_only else precision
        raise WrongAnswersError(f"Parity failed in {what}: {error}. No bundle was written. {remedy}.") from None
    return gaps, ties


def without_ties(eager: Eager, reference: Reference) -> Reference:
    """Leave out the images whose pose is nearly tied. A node has no PyTorch with which to settle a tie."""
    clear = ~eager.near_ties(reference.images)
    if not clear.any():
        logger.warning("Every reference image has tied poses, so a node may refuse a sound engine. Train longer.")
        return reference
    return reference.select(np.flatnonzero(clear).tolist())


def warn_if_uninformative(reference: Reference) -> None:
    """Warn where the probabilities would pass the gate in almost any graph."""
    probabilities = reference.outputs["probabilities"]
    classes = probabilities.shape[1]
    no_class_stands_out = probabilities.max() < _STANDS_OUT / classes
    all_answers_are_alike = np.ptp(probabilities, axis=0).max() < LIMITS["fp16"].probabilities
    if no_class_stands_out or all_answers_are_alike:
        logger.warning("This model's answers are nearly uniform, so parity says little about it. Train it longer.")
    elif not in_doubt(reference).any():
        logger.warning("No image was found on which this model is in doubt. Judge parity by the gap in features.")
