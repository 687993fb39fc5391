"""How far a graph's or an engine's outputs may lie from PyTorch's. Export's gate and a node share it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pstn.runtime.arrays import Floats, Outputs, Pixels, join_outputs
from pstn.runtime.errors import WrongAnswersError

PROBABILITY_LIMITS = {"fp32": 1e-4, "fp16": 1e-2}
# The geometry is FP32 in every graph, so it has one limit: a tenth of a pixel at 224 px.
POSE_LIMIT = 1e-3
FEATURE_LIMITS = {"fp32": 1e-3, "fp16": 5e-2}


@dataclass(frozen=True)
class Gaps:
    """The largest differences from PyTorch. NaN where an output was not finite."""

    pose: float
    features: float
    """As a share of the largest feature."""
    probabilities: float

    def fault(self, precision: str) -> str | None:
        """The first stage that is beyond its limit, in words."""
        stages = (
            ("the localizer", "pose", self.pose, POSE_LIMIT),
            ("the sampling or backbone", "probability", self.probabilities, PROBABILITY_LIMITS[precision]),
            ("the sampling or backbone", "features", self.features, FEATURE_LIMITS[precision]),
        )
        for stage, output, gap, limit in stages:
            if not np.isfinite(gap):
                return f"{stage} gives non-finite {output}"
            if gap > limit:
                return f"{stage} differs from PyTorch, by {gap:.1e} in {output} where the limit is {limit:g}"
        return None

    def __str__(self) -> str:
        return f"largest gap {self.probabilities:.1e} in probability, {self.pose:.1e} in pose"


def measure_gaps(expected: Outputs, found: Outputs) -> Gaps:
    for name, values in expected.items():
        if name not in found or found[name].shape != values.shape:
            shape = found[name].shape if name in found else "missing"
            raise WrongAnswersError(f"output `{name}` is {shape} where PyTorch's is {values.shape}")

    def gap(name: str) -> float:
        return _largest(found[name] - expected[name]) if name in expected else 0.0

    return Gaps(
        pose=float(np.max([gap("pose"), gap("posterior")])),
        features=gap("features") / max(_largest(expected["features"]), 1e-12),
        probabilities=gap("probabilities"),
    )


def run_at_sizes(run: Callable[[Pixels], Outputs], images: Pixels, sizes: Iterable[int]) -> Outputs:
    """Answer each image once, in batches that take the given sizes in turn."""
    return join_outputs([run(batch) for batch in _batches(images, list(sizes))])


def _batches(images: Pixels, sizes: list[int]) -> Iterator[Pixels]:
    while len(images):
        for size in sizes:
            if len(images):
                yield images[:size]
                images = images[size:]


def _largest(values: Floats) -> float:
    return float(np.abs(values).max())
