"""How far the classifier's outputs may lie from PyTorch's. Export's gate and a node use the same limits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import NormalDist

import numpy as np

from pstn.runtime.arrays import Outputs
from pstn.runtime.bundle.comparison import Limit, Limits, describe_gaps, first_fault, output_gaps

# The geometry is FP32 in every graph, so it has one limit: a tenth of a pixel at 224 px.
POSE_LIMIT = 1e-3
INT8_TOP1_LIMIT = 0.01
"""The fall in top-1 that INT8 is allowed when it is asked for by name."""
PROVEN_TOP1_LOSS = 0.005
"""The most top-1 that a precision may lose, with `PROOF_CONFIDENCE`, for a CPU to take it unasked."""
PROOF_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Gaps:
    """The largest differences from PyTorch, or the limits for them. NaN where an output was not finite."""

    pose: float
    """Also of the posterior over the angle, where there is one."""
    features: float
    """As a share of the largest feature."""
    probabilities: float

    def as_limits(self) -> Limits:
        return {
            "pose": Limit(self.pose, "the localizer"),
            "posterior": Limit(self.pose, "the localizer"),
            "probabilities": Limit(self.probabilities, "the sampling or backbone"),
            "features": Limit(self.features, "the sampling or backbone", relative=True),
        }

    def fault(self, limits: Gaps) -> str | None:
        """Describe the first stage that is beyond its limit."""
        return first_fault(asdict(self), limits.as_limits())

    def __str__(self) -> str:
        return describe_gaps({"probability": self.probabilities, "features": self.features, "pose": self.pose})


LIMITS = {"fp32": Gaps(POSE_LIMIT, 1e-3, 1e-4), "fp16": Gaps(POSE_LIMIT, 5e-2, 1e-2)}
LIMITS["bf16"] = Gaps(POSE_LIMIT, 0.2, 8e-2)  # It has three bits fewer than FP16, and so eight times its errors.
GEOMETRY_ONLY = Gaps(POSE_LIMIT, math.inf, math.inf)
"""For INT8 wherever there are labels, since its accuracy can then be judged."""


def int8_limits(at_export: dict[str, float]) -> Gaps:
    """A node's limits for INT8: twice the gaps of the graph that passed the gate, since a node has no labels.

    The limit in probability stays below 1, or a confident wrong name would pass.
    """
    half, probabilities = LIMITS["fp16"], at_export.get("probabilities", 0)
    return Gaps(
        POSE_LIMIT,
        max(half.features, 2 * at_export.get("features", 0)),
        max(half.probabilities, min(2 * probabilities, (1 + probabilities) / 2)),
    )


def is_proven(at_export: Mapping[str, float]) -> bool:
    """Whether the manifest's figures for a precision bound its loss of top-1 within `PROVEN_TOP1_LOSS`."""
    if "top1_loss_bound" in at_export:
        return at_export["top1_loss_bound"] <= PROVEN_TOP1_LOSS
    if {"pytorch_top1", "top1", "views"} <= at_export.keys():
        return _bound_from_totals(at_export["pytorch_top1"], at_export["top1"], at_export["views"]) <= PROVEN_TOP1_LOSS
    return False


def _bound_from_totals(exact_top1: float, top1: float, views: float) -> float:
    """Bound the loss from the two totals of INT8's gate. That takes thousands of photos.

    Totals do not say which views changed, so each wrong answer counts as a change.
    """
    photos = max(views / 2, 1)
    changed = max((1 - exact_top1) + (1 - top1), 0)
    sampling_error = NormalDist().inv_cdf(PROOF_CONFIDENCE) * math.sqrt(changed / photos)
    unseen = -math.log(1 - PROOF_CONFIDENCE) / photos  # A loss this rare may show in none of the photos.
    return exact_top1 - top1 + max(sampling_error, unseen)


def measure_gaps(expected: Outputs, found: Outputs) -> Gaps:
    """Compare every output in `expected`. One that the classifier is not known to have is an error."""
    gaps = output_gaps(expected, found, GEOMETRY_ONLY.as_limits())
    pose = float(np.max([gaps.get("pose", 0.0), gaps.get("posterior", 0.0)]))
    return Gaps(pose, gaps["features"], gaps["probabilities"])
