"""Scoring what a user gets at a trap, where a moth that the detector misses has no name."""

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
from pstn.train.data.photos import Photos
from pstn.train.data.test_views import FixedView
from pstn.train.data.whole_way import MOTH_LENGTHS, OTHER_LENGTHS, detector_crops, read_sheets
from pstn.train.evaluation.names import Tally
from pstn.train.evaluation.predictors import Predictor
from pstn.train.evaluation.scoring import Answers, answer_views
from pstn.train.evaluation.statistics import interval


def score_whole_way(
    predictor: Predictor,
    photos: Photos,
    sheets: Sequence[Path],
    turns: int,
    not_moths: Photos | None,
    detector: Detector,
) -> dict[str, Any]:
    """Give shares of the moths that were laid out. `precision` also counts the names given to `not_moths`."""
    trials = len(photos) * turns
    if (answers := _answer_found(predictor, photos, sheets, turns, MOTH_LENGTHS, detector)) is None:
        raise PstnError(
            "The detector found no specimen on --sheets. Give frames of a lit sheet, 1,000 px wide or more."
        )
    by_photo = np.bincount(answers.photos, answers.correct(), len(photos)) / turns
    moths = Tally.of(predictor.namer, answers, predictor.taxonomy, at_trap=True)
    scores: dict[str, Any] = {"trials": trials, "found": len(answers.labels) / trials, "top1": float(by_photo.mean())}
    scores |= {"top1_of_found": answers.top1()}
    if predictor.namer.learns_mixture:
        mixture = mixture_of(map(predictor.namer.name, answers.readings(predictor.namer)))
        learned = Tally.of(predictor.namer.in_mixture(mixture), answers, predictor.taxonomy, at_trap=True)
        scores["learned"] = learned.shares(trials)
    if not_moths is None:
        return scores | moths.shares(trials) | {"top1_interval": interval(by_photo)}
    named = _answer_found(predictor, not_moths, sheets, turns, OTHER_LENGTHS, detector)
    others = Tally.of(predictor.namer, named, [Lineage()], at_trap=True) if named else Tally(0, 0, 0, 0)
    stated = moths.stated + others.stated
    return (scores | moths.shares(trials)) | {
        "top1_interval": interval(by_photo),
        "precision": moths.right / stated if stated else None,
        "not_moths": {"trials": len(not_moths) * turns} | others.shares(len(not_moths) * turns),
    }


def _answer_found(
    predictor: Predictor,
    photos: Photos,
    sheets: Sequence[Path],
    turns: int,
    lengths: tuple[float, float],
    detector: Detector,
) -> Answers | None:
    crops = detector_crops(photos.pixels, read_sheets(sheets), turns, lengths, detector)
    views = (
        FixedView(index, 0, fit_square(crop, predictor.input_size), len(crop))
        for index, crop in tqdm(crops, "whole_way", len(photos) * turns, disable=None)
        if crop is not None
    )
    parts = answer_views(predictor.answer, photos, views)
    return Answers.join(parts) if parts else None
