"""Gives each rank's likeliest name the probability that it is right, and chooses the one that is stated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pstn.runtime.bundle.calibration import CLUES, Clue, Logistic, NamingModel
from pstn.runtime.classification.clues import Doubles, Likeliest
from pstn.runtime.names.ranks import RANKS

NO_RANK = -1
_NEVER = Logistic(-1e3)


class Kinds(NamedTuple):
    """What kind of thing each of N crops shows, in log odds."""

    not_moth: Doubles
    listed: Doubles
    """Given that it is a moth."""


class Judge:
    """Evaluates a naming model, for all ranks at once."""

    def __init__(self, model: NamingModel) -> None:
        self._kinds = np.array([model.not_moth.as_row(), model.listed.as_row()])
        self._limits = np.array([limits_row({}), limits_row(model.limits)])
        self._reach = np.inf if model.reach is None else model.reach
        by_kind = (model.right_if_listed, model.right_if_unlisted)
        self._right = np.array([[right.get(rank, _NEVER).as_row() for rank in RANKS] for right in by_kind])

    def kinds(self, likeliest: Likeliest) -> Kinds:
        """Give the odds in the mixture that calibration assumes."""
        clues = np.minimum(likeliest.clues[:, :1], self._limits)
        not_moth, listed = np.einsum("nmk,mk->mn", clues, self._kinds)
        return Kinds(not_moth=not_moth, listed=listed)

    def probabilities(self, likeliest: Likeliest, kinds: Kinds) -> Doubles:
        """Give N×R probabilities that a name is right. It is 0 where there is no name."""
        if_listed, if_unlisted = sigmoid(np.einsum("nrk,mrk->mnr", likeliest.clues, self._right))
        listed = sigmoid(kinds.listed)[:, None]
        right = listed * if_listed + (1 - listed) * if_unlisted
        # What does not look like a moth may still be a fly, if the model has a class for those.
        right = np.where(likeliest.is_other_order, right, right * sigmoid(-kinds.not_moth)[:, None])
        is_within_reach = likeliest.clues[..., CLUES.index("novelty")] <= self._reach
        return np.where(likeliest.is_named & is_within_reach, right, 0.0)


def limits_row(limits: Mapping[Clue, float]) -> list[float]:
    """List the limits in the order of a name's clues."""
    return [*(limits.get(clue, np.inf) for clue in CLUES), np.inf]


def choose_rank(probabilities: ArrayLike, threshold: float) -> NDArray[np.intp]:
    """Choose for each row of N×R the finest name whose probability reaches the threshold, or else `NO_RANK`."""
    is_safe = np.asarray(probabilities) >= threshold
    return np.where(is_safe.any(1), is_safe.argmax(1), NO_RANK)


def sigmoid(log_odds: ArrayLike) -> Doubles:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * np.asarray(log_odds, np.float64)))
