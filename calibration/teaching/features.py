"""Passing lessons through the backbone, which is nearly all the time that teaching takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from pstn.calibration.teaching.lessons import Lesson
from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.quality import picture_quality
from pstn.runtime.io.batching import batched
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.photos import Photos

_VIEWS_OF_A_PHOTO, _FEWEST_OF_A_VISIT = 3, 2
_AT_ONCE = 4


@dataclass(frozen=True)
class Learned:
    lesson: Lesson
    features: Tensor
    """views×D. The lesson's own pictures come first."""

    @property
    def own(self) -> Tensor:
        return self.features[: len(self.lesson.pictures)]


def view_count(lesson: Lesson) -> int:
    return max(len(lesson.pictures), _FEWEST_OF_A_VISIT if lesson.night else _VIEWS_OF_A_PHOTO)


def read_features(checkpoint: Checkpoint, lessons: Sequence[Lesson]) -> list[Learned]:
    """A visit's crop is also mirrored, and a photo shown as in training."""
    eager, counts = checkpoint.eager(checkpoint.model.recipe.training_draws), list(map(view_count, lessons))

    def views(lesson: Lesson) -> Iterator[Pixels]:
        yield from lesson.pictures
        as_in_training = TrainingViews(Photos(lesson.pictures[0][None], np.zeros(1, np.int64)), eager.model.recipe)
        for extra in range(len(lesson.pictures), view_count(lesson)):
            seed = int(lesson.id[:7], 16) + extra if lesson.night is None else None
            yield lesson.pictures[0][:, ::-1] if seed is None else as_in_training[0, seed].pixels.numpy()

    shown = tqdm((view for lesson in lessons for view in views(lesson)), "Reading views", sum(counts), disable=None)
    features = np.concatenate([eager(np.stack(some))["features"] for some in batched(shown, _AT_ONCE)])
    return list(map(Learned, lessons, torch.tensor(features).split(counts)))


def as_calibration_views(learned: Sequence[Learned]) -> dict[str, Tensor]:
    """Give the lessons' own pictures in the form in which a checkpoint keeps its calibration's views."""
    qualities = [picture_quality(np.stack(one.lesson.pictures), one.lesson.sides) for one in learned]
    views = {name: torch.tensor(np.concatenate([own[name] for own in qualities])) for name in ("resolution", "focus")}
    labels = torch.tensor([one.lesson.label for one in learned for _ in one.lesson.pictures])
    return views | {"labels": labels, "features": torch.cat([one.own for one in learned]).half()}
