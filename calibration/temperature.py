"""Temperature scaling of the mean over samples."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from pstn.train.evaluation.scoring import Answers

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
