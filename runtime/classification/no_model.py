"""Stands in for the classifier under `--model none`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.descriptors import packed_descriptor
from pstn.runtime.classification.naming import Candidate, Prediction, Reading
from pstn.runtime.names.checklist import Checklist, SpeciesList

_CROP_SIDE = 224
"""The least at which crops are kept: what the recipes' models take, so that a later one can name them."""


class NoModel(Classifier):
    """A classifier without classes. Its readings hold no evidence, and only a descriptor of each crop.

    A species list rules nothing out here. It is kept for review, and for the model that names the visits later.
    """

    def __init__(self, species: SpeciesList | None = None) -> None:
        self.classes = ()
        self.input_size = _CROP_SIDE
        self.backend = ""
        self.precision = ""
        self.crops_per_run = 1
        self.crops_to_gather = 1
        self.checklist = None if species is None else Checklist.of(species)
        self.allowed = {}
        self.species = None
        self.length_ranges = {}

    def read(self, crops: Iterable[Pixels], sides: Iterable[int | None] = ()) -> Iterator[Reading]:
        given = iter(sides)
        for crop in crops:
            embedding = packed_descriptor(crop, next(given, None) or max(crop.shape[:2]))
            yield Reading(probabilities=np.zeros(0, np.float32), angle=0.0, novelty=0.0, embedding=embedding)

    def name(self, reading: Reading) -> Prediction:
        """Give one blank candidate, since the store labels each kept crop with its best. No visit gets it."""
        return Prediction(label=None, confidence=0.0, top=(Candidate("", 0.0),), angle=0.0)

    def for_region(self, species: SpeciesList | None) -> NoModel:
        return NoModel(species)

    def close(self) -> None:
        """There is no engine to release."""
