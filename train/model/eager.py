"""The PyTorch model as a function from arrays to outputs: what every graph and engine is held to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pstn.runtime.arrays import Floats, Outputs, Pixels, join_outputs
from pstn.runtime.bundle.parity import LIMITS, POSE_LIMIT, Gaps, measure_gaps
from pstn.train.model.network import Model

_POSE_ROUNDING = 2**-23
"""One step of FP32, for the numbers near 1 that a pose has."""
_INPUT_ROUNDING = 64 * _POSE_ROUNDING
"""A share of each value. It moves a token localizer's poses about four times as far as another runtime does."""


@dataclass(frozen=True)
class Eager:
    model: Model
    noise: Tensor
    temperature: float = 1.0

    def __call__(self, images: Pixels, ranking: Floats | None = None) -> Outputs:
        """N×H×W×3 of any length, run a few at a time."""
        step, parts = self._images_at_once, []
        with torch.no_grad(), without_tf32():
            for start in range(0, len(images), step):
                rows = slice(start, start + step)
                ranks = None if ranking is None else self._tensor(ranking[rows])
                outputs = self.model(self._tensor(images[rows]), self.noise, ranks).outputs(self.temperature)
                parts.append({name: values.cpu().numpy() for name, values in outputs.items()})
        return join_outputs(parts)

    def sample_features(self, images: Pixels) -> tuple[Tensor, Tensor]:
        """Give each sample's features, N×S×D, and its weight in the mean, N×S. Any head can answer from these."""
        features, weights = [], []
        with torch.no_grad(), without_tf32():
            for batch in self._tensor(images).split(self._images_at_once):
                trace = self.model(batch, self.noise)
                shape = trace.logits.shape[:2]
                own = trace.estimate.weights
                features.append(trace.view_features.reshape(*shape, -1).cpu())
                weights.append(torch.full(shape, 1 / shape[1]) if own is None else own.cpu())
        return torch.cat(features), torch.cat(weights)

    @property
    def _images_at_once(self) -> int:
        return max(1, self.model.recipe.views_at_once // (len(self.noise) * self.model.recipe.glimpses))

    def gaps(self, images: Pixels, expected: Outputs, found: Outputs) -> tuple[Gaps, int]:
        """How far `found` is from this model's `expected`, and at how many ties the two took different poses.

        Rounding may break a tie either way. There the model takes the peaks of the other's posterior, and all
        outputs are compared again. The posteriors are among them, so only a tied peak can pass.
        """
        gaps = measure_gaps(expected, found)
        tied = _differ(expected["pose"], found["pose"])
        if "posterior" not in expected or not tied.any():
            return gaps, 0
        settled = {name: values.copy() for name, values in expected.items()}
        for name, values in self(images[tied], found["posterior"][tied]).items():
            settled[name][tied] = values
        return measure_gaps(settled, found), int(tied.sum())

    def near_ties(self, images: Pixels) -> NDArray[np.bool_]:
        """For each image, whether an error in its posterior far above FP32's could change its poses."""
        near = np.zeros(len(images), bool)
        with torch.no_grad(), without_tf32():
            normalized = self.model.normalize(self._tensor(images))
            plain = self.model.localize(normalized, self.noise)
            if plain.posterior is not None:
                for nudge in np.random.default_rng(0).uniform(0.998, 1.002, (12, plain.posterior.shape[1])):
                    nudged = self.model.localize(normalized, self.noise, plain.posterior * self._tensor(nudge))
                    near |= _differ(plain.poses.cpu().numpy(), nudged.poses.cpu().numpy())
        return near

    def unsteady(self, images: Pixels) -> NDArray[np.bool_]:
        """For each image, whether rounding in its poses moves this model's own answer beyond the limit for FP32."""
        return self.moved_by_rounding(images) > LIMITS["fp32"].probabilities

    def moved_by_rounding(self, images: Pixels) -> Floats:
        """For each image, how far a probability moves when its poses are rounded otherwise, as on another processor.

        A localizer may magnify its rounding many times, so its input is nudged as well as its poses. A transformer
        makes a few tokens huge, and near that switch a change of 1e-5 in a view can move a token by 0.3.
        """
        moved = np.zeros(len(images), np.float32)
        with torch.no_grad(), without_tf32():
            for row, image in enumerate(images):
                normalized, random = self.model.normalize(self._tensor(image[None])), np.random.default_rng(0)
                answers = []
                for _ in range(3):
                    nudged = normalized * (1 + _INPUT_ROUNDING * self._signs(normalized, random))
                    estimate = self.model.localize(nudged, self.noise)
                    if estimate.sampled is None:
                        return moved
                    poses = estimate.sampled + _POSE_ROUNDING * self._signs(estimate.sampled, random)
                    trace = self.model.classify(normalized, replace(estimate, sampled=poses))
                    answers.append(trace.outputs(self.temperature)["probabilities"].cpu().numpy())
                moved[row] = np.ptp(answers, axis=0).max()
        return moved

    def _signs(self, like: Tensor, random: np.random.Generator) -> Tensor:
        return self._tensor(random.choice([-1, 1], like.shape).astype(np.float32))

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.tensor(array, device=self.model.grid.device)


def _differ(poses: Floats, others: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.abs(poses - others).max((1, 2, 3)) > POSE_LIMIT)


@contextmanager
def without_tf32() -> Iterator[None]:
    """On Ampere, FP32 otherwise means a 10-bit mantissa."""
    backends: Any = torch.backends
    settings = [backends.cuda.matmul, backends.cudnn.conv]
    before = [setting.fp32_precision for setting in settings]
    for setting in settings:
        setting.fp32_precision = "ieee"
    try:
        yield
    finally:
        for setting, precision in zip(settings, before, strict=True):
            setting.fp32_precision = precision
