"""Finds each rank's likeliest name, and the clues to whether it is right."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pstn.runtime.arrays import Floats
from pstn.runtime.bundle.calibration import CLUES
from pstn.runtime.classification.quality import pixel_shortfall
from pstn.runtime.names.higher_taxa import MOTH_ORDER
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import RANKS

Doubles = NDArray[np.float64]

_SUREST = 1e-4
"""FP16 and INT8 graphs do not tell probabilities apart that are nearer than this to 0 or 1."""
_VOTERS = 16
_SUREST_VOTE = 0.01


class Likeliest(NamedTuple):
    """The likeliest taxon at each of the R ranks, for N crops."""

    classes: NDArray[np.intp]
    """N×R: the taxon's first class."""
    is_named: NDArray[np.bool_]
    """N×R. False where that class has no name at the rank."""
    is_other_order: NDArray[np.bool_]
    """N×R. True for a name outside the moths' order."""
    clues: Doubles
    """N×R×(K + 1): the `CLUES`, and 1."""


class Tree:
    """Sums the probabilities of classes over the taxa that they belong to."""

    def __init__(self, lineages: Sequence[Lineage]) -> None:
        # The moths' order would be right for almost any crop, and such easy names would hide false species in the
        # precision. So it is stated only by a model that has it as a class.
        has_moth_order = any(lineage.finest.name == MOTH_ORDER for lineage in lineages)
        self.names = [[lineage.at(rank) for lineage in lineages] for rank in RANKS]
        """By rank, and then by class."""
        self.groups = np.array([_first_classes(names) for names in self.names])
        """R×classes: the first class of each class's taxon. Each class is a species of its own."""
        self.groups[0] = np.arange(len(lineages))
        if not has_moth_order:
            self.names[-1] = [None if name == MOTH_ORDER else name for name in self.names[-1]]
        self._ranks = np.arange(len(RANKS))
        self._cells = (self.groups + len(lineages) * self._ranks[:, None]).ravel()
        self._is_named = np.array([[name is not None for name in names] for names in self.names])
        self._is_other_order = np.array([lineage.is_moth is False for lineage in lineages])

    def likeliest(
        self,
        probabilities: Floats,
        scores: Mapping[str, ArrayLike],
        abundance: Doubles | None = None,
        masked_votes: ArrayLike = 0.0,
    ) -> Likeliest:
        """Find the likeliest taxa from N×classes, and N each of `novelty`, `remoteness`, `otherness` and `resolution`.

        `abundance` says how common each class is at the trap. It never chooses a name and never raises its odds,
        so a rare species cannot turn into a common one. `masked_votes`, N×R, are those of `Tree.masked_votes`.
        """
        sums = self._sums(probabilities)
        classes = sums.argmax(2)
        summed = sums.max(2)
        crops = np.arange(len(classes))[:, None]
        if abundance is not None:
            weighted = probabilities * abundance
            weighted *= probabilities.sum(1, keepdims=True) / np.maximum(weighted.sum(1, keepdims=True), 1e-30)
            summed = np.minimum(summed, self._sums(weighted)[crops, self._ranks, classes])
        resolution = np.asarray(scores["resolution"], np.float64)[:, None]
        by_name = {
            "odds": _log_odds(summed, _SUREST),
            "vote": _log_odds(self._votes(probabilities, classes) * (1 - np.asarray(masked_votes)), _SUREST_VOTE),
            "novelty": np.asarray(scores["novelty"])[:, None],
            "remoteness": np.asarray(scores["remoteness"])[:, None],
            "otherness": np.asarray(scores["otherness"])[:, None],
            "resolution": resolution,
            "shortfall": pixel_shortfall(resolution),
        }
        clues = np.ones((*classes.shape, len(CLUES) + 1))
        for place, clue in enumerate(CLUES):
            clues[..., place] = by_name[clue]
        return Likeliest(
            classes=classes,
            is_named=self._is_named[self._ranks, classes],
            is_other_order=self._is_other_order[classes],
            clues=clues,
        )

    def masked_votes(self, probabilities: Floats, allowed: NDArray[np.bool_]) -> Doubles:
        """Give N×R shares of the votes that go to masked classes outside the likeliest allowed class's taxon.

        A list of noctuids alone would otherwise leave every moth's runners-up among the noctuids.
        """
        best = np.where(allowed, probabilities, -1).argmax(1)
        voters, weights = _voters(probabilities)
        is_outside = self.groups[:, voters].swapaxes(0, 1) != self.groups[:, best].T[..., None]
        return np.asarray(np.einsum("nrv,nv->nr", is_outside, np.where(allowed[voters], 0, weights)), np.float64)

    def _sums(self, probabilities: NDArray[np.floating]) -> Doubles:
        """Sum N×classes into N×R×classes, with each taxon's sum in the place of its first class."""
        sums = [np.bincount(self._cells, np.tile(row, len(RANKS)), self.groups.size) for row in probabilities]
        return np.array(sums, np.float64).reshape(len(probabilities), *self.groups.shape)

    def _votes(self, probabilities: Floats, classes: NDArray[np.intp]) -> Doubles:
        """Give each of N×R taxa its share of the best candidates, which vote with the root of their probability.

        The runners-up of an unlisted moth are of its own family if the model has that, and scattered if not.
        """
        voters, weights = _voters(probabilities)
        is_member = self.groups[:, voters].swapaxes(0, 1) == classes[..., None]
        return np.asarray(np.einsum("nrv,nv->nr", is_member, weights))


def _voters(probabilities: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Give the best candidates of N×classes, and their shares of the votes."""
    voters = np.argsort(-probabilities, axis=1, kind="stable")[:, :_VOTERS]
    weights = np.sqrt(np.take_along_axis(probabilities, voters, 1))
    return voters, np.asarray(weights / (weights.sum(1, keepdims=True) + 1e-30))


def _first_classes(names: Sequence[str | None]) -> list[int]:
    """Give each class the first that has its name. A class without a name competes alone."""
    first: dict[str, int] = {}
    return [first.setdefault(name, index) if name else index for index, name in enumerate(names)]


def _log_odds(probabilities: Doubles, surest: float) -> Doubles:
    clipped = np.clip(probabilities, surest, 1 - surest)
    return np.asarray(np.log(clipped / (1 - clipped)))
