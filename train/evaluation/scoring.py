"""Putting test sets to a model, and what its answers add up to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pstn.runtime.arrays import Floats, Outputs, Pixels, pose_angle
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.outliers import OutlierModel
from pstn.runtime.classification.naming import FEATURE_SCORES, Namer, Reading, feature_scores
from pstn.runtime.classification.quality import picture_quality
from pstn.runtime.io.batching import batched
from pstn.train.data.photos import Photos
from pstn.train.data.test_views import FixedView, trials

Answer = Callable[[Pixels], Outputs]
"""A checkpoint or a bundle: N×H×W×3 to its outputs."""

_CHUNK = 16


@dataclass(frozen=True)
class Answers:
    """One row per trial."""

    photos: NDArray[np.int64]
    steps: NDArray[np.int64]
    labels: NDArray[np.int64]
    probabilities: Floats
    """trials×classes"""
    angles: Floats
    """Degrees, as the model reports them."""
    novelty: Floats
    """0 where the model has no centres to measure it from."""
    remoteness: Floats
    otherness: Floats
    strangeness: Floats
    resolution: Floats
    focus: Floats

    @classmethod
    def join(cls, parts: Sequence[Answers]) -> Answers:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def readings(self, namer: Namer) -> list[Reading]:
        return namer.readings(self.probabilities, self.angles, vars(self))

    def named(self) -> NDArray[np.intp]:
        return np.asarray(self.probabilities.argmax(1))

    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.named() == self.labels)

    def top1(self) -> float:
        return float(self.correct().mean())

    def log_loss(self) -> float:
        of_truth = self.probabilities[np.arange(len(self.labels)), self.labels]
        return float(-np.log(np.maximum(of_truth, 1e-30)).mean())


def with_feature_scores(answer: Answer, centres: Centres | None, outliers: OutlierModel | None = None) -> Answer:
    def extended(images: Pixels) -> Outputs:
        outputs = answer(images)
        return outputs | feature_scores(outputs["features"], centres, outliers)

    return extended


def trial_chunks(photos: Photos, test_set: str, turns: int) -> Iterator[tuple[list[FixedView], Pixels]]:
    """A few trials at a time with their pixels, N×H×W×3, under a progress bar."""
    total = len(photos) * (1 if test_set == "plain" else turns)
    for chunk in batched(tqdm(trials(photos.pixels, test_set, turns), test_set, total, disable=None), _CHUNK):
        yield chunk, np.stack([trial.pixels for trial in chunk])


def answers_of(chunk: list[FixedView], photos: Photos, outputs: Outputs) -> Answers:
    shown, steps = np.array([(trial.photo, trial.step) for trial in chunk]).T
    scores = {name: outputs.get(name, np.zeros(len(chunk), np.float32)) for name in FEATURE_SCORES}
    images = np.stack([trial.pixels for trial in chunk])
    sides = [trial.side or (photos.sides[trial.photo] if photos.sides else len(trial.pixels)) for trial in chunk]
    angles, quality = pose_angle(outputs["pose"][:, 0]), picture_quality(images, sides)
    return Answers(shown, steps, photos.labels[shown], outputs["probabilities"], angles, **scores, **quality)


def answer_views(answer: Answer, photos: Photos, views: Iterable[FixedView]) -> list[Answers]:
    """Answer any views of the photos, a few at a time."""
    return [answers_of(some, photos, answer(np.stack([v.pixels for v in some]))) for some in batched(views, _CHUNK)]


def answer_test_set(answer: Answer, photos: Photos, test_set: str, turns: int) -> Answers:
    work = trial_chunks(photos, test_set, turns)
    return Answers.join([answers_of(chunk, photos, answer(pixels)) for chunk, pixels in work])


def answer_validation(answer: Answer, photos: Photos, *, turned: bool = True) -> Answers:
    """Each photo as it is, and once more turned."""
    names = ("plain", "roto_scaled") if turned else ("plain",)
    return Answers.join([answer_test_set(answer, photos, name, 1) for name in names])
