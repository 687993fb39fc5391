"""Statistics of a model's answers: intervals, significance, calibration error and confusions."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from pstn.train.choices import ORBIT
from pstn.train.evaluation.scoring import Answers

FOLLOWING_DEGREES = 15
SIGNIFICANCE = 0.05
"""A model counts as worse only if chance would give so large a fall less often than this."""
_RESAMPLINGS = 2000
_CONFIDENCE_BINS = 15


def per_photo(photos: NDArray[np.int64], values: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Average the values of N trials by photo, given each trial's photo."""
    return np.asarray(np.bincount(photos, values) / np.bincount(photos), np.float64)


def interval(by_photo: NDArray[np.float64]) -> tuple[float, float]:
    """Return the mean's 95% bootstrap interval. Photos are resampled, as trials of one photo are not independent."""
    random = np.random.default_rng(0)
    means = [random.choice(by_photo, len(by_photo)).mean() for _ in range(_RESAMPLINGS)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return low, high


def fall_p_value(falls: ArrayLike, allowed: float = 0.0) -> float:
    """Test whether a model is worse by more than `allowed`, from how much worse it does on each insect.

    It is the one-sided paired permutation test. With answers that are right or wrong and nothing allowed, that is
    the sign test: it takes five losses and no gain to reach `SIGNIFICANCE`.
    """
    excess = np.asarray(falls, np.float64) - allowed
    excess = excess[excess != 0]
    if len(excess) < 2 or excess.sum() <= 0:
        return 1.0
    result = stats.permutation_test(
        [excess], np.sum, permutation_type="samples", alternative="greater", batch=500, rng=np.random.default_rng(0)
    )
    return float(result.pvalue)


class Reliability(NamedTuple):
    """The mean confidence, the accuracy and the number of trials in each bin of confidence that has any."""

    confidence: NDArray[np.float64]
    accuracy: NDArray[np.float64]
    trials: NDArray[np.intp]

    @classmethod
    def of(cls, answers: Answers) -> Reliability:
        confidence = answers.probabilities.max(1)
        all_bins = (confidence * _CONFIDENCE_BINS).astype(int).clip(max=_CONFIDENCE_BINS - 1)
        _, bins = np.unique(all_bins, return_inverse=True)
        trials = np.bincount(bins)
        return cls(
            confidence=np.bincount(bins, confidence) / trials,
            accuracy=np.bincount(bins, answers.correct()) / trials,
            trials=trials,
        )

    def error(self) -> float:
        """Return the expected calibration error."""
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.trials))


def top5(answers: Answers) -> float:
    best = np.argsort(-answers.probabilities, axis=1, kind="stable")[:, :5]
    return float((best == answers.labels[:, None]).any(1).mean())


def per_class(answers: Answers) -> dict[int, float]:
    """Return the top-1 of each class that has a trial, by its label."""
    trials = np.bincount(answers.labels)
    right = np.bincount(answers.labels, answers.correct())
    return {label: float(right[label] / trials[label]) for label in np.flatnonzero(trials).tolist()}


def confusions(answers: Answers) -> Counter[tuple[int, int]]:
    """Count the wrong answers, by the true class and the one that was named."""
    wrong = ~answers.correct()
    return Counter(zip(answers.labels[wrong].tolist(), answers.named()[wrong].tolist(), strict=True))


def share_following(plain: Answers, turned: Answers) -> float:
    """Return how often the reported angle moves from that of the plain photo by the turn that was applied."""
    errors = degrees_apart(turned.angles - plain.angles[turned.photos], turned.steps * 360 / ORBIT)
    return float((errors <= FOLLOWING_DEGREES).mean())


def degrees_apart(first: ArrayLike, second: ArrayLike) -> NDArray[np.float64]:
    """Return the distance around the circle, from 0 to 180."""
    return np.asarray(np.abs((np.subtract(first, second) + 180) % 360 - 180), np.float64)
