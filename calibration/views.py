"""The views that calibration fits on: validation photos as they are, and as a trap would show them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pstn.runtime.arrays import Floats, Outputs, Pixels
from pstn.runtime.bundle.novelty import Centres
from pstn.train.data.outlines import Outline, find_outline
from pstn.train.data.photos import Photos
from pstn.train.data.test_views import FixedView
from pstn.train.data.trap_views import Specimen, boxed_pose, show_at_trap
from pstn.train.evaluation.scoring import Answer, Answers, answer_views, with_novelty
from pstn.train.model.network import Head

CLEAR_SIDE = 80
SIDES = ((24, CLEAR_SIDE), (CLEAR_SIDE, 160), (160, 320))
"""Each photo gets a crop from each of these ranges of pixels."""


@dataclass(frozen=True)
class Views:
    answers: Answers
    features: Floats
    """N×D, which `Answers` leaves out."""

    @classmethod
    def of(cls, answer: Answer, centres: Centres | None, photos: Photos, views: Iterable[FixedView]) -> Views:
        features = []

        def remembering(images: Pixels) -> Outputs:
            features.append((outputs := answer(images))["features"])
            return outputs

        parts = answer_views(with_novelty(remembering, centres), photos, views)
        return cls(Answers.join(parts), np.concatenate(features))

    @classmethod
    def recalled(cls, kept: dict[str, Tensor], head: Head, centres: Centres | None) -> Views:
        """Rebuild views from the features that a checkpoint kept, as `head` answers them."""
        features, zeros = kept["features"].float(), np.zeros(len(kept["labels"]), np.float32)
        with torch.no_grad():
            probabilities = head(features.to(head.centre.device)).softmax(1).cpu().numpy()
        novelty, order = centres.novelty(features.numpy()) if centres else zeros, np.arange(len(zeros))
        quality = (kept[name].numpy() for name in ("resolution", "focus"))
        answers = Answers(order, 0 * order, kept["labels"].numpy(), probabilities, zeros, novelty, zeros, *quality)
        return cls(answers, features.numpy())

    def kept(self) -> dict[str, Tensor]:
        """What a checkpoint keeps of them."""
        of_answers = {name: torch.tensor(getattr(self.answers, name)) for name in ("labels", "resolution", "focus")}
        return of_answers | {"features": torch.tensor(self.features).half()}

    def __add__(self, other: Views) -> Views:
        return Views(Answers.join([self.answers, other.answers]), np.concatenate([self.features, other.features]))


def trap_trials(photos: Pixels) -> Iterator[FixedView]:
    """Lay each of N×H×W×3 on drawn sheets, in crops of few and of many pixels."""
    for index, photo in enumerate(photos):
        random, specimen = np.random.RandomState(index), Specimen(photo, find_outline(photo) or Outline.disc())
        for sides in SIDES:
            side = round(math.exp(random.uniform(*np.log(sides))))
            yield FixedView(index, 0, show_at_trap(specimen, boxed_pose(specimen.outline, random), random, side), side)
