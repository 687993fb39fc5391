"""Whether a taught model is better or worse than the one before it, on what neither has learned."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pstn.calibration.teaching.features import Learned, as_calibration_views
from pstn.runtime.classification.naming import Namer, feature_scores
from pstn.train.checkpoint import Checkpoint
from pstn.train.memory import NOT_A_MOTH, Memory
from pstn.train.model.network import Head

logger = logging.getLogger(__name__)

_LARGEST_FALL = 0.02
"""In top-1 on the model's own validation photos. New classes are new ways to be wrong, so some fall is fair."""
_LARGEST_FALL_IN_NAMES = 0.1
"""Calibrating again moves the thresholds, and with them a few names that lie close by."""
_LARGEST_FALL_IN_UNUSUAL = 0.1
"""In top-1 on the species that a head leans away from."""


@dataclass(frozen=True)
class Comparison:
    what: str
    count: int
    before: int
    after: int
    allowed_fall: float = 0.0

    @property
    def is_worse(self) -> bool:
        return self.before - self.after > self.allowed_fall * self.count

    def __str__(self) -> str:
        return f"{self.what}: {self.before} of {self.count} right before, {self.after} after"


@torch.no_grad()
def compare(
    old: Checkpoint, new: Checkpoint, trial: Head, memory: Memory, held: Sequence[Learned]
) -> Iterator[Comparison]:
    """`new` gives the classes and the calibration that go with the `trial` head."""

    def named(head: Head, some: Sequence[Learned]) -> int:
        return sum(int(head(one.own).softmax(1).mean(0).argmax()) == one.lesson.label for one in some)

    moths = [one for one in held if one.lesson.label != NOT_A_MOTH]
    for what, is_visit in (("Held-out visits", True), ("Held-out photos", False)):
        if some := [one for one in moths if bool(one.lesson.night) == is_visit]:
            yield Comparison(what, len(some), named(old.model.head, some), named(trial, some))
    if not moths:
        logger.warning("There are too few moths to hold any out, so it is not known whether they are named better.")
    if held:
        views = as_calibration_views(held)
        before, after = (
            _stated_rightly(model, head, new, views) for model, head in ((old, old.model.head), (new, trial))
        )
        yield Comparison(
            "Names stated for held-out pictures", len(views["labels"]), before, after, _LARGEST_FALL_IN_NAMES
        )
    features, labels = memory.validation_features.float(), memory.validation_labels
    heads = (old.model.held_out_head or old.model.head, trial)
    # These photos are of all species alike. So what a head has forgotten is judged apart from how it leans.
    before, after = (int(((head(features) - _lean(head, old)).argmax(1) == labels).sum()) for head in heads)
    yield Comparison("Views of its own validation photos", len(labels), before, after, _LARGEST_FALL)
    if (lean := _lean(trial, old)).any() and (rows := lean[labels] == 0).any():
        before, after = (int((head(features[rows]).argmax(1) == labels[rows]).sum()) for head in heads)
        what = "Those of species that it leans away from"
        yield Comparison(what, int(rows.sum()), before, after, _LARGEST_FALL_IN_UNUSUAL)


def _lean(head: Head, checkpoint: Checkpoint) -> torch.Tensor:
    """Return what a head adds to each class's logit for being usual. A closed-form head has no other bias."""
    return head.linear.bias * checkpoint.model.recipe.has_closed_form_head


def _stated_rightly(model: Checkpoint, head: Head, truths: Checkpoint, views: dict[str, torch.Tensor]) -> int:
    """Count the moths that a trap would give a right name at any rank, and the other things that it would give none."""
    features, namer = views["features"].float(), Namer(model.classes, model.taxonomy, model.calibration)
    probabilities = (head(features) / model.calibration.temperature).softmax(1).numpy()
    scores = feature_scores(features.numpy(), model.centres, model.moths)
    scores |= {name: views[name].numpy() for name in ("resolution", "focus")}
    names = map(namer.name, namer.readings(probabilities, np.zeros(len(features), np.float32), scores))
    return sum(
        name.rank is None
        if label == NOT_A_MOTH
        else bool(name.rank and truths.taxonomy[label].at(name.rank) == name.taxon)
        for name, label in zip(names, views["labels"].tolist(), strict=True)
    )
