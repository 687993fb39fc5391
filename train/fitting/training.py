"""A training run from start to end: split, warm-up, probe, epochs, and the best model kept."""

from __future__ import annotations

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from pstn.runtime.bundle.bundle import Calibration
from pstn.runtime.errors import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection, make_split
from pstn.train.evaluation.scoring import answer_validation
from pstn.train.fitting.distributed import Team
from pstn.train.fitting.epochs import train_epochs
from pstn.train.fitting.precision import training_precision
from pstn.train.fitting.probe import prepare
from pstn.train.fitting.run_folder import RunFolder, Score, last_epoch_path
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe

logger = logging.getLogger(__name__)

CARRIED_IMAGES = 8


class Outcome(NamedTuple):
    best: Score
    unreadable: int
    """How many photos were left out."""


def train(
    recipe: Recipe, collection: Collection, out: Path, team: Team, *, fold: int | None = None, resume: bool = False
) -> Outcome | None:
    """Write the model with the best validation accuracy to `out`. The team's leader is told how it went."""
    began = time.monotonic()
    if out.is_dir() or out.suffix == ".run":
        raise PstnError(f"{out} cannot be a checkpoint. Give --out a file name such as ours.pt.")
    if recipe.batch % team.size:
        raise PstnError(f"{team.size} processes cannot share a batch of {recipe.batch}. Set `batch` to a multiple.")
    split = make_split(collection, fold, recipe.validation_share, recipe.seed)
    classes = tuple(sorted({photo.label for photo in collection.select(split.train)}))
    training, classes = _readable_classes(
        load_photos(collection.select(split.train), classes, recipe.input_size), classes
    )
    torch.manual_seed(recipe.seed)
    model = Model(recipe, len(classes), load_weights=team.leads).to(team.device)
    validation = load_photos(collection.select(split.validation), classes, recipe.input_size)
    run = RunFolder(out, recipe, split, resume=resume) if team.leads else None
    logger.info(
        "Training %s with %s on %d × %s (%s): %d classes; %d training, %d validation and %d test photos.",
        *(recipe.method, recipe.backbone, team.size, team.device.type, training_precision(team.device)),
        *(len(classes), len(training), len(validation), len(split.test)),
    )
    if untested := sorted(set(classes) - {photo.label for photo in collection.select(split.test)}):
        logger.info("%d classes have no test photo, such as %s.", len(untested), untested[0])
    warms_up = model.localizer.learns_alone and recipe.warm_up_steps
    if recipe.parts.canonicalizes and not warms_up and (recipe.parts.warm_up_steps or not recipe.epochs):
        remedy = "localizer_steps" if recipe.parts.warm_up_steps else "epochs"
        logger.warning("No stage of this recipe trains the localizer of %s. Raise `%s`.", recipe.method, remedy)
    if recipe.refit and not recipe.refits:
        logger.warning("`refit` needs probe_views and no epochs, so the validation photos are not trained on.")
    spread = np.linspace(0, len(validation) - 1, min(CARRIED_IMAGES, len(validation))).astype(int)
    checkpoint = Checkpoint(model, classes, split, validation.pixels[spread], Calibration())

    def keep_if_best(epoch: int, training_loss: float | None, judges: Team = team) -> None:
        judges.follow_leader(model)
        answer = judges.sharing(checkpoint.held_out_eager())
        answers = answer_validation(answer, validation, turned=recipe.parts.random_poses)
        if run:
            score = Score(epoch, training_loss, answers.top1(), answers.log_loss(), round(time.monotonic() - began, 1))
            if run.would_be_best(score):
                checkpoint.save(out)
            run.add(score)
            logger.info(
                "\nEpoch %d: validation top-1 %.1f%%, loss %.3f", epoch, 100 * answers.top1(), answers.log_loss()
            )

    if run:
        prepare(model, training, validation, run.started)
        if not run.scores and (recipe.probe_views or not recipe.epochs):
            keep_if_best(0, None, Team(team.device))
    team.follow_leader(model)
    if recipe.parts.warm_up_steps:
        model.localizer.requires_grad_(False)
    if recipe.epochs:
        train_epochs(model, training, last_epoch_path(out), team, keep_if_best)
    if not run:
        return None
    if not out.exists():
        raise PstnError(f"{out} was removed after its best epoch. Delete {run.path}, and train again.")
    run.finish()
    return Outcome(run.best(), training.unreadable + validation.unreadable)


def _readable_classes(photos: Photos, classes: tuple[str, ...]) -> tuple[Photos, tuple[str, ...]]:
    present, labels = np.unique(photos.labels, return_inverse=True)
    kept = tuple(classes[label] for label in present)
    for name in sorted(set(classes).difference(kept)):
        logger.warning("No training photo of %s could be read, so that class is left out.", name)
    if len(kept) < 2:
        raise PstnError("Only one class has a readable training photo. Replace the files that are named above.")
    return replace(photos, labels=labels), kept
