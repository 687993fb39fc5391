"""Makes the species that do not fly in a visit's month less likely."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats

_OUT_OF_SEASON_ODDS = 0.05
"""Against a species in season that looks as alike. It is not 0, since records out of season matter most."""


def given_season(probabilities: Floats, in_season: NDArray[np.bool_]) -> Floats:
    """Weigh each class by whether it is in season, and share the probability out again."""
    weighted = probabilities * np.where(in_season, 1, _OUT_OF_SEASON_ODDS)
    return np.asarray(weighted / weighted.sum(), np.float32)
