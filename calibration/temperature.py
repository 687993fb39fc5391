"""Temperature scaling of the mean over samples."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from pstn.runtime.bundle.calibration import QualityTemperature
from pstn.train.evaluation.scoring import Answers

# A lower temperature would magnify rounding too much.
LOWEST, HIGHEST = 0.25, 10.0
_SLOPES = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0)


def at_temperature(answers: Answers, temperature: float) -> Answers:
    """What the graph would have answered, from answers at a temperature of 1."""
    logits = torch.from_numpy(answers.probabilities).clamp(min=1e-37).log()
    return replace(answers, probabilities=(logits / temperature).softmax(1).numpy())


def fit_temperature(answers: Answers) -> float:
    """Find the temperature with the least log loss, to within 1%.

    Without one mistake, that would claim certainty. The loss is then that of being right (N + 1) times in (N + 2).
    """
    candidates, count = np.geomspace(LOWEST, HIGHEST, 371).tolist(), len(answers.labels)
    least = math.log((count + 2) / (count + 1)) if answers.correct().all() else 0.0
    return float(min(candidates, key=lambda temperature: abs(at_temperature(answers, temperature).log_loss() - least)))


def fit_quality_temperature(answers: Answers) -> QualityTemperature:
    """Find the one with the least log loss, from answers to good and poor views. The sharper half count as sharp."""
    sharp = float(np.median(answers.focus))

    def log_loss(quality: QualityTemperature) -> float:
        softened = quality.applied(answers.probabilities, answers.resolution, answers.focus)
        return round(replace(answers, probabilities=softened).log_loss(), 4)

    return min((QualityTemperature(first, second, sharp) for first, second in product(_SLOPES, repeat=2)), key=log_loss)
