"""Fits a calibration to held-out answers: the temperature, what is no moth, and the naming model."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from pstn.calibration.cases import trap_cases
from pstn.calibration.naming_model import fit_naming_model
from pstn.calibration.outliers import DEEPEST_FEATURES, fit_outliers, held_out_scores
from pstn.calibration.scores import Scores
from pstn.calibration.support import Support
from pstn.calibration.temperature import HIGHEST, LOWEST, at_temperature, fit_quality_temperature, fit_temperature
from pstn.runtime.arrays import Floats
from pstn.runtime.bundle.calibration import Calibration
from pstn.train.checkpoint import Checkpoint
from pstn.train.evaluation.scoring import Answers
from pstn.train.stored_features import NOT_A_MOTH

logger = logging.getLogger(__name__)

_FAMILIAR_SHARE = 0.95


class Calibrated(NamedTuple):
    checkpoint: Checkpoint
    support: Support
    clear: Answers
    """The answers that the temperature was fitted on, at a temperature of 1."""

    def log_temperature(self) -> None:
        temperature = self.checkpoint.calibration.temperature
        logger.info(
            "A temperature of %.3f takes the log loss on %d views of %d held-out photos from %.3f to %.3f.",
            temperature,
            len(self.clear.labels),
            len(set(self.clear.photos)),
            self.clear.log_loss(),
            at_temperature(self.clear, temperature).log_loss(),
        )
        if not LOWEST < temperature < HIGHEST:
            logger.warning("The temperature is at the end of its range. More held-out photos would fit it better.")


def fit_calibration(checkpoint: Checkpoint, scores: Scores, wanted_precision: float, by_strangers: float) -> Calibrated:
    """Fit all that a node needs beside the head and its centres. `by_strangers` is as a naming model has it."""
    views = scores.views
    is_listed = scores.has_own_class()
    clear = scores.select(is_listed & views.is_kind("clear")).answers()
    temperature = fit_temperature(clear)
    quality = fit_quality_temperature(at_temperature(scores.select(is_listed).answers(), temperature))

    def probabilities_of(some: Scores) -> Floats:
        answers = at_temperature(some.answers(), temperature)
        return quality.applied(answers.probabilities, answers.resolution, answers.focus)

    may_be_moth = np.array([lineage.is_moth is not False for lineage in checkpoint.taxonomy])
    is_moth = ~views.is_not_moth()
    if may_be_moth[views.labels.numpy()][is_moth].any():
        is_moth &= may_be_moth[views.labels.numpy()]
    lessons = checkpoint.stored_features.taught_by_class() if checkpoint.stored_features else {}
    taught = [own.numpy() for label, own in lessons.items() if label != NOT_A_MOTH and may_be_moth[label]]
    width = DEEPEST_FEATURES * checkpoint.model.recipe.head_bands
    outlier_scores = held_out_scores(views, is_moth, width, taught)

    cases = trap_cases(scores, outlier_scores["otherness"], checkpoint.taxonomy, probabilities_of)
    naming, support = fit_naming_model(cases, wanted_precision, by_strangers)
    familiar = float(np.quantile(outlier_scores["strangeness"][is_moth], _FAMILIAR_SHARE))
    naming = msgspec.structs.replace(naming, quality=quality, familiar=familiar)
    outliers = fit_outliers(views, is_moth, width, taught) if views.is_not_moth().any() else None
    calibrated = replace(checkpoint, calibration=Calibration(temperature, naming), outliers=outliers)
    return Calibrated(calibrated, support, clear)
