"""Fitting where moths lie among the features, so that what lies elsewhere is called no moth."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats
from pstn.runtime.bundle.oddness import Moths
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.memory import NOT_A_MOTH, Memory

DEEPEST_FEATURES = 768
"""For each of the head's bands."""
_SHRINKAGE = 0.2
_REACH, _LEAST_KEPT = 1.6, 0.95
"""A moth lies within this many times the median distance, or within that of this share of validation views."""
_LEAST_KEPT_FROM_OTHERS = 0.99
_OUT_OF_REACH = 1000
_SHARE_OF_A_LESSON, _SHARE_OF_ALL = 0.05, 0.5
"""The share of all moths for which one taught class counts, and all of them together at most."""


def fit_moths(features: Floats) -> Moths:
    """From the deepest features of training views, N×K. The result still needs `with_boundary`."""
    return _moths(features.mean(0), np.cov(features.T, bias=True))


def moths_from(statistics: ClassStatistics, memory: Memory, deepest: int) -> Moths:
    """The same, from the statistics of all features, and stretched toward each class that was taught.

    By their number alone, a few visits of an unusual species would leave it outside.
    """
    count = float(statistics.counts.sum())
    mean = statistics.sums[:, -deepest:].sum(0).numpy() / count
    covariance = statistics.products[-deepest:, -deepest:].numpy() / count - np.outer(mean, mean)
    taught = [
        own[:, -deepest:].mean(0).numpy() for label, own in memory.taught_by_class().items() if label != NOT_A_MOTH
    ]
    if taught:
        apart = np.stack(taught) - mean
        covariance += min(_SHARE_OF_A_LESSON, _SHARE_OF_ALL / len(taught)) * apart.T @ apart
    return _moths(mean.astype(np.float32), covariance)


def _moths(mean: Floats, covariance: NDArray[np.float64]) -> Moths:
    deviations = np.sqrt(covariance.diagonal().clip(0))
    spread = deviations + 1e-3 * deviations.mean() + 1e-12
    variances, directions = np.linalg.eigh(covariance / np.outer(spread, spread))
    whitening = directions / spread[:, None] / np.sqrt(variances + _SHRINKAGE)
    return Moths(mean, whitening.astype(np.float32), np.zeros_like(mean))


def with_boundary(moths: Moths, validation: Floats, not_moths: Floats | None, *, knows_traps: bool) -> Moths:
    """Set the boundary by the features N×D of validation views, and of any crops that are no moths.

    For a model that has seen photos alone, any crop from a trap lies far out. There only the direction counts.
    """
    distances = np.linalg.norm(moths.places(validation), axis=1)
    radius = max(_REACH * float(np.median(distances)), float(np.quantile(distances, _LEAST_KEPT)), 1e-12)
    radius *= 1 if knows_traps else _OUT_OF_REACH
    moths = Moths(moths.mean, moths.whitening / np.float32(radius), np.zeros_like(moths.mean))
    if not_moths is None:
        return moths
    centre = moths.places(not_moths).mean(0)
    # Halfway, unless the two overlap so much that moths would be lost there.
    edge = max(centre @ centre / 2, np.quantile(moths.places(validation) @ centre, _LEAST_KEPT_FROM_OTHERS), 1e-12)
    return replace(moths, toward_others=(centre / edge).astype(np.float32))
