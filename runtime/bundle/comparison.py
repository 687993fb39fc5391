"""Comparing any graph's outputs with PyTorch's. No output is passed over."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import TypeAlias

import numpy as np

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.errors import WrongAnswersError


@dataclass(frozen=True)
class Limit:
    """The largest difference from PyTorch that one output may have."""

    gap: float
    stage: str = "the graph"
    """The part of the model that a failure points to."""
    relative: bool = False
    """Whether the gap is a share of PyTorch's largest value."""


Limits: TypeAlias = "Mapping[str, Limit]"
"""By output, from the first stage to the last."""


def output_gaps(expected: Outputs, found: Outputs, limits: Limits) -> dict[str, float]:
    """Return the largest difference in each of PyTorch's outputs. A gap is not finite where a value was not."""
    gaps = {}
    for name, values in expected.items():
        if name not in limits:
            raise WrongAnswersError(f"output `{name}` has no limit in this pstn, so it cannot be checked")
        if name not in found or found[name].shape != values.shape:
            shape = found[name].shape if name in found else "missing"
            raise WrongAnswersError(f"output `{name}` is {shape} where PyTorch's is {values.shape}")
        scale = max(float(np.abs(values).max()), 1e-12) if limits[name].relative else 1.0
        gaps[name] = float(np.abs(found[name].astype(np.float64) - values).max()) / scale
    return gaps


def refuse_other_outputs(expected: Outputs, names: Iterable[str]) -> None:
    """Raise if a graph has an output for which there is no answer of PyTorch's."""
    if others := sorted(set(names) - expected.keys()):
        raise WrongAnswersError(f"output `{others[0]}` has no reference answer, so it cannot be checked")


def first_fault(gaps: Mapping[str, float], limits: Limits) -> str | None:
    """Describe the first output that is beyond its limit."""
    for name, limit in limits.items():
        gap = gaps.get(name, 0.0)
        if not math.isfinite(gap):
            return f"{limit.stage} gives non-finite {name}"
        if gap > limit.gap:
            return f"{limit.stage} differs from PyTorch, by {gap:.1e} in {name} where the limit is {limit.gap:.2g}"
    return None


def describe_gaps(gaps: Mapping[str, float]) -> str:
    return "largest gap " + ", ".join(f"{gap:.1e} in {name}" for name, gap in gaps.items())


def run_at_sizes(run: Callable[[Pixels], Outputs], images: Pixels, sizes: Iterable[int]) -> Outputs:
    """Answer each image once, in batches that take the given sizes in turn."""
    parts = []
    start = 0
    for size in cycle(sizes):
        if start >= len(images):
            break
        parts.append(run(images[start : start + size]))
        start += size
    return join_outputs(parts)
