"""Rules out the species that an insect's length contradicts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pstn.runtime.arrays import Floats
from pstn.runtime.names.traits import Lengths

_TOLERANCE = 1.15
"""A measured length may be off by this factor."""
_UNLISTED = 0.1
"""How much of a ruled-out species' probability is kept for a species that the model lacks."""


def given_length(probabilities: Floats, ranges: Sequence[Lengths | None], length_mm: float) -> Floats:
    """Take the probability from the classes that cannot have this length. One without a range can have any.

    The rest need not sum to 1. An insect that looks like one species alone, and cannot be it, is not the runner-up.
    """
    least, most = np.array([lengths or (0, math.inf) for lengths in ranges]).T
    is_possible = (least / _TOLERANCE <= length_mm) & (length_mm <= most * _TOLERANCE)
    fitting = np.where(is_possible, probabilities, np.float32(0))
    return np.asarray(fitting / (fitting.sum() + _UNLISTED * (1 - fitting.sum())), np.float32)
