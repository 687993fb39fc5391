"""Temperature scaling of the mean over samples."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pstn.runtime.bundle import Calibration
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.evaluation.scoring import Answers, answer_validation
from pstn.train.model.eager import best_device

logger = logging.getLogger(__name__)

# A validation set without one mistake would drive the temperature to 0, and magnify rounding without bound.
LOWEST, HIGHEST = 0.25, 10.0


def at_temperature(answers: Answers, temperature: float) -> Answers:
    """What the graph would have answered, from answers at a temperature of 1."""
    logits = torch.from_numpy(answers.probabilities).clamp(min=1e-37).log()
    return replace(answers, probabilities=(logits / temperature).softmax(1).numpy())


def fit_temperature(answers: Answers) -> float:
    """The temperature with the least log loss, to within 1%."""
    candidates = np.geomspace(LOWEST, HIGHEST, 371).tolist()
    return float(min(candidates, key=lambda temperature: at_temperature(answers, temperature).log_loss()))


def calibrate(path: Path, data: Path) -> Calibration:
    """Fit on validation photos, upright and turned, and store the result in the checkpoint."""
    checkpoint = replace(Checkpoint.load(path), calibration=Calibration())
    checkpoint.model.to(best_device())
    held_out = held_out_photos(Collection.read(data), checkpoint.split, "validation")
    photos = load_photos(held_out, checkpoint.classes, checkpoint.model.recipe.input_size)
    answers = answer_validation(checkpoint.held_out_eager(), photos)
    temperature = fit_temperature(answers)
    after = at_temperature(answers, temperature).log_loss()
    logger.info("Log loss on %d validation photos: %.3f before, %.3f after.", len(photos), answers.log_loss(), after)
    if not LOWEST < temperature < HIGHEST:
        logger.warning("The temperature is at the end of its range. More validation photos would fit it better.")
    calibration = Calibration(temperature)
    replace(checkpoint, calibration=calibration).save(path)
    return calibration
