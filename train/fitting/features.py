"""Passes training views through the backbone, a few photos at a time. That is nearly all the time of a probe."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from pstn.runtime.io.batching import batched
from pstn.train.data.augmentation import AS_IT_IS, TrainingViews
from pstn.train.data.layouts import Photo
from pstn.train.data.loading import seeded_batches
from pstn.train.data.photos import Photos
from pstn.train.fitting.feature_cache import FeatureCache
from pstn.train.fitting.jitter import seeded_draws, training_pass
from pstn.train.fitting.precision import mixed_precision
from pstn.train.fitting.view_plan import PLAIN_VIEW
from pstn.train.model.network import Model, Trace
from pstn.train.recipe import Recipe
from pstn.train.specimens.reader import SpecimenReader

_VIEWS_IN_A_FILE = 1024


def fill_cache(
    cache: FeatureCache, reader: SpecimenReader, photos: Sequence[Photo], plan: Mapping[str, int], *, quiet: bool
) -> None:
    """Compute the views that the cache lacks. `plan` has the number of views for each photo's digest."""
    model = reader.model
    missing = cache.missing(plan)
    total = sum(len(numbers) for numbers in missing.values())
    with tqdm(desc="Views", total=total, mininterval=1, smoothing=0.02, disable=quiet or not total) as progress:
        for chunk in _chunks([photo for photo in photos if photo.digest in missing], missing):
            loaded = reader.load(chunk, may_be_empty=True)
            views = []
            for index, digest in enumerate(loaded.digests):
                views += [(index, number) for number in missing[digest]]
            parts = []
            for trace, _ in traces(model, loaded, views):
                parts.append(trace.view_features.cpu())
                progress.update(len(parts[-1]))
            if parts:
                cache.add([(loaded.digests[index], number) for index, number in views], torch.cat(parts))


@torch.no_grad()
def traces(model: Model, photos: Photos, views: Sequence[tuple[int, int]]) -> Iterator[tuple[Trace, Tensor]]:
    """Yield batches of traces and labels, for views by a photo's index and a number.

    A view depends on its photo's content, its number and the seed. So it is the same in any run, batch or process.
    """
    recipe = model.recipe
    device = model.grid.device
    keys = [(index, _seed(recipe, photos.digests[index], number)) for index, number in views]
    batches = seeded_batches(TrainingViews(photos, recipe), keys, recipe.views_at_once, device)
    for batch_keys, batch in zip(batched(keys, recipe.views_at_once), batches, strict=True):
        draws = seeded_draws(model, [seed for _, seed in batch_keys])
        with mixed_precision(device):
            trace = training_pass(model, batch.pixels.to(device), 1, draws)
        yield trace, batch.label


def _seed(recipe: Recipe, digest: str, number: int) -> int:
    if recipe.plain_share and number == PLAIN_VIEW:
        return AS_IT_IS
    return hash((recipe.seed, int(digest, 16), number)) % 2**32


def _chunks(photos: Sequence[Photo], missing: Mapping[str, list[int]]) -> Iterator[list[Photo]]:
    """Group the photos so that each group's missing views fill about one file of the cache."""
    chunk: list[Photo] = []
    views = 0
    for photo in photos:
        chunk.append(photo)
        views += len(missing[photo.digest])
        if views >= _VIEWS_IN_A_FILE:
            yield chunk
            chunk = []
            views = 0
    if chunk:
        yield chunk
