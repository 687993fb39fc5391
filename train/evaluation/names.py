"""Scores the names that a user would be given, at whatever rank they are stated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.naming import Namer
from pstn.runtime.errors import PstnError
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.ranks import SPECIES_LEVEL
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection
from pstn.train.data.taxonomy import find_taxonomy
from pstn.train.evaluation.predictors import Predictor
from pstn.train.evaluation.scoring import Answers, answer_test_set


class NameCounts(NamedTuple):
    """Counts of the names that were stated."""

    stated: int = 0
    right: int = 0
    species: int = 0
    """The stated species and aggregates, right or wrong."""
    right_genus_or_family: int = 0

    @classmethod
    def of(cls, namer: Namer, answers: Answers, taxonomy: Sequence[Lineage], *, at_trap: bool) -> NameCounts:
        """Count the names that `namer` states for the answers, whose labels index `taxonomy`."""
        name_of = namer.name if at_trap else namer.name_specimen
        counts = Counter[str]()
        for reading, label in zip(answers.readings(namer), answers.labels, strict=True):
            name = name_of(reading)
            if not name.rank:
                continue
            counts["stated"] += 1
            is_right = name.taxon == taxonomy[label].at(name.rank)
            if is_right:
                counts["right"] += 1
            if name.rank in SPECIES_LEVEL:
                counts["species"] += 1
            elif is_right:
                counts["right_genus_or_family"] += 1
        return cls(**counts)

    def shares(self, trials: int) -> dict[str, float | None]:
        """Give shares of the trials, and as `precision` the share of stated names that are right."""
        return {
            "species": self.species / trials,
            "right_genus_or_family": self.right_genus_or_family / trials,
            "any": self.stated / trials,
            "precision": self.right / self.stated if self.stated else None,
        }


def score_names(namer: Namer, answers: Answers, taxonomy: Sequence[Lineage]) -> dict[str, float | None]:
    """Score the names that are stated for photos of single specimens, as `NameCounts.shares` gives them."""
    return NameCounts.of(namer, answers, taxonomy, at_trap=False).shares(len(answers.labels))


def score_not_moths(predictor: Predictor, crops: Photos) -> dict[str, float | None]:
    """Score crops for which every name is wrong."""
    answers = answer_test_set(predictor.answer, crops, "plain", 1)
    return {"crops": len(crops)} | score_names(predictor.namer, answers, [Lineage()])


def score_unlisted(
    predictor: Predictor, collection: Collection, table: Checklist | None
) -> dict[str, float | None] | None:
    """Score all photos of classes that the model lacks, which should get no species. None if there are none."""
    known = set(predictor.classes)
    unlisted = [photo for photo in collection.photos.values() if photo.label not in known]
    if not unlisted:
        return None
    classes = sorted({photo.label for photo in unlisted})
    taxonomy = find_taxonomy(classes, collection, table, relatives=predictor.taxonomy)
    try:
        photos = load_photos(unlisted, classes, predictor.input_size)
    except PstnError:  # None is readable, and each has had its warning.
        return None
    scores = score_names(predictor.namer, answer_test_set(predictor.answer, photos, "plain", 1), taxonomy)
    return {"classes": len(classes), "photos": len(photos), "unreadable": photos.unreadable} | scores
