"""Putting test sets to a model, and what its answers add up to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pstn.runtime.arrays import Floats, Outputs, Pixels
from pstn.runtime.batching import batched
from pstn.train.data.photos import Photos
from pstn.train.data.trials import Trial, trials

Answer = Callable[[Pixels], Outputs]
"""A checkpoint or a bundle: N×H×W×3 to its outputs."""

_CHUNK = 16


@dataclass(frozen=True)
class Answers:
    """One row per trial."""

    labels: NDArray[np.int64]
    probabilities: Floats
    """trials×classes"""

    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.probabilities.argmax(1) == self.labels)

    def top1(self) -> float:
        return float(self.correct().mean())

    def log_loss(self) -> float:
        of_truth = self.probabilities[np.arange(len(self.labels)), self.labels]
        return float(-np.log(np.maximum(of_truth, 1e-30)).mean())


def chunks(all_trials: Iterable[Trial], title: str, total: int) -> Iterator[tuple[list[Trial], Pixels]]:
    """A few trials at a time with their pixels, N×H×W×3, under a progress bar."""
    for chunk in batched(tqdm(all_trials, title, total, leave=False, disable=None), _CHUNK):
        yield chunk, np.stack([trial.pixels for trial in chunk])


def test_set_chunks(photos: Photos, test_set: str, turns: int) -> Iterator[tuple[list[Trial], Pixels]]:
    total = len(photos) * (1 if test_set == "plain" else turns)
    return chunks(trials(photos.pixels, test_set, turns), test_set, total)


def answer_test_set(answer: Answer, photos: Photos, test_set: str, turns: int) -> Answers:
    return _collect(answer, photos, test_set_chunks(photos, test_set, turns))


def answer_validation(answer: Answer, photos: Photos, *, turned: bool = True) -> Answers:
    """Each photo as it is, and once more turned."""
    names = ("plain", "roto_scaled") if turned else ("plain",)
    return _collect(answer, photos, chain.from_iterable(test_set_chunks(photos, name, 1) for name in names))


def _collect(answer: Answer, photos: Photos, work: Iterable[tuple[list[Trial], Pixels]]) -> Answers:
    shown, probabilities = [], []
    for chunk, pixels in work:
        shown += [trial.photo for trial in chunk]
        probabilities.append(answer(pixels)["probabilities"])
    return Answers(photos.labels[shown], np.concatenate(probabilities))
