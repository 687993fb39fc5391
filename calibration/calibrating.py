"""Calibration from start to end: showing a model photos that are held out, and storing what is fitted on them."""

from __future__ import annotations

import logging
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec
import torch
from tqdm import tqdm

from pstn.calibration.centres import centres_from, fit_centres
from pstn.calibration.cross_validation import closed_form_head, cross_validate
from pstn.calibration.fitting import Calibrated, fit_calibration
from pstn.calibration.photographers import share_by_strangers, with_units
from pstn.calibration.scores import Scores
from pstn.calibration.temperature import at_temperature
from pstn.calibration.views import Views, read_drawn, read_moths, read_not_moths, taught_not_moths, view_budget
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.errors import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.layouts import Photo
from pstn.train.data.photos import Photos, load_photos, with_known_classes
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.data.taxonomy import with_true_ranks
from pstn.train.evaluation.pictures import draw_reliability
from pstn.train.fitting.features import traces
from pstn.train.fitting.probe import extract_stored_features
from pstn.train.specimens.reader import SpecimenReader
from pstn.train.stored_features import StoredFeatures

logger = logging.getLogger(__name__)

_PHOTOS_PER_CENTRE = 32


def calibrate(
    checkpoint: Checkpoint,
    collection: Collection,
    wanted_precision: float,
    not_moths: Photos | None = None,
    *,
    device: torch.device,
    teachable: bool = False,
    findings: Path | None = None,
) -> Calibrated:
    """Fit a calibration on the collection's photos, other than its test photos.

    `findings` is the folder in which the model's run keeps what it found in photos. Nothing else is written.
    """
    checkpoint.model.to(device)
    checkpoint = replace(checkpoint, taxonomy=with_true_ranks(checkpoint.taxonomy))
    if teachable and checkpoint.stored_features is None:
        checkpoint = replace(checkpoint, stored_features=_read_memory(checkpoint, collection))
    photos = _held_out_photos(checkpoint, collection)
    kept = _read_views(checkpoint, photos, not_moths, findings)
    checkpoint = _with_views(checkpoint, kept)
    views = Views.join([kept, *taught_not_moths(checkpoint.stored_features)])
    if checkpoint.stored_features:
        stored_features = with_units(checkpoint.stored_features, collection.select(checkpoint.split.train))
        checkpoint = replace(checkpoint, stored_features=stored_features)
        checkpoint, scores = _scored_from_memory(checkpoint, stored_features, views)
    else:
        checkpoint, scores = _scored_from_photos(checkpoint, collection, views)
    by_strangers = share_by_strangers(checkpoint, collection, photos)
    calibrated = fit_calibration(checkpoint, scores, wanted_precision, by_strangers)
    calibrated.log_temperature()
    return calibrated


def set_samples(checkpoint: Checkpoint, samples: int) -> None:
    """Change the S that a model runs, and so is calibrated for. Teaching keeps the S of training."""
    recipe = checkpoint.model.recipe
    if not recipe.parts.takes_samples:
        logger.warning("%s draws no poses, so --samples is ignored.", recipe.method)
        return
    checkpoint.model.recipe = msgspec.structs.replace(recipe, samples=samples, training_samples=recipe.training_draws)


def save(calibrated: Calibrated, path: Path) -> None:
    """Write the checkpoint, and a reliability diagram beside it."""
    calibrated.checkpoint.save(path)
    after = at_temperature(calibrated.clear, calibrated.checkpoint.calibration.temperature)
    diagram = path.parent / f"{path.stem}.reliability.png"
    draw_reliability({"before": calibrated.clear, "after": after}, diagram)
    logger.info("%s shows how confidence matches accuracy.", diagram)


def _held_out_photos(checkpoint: Checkpoint, collection: Collection) -> list[Photo]:
    """List the validation photos, and the training photos that cross-validation can hold out, within the budget."""
    recipe = checkpoint.model.recipe
    validation = held_out_photos(collection, checkpoint.split, "validation")
    training = collection.select(tuple(checkpoint.stored_features.photos)) if checkpoint.stored_features else []
    # The order of digests is as good as random.
    photos = sorted(validation, key=lambda photo: photo.digest) + sorted(training, key=lambda photo: photo.digest)
    return with_known_classes(photos, checkpoint.classes)[: view_budget(recipe)]


def _read_views(checkpoint: Checkpoint, photos: list[Photo], not_moths: Photos | None, findings: Path | None) -> Views:
    """Pass through the backbone whatever the checkpoint does not have from an earlier calibration."""
    eager = checkpoint.eager()
    moths = None
    drawn = None
    others = None
    if checkpoint.calibration_views:
        earlier = Views(**checkpoint.calibration_views)
        others = earlier.select(earlier.is_kind("not_moths"))
        if earlier.samples == len(eager.noise):
            moths = earlier.select(~earlier.is_not_moth())
            drawn = earlier.select(earlier.is_kind("drawn"))
        else:  # The crops that were given are not kept, so their mean features must do.
            others = others.with_samples_averaged()
    if not moths or not _are_views_of(moths, photos, checkpoint.classes):
        moths = read_moths(eager, SpecimenReader.of(checkpoint, photos, findings).load(photos))
    if not drawn:
        drawn = read_drawn(eager, len(moths))
    if not_moths:
        others = read_not_moths(eager, not_moths)
    elif others:
        logger.info("The %d crops that were given as --not-moths before are used again.", len(others))
    return Views.join([moths, drawn, others] if others else [moths, drawn])


def _are_views_of(views: Views, photos: list[Photo], classes: tuple[str, ...]) -> bool:
    """Say whether the views are of these photos, under the same names, but for any that cannot be read."""
    shown = {insect: classes[label] for insect, label in zip(views.insects, views.labels.tolist(), strict=True)}
    wanted = {photo.digest: photo.label for photo in photos}
    if any(wanted.get(digest) != label for digest, label in shown.items()):
        return False
    unshown = [photo for photo in photos if photo.digest not in shown]
    return not any(load_photos([photo], classes, size=1, may_be_empty=True) for photo in unshown)


def _with_views(checkpoint: Checkpoint, views: Views) -> Checkpoint:
    """Keep the views for teaching, and note those of another folder's photos, so that no test counts them."""
    split = checkpoint.split
    used = set(views.select(~views.is_not_moth()).insects).difference(split.validation, split.train)
    noted = msgspec.structs.replace(split, calibrated=tuple(sorted(used)))
    return replace(checkpoint, split=noted, calibration_views=vars(views))


def _scored_from_memory(
    checkpoint: Checkpoint, stored_features: StoredFeatures, views: Views
) -> tuple[Checkpoint, Scores]:
    """Answer the views, with the centres that the remembered statistics give. A closed-form head is rescaled."""
    model = checkpoint.model.cpu()
    recipe = model.recipe
    statistics = stored_features.statistics_with_taught(len(checkpoint.classes))
    if not recipe.has_closed_form_head:
        centres = centres_from(model.head, statistics)
        return replace(checkpoint, centres=centres), Scores.of(views, model.head, centres)
    scores, scale = cross_validate(views, statistics, stored_features, recipe)
    if recipe.refits:
        model.held_out_head = closed_form_head(statistics, recipe, scale)
        statistics.add(*stored_features.validation_rows())
    model.head = closed_form_head(statistics, recipe, scale)
    return replace(checkpoint, centres=centres_from(model.head, statistics)), scores


def _scored_from_photos(checkpoint: Checkpoint, collection: Collection, views: Views) -> tuple[Checkpoint, Scores]:
    """Answer the views. The centres depend on the training photos alone, and so are measured once."""
    centres = checkpoint.centres or _measure_centres(checkpoint, collection)
    model = checkpoint.model.cpu()
    return replace(checkpoint, centres=centres), Scores.of(views, model.held_out_head or model.head, centres)


def _read_memory(checkpoint: Checkpoint, collection: Collection) -> StoredFeatures:
    """Pass the training and validation photos through the backbone, for what teaching needs of them."""
    training = collection.select(checkpoint.split.train)
    if lacking := sorted(set(checkpoint.classes) - {photo.label for photo in training}):
        raise PstnError(
            f"{collection.name} lacks the training photos of {lacking[0]}, which --teachable needs. "
            "Pass the --data that the model was trained on."
        )
    validation = held_out_photos(collection, checkpoint.split, "validation")
    validation = with_known_classes(validation, checkpoint.classes)
    training = with_known_classes(training, checkpoint.classes)
    return extract_stored_features(SpecimenReader.of(checkpoint, training), training, validation)


def _measure_centres(checkpoint: Checkpoint, collection: Collection) -> Centres:
    """Measure where each class lies, from one view of some training photos of each."""
    model = checkpoint.model
    chosen = []
    counts = Counter[str]()
    for photo in collection.select(checkpoint.split.train):
        counts[photo.label] += 1
        if counts[photo.label] <= _PHOTOS_PER_CENTRE:
            chosen.append(photo)
    if lacking := [name for name in checkpoint.classes if not counts[name]]:
        raise PstnError(
            f'{collection.name} lacks the training photos of {lacking[0]}, from which "unknown" is measured. '
            "Calibrate once on the data that the model was trained on."
        )
    photos = SpecimenReader.of(checkpoint, chosen).load(chosen)
    batches = traces(model, photos, [(index, 0) for index in range(len(photos))])
    shown = tqdm(batches, "Centres", math.ceil(len(photos) / model.recipe.views_at_once))
    views = ((trace.view_features.cpu(), labels) for trace, labels in shown)
    return fit_centres(model.held_out_head or model.head, views)
