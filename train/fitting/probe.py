"""The linear probe: a closed-form head on a frozen backbone's features. Each process computes its share of them."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from pstn.runtime.errors import PstnError
from pstn.train.data.layouts import Photo
from pstn.train.fitting.discriminant import ClassStatistics, best_scale, set_weight
from pstn.train.fitting.distributed import Processes
from pstn.train.fitting.feature_cache import FeatureCache, ViewKey
from pstn.train.fitting.features import fill_cache
from pstn.train.fitting.view_plan import MOST_VALIDATION_VIEWS, cross_validated, plan_views, view_share
from pstn.train.model.network import Model
from pstn.train.specimens.reader import SpecimenReader
from pstn.train.stored_features import StoredFeatures

logger = logging.getLogger(__name__)

_VIEWS_WITHOUT_PROBE = 2
"""How many views of each photo are stored for a model that was trained with epochs."""


@dataclass(frozen=True)
class Probe:
    """The features that a closed-form head is fitted on, summed over all processes."""

    statistics: ClassStatistics
    """The sums over the training photos. Each counts as `views_per_photo` views, however many it had."""
    views_per_photo: int
    validation_features: Tensor
    """N×D: one view of every validation photo, then another, and so on."""
    validation_labels: Tensor
    validation_weight: float
    """For how many views each of those counts."""
    photos: dict[str, dict[str, object]]
    """As `StoredFeatures` has them."""
    own_training: dict[str, int]
    """How many views each training photo of this process has, by digest."""
    own_validation: dict[str, int]

    def for_checkpoint(self) -> StoredFeatures:
        """Return what a checkpoint keeps of these features."""
        stored = StoredFeatures.of(
            self.statistics, self.views_per_photo, self.validation_features, self.validation_labels
        )
        return replace(stored, photos=self.photos, validation_weight=self.validation_weight)


def run_probe(
    reader: SpecimenReader,
    cache: FeatureCache,
    training: Sequence[Photo],
    validation: Sequence[Photo],
    processes: Processes,
    views_per_photo: int,
) -> Probe:
    """Compute the views that the cache lacks, and sum all. Every process calls this, and gets the same sums."""
    model = reader.model
    recipe = model.recipe
    plan = plan_views(training, views_per_photo, recipe.class_views)
    used = [photo for photo in training if photo.digest in plan]
    _log_plan(plan, len(training), recipe.class_views)
    validation = validation[:MOST_VALIDATION_VIEWS]
    validation_views = 1
    validation_weight = 1.0
    if recipe.refits:  # The head then wants as many views of the validation photos as of the others.
        validation_views = min(views_per_photo, MOST_VALIDATION_VIEWS // len(validation))
        validation_weight = views_per_photo / validation_views

    own_training = {photo.digest: plan[photo.digest] for photo in processes.share(used)}
    own_validation = {photo.digest: validation_views for photo in processes.share(validation)}
    own_photos = [*processes.share(used), *processes.share(validation)]
    fill_cache(cache, reader, own_photos, own_training | own_validation, quiet=not processes.is_main)
    label_of = {name: label for label, name in enumerate(reader.classes)}
    labels = {photo.digest: label_of[photo.label] for photo in [*used, *validation]}

    statistics = ClassStatistics(len(label_of), model.width)
    to_hold_out = set(cross_validated(used)) if recipe.has_closed_form_head else set()
    means: dict[str, Tensor] = {}
    for keys, features in cache.read(own_training):
        shares = [view_share(number, plan[digest], recipe.plain_share) for digest, number in keys]
        weights = views_per_photo * torch.tensor(shares, dtype=torch.float64)
        statistics.add(features, torch.tensor([labels[digest] for digest, _ in keys]), weights)
        for (digest, _), row, share in zip(keys, features, shares, strict=True):
            if digest in to_hold_out:
                means[digest] = means.get(digest, 0) + share * row[None]
    processes.add_up(statistics)
    means = processes.joined(means)

    rows = processes.joined(_features_by_view(cache, own_validation))
    order = sorted(rows, key=_number_then_digest)
    if not order:
        raise PstnError("No validation photo could be read. Replace the files that are named above.")
    return Probe(
        statistics=statistics,
        views_per_photo=views_per_photo,
        validation_features=torch.stack([rows[key] for key in order]),
        validation_labels=torch.tensor([labels[digest] for digest, _ in order]),
        validation_weight=validation_weight,
        photos={digest: {"label": labels[digest], "features": means[digest]} for digest in sorted(means)},
        own_training=own_training,
        own_validation=own_validation,
    )


def _features_by_view(cache: FeatureCache, plan: dict[str, int]) -> dict[ViewKey, Tensor]:
    rows: dict[ViewKey, Tensor] = {}
    for keys, features in cache.read(plan):
        rows |= {key: row.clone() for key, row in zip(keys, features, strict=True)}
    return rows


def _number_then_digest(key: ViewKey) -> tuple[int, str]:
    digest, number = key
    return number, digest


@torch.no_grad()
def fit_heads(model: Model, probe: Probe) -> None:
    """Fit the head. Where the recipe refits, this adds the validation photos to the probe's statistics."""
    recipe = model.recipe
    statistics = probe.statistics
    features = probe.validation_features
    labels = probe.validation_labels
    statistics.fit(model.head, recipe.probe_shrinkage)
    logits = model.head(features.to(model.grid.device)).cpu()
    scale = best_scale(logits, labels, recipe.label_smoothing)
    set_weight(model.head, scale * model.head.linear.weight)
    if model.held_out_head is not None:
        model.held_out_head.load_state_dict(model.head.state_dict())
        statistics.add(features, labels, torch.full((len(labels),), probe.validation_weight))
        statistics.fit(model.head, recipe.probe_shrinkage, scale)


def extract_stored_features(
    reader: SpecimenReader, training: Sequence[Photo], validation: Sequence[Photo]
) -> StoredFeatures:
    """Extract the features that teaching needs from a trained model's photos, as its probe did if it had one."""
    recipe = reader.model.recipe
    alone = Processes(reader.model.grid.device)
    views = recipe.probe_views if recipe.has_closed_form_head else _VIEWS_WITHOUT_PROBE
    with tempfile.TemporaryDirectory() as folder:
        return run_probe(reader, FeatureCache(Path(folder)), training, validation, alone, views).for_checkpoint()


def _log_plan(plan: dict[str, int], photos: int, class_views: int | None) -> None:
    logger.info("The head learns from %d views of %d photos.", sum(plan.values()), len(plan))
    if len(plan) < photos:
        logger.info(
            "%d photos are not needed, since their classes have more than %d. Raise class_views to use them.",
            photos - len(plan),
            class_views,
        )
