"""Batches of training views, made in worker processes where that pays."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.utils.data import DataLoader

from pstn.runtime.io.threads import allowed_cores
from pstn.train.data.augmentation import TrainingViews, View
from pstn.train.recipe import Recipe

_MOST_WORKERS = 8


def view_batches(
    views: TrainingViews,
    order: Sequence[int],
    batch: int,
    device: torch.device,
    random: torch.Generator | None = None,
) -> DataLoader[View]:
    """Load a view of each photo in `order`. They depend on `random` or torch's own generator, and not on workers."""
    seeds = torch.randint(2**32, (len(order),), generator=random).tolist()
    return seeded_batches(views, list(zip(order, seeds, strict=True)), batch, device)


def seeded_batches(
    views: TrainingViews, keys: Sequence[tuple[int, int]], batch: int, device: torch.device
) -> DataLoader[View]:
    """Load the views with these keys, each of a photo's index and a seed."""
    return DataLoader(
        views,
        batch,
        sampler=keys,
        num_workers=worker_count(views.recipe, device),
        # The loader draws a seed for its workers, which must not move the generator that draws the noise.
        generator=torch.Generator(),
    )


def worker_count(recipe: Recipe, device: torch.device) -> int:
    """Choose how many processes make views. A GPU would wait for one, and a CPU needs its cores for the model."""
    if recipe.workers is not None:
        return recipe.workers
    return min(_MOST_WORKERS, allowed_cores()) if device.type == "cuda" else 0
