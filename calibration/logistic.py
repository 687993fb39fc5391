"""Fits one logistic model of a naming model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from pstn.runtime.bundle.calibration import CLUES, Clue, Logistic
from pstn.runtime.classification.clues import Doubles

_RIDGE = 1e-4
_LEAST_SPREAD = 0.1
"""A clue that hardly varies among the cases is not magnified."""


def fit_logistic(
    clues: Doubles,
    is_true: NDArray[np.bool_],
    weights: Doubles,
    insects: int,
    *,
    rising: Sequence[Clue] = (),
    falling: Sequence[Clue] = (),
    free: Sequence[Clue] = (),
) -> Logistic:
    """Fit a logistic model on N×(K + 1) clues. The odds may only rise with `rising`, and only fall with `falling`.

    A few photos may say that a likelier or a more familiar crop is less safe, and those limits rule that out.
    No number of `insects` proves certainty, so the targets are smoothed as if by one more of each outcome.
    """
    names = [*rising, *falling, *free]
    seen = clues[:, [CLUES.index(name) for name in names]]
    shares = weights / weights.sum()
    centre = shares @ seen
    spread = np.maximum(_LEAST_SPREAD, np.sqrt(shares @ np.square(seen - centre)))
    inputs = np.column_stack([(seen - centre) / spread, np.ones(len(seen))])
    doubt = 1 / (2 * insects + 2)
    targets = np.where(is_true, 1 - doubt, doubt)

    def loss(slopes: Doubles) -> tuple[float, Doubles]:
        log_odds = inputs @ slopes
        cross_entropy = np.logaddexp(0, log_odds) - targets * log_odds
        value = shares @ cross_entropy + _RIDGE * slopes @ slopes
        gradient = (shares * (special.expit(log_odds) - targets)) @ inputs + 2 * _RIDGE * slopes
        return float(value), gradient

    bounds: list[tuple[float | None, float | None]] = [(0, None) for _ in rising]
    bounds += [(None, 0) for _ in falling]
    bounds += [(None, None) for _ in (*free, "constant")]
    solution = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-10).x
    slopes = solution[:-1] / spread
    constant = solution[-1] - slopes @ centre
    return Logistic(constant=float(constant), weights=dict(zip(names, slopes.tolist(), strict=True)))
