"""Learns what comes to a trap from its own visits, without labels.

A model's odds hold for the mixture that calibration assumes. The share of a kind at the trap is the one that equals
the mean of its visits' probabilities under that same share (Saerens, Latinne and Decaestecker, 2002).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.bundle.calibration import NOT_MOTHS_SHARE, UNLISTED_SHARE, UNLISTED_SHARES
from pstn.runtime.classification.choice import sigmoid
from pstn.runtime.classification.clues import Doubles

NIGHTS_REMEMBERED = 7
"""A night's mixture is learned from so many before it, since what flies changes with the season."""
FEWEST_VISITS = 30
_PRIOR_VISITS = 30
_PRIOR_VISITS_OF_A_CLASS = 10
"""The assumed mixture counts for so many visits: of all, and of one class."""
_MOST_VISITS_OF_A_CLASS = 20
"""The visits of one species err together, so a thousand of them say no more than twenty."""
_RAREST = 0.1
"""A class's abundance, as a share of the commonest one's, is taken to be at least this."""
_ROUNDS = 40


class Sample(NamedTuple):
    """What a model made of one visit, in the mixture that calibration assumes."""

    label: str
    """The likeliest class."""
    not_moth: float
    listed: float
    """Both are log odds."""


class Mixture(msgspec.Struct, frozen=True):
    """A trap's mixture. The default is the one that calibration assumes."""

    not_moths: float = NOT_MOTHS_SHARE
    unlisted: float = UNLISTED_SHARE
    """Of the moths."""
    unlisted_like: dict[str, float] = {}
    """By class, the share that is unlisted among the moths that look most like it."""
    abundance: dict[str, float] = {}
    """By class, as a share of the commonest. It leaves out those that are as rare as any."""

    def not_moth_shift(self) -> float:
        """Give the log odds that a visit gains for being no moth."""
        return _log_odds(self.not_moths) - _log_odds(NOT_MOTHS_SHARE)

    def listed_shift(self, label: str) -> float:
        """Give the log odds that a moth gains for being listed, if it looks most like this class.

        A class that the trap has not had gains nothing from the others being common.
        """
        return listed_shift(self.unlisted_like.get(label, max(self.unlisted, UNLISTED_SHARE)))

    def abundances(self, classes: Sequence[str]) -> Doubles | None:
        return np.array([self.abundance.get(label, _RAREST) for label in classes]) if self.abundance else None

    def threshold(self, thresholds: Sequence[float]) -> float:
        """Interpolate between the thresholds for `UNLISTED_SHARES`."""
        return float(np.interp(self.unlisted, UNLISTED_SHARES, thresholds))


def listed_shift(unlisted: float) -> float:
    """Give the log odds that a moth gains for being listed, where that share of moths is not."""
    return _log_odds(UNLISTED_SHARE) - _log_odds(unlisted)


def learn_mixture(samples: Sequence[Sample]) -> Mixture:
    """Estimate a mixture. It is rounded, so that one visit more or less seldom changes it."""
    if len(samples) < FEWEST_VISITS:
        return Mixture()
    labels, classes = np.unique([sample.label for sample in samples], return_inverse=True)
    not_moth = np.array([sample.not_moth for sample in samples]) - _log_odds(NOT_MOTHS_SHARE)
    unlisted = -np.array([sample.listed for sample in samples]) - _log_odds(UNLISTED_SHARE)
    together = np.zeros(len(samples), np.intp)

    [of_others] = _shares(not_moth, np.ones(len(samples)), together, NOT_MOTHS_SHARE, _PRIOR_VISITS)
    moth_chances = sigmoid(-not_moth - _log_odds(of_others))
    [of_unlisted] = _shares(unlisted, moth_chances, together, UNLISTED_SHARE, _PRIOR_VISITS)

    worth = _MOST_VISITS_OF_A_CLASS / np.maximum(_MOST_VISITS_OF_A_CLASS, np.bincount(classes, moth_chances))
    by_class = _shares(unlisted, moth_chances * worth[classes], classes, of_unlisted, _PRIOR_VISITS_OF_A_CLASS)
    listed_chances = moth_chances * sigmoid(-unlisted - np.log(by_class / (1 - by_class))[classes])
    counts = np.bincount(classes, listed_chances)
    abundance = _RAREST + (1 - _RAREST) * counts / max(_PRIOR_VISITS, counts.max())
    return Mixture(
        not_moths=_rounded(of_others),
        unlisted=_rounded(of_unlisted),
        unlisted_like={str(label): _rounded(share) for label, share in zip(labels, by_class, strict=True)},
        abundance={
            str(label): round(float(share), 1)
            for label, share in zip(labels, abundance, strict=True)
            if round(share, 1) > _RAREST
        },
    )


def _shares(evidence: Doubles, weights: Doubles, groups: NDArray[np.intp], prior: float, strength: float) -> Doubles:
    """Estimate a kind's share in each group of N visits, from their log likelihood ratios for that kind."""
    totals = np.bincount(groups, weights) + strength
    shares = np.full(len(totals), prior)
    for _ in range(_ROUNDS):
        probabilities = sigmoid(evidence + np.log(shares / (1 - shares))[groups])
        shares = (np.bincount(groups, weights * probabilities) + strength * prior) / totals
    return shares


def _rounded(share: float) -> float:
    return min(0.98, max(0.02, round(float(share) * 50) / 50))


def _log_odds(share: float) -> float:
    return math.log(share / (1 - share))
