"""Temperature scaling of the mean over samples."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from pstn.runtime.bundle.calibration import QualityTemperature
from pstn.runtime.bundle.early_stop import SMALLEST_PROBABILITY
from pstn.train.evaluation.scoring import Answers

LOWEST = 0.25
"""A lower temperature would magnify rounding too much."""
HIGHEST = 10.0
_CANDIDATES = np.geomspace(LOWEST, HIGHEST, 371).tolist()
"""Temperatures that are 1% apart."""
_SLOPES = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0)


def at_temperature(answers: Answers, temperature: float) -> Answers:
    """Give what the graph would have answered at a temperature, from answers at a temperature of 1."""
    logits = torch.from_numpy(answers.probabilities).clamp(min=SMALLEST_PROBABILITY).log()
    return replace(answers, probabilities=(logits / temperature).softmax(1).numpy())


def fit_temperature(answers: Answers) -> float:
    """Find the temperature with the least log loss, to within 1%.

    Without one mistake, that would claim certainty. The loss is then that of being right (N + 1) times in (N + 2).
    """
    count = len(answers.labels)
    wanted_loss = math.log((count + 2) / (count + 1)) if answers.correct().all() else 0.0

    def distance(temperature: float) -> float:
        return abs(at_temperature(answers, temperature).log_loss() - wanted_loss)

    return float(min(_CANDIDATES, key=distance))


def fit_quality_temperature(answers: Answers) -> QualityTemperature:
    """Find the quality temperature with the least log loss on good and poor views. The sharper half count as sharp."""
    sharp = float(np.median(answers.focus))

    def log_loss(quality: QualityTemperature) -> float:
        softened = quality.applied(answers.probabilities, answers.resolution, answers.focus)
        return round(replace(answers, probabilities=softened).log_loss(), 4)

    candidates = [
        QualityTemperature(per_resolution=per_resolution, per_focus=per_focus, sharp=sharp)
        for per_resolution, per_focus in product(_SLOPES, repeat=2)
    ]
    return min(candidates, key=log_loss)
