"""The parity gate: a written graph against the eager model, under the same noise."""

from __future__ import annotations

import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np

from pstn.runtime.agreement import PROBABILITY_LIMITS, run_at_sizes
from pstn.runtime.arrays import select_outputs
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle import Reference
from pstn.runtime.errors import WrongAnswersError
from pstn.train.model.eager import Eager

logger = logging.getLogger(__name__)

BATCH_SIZES = (1, 2, 3, 5)


def pass_gate(graph: Path, precision: str, eager: Eager, reference: Reference) -> dict[str, float]:
    """The gaps, for the manifest. Raises where one is beyond its limit."""
    found = run_at_sizes(OnnxRuntimeBackend(graph, precision).run, reference.images, BATCH_SIZES)
    gaps, ties = eager.gaps(reference.images, reference.outputs, found)
    if fault := gaps.fault(precision):
        remedy = "Export with --precision fp32" if precision != "fp32" else "Use the versions in constraints.txt"
        raise WrongAnswersError(f"Parity failed in {precision}: {fault}. No bundle was written. {remedy}.")
    count = len(reference.images)
    tie_note = f", {ties} tied poses" if "posterior" in found else ""
    logger.info("Parity in %s over %d images: %s%s.", precision, count, gaps, tie_note)
    return asdict(gaps) | {"limit": PROBABILITY_LIMITS[precision], "images": count, "ties": ties}


def without_ties(eager: Eager, reference: Reference) -> Reference:
    """What a node checks its engine on. It has no PyTorch with which to settle a tie."""
    clear = ~eager.near_ties(reference.images)
    if not clear.any():
        logger.warning("Every reference image has tied poses, so a node may refuse a sound engine. Train longer.")
        return reference
    return Reference(reference.images[clear], select_outputs(reference.outputs, clear))


def warn_if_uniform(reference: Reference) -> None:
    probabilities = reference.outputs["probabilities"]
    classes = probabilities.shape[1]
    # Either no class stands out, or every image gets the same answer.
    if probabilities.max() < 1.5 / classes or np.ptp(probabilities, axis=0).max() < PROBABILITY_LIMITS["fp16"]:
        logger.warning("This model's answers are nearly uniform, so parity says little about it. Train it longer.")
