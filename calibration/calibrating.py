"""Calibration from start to end: the temperature, the threshold for "unknown", and the diagram."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pstn.calibration.centres import fit_centres
from pstn.calibration.temperature import HIGHEST, LOWEST, at_temperature, fit_temperature
from pstn.runtime.bundle.bundle import Calibration
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.errors import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.device import best_device
from pstn.train.evaluation.pictures import draw_reliability
from pstn.train.evaluation.scoring import answer_test_set, answer_validation, with_novelty
from pstn.train.fitting.probe import view_features
from pstn.train.model.network import Model

logger = logging.getLogger(__name__)

_PHOTOS_PER_CENTRE = 32


def calibrate(path: Path, data: Path, keep: float, diagram: Path) -> Calibration:
    """Fit on validation photos, and store the result in the checkpoint."""
    checkpoint = Checkpoint.load(path)
    checkpoint.model.to(best_device())
    collection, eager = Collection.read(data), replace(checkpoint.held_out_eager(), temperature=1.0)
    held_out = held_out_photos(collection, checkpoint.split, "validation")
    photos = load_photos(held_out, checkpoint.classes, checkpoint.model.recipe.input_size)
    # They depend on the training photos alone, so those of an earlier calibration still hold.
    centres = (checkpoint.centres or _centres(eager.model, checkpoint, collection)) if keep < 1 else None
    answer = with_novelty(eager, centres)
    answers = answer_validation(answer, photos)
    temperature, threshold = fit_temperature(answers), None
    tempered = at_temperature(answers, temperature)
    logger.info(
        "Log loss on %d validation photos: %.3f, then %.3f.", len(photos), answers.log_loss(), tempered.log_loss()
    )
    if not LOWEST < temperature < HIGHEST:
        logger.warning("The temperature is at the end of its range. More validation photos would fit it better.")
    if centres:
        # Crops from a trap are poorer than photos, and the share to keep should hold for them too.
        degraded = answer_test_set(answer, photos, "degraded", 1)
        threshold = float(np.quantile([*answers.novelty, *degraded.novelty], keep, method="higher"))
    calibration = Calibration(temperature, threshold, keep)
    replace(checkpoint, calibration=calibration, centres=centres).save(path)
    draw_reliability({"before": answers, "after": tempered}, diagram)
    return calibration


def _centres(model: Model, checkpoint: Checkpoint, collection: Collection) -> Centres:
    chosen, counts = [], Counter[str]()
    for photo in collection.select(checkpoint.split.train):
        counts[photo.label] += 1
        if counts[photo.label] <= _PHOTOS_PER_CENTRE:
            chosen.append(photo)
    if lacking := [name for name in checkpoint.classes if not counts[name]]:
        raise PstnError(
            f'{collection.root} lacks the training photos of {lacking[0]}, from which "unknown" is measured. '
            "Calibrate once on the data that the model was trained on, or pass --keep 1 for the temperature alone."
        )
    torch.manual_seed(model.recipe.seed)
    photos = load_photos(chosen, checkpoint.classes, model.recipe.input_size)
    return fit_centres(model.head, view_features(model, photos, 1, "Centres"))
