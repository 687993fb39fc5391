"""A training run from start to end: split, warm-up, probe, epochs, and the best model kept."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.io.images import read_image
from pstn.runtime.names.checklist import Checklist
from pstn.train.carried_photos import MOST_CARRIED, CarriedPhotos
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.layouts import Photo
from pstn.train.data.photos import Photos, with_known_classes
from pstn.train.data.split import Collection, Split, make_split
from pstn.train.data.taxonomy import find_taxonomy
from pstn.train.evaluation.following import log_following, share_of_turns_followed
from pstn.train.evaluation.scoring import answer_validation
from pstn.train.fitting.distributed import Processes
from pstn.train.fitting.doubts import Similarity, measure_similarity, report_doubts
from pstn.train.fitting.duration import warn_if_it_takes_days
from pstn.train.fitting.epochs import train_epochs
from pstn.train.fitting.feature_cache import FeatureCache, fingerprint
from pstn.train.fitting.precision import training_precision
from pstn.train.fitting.probe import fit_heads, run_probe
from pstn.train.fitting.run_folder import (
    EpochScore,
    RunFolder,
    kept_folders,
    last_epoch_path,
    locked_run,
    refuse_as_checkpoint,
    refuse_relabelled_photos,
    started_path,
)
from pstn.train.fitting.starting import load_earlier, run_first_stage
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe
from pstn.train.specimens.reader import SpecimenReader

logger = logging.getLogger(__name__)

CARRIED_IMAGES = 8
"""How many validation photos a checkpoint carries without loss, for the parity gate."""


class TrainingResult(NamedTuple):
    """What a finished run reports."""

    best: EpochScore
    scored_on: str
    """The counts behind its validation top-1."""
    unreadable: int
    """How many photos were left out."""


def train(
    recipe: Recipe,
    collection: Collection,
    out: Path,
    processes: Processes,
    *,
    fold: int | None = None,
    resume: bool = False,
    split_seed: int | None = None,
    table: Checklist | None = None,
    start_from: Path | None = None,
) -> TrainingResult | None:
    """Write the model with the best validation accuracy to `out`. Only the main process gets an outcome."""
    refuse_as_checkpoint(out)
    if recipe.batch % processes.size:
        raise PstnError(
            f"{processes.size} processes cannot share a batch of {recipe.batch}. Set `batch` to a multiple."
        )
    split = make_split(collection, fold, recipe.validation_share, recipe.seed if split_seed is None else split_seed)
    if processes.is_main:
        warn_if_it_takes_days(recipe, len(split.train), processes)
    with locked_run(out) if processes.is_main else nullcontext():
        if resume:
            refuse_relabelled_photos(out, collection)
        return _run(recipe, collection, split, out, processes, table, start_from, resume=resume)


def _run(
    recipe: Recipe,
    collection: Collection,
    split: Split,
    out: Path,
    processes: Processes,
    table: Checklist | None,
    start_from: Path | None,
    *,
    resume: bool,
) -> TrainingResult | None:
    began = time.monotonic()
    training = _of_readable_classes(collection.select(split.train))
    classes = tuple(sorted({photo.label for photo in training}))
    validation_photos = _validation_photos(collection, split, classes)
    taxonomy = find_taxonomy(classes, collection, table)
    torch.manual_seed(recipe.seed)
    model = Model(recipe, len(classes), load_weights=processes.is_main).to(processes.device)
    _log_run(model, collection, split, classes, processes)

    # Only the main process has a run folder, and only it runs the first stage.
    run = None
    reader = None
    if processes.is_main:
        has_started = resume and started_path(out).exists()
        earlier = load_earlier(start_from, recipe, split) if start_from and not has_started else None
        run = RunFolder(out, recipe, split, resume=resume, start_from=start_from)
        reader = run_first_stage(model, classes, training, run, earlier)
        del earlier
        run.drop_features_but(fingerprint(model))
    processes.broadcast_weights(model)
    lines = processes.from_main(reader.lines if reader else None)
    specimens, features = kept_folders(out)
    reader = reader or SpecimenReader(model, classes, lines, specimens)

    # Epochs are chosen by all validation photos. A closed-form head is only reported on.
    validation = reader.load(validation_photos if recipe.epochs else validation_photos[:MOST_CARRIED])
    if run and model.localizer.learns_alone and recipe.warm_up_steps and not run.scores:
        log_following(share_of_turns_followed(model, validation), validation, recipe)
    checkpoint = Checkpoint(
        model=model,
        classes=classes,
        split=split,
        images=validation.pixels[validation.evenly_spaced(CARRIED_IMAGES)],
        calibration=Calibration(),
        taxonomy=taxonomy,
        validation=CarriedPhotos.of(validation),
        lines=None if recipe.epochs else lines,
    )

    similarities: dict[str, Similarity] = {}
    if recipe.probe_views:
        cache = FeatureCache.for_model(features, model)
        probe = run_probe(reader, cache, training, validation_photos, processes, recipe.probe_views)
        similarities = processes.joined(measure_similarity(probe, cache, collection, classes, recipe.plain_share))
        if run:
            if recipe.has_closed_form_head:
                checkpoint = replace(checkpoint, stored_features=probe.for_checkpoint())
            fit_heads(model, probe)
        del probe
    for_epochs = reader.load(training) if recipe.epochs else None
    own_empty = {photo.digest: photo for photo in training + validation_photos if reader.lacks_specimen(photo)}
    without_specimen = processes.joined(own_empty)
    unreadable = processes.joined(dict.fromkeys(reader.unreadable))
    if run:
        report_doubts(similarities, list(without_specimen.values()), collection, run.doubted)

    validator = _Validator(checkpoint, validation, out, run, processes, began)
    has_scores = processes.from_main(bool(run and run.scores))
    if not has_scores and (recipe.probe_views or not recipe.epochs):
        validator.save_if_best(epoch=0, training_loss=None)
    processes.broadcast_weights(model)
    if not recipe.trains_localizer_in_epochs:
        model.localizer.requires_grad_(False)
    if for_epochs:
        train_epochs(model, for_epochs, last_epoch_path(out), processes, validator.save_if_best)
    if not run:
        return None
    if not out.exists():
        raise PstnError(f"{out} was removed after its best epoch. Delete {run.path}, and train again.")
    run.finish()
    best = run.best()
    if recipe.trains_localizer_in_epochs and recipe.epochs and best.angle_follows is not None:
        log_following(best.angle_follows, validation, recipe)
    of_dropped_classes = len(split.train) - len(training)
    left_out = collection.unreadable + of_dropped_classes + len(unreadable)
    return TrainingResult(best=best, scored_on=validator.describe(), unreadable=left_out)


@dataclass(frozen=True)
class _Validator:
    """Scores the model on the validation photos, and saves it whenever it is the best so far."""

    checkpoint: Checkpoint
    photos: Photos
    out: Path
    run: RunFolder | None
    """None in all processes but the main one. They only answer their share of the photos."""
    processes: Processes
    began: float

    def describe(self) -> str:
        """Say what a score is counted on."""
        views_per_photo = 2 if self.checkpoint.model.recipe.parts.random_poses else 1
        return f"{views_per_photo * len(self.photos)} views of {len(self.photos)} photos"

    def save_if_best(self, epoch: int, training_loss: float | None) -> None:
        model = self.checkpoint.model
        recipe = model.recipe
        self.processes.broadcast_weights(model)
        answer = self.processes.sharded(self.checkpoint.held_out_eager(recipe.training_draws))
        answers = answer_validation(answer, self.photos, turned=recipe.parts.random_poses)
        if self.run is None:
            return
        score = EpochScore(
            epoch=epoch,
            training_loss=training_loss,
            validation_top1=answers.top1(),
            validation_loss=answers.log_loss(),
            angle_follows=share_of_turns_followed(model, self.photos) if recipe.parts.canonicalizes else None,
            seconds=round(time.monotonic() - self.began, 1),
        )
        if self.run.would_be_best(score):
            self.checkpoint.save(self.out)
        self.run.add(score)
        logger.info(
            "\nEpoch %d: validation top-1 %.1f%%, loss %.3f, over %s",
            epoch,
            100 * score.validation_top1,
            score.validation_loss,
            self.describe(),
        )


def _validation_photos(collection: Collection, split: Split, classes: tuple[str, ...]) -> list[Photo]:
    """List the validation photos of the classes that are trained on, in an order that is as good as random."""
    photos = sorted(with_known_classes(collection.select(split.validation), classes), key=lambda photo: photo.digest)
    if not any(_why_unreadable(photo) is None for photo in photos):
        example = f", such as {photos[0].path}" if photos else ""
        raise PstnError(f"No validation photo of a class that is trained on can be read{example}. Check --data.")
    return photos


def _why_unreadable(photo: Photo) -> str | None:
    try:
        read_image(photo.path)
    except UnreadableInputError as error:
        return str(error)
    return None


def _of_readable_classes(photos: list[Photo]) -> list[Photo]:
    """Leave out each class of which no photo can be read."""
    readable: set[str] = set()
    errors = defaultdict(list)
    for photo in photos:
        if photo.label in readable:
            continue
        if cause := _why_unreadable(photo):
            errors[photo.label].append(f"{photo.path} is left out: {cause}.")
        else:
            readable.add(photo.label)
    for name in sorted(errors.keys() - readable):
        for message in errors[name]:
            logger.warning("%s", message)
        logger.warning("No training photo of %s could be read, so that class is left out.", name)
    if len(readable) < 2:
        raise PstnError("Only one class has a readable training photo. Replace the files that are named above.")
    return [photo for photo in photos if photo.label in readable]


def _log_run(
    model: Model, collection: Collection, split: Split, classes: tuple[str, ...], processes: Processes
) -> None:
    """Say what is trained on what, and warn of settings that do nothing."""
    recipe = model.recipe
    logger.info(
        "Training %s with %s on %d × %s (%s): %d classes; %d training, %d validation and %d test photos.",
        recipe.method,
        recipe.backbone,
        processes.size,
        processes.device.type,
        training_precision(processes.device),
        len(classes),
        len(split.train),
        len(split.validation),
        len(split.test),
    )
    if untested := sorted(set(classes) - {photo.label for photo in collection.select(split.test)}):
        logger.info("%d classes have no test photo, such as %s.", len(untested), untested[0])
    warms_up = model.localizer.learns_alone and recipe.warm_up_steps
    learns_in_epochs = recipe.trains_localizer_in_epochs and recipe.epochs
    if recipe.parts.canonicalizes and not warms_up and not learns_in_epochs:
        remedy = "`localizer_steps`" if model.localizer.learns_alone else "`alignment_weight` and `localizer_steps`"
        logger.warning("No stage of this recipe trains the localizer of %s. Raise %s.", recipe.method, remedy)
    if recipe.refit and not recipe.refits:
        logger.warning("`refit` needs probe_views and no epochs, so the validation photos are not trained on.")
