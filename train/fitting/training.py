"""A training run from start to end: split, warm-up, probe, epochs, and the best model kept."""

from __future__ import annotations

import logging
import time
from pathlib import Path

import numpy as np
import torch

from pstn.runtime.bundle import Calibration
from pstn.runtime.errors import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import METHODS
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection, make_split
from pstn.train.evaluation.scoring import answer_validation
from pstn.train.fitting.epochs import train_epochs
from pstn.train.fitting.precision import training_precision
from pstn.train.fitting.probe import prepare
from pstn.train.fitting.run_folder import RunFolder, Score
from pstn.train.model.eager import best_device
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe

logger = logging.getLogger(__name__)

CARRIED_IMAGES = 8


def train(recipe: Recipe, data: Path, out: Path, *, fold: int | None = None, resume: bool = False) -> Score:
    """Write the model with the best validation accuracy to `out`, and return its score."""
    began = time.monotonic()
    if out.is_dir() or out.suffix == ".run":
        raise PstnError(f"{out} cannot be a checkpoint. Give --out a file name such as ours.pt.")
    collection = Collection.read(data)
    split = make_split(collection, fold, recipe.validation_share, recipe.seed)
    classes = tuple(sorted({photo.label for photo in collection.select(split.train)}))
    torch.manual_seed(recipe.seed)
    device = best_device()
    model = Model(recipe, len(classes), load_weights=True).to(device)
    training = load_photos(collection.select(split.train), classes, recipe.input_size)
    validation = load_photos(collection.select(split.validation), classes, recipe.input_size)
    run = RunFolder(out, recipe, split, resume=resume)
    logger.info(
        "Training %s with %s on %s (%s): %d classes; %d training, %d validation and %d test photos.",
        *(recipe.method, recipe.backbone, device, training_precision(device)),
        *(len(classes), len(training), len(validation), len(split.test)),
    )
    if recipe.refit and not recipe.refits:
        logger.warning("`refit` needs probe_views and no epochs, so the validation photos are not trained on.")
    spread = np.linspace(0, len(validation) - 1, min(CARRIED_IMAGES, len(validation))).astype(int)
    checkpoint = Checkpoint(model, classes, split, validation.pixels[spread], Calibration())

    def keep_if_best(epoch: int, training_loss: float | None) -> None:
        top1, loss = _validate(checkpoint, validation)
        score = Score(epoch, training_loss, top1, loss, round(time.monotonic() - began, 1))
        if run.would_be_best(score):
            checkpoint.save(out)
        run.add(score)
        logger.info("\nEpoch %d: validation top-1 %.1f%%, loss %.3f", epoch, 100 * top1, loss)

    prepare(model, training, validation, run.started)
    if not run.scores and (recipe.probe_views or not recipe.epochs):
        keep_if_best(0, None)
    if METHODS[recipe.method].warm_up_steps:
        model.localizer.requires_grad_(False)
    if recipe.epochs:
        train_epochs(model, training, run.last_epoch, keep_if_best)
    if not out.exists():
        raise PstnError(f"{out} was removed after its best epoch. Delete {run.path}, and train again.")
    run.finish()
    return run.best()


def _validate(checkpoint: Checkpoint, photos: Photos) -> tuple[float, float]:
    turned = METHODS[checkpoint.model.recipe.method].random_poses
    answers = answer_validation(checkpoint.held_out_eager(), photos, turned=turned)
    return answers.top1(), answers.log_loss()
