"""From a graph's outputs to a species, a genus, a family, or "unknown"."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Outputs
from pstn.runtime.bundle.manifest import Calibration
from pstn.runtime.bundle.novelty import Centres, novelty_at
from pstn.runtime.bundle.oddness import Moths
from pstn.runtime.bundle.taxonomy import RANKS, Lineage, Rank, Taxon, Tree
from pstn.runtime.classification.lengths import Lengths, given_length
from pstn.runtime.classification.quality import is_speck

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
    length_mm: float | None = None
    """Along the body's axis, where the sheet's width is known."""
    is_moth: bool | None = None
    """False for a fly, a beetle or dirt. None if the model is not calibrated to tell."""

    def __str__(self) -> str:
        """The confidence is the first candidate's, and beside any other name it would read as that name's."""
        if self.label is not None:
            return f"{self.label} {self.confidence:.0%}"
        return f"{self.taxon} ({self.rank})" if self.taxon else "not a moth" if self.is_moth is False else "unknown"


class Reading(NamedTuple):
    """What the model says of one crop, or of a visit."""

    probabilities: Floats
    """Given that it is one of the allowed species."""
    angle: float
    novelty: float
    oddness: float = 0.0
    """0 where the model cannot tell moths from other things."""
    resolution: float = 0.0
    length_mm: float | None = None
    is_whole: bool = True
    """False for a visit that was only ever seen cut, crowded or in a faulty frame."""
    embedding: bytes | None = None
    """Of one crop, packed by `embeddings.py`."""


class Namer:
    def __init__(
        self,
        classes: tuple[str, ...],
        taxonomy: Sequence[Lineage],
        calibration: Calibration,
        species: Mapping[str, Lengths] | None = None,
    ) -> None:
        self._classes, self._lengths = tuple(species or classes), list(species.values()) if species else []
        self.allowed = np.isin(classes, self._classes)
        self._lineages = list(compress(taxonomy, self.allowed))
        self._tree, self._calibration = Tree(self._lineages), calibration

    def readings(self, probabilities: Floats, angles: Floats, scores: Outputs) -> list[Reading]:
        """From N×classes, N degrees, and N each of `novelty`, `oddness`, `resolution` and `focus`."""
        # The floor leaves something to share out when the model is certain of a masked class.
        allowed = np.maximum(probabilities[:, self.allowed], 1e-30)
        allowed /= allowed.sum(1, keepdims=True)
        if softening := self._calibration.softening:
            allowed = softening.applied(allowed, scores["resolution"], scores["focus"])
        columns = (angles, scores["novelty"], scores["oddness"], scores["resolution"])
        return list(map(Reading, allowed, *(column.tolist() for column in columns)))

    def name(self, reading: Reading) -> Prediction:
        """Name what a trap saw. That may be anything, so a model that was never calibrated gives only candidates."""
        prediction = self.name_specimen(reading)
        if self._calibration.is_missing:
            return replace(prediction, label=None, taxon=None, rank=None)
        return prediction

    def name_specimen(self, reading: Reading) -> Prediction:
        """Name a crop that is known to be one specimen. A model that was never calibrated gives its likeliest class."""
        is_tiny = not self._calibration.is_missing and bool(is_speck(reading.resolution))
        is_odd = reading.oddness > 1
        # Half a moth looks odd too.
        can_tell = reading.oddness and not is_tiny and (reading.is_whole or not is_odd)
        is_moth, is_refused = not is_odd if can_tell else None, is_tiny or is_odd
        if self._lengths and reading.length_mm is not None:
            fitting = given_length(reading.probabilities, self._lengths, reading.length_mm)
            is_refused |= not fitting[reading.probabilities.argmax()] and fitting.max() < 0.5
            reading = reading._replace(probabilities=fitting)
        best = np.argsort(-reading.probabilities, kind="stable")[:CANDIDATES]
        top = tuple(Candidate(self._classes[index], float(reading.probabilities[index])) for index in best)
        taxon, rank = (None if is_refused else self._taxon(reading)) or (None, None)
        label = top[0].label if rank == "species" else None
        return Prediction(label, top[0].probability, top, reading.angle, taxon, rank, reading.length_mm, is_moth)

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


def feature_scores(
    features: Floats, centres: Centres | None, moths: Moths | None, allowed: NDArray[np.bool_] | None = None
) -> Outputs:
    """Give the `novelty` and `oddness` of N×D features. Each is 0 for a model that is not calibrated for it.

    With centres, `places` are the N×K among them.
    """
    zeros = np.zeros(len(features), np.float32)
    scores = {"novelty": zeros, "oddness": moths.oddness(features) if moths else zeros}
    if centres:
        places = centres.places(features)
        scores |= {"places": places, "novelty": novelty_at(centres.distances_from(places), allowed)}
    return scores
