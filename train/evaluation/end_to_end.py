"""Scores the end-to-end test set: what a user gets at a trap, where a moth that the detector misses has no name."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.naming import mixture_of
from pstn.runtime.detection.base import Detector
from pstn.runtime.errors import PstnError
from pstn.runtime.io.images import fit_square
from pstn.train.choices import END_TO_END
from pstn.train.data.end_to_end import MOTH_LENGTHS, OTHER_LENGTHS, detector_crops, read_sheets
from pstn.train.data.photos import Photos
from pstn.train.data.test_views import FixedView
from pstn.train.evaluation.names import NameCounts
from pstn.train.evaluation.predictors import Predictor
from pstn.train.evaluation.scoring import Answers, answer_views
from pstn.train.evaluation.statistics import interval


def score_end_to_end(
    predictor: Predictor,
    photos: Photos,
    sheets: Sequence[Path],
    turns: int,
    not_moths: Photos | None,
    detector: Detector,
) -> dict[str, Any]:
    """Return the scores as shares of the moths that were laid out. `precision` also counts names for `not_moths`."""
    trials = len(photos) * turns
    answers = _answer_found(predictor, photos, sheets, turns, MOTH_LENGTHS, detector)
    if answers is None:
        raise PstnError(
            "The detector found no specimen on --sheets. Give frames of a lit sheet, 1,000 px wide or more."
        )
    namer = predictor.namer
    by_photo = np.bincount(answers.photos, answers.correct(), len(photos)) / turns
    scores: dict[str, Any] = {
        "trials": trials,
        "found": len(answers.labels) / trials,
        "top1": float(by_photo.mean()),
        "top1_of_found": answers.top1(),
    }
    if namer.learns_mixture:
        mixture = mixture_of(namer.name(reading) for reading in answers.readings(namer))
        learned = NameCounts.of(namer.in_mixture(mixture), answers, predictor.taxonomy, at_trap=True)
        scores["learned"] = learned.shares(trials)
    moths = NameCounts.of(namer, answers, predictor.taxonomy, at_trap=True)
    scores |= moths.shares(trials)
    scores["top1_interval"] = interval(by_photo)
    if not_moths is not None:
        other_trials = len(not_moths) * turns
        other_answers = _answer_found(predictor, not_moths, sheets, turns, OTHER_LENGTHS, detector)
        others = NameCounts.of(namer, other_answers, [Lineage()], at_trap=True) if other_answers else NameCounts()
        stated = moths.stated + others.stated
        scores["precision"] = moths.right / stated if stated else None
        scores["not_moths"] = {"trials": other_trials} | others.shares(other_trials)
    return scores


def _answer_found(
    predictor: Predictor,
    photos: Photos,
    sheets: Sequence[Path],
    turns: int,
    lengths: tuple[float, float],
    detector: Detector,
) -> Answers | None:
    """Lay the photos out, and answer those that the detector finds. Return None if it finds none."""
    crops = detector_crops(photos.pixels, read_sheets(sheets), turns, lengths, detector)
    views = (
        FixedView(photo=index, step=0, pixels=fit_square(crop, predictor.input_size), side=len(crop))
        for index, crop in tqdm(crops, END_TO_END, len(photos) * turns, disable=None)
        if crop is not None
    )
    parts = answer_views(predictor.answer, photos, views)
    return Answers.join(parts) if parts else None
