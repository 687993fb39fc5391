"""The parity gate: a written graph against the eager model, under the same noise."""

from __future__ import annotations

import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx

from pstn.export.doubtful import in_doubt
from pstn.export.margin import HalfGraph, NoMarginError, Standard, half_with_margin
from pstn.runtime.arrays import Outputs
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.comparison import refuse_other_outputs, run_at_sizes
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.bundle.parity import GEOMETRY_ONLY, LIMITS, POSE_LIMIT
from pstn.runtime.errors import WrongAnswersError
from pstn.train.model.eager import Eager

logger = logging.getLogger(__name__)

BATCH_SIZES = (1, 2, 3, 5)


def half_for_gpu(graph: onnx.ModelProto, eager: Eager, reference: Reference, *, has_fp32: bool) -> HalfGraph | None:
    """Convert a classifier to FP16 with a margin. If that fails, warn where the bundle `has_fp32`, and else raise."""

    def with_tie_settled(one: Reference, found: Outputs) -> Outputs:
        if "posterior" in found and np.abs(one.outputs["pose"] - found["pose"]).max() > POSE_LIMIT:
            return eager(one.images, found["posterior"])
        return one.outputs

    most_doubtful_first = reference.select(np.argsort(reference.outputs["probabilities"].max(1)).tolist())
    standard = Standard(most_doubtful_first, LIMITS["fp16"].as_limits(), "features", with_tie_settled)
    try:
        return half_with_margin(graph, standard)
    except NoMarginError as error:
        if not has_fp32:
            raise WrongAnswersError(f"{error}. No bundle was written. Export with --precision fp32.") from None
        logger.warning("%s. FP16 is left out, so a GPU will run FP32.", error)
        return None


def pass_gate(graph: Path, precision: str, eager: Eager, reference: Reference) -> dict[str, float]:
    """Compare a graph with PyTorch, and return the gaps for the manifest. Raise if one is beyond its limit."""
    found = run_at_sizes(OnnxRuntimeBackend(graph, precision).run, reference.images, BATCH_SIZES)
    try:
        refuse_other_outputs(reference.outputs, found)
        gaps, ties = eager.gaps(reference.images, reference.outputs, found)
        if fault := gaps.fault(LIMITS.get(precision, GEOMETRY_ONLY)):
            raise WrongAnswersError(fault)
    except WrongAnswersError as error:
        remedy = "Export with --precision fp32" if precision != "fp32" else "Use the versions in constraints.txt"
        if precision == "fp32" and eager.unsteady(reference.images[in_doubt(reference)]).any():
            remedy = "On one of the images rounding moves PyTorch's own answer too. Try another --seed or --samples"
        raise WrongAnswersError(f"Parity failed in {precision}: {error}. No bundle was written. {remedy}.") from None
    count, doubtful = len(reference.images), int(in_doubt(reference).sum())
    tie_note = f", {ties} tied poses" if "posterior" in found else ""
    logger.info("Parity in %s over %d images, %d in doubt: %s%s.", precision, count, doubtful, gaps, tie_note)
    limit = {"limit": LIMITS[precision].probabilities} if precision in LIMITS else {}
    return asdict(gaps) | limit | {"images": count, "doubtful": doubtful, "ties": ties}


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
    # Either no class stands out, or every image gets the same answer.
    if probabilities.max() < 1.5 / classes or np.ptp(probabilities, axis=0).max() < LIMITS["fp16"].probabilities:
        logger.warning("This model's answers are nearly uniform, so parity says little about it. Train it longer.")
    elif not in_doubt(reference).any():
        logger.warning("No image was found on which this model is in doubt. Judge parity by the gap in features.")
