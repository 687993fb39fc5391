"""Judges whether a newcomer looks enough like an insect that has left to be that insect.

Distances are relative, since each model's embeddings have their own scale. The yardstick is the night itself:
insects that are on the sheet together are known to be different, and so show how alike two look by chance.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats

_SIZE_WEIGHT = 0.5
_LARGEST_GROWTH = 0.4
"""The logarithm of the largest ratio of sizes between views of one insect."""
_SIZE_WHEN_CUT = 0.5
"""A difference in size counts this much where the frame's edge has cut one of the two."""
_LARGEST_DISTANCE = 0.95
"""The usual stranger is at 1. Among insects of many sizes, one of the right size would otherwise pass by that alone."""
_MOST_CHANCE = 0.1
# The false discovery rates. The least likeness that passes is far more often false than the usual one.
_FALSE_SHARE = 1 / 3
_FALSE_SHARE_WHEN_COARSE = 0.05
_FINE_DIRECTIONS = 5
"""Embeddings that vary in fewer directions, such as only in colour and outline, take every blurred moth for another."""
_INSECTS_FOR_DIRECTIONS = 32
_KEPT_DISTANCES = 4000
"""The fewer are kept, the more often chance passes the test in a night when no insect returns."""

Distances = NDArray[np.float64]


@dataclass(frozen=True)
class Glimpse:
    """One view of an insect, as joining takes it."""

    model: Hashable
    """Only the embeddings of one model can be compared."""
    embedding: Floats
    size: float
    """As in `Appearance`."""
    is_cut: bool
    """True if the frame's edge cuts it."""


@dataclass(frozen=True)
class Portrait:
    """Sums over an insect's glimpses, from which the distance to all of them follows."""

    embedding: Distances
    squared_length: float
    log_size: float
    count: int
    is_cut: bool
    """True if the frame's edge cuts every glimpse."""

    @classmethod
    def of(cls, glimpse: Glimpse) -> Portrait:
        embedding = glimpse.embedding.astype(np.float64)
        return cls(
            embedding=embedding,
            squared_length=float(np.einsum("k,k", embedding, embedding)),
            log_size=math.log(max(glimpse.size, 1e-6)),
            count=1,
            is_cut=glimpse.is_cut,
        )

    def __add__(self, other: Portrait) -> Portrait:
        return Portrait(
            embedding=self.embedding + other.embedding,
            squared_length=self.squared_length + other.squared_length,
            log_size=self.log_size + other.log_size,
            count=self.count + other.count,
            is_cut=self.is_cut and other.is_cut,
        )


class Gallery:
    """The insects that a frame's newcomers are compared with, and those newcomers themselves."""

    def __init__(self, portraits: Sequence[Portrait]) -> None:
        counts = np.array([portrait.count for portrait in portraits])
        self._embeddings = np.array([portrait.embedding for portrait in portraits]) / counts[:, None]
        squared_lengths = np.array([portrait.squared_length for portrait in portraits]) / counts
        self._spreads = (squared_lengths - np.einsum("nk,nk->n", self._embeddings, self._embeddings)).clip(0)
        self._log_sizes = np.array([portrait.log_size for portrait in portraits]) / counts
        self._is_cut = np.array([portrait.is_cut for portrait in portraits])

    @cached_property
    def is_coarse(self) -> bool:
        """True if the embeddings vary in few directions, by the participation ratio of their covariance."""
        some = self._embeddings[:_INSECTS_FOR_DIRECTIONS]
        centred = some - some.mean(0)
        products = np.einsum("ak,bk->ab", centred, centred)
        return bool(np.trace(products) ** 2 <= _FINE_DIRECTIONS * (products**2).sum())

    def compare(self, row: int) -> tuple[Distances, NDArray[np.bool_]]:
        """Return how far each other looks from the one in `row`, and whether its size allows it to be that one.

        A distance is the root mean square over an insect's glimpses. That to their mean would be shorter the more
        strangers a visit had taken in, until it took them all. It is relative to the median of the distances,
        since an odd insect or a poor view is far from all others.
        """
        offsets = self._embeddings - self._embeddings[row]
        distances = np.sqrt(np.einsum("nk,nk->n", offsets, offsets) + self._spreads)
        others = np.sort(np.delete(distances, row))
        median = (others[(len(others) - 1) // 2] + others[len(others) // 2]) / 2
        growths = np.abs(self._log_sizes - self._log_sizes[row])
        growths[self._is_cut | self._is_cut[row]] *= _SIZE_WHEN_CUT
        relative = distances / median if median > 0 else np.ones_like(distances)
        relative[row] = math.inf
        return relative * (1 + _SIZE_WEIGHT * growths), growths <= _LARGEST_GROWTH


class Yardstick:
    """The night's latest comparisons under one model."""

    def __init__(self) -> None:
        self._strangers: Distances = np.zeros(0)
        self._candidates: dict[Hashable, Distances] = defaultdict(lambda: np.zeros(0))

    def add_strangers(self, distances: Distances) -> None:
        """Add distances between insects that are on the sheet together."""
        self._strangers = np.concatenate([self._strangers, distances])[-_KEPT_DISTANCES:]

    def add_candidates(self, kind: Hashable, distances: Distances) -> None:
        """Add distances between a newcomer and insects that have left. Each kind of departure is judged apart."""
        self._candidates[kind] = np.concatenate([self._candidates[kind], distances])[-_KEPT_DISTANCES:]

    def is_beyond_chance(self, kind: Hashable, distance: float, *, is_coarse: bool) -> bool:
        """Test a candidate by Benjamini and Hochberg's procedure, among the latest of its kind.

        So it asks less where many insects are seen to return, and more where none is.
        """
        if distance > _LARGEST_DISTANCE:
            return False
        strangers = np.sort(self._strangers)
        candidates = np.sort(self._candidates[kind])

        def chance_of(distances: Distances | float) -> Distances:
            return np.asarray((np.searchsorted(strangers, distances, "right") + 1) / (len(strangers) + 1))

        if chance_of(distance) > _MOST_CHANCE:
            return False
        false_shares = chance_of(candidates) * len(candidates) / np.arange(1, len(candidates) + 1)
        false_share = false_shares[candidates >= distance].min(initial=math.inf)
        return bool(false_share <= (_FALSE_SHARE_WHEN_COARSE if is_coarse else _FALSE_SHARE))
