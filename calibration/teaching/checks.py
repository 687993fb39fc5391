"""Checks whether a taught model is worse than the old one, on insects that neither learned or was calibrated on."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from pstn.calibration.scores import Scores
from pstn.calibration.teaching.features import ExampleFeatures, as_calibration_views
from pstn.calibration.views import Views
from pstn.runtime.classification.naming import Namer, feature_scores
from pstn.runtime.names.lineage import Lineage
from pstn.train.checkpoint import Checkpoint
from pstn.train.evaluation.statistics import SIGNIFICANCE, fall_p_value, per_photo
from pstn.train.model.network import Head
from pstn.train.stored_features import NOT_A_MOTH

logger = logging.getLogger(__name__)

_LARGEST_FALL = 0.02
"""In top-1 on the model's own photos, beyond what `allowed_fall_in_top1` grants for new classes."""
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
        """Compare the models, given for each of N trials whether each is right, and which insect the trial shows."""
        before = np.asarray(before, bool)
        after = np.asarray(after, bool)
        _, insect_numbers = np.unique(insects, return_inverse=True)
        falls = per_photo(insect_numbers, before) - per_photo(insect_numbers, after)
        return cls(
            what=what,
            count=len(before),
            before=int(before.sum()),
            after=int(after.sum()),
            p_value=fall_p_value(falls, allowed_fall),
        )

    @property
    def has_failed(self) -> bool:
        return self.p_value < SIGNIFICANCE

    def __str__(self) -> str:
        line = f"{self.what}: {self.before} of {self.count} right before, {self.after} after"
        return f"{line}. FAILED (p = {self.p_value:.2g})" if self.has_failed else line


@torch.no_grad()
def check_held_out(
    old: Checkpoint, new: Checkpoint, trial_head: Head, held_out: Sequence[ExampleFeatures]
) -> Iterator[Check]:
    """Compare on the held-out examples. `new` has the trial head's classes, and was calibrated without them."""
    moths = [one for one in held_out if one.example.label != NOT_A_MOTH]
    visits = [one for one in moths if one.example.is_visit]
    photos = [one for one in moths if not one.example.is_visit]
    for what, some in (("Held-out visits", visits), ("Held-out photos", photos)):
        if some:
            before = [_is_top1_right(old.model.head, one) for one in some]
            after = [_is_top1_right(trial_head, one) for one in some]
            yield Check.of(what, before, after, insects=np.arange(len(some)))
    if not moths:
        logger.warning("There are too few moths to hold any out, so it is not known whether they are named better.")
    if held_out:
        views = as_calibration_views(held_out)
        before = _are_stated_rightly(old, old.model.head, views, new.taxonomy)
        after = _are_stated_rightly(new, trial_head, views, new.taxonomy)
        yield Check.of("Names stated for held-out pictures", before, after, views.insects, _LARGEST_FALL_IN_NAMES)


def check_own_photos(before: Scores, after: Scores) -> Check:
    """Compare on the same views of the photos that the model was trained with."""
    old = before.answers()
    new = after.answers()
    allowed_fall = allowed_fall_in_top1(old.top1(), old.probabilities.shape[1], new.probabilities.shape[1])
    return Check.of("Views of its own photos", old.correct(), new.correct(), before.views.insects, allowed_fall)


def allowed_fall_in_top1(top1: float, old_classes: int, classes: int) -> float:
    """Return by how much top-1 on the old classes may fall.

    New classes are new ways to be wrong, even where every name is right. So the error may grow with the square root
    of the number of classes.
    """
    growth = math.sqrt(classes / old_classes) - 1
    return _LARGEST_FALL + (1 - top1) * growth


def _is_top1_right(head: Head, one: ExampleFeatures) -> bool:
    probabilities = head(one.of_pictures).softmax(1).mean(0)
    return int(probabilities.argmax()) == one.example.label


def _are_stated_rightly(model: Checkpoint, head: Head, views: Views, taxonomy: Sequence[Lineage]) -> list[bool]:
    """Say for each view whether a trap would give a moth a right name at any rank, and another thing none.

    The views' labels index `taxonomy`.
    """
    features = views.mean_features()
    namer = Namer(model.classes, model.taxonomy, model.calibration)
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
            verdicts.append(name.rank is not None and taxonomy[label].at(name.rank) == name.taxon)
    return verdicts
