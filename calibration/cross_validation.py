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
_ANY_VIEW = 0.5
"""A class with a smaller count of views has none. Subtracting a photo may leave some rounding."""


class CrossValidation(NamedTuple):
    """The held-out answers to some views."""

    scores: Scores
    scale: float
    """The factor that suits the head's logits to photos that it has not learned."""


class _Fold(NamedTuple):
    insects: set[str]
    statistics: ClassStatistics
    """Without those insects."""
    is_lacking: Tensor
    """For each class, whether it is left with no photo."""


@torch.no_grad()
def closed_form_head(statistics: ClassStatistics, recipe: Recipe, scale: float) -> Head:
    """Fit a head to the statistics, with its logits multiplied by `scale`."""
    classes, width = statistics.sums.shape
    head = Head(width, classes, recipe.dropout).eval()
    statistics.fit(head, recipe.probe_shrinkage, scale)
    return head


@torch.no_grad()
def cross_validate(
    views: Views,
    statistics: ClassStatistics,
    stored_features: StoredFeatures,
    recipe: Recipe,
    scaled_as: Head | None = None,
) -> CrossValidation:
    """Answer each view with a head that has not learned its insect, nor any other photo of the same unit.

    `statistics` holds the training photos and the taught examples, and no validation photo. The logits get the
    scale that suits them best, or that of `scaled_as`, a head that is to stay as it is.
    """
    classes = len(statistics.counts)
    logits = torch.zeros(len(views), views.samples, classes)
    distances = np.zeros((len(views), classes), np.float32)
    first_distances = np.zeros_like(distances)
    with _as_refitted(statistics, stored_features, recipe):
        whole_head = closed_form_head(statistics, recipe, 1.0)
        whole_centres = centres_from(whole_head, statistics)
    for fold in _folds(views, statistics, stored_features, recipe):
        rows = views.shows(fold.insects)
        head = closed_form_head(fold.statistics, recipe, 1.0)
        has_photos = (fold.statistics.counts > _ANY_VIEW).numpy()
        centres = _at_scale_of(whole_centres, centres_from(head, fold.statistics), has_photos)
        scores = Scores.of(views.select(rows), head, centres)
        scores = scores.without(np.broadcast_to(fold.is_lacking.numpy(), scores.distances.shape))
        logits[torch.from_numpy(rows)] = scores.logits
        distances[rows] = scores.distances
        first_distances[rows] = scores.first_distances
    unscaled = Scores(views=views, logits=logits, distances=distances, first_distances=first_distances)
    if scaled_as is None:
        scale = _best_scale(unscaled)
    else:
        scale = float(scaled_as.linear.weight.norm() / whole_head.linear.weight.norm())
    return CrossValidation(replace(unscaled, logits=scale * logits), scale)


def _best_scale(unscaled: Scores) -> float:
    clear = unscaled.select(unscaled.has_own_class() & unscaled.views.is_kind("clear"))
    mean_logits = clear.logits.mean(1)
    # The lowest finite logit stands in for a lacking class, to which `best_scale` gives a little weight.
    lowest = float(mean_logits[mean_logits.isfinite()].min())
    return best_scale(mean_logits.clamp(min=lowest), clear.views.labels, smoothing=0.0)


def _as_refitted(
    statistics: ClassStatistics, stored_features: StoredFeatures, recipe: Recipe
) -> AbstractContextManager[None]:
    """Add the validation photos to the statistics for a block, if the recipe's head learns them too."""
    return statistics.including(*stored_features.validation_rows()) if recipe.refits else nullcontext()


def _at_scale_of(whole: Centres, fold: Centres, has_photos: NDArray[np.bool_]) -> Centres:
    """Scale a fold's distances so that its classes lie as far apart as those of the head that is kept.

    With fewer photos a class seems to vary less, and all distances grow. The kept head would then take unlisted moths
    for more familiar than calibration had seen any.
    """
    whole_variance = whole.centres[has_photos].var(0).sum()
    fold_variance = fold.centres[has_photos].var(0).sum()
    factor = np.sqrt(whole_variance / (fold_variance + 1e-12))
    return Centres(projection=factor * fold.projection, centres=factor * fold.centres)


def _folds(
    views: Views, statistics: ClassStatistics, stored_features: StoredFeatures, recipe: Recipe
) -> Iterator[_Fold]:
    """Yield the folds. Each one's statistics hold only until the next is taken."""
    insects = set(views.insects)
    if unlearned := insects - stored_features.photos.keys():
        yield _Fold(unlearned, statistics, is_lacking=statistics.counts == 0)
    photos_by_unit = defaultdict(list)
    # In the order of classes, so that the photos of one class fall into different folds.
    for digest in sorted(stored_features.photos, key=lambda digest: (stored_features.photos[digest]["label"], digest)):
        photos_by_unit[stored_features.photos[digest].get("unit", digest)].append(digest)
    units = [photos for photos in photos_by_unit.values() if not insects.isdisjoint(photos)]
    if not units:
        return
    with _as_refitted(statistics, stored_features, recipe):
        for fold in range(min(FOLDS, len(units))):
            held_out = [digest for unit in units[fold::FOLDS] for digest in unit]
            features = torch.cat([stored_features.photos[digest]["features"] for digest in held_out])
            labels = torch.tensor([stored_features.photos[digest]["label"] for digest in held_out])
            weights = torch.full((len(held_out),), float(stored_features.views_per_photo))
            is_lacking = statistics.counts.index_add(0, labels, -weights.double()) < _ANY_VIEW
            # A class without photos has no mean. Its last photo stays in the sums, and the class is masked.
            has_others = ~is_lacking[labels]
            with statistics.including(features[has_others], labels[has_others], -weights[has_others]):
                yield _Fold(set(held_out), statistics, is_lacking)
