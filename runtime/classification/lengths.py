"""The lengths that a species list gives, and ruling out the species that an insect's length contradicts."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pstn.runtime.arrays import Floats

_NUMBER = r"(\d{1,3}(?:[.,]\d{1,2})?)"
_RANGE = re.compile(rf"(?<![\d.]){_NUMBER} ?(?:[mc]m ?)?(?:[-\u2010-\u2015\u2212]|to|\.\.) ?{_NUMBER} ?([mc]m)\b")
_UNIT = re.compile(r"(?<![^\W\d_])[mc]m(?![^\W\d_])")
_WINGSPAN = re.compile(r"wing[ _-]?span")
_TOLERANCE = 1.15
"""A measured length may be off by this factor."""
_UNLISTED = 0.1
"""How much of a ruled-out species' probability is kept for a species that the model lacks."""


class Lengths(NamedTuple):
    """In millimetres."""

    least: float = 0.0
    most: float = math.inf

    def joined(self, other: Lengths) -> Lengths:
        return Lengths(min(self.least, other.least), max(self.most, other.most))


def lengths_in(line: str) -> Lengths | None:
    """Read a range such as `24-32 mm`. A line without a unit allows any length, and an unclear one gives None."""
    text = " ".join(unicodedata.normalize("NFKC", line).casefold().split())
    if is_wingspan(text):
        return None
    if len(found := _RANGE.findall(text)) != 1:
        return None if _UNIT.search(text) else Lengths()
    *numbers, unit = found[0]
    least, most = (float(number.replace(",", ".")) * (10 if unit == "cm" else 1) for number in numbers)
    # In `3,24-32 mm` the comma may end a cell, or be a decimal point.
    return Lengths(least, most) if least <= most and not re.fullmatch(r"\d+,\d\d", numbers[0]) else None


def is_wingspan(line: str) -> bool:
    return bool(_WINGSPAN.search(line.casefold()))


def given_length(probabilities: Floats, ranges: Sequence[Lengths], length_mm: float) -> Floats:
    """Take the probability from the classes that cannot have this length.

    The rest need not sum to 1. An insect that looks like one species alone, and cannot be it, is not the runner-up.
    """
    least, most = np.array(ranges).T
    fitting = probabilities * ((least / _TOLERANCE <= length_mm) & (length_mm <= most * _TOLERANCE))
    return np.asarray(fitting / (fitting.sum() + _UNLISTED * (1 - fitting.sum())), np.float32)
