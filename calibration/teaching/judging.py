"""Whether a taught model is worse than the one before it, on insects that neither has learned or was calibrated on."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from pstn.calibration.scores import Scores
from pstn.calibration.teaching.features import Learned, as_calibration_views
from pstn.calibration.views import Views
from pstn.runtime.classification.naming import Namer, feature_scores
from pstn.train.checkpoint import Checkpoint
from pstn.train.evaluation.statistics import SIGNIFICANCE, fall_p_value, per_photo
from pstn.train.memory import NOT_A_MOTH
from pstn.train.model.network import Head

logger = logging.getLogger(__name__)

_LARGEST_FALL = 0.02
"""In top-1 on the model's own photos. New classes are new ways to be wrong, so some fall is fair."""
_LARGEST_FALL_IN_NAMES = 0.1
"""Calibrating again moves the thresholds, and with them a few names that lie close by."""


@dataclass(frozen=True)
class Check:
    """Two models' answers to the same trials, and the evidence that the second is worse."""

    what: str
    count: int
    before: int
    after: int
    p_value: float
    """The chance of so large a fall, if the true one were no more than is allowed."""

    @classmethod
    def of(cls, what: str, before: ArrayLike, after: ArrayLike, insects: ArrayLike, allowed_fall: float = 0.0) -> Check:
        """Take, for each of N trials, whether either model is right, and which insect it shows."""
        before, after = np.asarray(before, bool), np.asarray(after, bool)
        numbers = np.unique(insects, return_inverse=True)[1]
        falls = per_photo(numbers, before) - per_photo(numbers, after)
        return cls(what, len(before), int(before.sum()), int(after.sum()), fall_p_value(falls, allowed_fall))

    @property
    def has_failed(self) -> bool:
        return self.p_value < SIGNIFICANCE

    def __str__(self) -> str:
        line = f"{self.what}: {self.before} of {self.count} right before, {self.after} after"
        return f"{line}. FAILED (p = {self.p_value:.2g})" if self.has_failed else line


@torch.no_grad()
def check_held_out(old: Checkpoint, new: Checkpoint, trial: Head, held: Sequence[Learned]) -> Iterator[Check]:
    """Compare on the held-out lessons. `new` has the `trial` head's classes, and a calibration fitted without them."""

    def is_right(head: Head, some: Sequence[Learned]) -> list[bool]:
        return [int(head(one.own).softmax(1).mean(0).argmax()) == one.lesson.label for one in some]

    moths = [one for one in held if one.lesson.label != NOT_A_MOTH]
    for what, is_visit in (("Held-out visits", True), ("Held-out photos", False)):
        if some := [one for one in moths if bool(one.lesson.night) == is_visit]:
            yield Check.of(what, is_right(old.model.head, some), is_right(trial, some), np.arange(len(some)))
    if not moths:
        logger.warning("There are too few moths to hold any out, so it is not known whether they are named better.")
    if held:
        views = as_calibration_views(held)
        before = _is_stated_rightly(old, old.model.head, new, views)
        after = _is_stated_rightly(new, trial, new, views)
        yield Check.of("Names stated for held-out pictures", before, after, views.insects, _LARGEST_FALL_IN_NAMES)


def check_own_photos(before: Scores, after: Scores) -> Check:
    """Compare on the same views of the photos that the model was trained with."""
    verdicts = before.answers().correct(), after.answers().correct()
    return Check.of("Views of its own photos", *verdicts, before.views.insects, _LARGEST_FALL)


def _is_stated_rightly(model: Checkpoint, head: Head, truths: Checkpoint, views: Views) -> list[bool]:
    """Say for each view whether a trap would give a moth a right name at any rank, and another thing none."""
    features, namer = views.mean_features(), Namer(model.classes, model.taxonomy, model.calibration)
    probabilities = (head(features) / model.calibration.temperature).softmax(1).numpy()
    scores = feature_scores(features.numpy(), model.centres, model.outliers)
    scores |= {"resolution": views.resolution.numpy(), "focus": views.focus.numpy()}
    verdicts = []
    readings = namer.readings(probabilities, np.zeros(len(features), np.float32), scores)
    for reading, label in zip(readings, views.labels.tolist(), strict=True):
        name = namer.name(reading)
        if label == NOT_A_MOTH:
            verdicts.append(name.rank is None)
        else:
            verdicts.append(name.rank is not None and truths.taxonomy[label].at(name.rank) == name.taxon)
    return verdicts
