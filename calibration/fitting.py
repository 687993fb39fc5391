"""Fits a calibration to held-out answers: the early stop, the temperature, what is no moth, and the naming model."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pstn.calibration.cases import trap_cases
from pstn.calibration.early_stop import fit_early_stop
from pstn.calibration.naming_model import fit_naming_model
from pstn.calibration.outliers import DEEPEST_FEATURES, fit_outliers, held_out_scores
from pstn.calibration.scores import Scores
from pstn.calibration.support import Support
from pstn.calibration.temperature import HIGHEST, LOWEST, at_temperature, fit_quality_temperature, fit_temperature
from pstn.calibration.views import Views
from pstn.runtime.arrays import Floats
from pstn.runtime.bundle.calibration import Calibration
from pstn.train.checkpoint import Checkpoint
from pstn.train.evaluation.scoring import Answers
from pstn.train.stored_features import NOT_A_MOTH

logger = logging.getLogger(__name__)

_FAMILIAR_SHARE = 0.95


class Calibrated(NamedTuple):
    """A calibrated checkpoint, with the evidence for it."""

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


def fit_calibration(
    checkpoint: Checkpoint, scores: Scores, wanted_precision: float, by_strangers: float, *, may_stop_early: bool = True
) -> Calibrated:
    """Fit all that a node needs beside the head and its centres. `by_strangers` is as a naming model has it.

    The early stop comes first. All else is fitted on the answers that a node gives with it.
    """
    lead = None
    early_stop = fit_early_stop(scores) if may_stop_early else None
    if early_stop:
        early_stop.log()
        lead = early_stop.lead
    as_on_node = scores.stopping_at(lead)
    views = as_on_node.views

    is_listed = scores.has_own_class()
    clear = as_on_node.select(is_listed & views.is_kind("clear")).answers()
    temperature = fit_temperature(clear)
    quality = fit_quality_temperature(at_temperature(as_on_node.select(is_listed).answers(), temperature))

    def probabilities_of(some: Scores) -> Floats:
        answers = at_temperature(some.answers(), temperature)
        return quality.applied(answers.probabilities, answers.resolution, answers.focus)

    is_moth = _shows_moth(checkpoint, views)
    taught = _taught_moths(checkpoint)
    width = DEEPEST_FEATURES * checkpoint.model.recipe.head_bands
    outlier_scores = held_out_scores(views, is_moth, width, taught)
    outliers = fit_outliers(views, is_moth, width, taught) if views.is_not_moth().any() else None

    cases = trap_cases(scores, outlier_scores["otherness"], checkpoint.taxonomy, probabilities_of, lead)
    naming, support = fit_naming_model(cases, wanted_precision, by_strangers)
    familiar = float(np.quantile(outlier_scores["strangeness"][is_moth], _FAMILIAR_SHARE))
    naming = msgspec.structs.replace(naming, quality=quality, familiar=familiar)
    calibration = Calibration(temperature=temperature, naming=naming)
    calibrated = replace(checkpoint, calibration=calibration, outliers=outliers, early_stop_lead=lead)
    return Calibrated(checkpoint=calibrated, support=support, clear=clear)


def _may_be_moth(checkpoint: Checkpoint) -> NDArray[np.bool_]:
    """Say for each class whether it is not known to be of another order."""
    return np.array([lineage.is_moth is not False for lineage in checkpoint.taxonomy])


def _shows_moth(checkpoint: Checkpoint, views: Views) -> NDArray[np.bool_]:
    """Say for each view whether it shows a moth. In a model without any, all its classes stand in for moths."""
    has_class = ~views.is_not_moth()
    is_moth = has_class & _may_be_moth(checkpoint)[views.labels.numpy()]
    return np.asarray(is_moth if is_moth.any() else has_class)


def _taught_moths(checkpoint: Checkpoint) -> list[Floats]:
    """List the features of the examples, N×D for each class of moths."""
    if checkpoint.stored_features is None:
        return []
    may_be_moth = _may_be_moth(checkpoint)
    examples = checkpoint.stored_features.taught_by_class()
    return [features.numpy() for label, features in examples.items() if label != NOT_A_MOTH and may_be_moth[label]]
