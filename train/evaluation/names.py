"""Scoring the names that a user would be given, at whatever rank they are stated."""

from __future__ import annotations

from collections.abc import Sequence

from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.naming import Namer, Reading
from pstn.runtime.errors import PstnError
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection
from pstn.train.data.taxonomy import Table, find_taxonomy
from pstn.train.evaluation.predictors import Predictor
from pstn.train.evaluation.scoring import Answers, answer_test_set


def score_names(namer: Namer, answers: Answers, taxonomy: Sequence[Lineage]) -> dict[str, float | None]:
    """Shares of the trials, and as `precision` the share of stated names that are right. Labels index `taxonomy`."""
    names = map(namer.name, map(Reading, answers.probabilities, answers.angles.tolist(), answers.novelty.tolist()))
    verdicts = [
        (name.rank, name.taxon == taxonomy[label].at(name.rank))
        for name, label in zip(names, answers.labels, strict=True)
        if name.rank
    ]
    trials = len(answers.labels)
    return {
        "species": sum(rank == "species" for rank, _ in verdicts) / trials,
        "right_genus_or_family": sum(is_right for rank, is_right in verdicts if rank != "species") / trials,
        "any": len(verdicts) / trials,
        "precision": sum(is_right for _, is_right in verdicts) / len(verdicts) if verdicts else None,
    }


def score_unlisted(predictor: Predictor, collection: Collection, table: Table | None) -> dict[str, float | None] | None:
    """Score all photos of classes that the model lacks, which should get no species. None if there are none."""
    known = set(predictor.classes)
    unlisted = [photo for photo in collection.photos.values() if photo.label not in known]
    if not (classes := sorted({photo.label for photo in unlisted})):
        return None
    taxonomy = find_taxonomy(classes, collection, table, relatives=predictor.taxonomy)
    try:
        photos = load_photos(unlisted, classes, predictor.input_size)
    except PstnError:  # None is readable, and each has had its warning.
        return None
    scores = score_names(predictor.namer, answer_test_set(predictor.answer, photos, "plain", 1), taxonomy)
    return {"classes": len(classes), "photos": len(photos), "unreadable": photos.unreadable} | scores
