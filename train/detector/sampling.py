"""Small helpers for drawing random values, and for choosing a subset."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.random import Generator

_Item = TypeVar("_Item")


def chance(random: Generator, probability: float) -> bool:
    """Return True with the given probability."""
    return random.random() < probability


def pick(random: Generator, items: Sequence[_Item]) -> _Item:
    """Choose one item. Unlike `Generator.choice`, this does not turn the items into an array."""
    return items[int(random.integers(len(items)))]


def log_uniform(random: Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform, so that each doubling is as likely as the next."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


def evenly_spaced(items: Sequence[_Item], count: int) -> list[_Item]:
    """Choose up to `count` items, from the first to the last."""
    if not items or count <= 0:
        return []
    indexes = np.linspace(0, len(items) - 1, count).round().astype(int)
    return [items[index] for index in np.unique(indexes)]
