"""Passes examples through the backbone, which is nearly all the time that teaching takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from pstn.calibration.teaching.examples import Example
from pstn.calibration.views import Views
from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.quality import picture_quality
from pstn.runtime.io.batching import batched
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.photos import Photos
from pstn.train.recipe import Recipe

_VIEWS_OF_A_PHOTO = 3
_FEWEST_VIEWS_OF_A_VISIT = 2
_BATCH = 4


@dataclass(frozen=True)
class ExampleFeatures:
    """An example with the backbone's features of its views."""

    example: Example
    features: Tensor
    """views×D. The example's own pictures come first."""

    @property
    def of_pictures(self) -> Tensor:
        """The features of the example's own pictures, without the augmented views."""
        return self.features[: len(self.example.pictures)]


def extract_features(checkpoint: Checkpoint, examples: Sequence[Example]) -> list[ExampleFeatures]:
    """Pass each example's pictures through the backbone, and some augmented views where it has few."""
    recipe = checkpoint.model.recipe
    eager = checkpoint.eager(recipe.training_draws)
    counts = [_view_count(example) for example in examples]
    views = (view for example in examples for view in _views(example, recipe))
    progress = tqdm(views, "Reading views", sum(counts), disable=None)
    features = np.concatenate([eager(np.stack(batch))["features"] for batch in batched(progress, _BATCH)])
    by_example = torch.tensor(features).split(counts)
    return [ExampleFeatures(example, own) for example, own in zip(examples, by_example, strict=True)]


def as_calibration_views(extracted: Sequence[ExampleFeatures]) -> Views:
    """Return the examples' own pictures as views to calibrate or check on. Their kind is "poor"."""
    parts = []
    for one in extracted:
        example = one.example
        count = len(example.pictures)
        views = Views.of_features(one.of_pictures, torch.full((count,), example.label), [example.id] * count, "poor")
        quality = picture_quality(np.stack(example.pictures), example.sides)
        views = replace(views, resolution=torch.tensor(quality["resolution"]), focus=torch.tensor(quality["focus"]))
        parts.append(views)
    return Views.join(parts)


def _view_count(example: Example) -> int:
    return max(len(example.pictures), _FEWEST_VIEWS_OF_A_VISIT if example.is_visit else _VIEWS_OF_A_PHOTO)


def _views(example: Example, recipe: Recipe) -> Iterator[Pixels]:
    """Yield an example's pictures. Then a visit's only crop is mirrored, and a photo is augmented as in training."""
    yield from example.pictures
    first = example.pictures[0]
    photos = Photos(first[None], np.zeros(1, np.int64), findings=example.findings)
    training_views = TrainingViews(photos, recipe)
    for number in range(len(example.pictures), _view_count(example)):
        if example.is_visit:
            yield first[:, ::-1]
        else:
            seed = int(example.id[:7], 16) + number
            yield training_views[0, seed].pixels.numpy()
