"""From a graph's outputs to a species, a genus, a family, or "unknown"."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from pstn.runtime.arrays import Floats, Outputs, pose_angle
from pstn.runtime.bundle.manifest import Calibration
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.taxonomy import RANKS, Lineage, Rank, Taxon, Tree

CANDIDATES = 5


@dataclass(frozen=True)
class Candidate:
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    label: str | None
    """The class of the species. None if no species is stated."""
    confidence: float
    top: tuple[Candidate, ...]
    """The best candidates, best first."""
    angle: float
    """Degrees counter-clockwise by which the specimen is turned from its canonical pose."""
    taxon: str | None = None
    """The scientific name of the species, genus or family that the evidence supports. None for unknown."""
    rank: Rank | None = None

    def __str__(self) -> str:
        """The confidence is the first candidate's, and beside any other name it would read as that name's."""
        if self.label is not None:
            return f"{self.label} {self.confidence:.0%}"
        return f"{self.taxon} ({self.rank})" if self.taxon else "unknown"


class Reading(NamedTuple):
    """What the model says of one crop, or of a visit."""

    probabilities: Floats
    """Given that it is one of the allowed species."""
    angle: float
    novelty: float


class Namer:
    def __init__(
        self,
        classes: tuple[str, ...],
        taxonomy: Sequence[Lineage],
        calibration: Calibration,
        centres: Centres | None,
        species: tuple[str, ...] | None = None,
    ) -> None:
        self._classes = species or classes
        self._allowed = np.isin(classes, self._classes)
        self._lineages = list(compress(taxonomy, self._allowed))
        self._tree, self._calibration, self._centres = Tree(self._lineages), calibration, centres

    def readings(self, outputs: Outputs) -> list[Reading]:
        # The floor leaves something to share out when the model is certain of a masked class.
        allowed = np.maximum(outputs["probabilities"][:, self._allowed], 1e-30)
        angles, novelty = pose_angle(outputs["pose"][:, 0]), np.zeros(len(allowed), np.float32)
        if self._centres:
            novelty = self._centres.novelty(outputs["features"], self._allowed)
        return list(map(Reading, allowed / allowed.sum(1, keepdims=True), angles.tolist(), novelty.tolist()))

    def name(self, reading: Reading) -> Prediction:
        best = np.argsort(-reading.probabilities, kind="stable")[:CANDIDATES]
        top = tuple(Candidate(self._classes[index], float(reading.probabilities[index])) for index in best)
        taxon, rank = self._taxon(reading) or (None, None)
        label = top[0].label if rank == "species" else None
        return Prediction(label, top[0].probability, top, reading.angle, taxon, rank)

    def _taxon(self, reading: Reading) -> Taxon | None:
        threshold, backoff = self._calibration.unknown_threshold, self._calibration.backoff
        if threshold is not None and reading.novelty > threshold:
            return None
        if backoff is None:
            return self._lineages[reading.probabilities.argmax()].finest
        for rank in RANKS:
            [name], probability = self._tree.likeliest(reading.probabilities[None], rank)
            if name and backoff.is_safe(rank, probability, np.array([reading.novelty], np.float32))[0]:
                return Taxon(name, rank)
        return None
