"""Figures that need more than a mean."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from pstn.train.choices import ORBIT
from pstn.train.evaluation.scoring import Answers

FOLLOWING_DEGREES = 15
_RESAMPLINGS = 2000


def per_photo(photos: NDArray[np.int64], values: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The mean over each photo's trials."""
    return np.asarray(np.bincount(photos, values) / np.bincount(photos), np.float64)


def interval(by_photo: NDArray[np.float64]) -> tuple[float, float]:
    """The 95% bootstrap interval of the mean. Photos are resampled, since trials of one photo are not independent."""
    random = np.random.default_rng(0)
    means = [random.choice(by_photo, len(by_photo)).mean() for _ in range(_RESAMPLINGS)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return low, high


def share_following(plain: Answers, turned: Answers) -> float:
    """How often the reported angle moves from that of the plain photo by the turn that was applied."""
    error = turned.angles - plain.angles[turned.photos] - turned.steps * 360 / ORBIT
    return float((np.abs((error + 180) % 360 - 180) <= FOLLOWING_DEGREES).mean())
