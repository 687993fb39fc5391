"""How far a graph's or an engine's outputs may lie from PyTorch's. Export's gate and a node share it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pstn.runtime.arrays import Floats, Outputs, Pixels, join_outputs
from pstn.runtime.errors import WrongAnswersError

# The geometry is FP32 in every graph, so it has one limit: a tenth of a pixel at 224 px.
POSE_LIMIT = 1e-3
INT8_TOP1_LIMIT = 0.01
"""The fall in top-1 that INT8 is allowed."""


@dataclass(frozen=True)
class Gaps:
    """The largest differences from PyTorch. NaN where an output was not finite."""

    pose: float
    features: float
    """As a share of the largest feature."""
    probabilities: float

    def fault(self, limits: Gaps) -> str | None:
        """The first stage that is beyond its limit, in words."""
        stages = (
            ("the localizer", "pose", self.pose, limits.pose),
            ("the sampling or backbone", "probability", self.probabilities, limits.probabilities),
            ("the sampling or backbone", "features", self.features, limits.features),
        )
        for stage, output, gap, limit in stages:
            if not np.isfinite(gap):
                return f"{stage} gives non-finite {output}"
            if gap > limit:
                return f"{stage} differs from PyTorch, by {gap:.1e} in {output} where the limit is {limit:.2g}"
        return None

    def __str__(self) -> str:
        return f"largest gap {self.probabilities:.1e} in probability, {self.pose:.1e} in pose"


LIMITS = {"fp32": Gaps(POSE_LIMIT, 1e-3, 1e-4), "fp16": Gaps(POSE_LIMIT, 5e-2, 1e-2)}
GEOMETRY_ONLY = Gaps(POSE_LIMIT, math.inf, math.inf)
"""For INT8 wherever there are labels, since its accuracy can then be judged."""


def int8_limits(at_export: dict[str, float]) -> Gaps:
    """A node has no labels. Its engine may round otherwise, but not much worse, than the graph that passed the gate."""
    half = LIMITS["fp16"]
    return Gaps(
        POSE_LIMIT,
        max(half.features, 2 * at_export.get("features", 0)),
        max(half.probabilities, 2 * at_export.get("probabilities", 0)),
    )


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
