"""How far the classifier's outputs may lie from PyTorch's. Export's gate and a node use the same limits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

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
FIRST_SAMPLE_PREFIX = "first_sample_"
"""In a manifest, this begins the names of the gaps that a graph has with its first sample alone."""


@dataclass(frozen=True)
class Gaps:
    """The largest differences from PyTorch, or the limits for them. NaN where an output was not finite."""

    pose: float
    """In the poses, and in the posterior over the angle where there is one."""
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


LIMITS = {
    "fp32": Gaps(pose=POSE_LIMIT, features=1e-3, probabilities=1e-4),
    "fp16": Gaps(pose=POSE_LIMIT, features=5e-2, probabilities=1e-2),
    # bf16 has three bits fewer than FP16, and so eight times its errors.
    "bf16": Gaps(pose=POSE_LIMIT, features=0.2, probabilities=8e-2),
}
GEOMETRY_ONLY = Gaps(pose=POSE_LIMIT, features=math.inf, probabilities=math.inf)
"""INT8's limits wherever there are labels, since its accuracy can then be judged."""


def int8_limits(at_export: dict[str, float], prefix: str = "") -> Gaps:
    """Give a node's limits for INT8: twice the gaps of the graph that passed the gate, since a node has no labels.

    The limit in probability stays below 1, or a confident wrong name would pass. `prefix` begins those gaps' names.
    """
    probability_gap = at_export.get(f"{prefix}probabilities", 0)
    halfway_to_one = (1 + probability_gap) / 2
    return Gaps(
        pose=POSE_LIMIT,
        features=max(LIMITS["fp16"].features, 2 * at_export.get(f"{prefix}features", 0)),
        probabilities=max(LIMITS["fp16"].probabilities, min(2 * probability_gap, halfway_to_one)),
    )


def is_proven(at_export: Mapping[str, float]) -> bool:
    """Say whether the manifest's figures for a precision bound its loss of top-1 within `PROVEN_TOP1_LOSS`."""
    return at_export.get("top1_loss_bound", math.inf) <= PROVEN_TOP1_LOSS


def measure_gaps(expected: Outputs, found: Outputs) -> Gaps:
    """Compare every output in `expected`. One that the classifier is not known to have is an error."""
    gaps = output_gaps(expected, found, GEOMETRY_ONLY.as_limits())
    pose = float(np.max([gaps.get("pose", 0.0), gaps.get("posterior", 0.0)]))
    return Gaps(pose=pose, features=gaps["features"], probabilities=gaps["probabilities"])
