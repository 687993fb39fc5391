"""Estimates how long a run will take on this machine, before it has downloaded or decoded anything."""

from __future__ import annotations

import logging
import time

import torch

from pstn.train.fitting.distributed import Processes
from pstn.train.fitting.jitter import training_pass
from pstn.train.fitting.precision import mixed_precision
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe

logger = logging.getLogger(__name__)

_SECONDS_IN_A_DAY = 86400
_FEWEST_PASSES = 20_000
"""A shorter run is not timed: it would take a day only at over four seconds a pass."""


def warn_if_it_takes_days(recipe: Recipe, photos: int, processes: Processes) -> None:
    """Warn of a run on that many training photos that would take over a day, and name the recipe that is quick."""
    passes = photos * recipe.views * recipe.epochs
    if passes < _FEWEST_PASSES:
        return
    seconds = passes * _seconds_a_pass(recipe, processes.device) / processes.size
    if seconds > _SECONDS_IN_A_DAY:
        logger.warning(
            "On this machine, %d epochs over %d photos will take about %.1f days. "
            "`--recipe fast` has no epochs, and trains on a laptop in about an hour for every 1,500 photos. "
            "To use it, press Ctrl-C and run again with it.",
            recipe.epochs,
            photos,
            seconds / _SECONDS_IN_A_DAY,
        )


def _seconds_a_pass(recipe: Recipe, device: torch.device) -> float:
    """Time one view's way forward and back through a model with random weights. The first try warms the device up."""
    model = Model(recipe, classes=2).to(device).train()
    count = recipe.views_at_once if device.type == "cuda" else 2
    pixels = torch.zeros(count, recipe.input_size, recipe.input_size, 3, dtype=torch.uint8, device=device)
    times = []
    for _ in range(2):
        began = time.perf_counter()
        with mixed_precision(device):
            loss = training_pass(model, pixels, 1).logits.sum()
        loss.backward()
        loss.item()  # This waits for a GPU.
        times.append(time.perf_counter() - began)
    return min(times) / (count * recipe.glimpses)
