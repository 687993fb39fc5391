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
    """Fit on N×(K + 1) clues, of which the odds may only rise with some and only fall with others.

    A few photos may say that a likelier or a more familiar crop is less safe, and those limits rule that out.
    Nor do so many `insects` prove certainty, so one of each outcome is added to them.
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
        value = shares @ (np.logaddexp(0, log_odds) - targets * log_odds) + _RIDGE * slopes @ slopes
        return float(value), (shares * (special.expit(log_odds) - targets)) @ inputs + 2 * _RIDGE * slopes

    bounds = [(0, None)] * len(rising) + [(None, 0)] * len(falling) + [(None, None)] * (len(free) + 1)
    *standard, constant = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-10).x
    slopes = np.array(standard) / spread
    return Logistic(float(constant - slopes @ centre), dict(zip(names, slopes.tolist(), strict=True)))
