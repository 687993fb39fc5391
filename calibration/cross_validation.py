"""Cross-validating a closed-form head, so that its training photos can calibrate it too.

A head is a function of sums over features, so a photo is held out by subtracting its part. No backbone runs.
A checkpoint keeps only each photo's mean features. The scatter of a photo's views around that mean therefore stays
in the covariance, where it says nothing of the photo's class.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pstn.calibration.centres import centres_from
from pstn.calibration.scores import Scores
from pstn.calibration.views import Views
from pstn.runtime.bundle.novelty import Centres
from pstn.train.fitting.discriminant import ClassStatistics, best_scale
from pstn.train.model.network import Head
from pstn.train.recipe import Recipe
from pstn.train.stored_features import StoredFeatures

FOLDS = 10


class CrossValidation(NamedTuple):
    scores: Scores
    scale: float
    """The factor that suits the head's logits to photos that it has not learned."""


@torch.no_grad()
def closed_form_head(statistics: ClassStatistics, recipe: Recipe, scale: float) -> Head:
    classes, width = statistics.sums.shape
    head = Head(width, classes, recipe.dropout).eval()
    statistics.fit(head, recipe.probe_shrinkage, scale)
    return head


def cross_validate(
    views: Views, statistics: ClassStatistics, stored_features: StoredFeatures, recipe: Recipe
) -> CrossValidation:
    """Answer each view with a head that has not learned its insect, nor any other photo of the same unit.

    `statistics` holds the training photos and the lessons of `stored_features`, and no validation photo.
    """
    classes = len(statistics.counts)
    logits = torch.zeros(*views.sample_weights.shape, classes)
    distances = np.zeros((len(views), classes), np.float32)
    with _as_refitted(statistics, stored_features, recipe):
        whole = centres_from(closed_form_head(statistics, recipe, 1.0), statistics)
    for insects, rest, lacking in _folds(views, statistics, stored_features, recipe):
        rows = views.shows(insects)
        head = closed_form_head(rest, recipe, 1.0)
        centres = _at_scale_of(whole, centres_from(head, rest), (rest.counts > 0.5).numpy())
        scores = Scores.of(views.select(rows), head, centres)
        scores = scores.without(np.broadcast_to(lacking.numpy(), scores.distances.shape))
        logits[torch.from_numpy(rows)] = scores.logits
        distances[rows] = scores.distances
    unscaled = Scores(views, logits, distances)
    clear = unscaled.select(unscaled.has_own_class() & views.is_kind("clear"))
    mean_logits = clear.logits.mean(1)
    # The lowest finite logit stands in for a lacking class, to which `best_scale` gives a little weight.
    mean_logits = mean_logits.clamp(min=float(mean_logits[mean_logits.isfinite()].min()))
    scale = best_scale(mean_logits, clear.views.labels, smoothing=0.0)
    return CrossValidation(replace(unscaled, logits=scale * logits), scale)


def _as_refitted(
    statistics: ClassStatistics, stored_features: StoredFeatures, recipe: Recipe
) -> AbstractContextManager[None]:
    return statistics.including(*stored_features.validation_rows()) if recipe.refits else nullcontext()


def _at_scale_of(whole: Centres, fold: Centres, has_photos: NDArray[np.bool_]) -> Centres:
    """Scale a fold's distances so that its classes lie as far apart as those of the head that is kept.

    With fewer photos a class seems to vary less, and all distances grow. The kept head would then take unlisted moths
    for more familiar than calibration had seen any.
    """
    factor = np.sqrt(whole.centres[has_photos].var(0).sum() / (fold.centres[has_photos].var(0).sum() + 1e-12))
    return Centres(factor * fold.projection, factor * fold.centres)


def _folds(
    views: Views, statistics: ClassStatistics, stored_features: StoredFeatures, recipe: Recipe
) -> Iterator[tuple[set[str], ClassStatistics, Tensor]]:
    """Yield each fold's insects, the statistics without them, and for each class whether it is left with no photo."""
    insects = set(views.insects)
    if unlearned := insects - stored_features.photos.keys():
        yield unlearned, statistics, statistics.counts == 0
    members = defaultdict(list)
    # In the order of classes, so that the photos of one class fall into different folds.
    for digest in sorted(stored_features.photos, key=lambda digest: (stored_features.photos[digest]["label"], digest)):
        members[stored_features.photos[digest].get("unit", digest)].append(digest)
    learned = [group for group in members.values() if not insects.isdisjoint(group)]
    if not learned:
        return
    with _as_refitted(statistics, stored_features, recipe):
        for fold in range(min(FOLDS, len(learned))):
            held_out = [digest for group in learned[fold::FOLDS] for digest in group]
            features = torch.cat([stored_features.photos[digest]["features"] for digest in held_out])
            labels = torch.tensor([stored_features.photos[digest]["label"] for digest in held_out])
            weights = torch.full((len(held_out),), float(stored_features.views_per_photo))
            lacking = statistics.counts.index_add(0, labels, -weights.double()) < 0.5
            # A class without photos has no mean. Its last photo stays in the sums, and the class is masked.
            has_others = ~lacking[labels]
            with statistics.including(features[has_others], labels[has_others], -weights[has_others]):
                yield set(held_out), statistics, lacking
