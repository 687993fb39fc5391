"""Puts test sets to a model, and collects its answers."""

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
"""Runs a checkpoint or a bundle on images N×H×W×3, and returns its outputs."""

_CHUNK = 16


@dataclass(frozen=True)
class Answers:
    """A model's answers, with one row per trial."""

    photos: NDArray[np.int64]
    """The index of the photo that the trial shows."""
    steps: NDArray[np.int64]
    """The trial's place in the orbit."""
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
        columns = {}
        for field in fields(cls):
            columns[field.name] = np.concatenate([getattr(part, field.name) for part in parts])
        return cls(**columns)

    def readings(self, namer: Namer) -> list[Reading]:
        return namer.readings(self.probabilities, self.angles, vars(self))

    def named(self) -> NDArray[np.intp]:
        """Return each trial's likeliest class."""
        return np.asarray(self.probabilities.argmax(1))

    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.named() == self.labels)

    def top1(self) -> float:
        return float(self.correct().mean())

    def log_loss(self) -> float:
        of_truth = self.probabilities[np.arange(len(self.labels)), self.labels]
        return float(-np.log(np.maximum(of_truth, 1e-30)).mean())


def with_feature_scores(answer: Answer, centres: Centres | None, outliers: OutlierModel | None = None) -> Answer:
    """Wrap `answer` so that its outputs include the scores by which the runtime says "unknown"."""

    def extended(images: Pixels) -> Outputs:
        outputs = answer(images)
        return outputs | feature_scores(outputs["features"], centres, outliers)

    return extended


def trial_chunks(photos: Photos, test_set: str, turns: int) -> Iterator[tuple[list[FixedView], Pixels]]:
    """Yield a few trials at a time with their pixels, N×H×W×3, under a progress bar."""
    total = len(photos) * (1 if test_set == "plain" else turns)
    for chunk in batched(tqdm(trials(photos.pixels, test_set, turns), test_set, total, disable=None), _CHUNK):
        yield chunk, np.stack([trial.pixels for trial in chunk])


def answers_of(chunk: list[FixedView], photos: Photos, outputs: Outputs) -> Answers:
    """Collect a model's outputs for some trials, with each picture's quality."""
    shown = np.array([trial.photo for trial in chunk])
    scores = {name: outputs.get(name, np.zeros(len(chunk), np.float32)) for name in FEATURE_SCORES}
    images = np.stack([trial.pixels for trial in chunk])
    quality = picture_quality(images, [_original_side(trial, photos) for trial in chunk])
    return Answers(
        photos=shown,
        steps=np.array([trial.step for trial in chunk]),
        labels=photos.labels[shown],
        probabilities=outputs["probabilities"],
        angles=pose_angle(outputs["pose"][:, 0]),
        **scores,
        **quality,
    )


def _original_side(trial: FixedView, photos: Photos) -> int:
    """Return the side in pixels that a trial's picture had before it was resized."""
    if trial.side:
        return trial.side
    return photos.sides[trial.photo] if photos.sides else len(trial.pixels)


def answer_views(answer: Answer, photos: Photos, views: Iterable[FixedView]) -> list[Answers]:
    """Answer any views of the photos, a few at a time."""
    parts = []
    for chunk in batched(views, _CHUNK):
        outputs = answer(np.stack([view.pixels for view in chunk]))
        parts.append(answers_of(chunk, photos, outputs))
    return parts


def answer_test_set(answer: Answer, photos: Photos, test_set: str, turns: int) -> Answers:
    chunks = trial_chunks(photos, test_set, turns)
    return Answers.join([answers_of(chunk, photos, answer(pixels)) for chunk, pixels in chunks])


def answer_validation(answer: Answer, photos: Photos, *, turned: bool = True) -> Answers:
    """Answer each photo as it is, and with `turned` once more in a pose of the orbit."""
    names = ("plain", "roto_scaled") if turned else ("plain",)
    return Answers.join([answer_test_set(answer, photos, name, 1) for name in names])
