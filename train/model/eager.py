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
from pstn.runtime.bundle.early_stop import answer_with_early_stop, leads
from pstn.runtime.bundle.parity import LIMITS, POSE_LIMIT, Gaps, measure_gaps
from pstn.train.model.network import Model

_POSE_ROUNDING = 2**-23
"""One step of FP32, for the numbers near 1 that a pose has."""
_INPUT_ROUNDING = 64 * _POSE_ROUNDING
"""A share of each value. It moves a token localizer's poses about four times as far as another runtime does."""

_ROUNDING_TRIALS = 3
_POSTERIOR_ERROR = 0.002
"""A share of each value of a posterior, far above FP32's rounding."""
_TIE_TRIALS = 12
_TIED_LEAD = 0.1
"""A lead within this share of the early stop's may fall on its other side by rounding, in FP32 or FP16."""


@dataclass(frozen=True)
class Eager:
    """A model with its frozen noise, which answers as a bundle does."""

    model: Model
    noise: Tensor
    temperature: float = 1.0
    early_stop_lead: float | None = None
    """An image whose first sample has this lead in its logits gets no more samples."""
    is_first_sample_only: bool = False

    def __call__(self, images: Pixels, ranking: Floats | None = None) -> Outputs:
        """Answer N×H×W×3 images. With `ranking`, N×A, the poses are picked from that and not from the posterior."""
        if self.early_stop_lead is None:
            return self._answer(images, ranking)
        if ranking is not None:
            parts = [self._answer_one_ranked(image, own) for image, own in zip(images, ranking, strict=True)]
            return join_outputs(parts)
        return answer_with_early_stop(
            images,
            first_sample=self.first_sample(),
            all_samples=self.all_samples(),
            least_lead=self.early_stop_lead,
            temperature=self.temperature,
        )

    def all_samples(self) -> Eager:
        """Return the model that gives every image all S samples, as a graph's file does."""
        return replace(self, early_stop_lead=None, is_first_sample_only=False)

    def first_sample(self) -> Eager:
        """Return the model that gives every image its first sample alone."""
        return replace(self, early_stop_lead=None, is_first_sample_only=True)

    def sample_features(self, images: Pixels) -> tuple[Tensor, Tensor]:
        """Give each sample's features, N×S×D, and its weight in the mean, N×S. Any head can answer from these."""
        features = []
        weights = []
        with torch.no_grad(), without_tf32():
            for batch in self._tensor(images).split(self._images_at_once):
                trace = self.model(batch, self.noise)
                count, samples = trace.logits.shape[:2]
                features.append(trace.view_features.reshape(count, samples, -1).cpu())
                if trace.estimate.weights is None:
                    weights.append(torch.full((count, samples), 1 / samples))
                else:
                    weights.append(trace.estimate.weights.cpu())
        return torch.cat(features), torch.cat(weights)

    def gaps(self, images: Pixels, expected: Outputs, found: Outputs) -> tuple[Gaps, int]:
        """Measure how far `found` is from this model's `expected`, and count the ties that the two broke differently.

        Rounding may break a tie either way. Between poses, the model takes the peaks of the other's posterior, and all
        outputs are compared again. The posteriors are among them, so only a tied peak can pass.
        """
        gaps = measure_gaps(expected, found)
        settled = {name: values.copy() for name, values in expected.items()}
        is_tied = np.zeros(len(images), bool)
        if "posterior" in expected:
            is_tied = _differ(expected["pose"], found["pose"])
        if is_tied.any():
            for name, values in self(images[is_tied], found["posterior"][is_tied]).items():
                settled[name][is_tied] = values
        if self.early_stop_lead is not None:
            is_tied |= self._settle_early_stops(images, settled, found, self.early_stop_lead)
        if not is_tied.any():
            return gaps, 0
        return measure_gaps(settled, found), int(is_tied.sum())

    def near_ties(self, images: Pixels) -> NDArray[np.bool_]:
        """Say for each image whether an error in its posterior far above FP32's could change its poses."""
        is_near = np.zeros(len(images), bool)
        with torch.no_grad(), without_tf32():
            normalized = self.model.normalize(self._tensor(images))
            plain = self.model.localize(normalized, self.noise)
            if plain.posterior is None:
                return is_near
            shape = (_TIE_TRIALS, plain.posterior.shape[1])
            for factors in np.random.default_rng(0).uniform(1 - _POSTERIOR_ERROR, 1 + _POSTERIOR_ERROR, shape):
                nudged = self.model.localize(normalized, self.noise, plain.posterior * self._tensor(factors))
                is_near |= _differ(plain.poses.cpu().numpy(), nudged.poses.cpu().numpy())
        return is_near

    def unsteady(self, images: Pixels) -> NDArray[np.bool_]:
        """Say for each image whether rounding in its poses moves this model's own answer beyond the limit for FP32."""
        return self.moved_by_rounding(images) > LIMITS["fp32"].probabilities

    def moved_by_rounding(self, images: Pixels) -> Floats:
        """Measure how far each image's probabilities move when its poses are rounded otherwise, as on another CPU.

        A localizer may magnify its rounding many times, so its input is nudged as well as its poses. A transformer
        makes a few tokens huge, and near that switch a change of 1e-5 in a view can move a token by 0.3.
        """
        moved = np.zeros(len(images), np.float32)
        if not self.model.recipe.parts.canonicalizes:
            return moved
        with torch.no_grad(), without_tf32():
            for row, image in enumerate(images):
                normalized = self.model.normalize(self._tensor(image[None]))
                random = np.random.default_rng(0)
                answers = [self._rounded_otherwise(normalized, random) for _ in range(_ROUNDING_TRIALS)]
                moved[row] = np.ptp(answers, axis=0).max()
        return moved

    @property
    def _images_at_once(self) -> int:
        return max(1, self.model.recipe.views_at_once // (len(self.noise) * self.model.recipe.glimpses))

    @property
    def _sample_indices(self) -> Tensor | None:
        return self._tensor(np.array([0])) if self.is_first_sample_only else None

    def _answer(self, images: Pixels, ranking: Floats | None) -> Outputs:
        """Run the model once on each image, a few at a time."""
        parts = []
        with torch.no_grad(), without_tf32():
            for start in range(0, len(images), self._images_at_once):
                rows = slice(start, start + self._images_at_once)
                ranks = None if ranking is None else self._tensor(ranking[rows])
                trace = self.model(self._tensor(images[rows]), self.noise, ranks, self._sample_indices)
                outputs = trace.outputs(self.temperature)
                parts.append({name: values.cpu().numpy() for name, values in outputs.items()})
        return join_outputs(parts)

    def _answer_one_ranked(self, image: Pixels, ranking: Floats) -> Outputs:
        assert self.early_stop_lead is not None
        return answer_with_early_stop(
            image[None],
            first_sample=lambda images: self.first_sample()(images, ranking[None]),
            all_samples=lambda images: self.all_samples()(images, ranking[None]),
            least_lead=self.early_stop_lead,
            temperature=self.temperature,
        )

    def _settle_early_stops(
        self, images: Pixels, expected: Outputs, found: Outputs, least_lead: float
    ) -> NDArray[np.bool_]:
        """Mark the images at the verge of stopping early where `found` went the other way, and go that way too.

        `expected` is changed in place.
        """
        first = self.first_sample()(images, found.get("posterior"))
        first_leads = leads(first["probabilities"], self.temperature)
        is_tied = np.zeros(len(images), bool)
        for row in np.flatnonzero(abs(first_leads - least_lead) <= _TIED_LEAD * least_lead):
            other_way = self.all_samples() if first_leads[row] >= least_lead else self.first_sample()
            ranking = found["posterior"][[row]] if "posterior" in found else None
            other = other_way(images[[row]], ranking)
            to_other = np.linalg.norm(found["features"][row] - other["features"][0])
            to_expected = np.linalg.norm(found["features"][row] - expected["features"][row])
            if to_other < to_expected:
                is_tied[row] = True
                for name, values in other.items():
                    expected[name][row] = values[0]
        return is_tied

    def _rounded_otherwise(self, normalized: Tensor, random: np.random.Generator) -> Floats:
        """Return the probabilities of normalized images, with the localizer's input and its poses nudged at random."""
        nudged = normalized * (1 + _INPUT_ROUNDING * self._signs(normalized, random))
        estimate = self.model.localize(nudged, self.noise)
        if self._sample_indices is not None:
            estimate = estimate.select_samples(self._sample_indices, self.model.recipe.glimpses)
        assert estimate.sampled is not None
        poses = estimate.sampled + _POSE_ROUNDING * self._signs(estimate.sampled, random)
        trace = self.model.classify(normalized, replace(estimate, sampled=poses))
        return np.asarray(trace.outputs(self.temperature)["probabilities"].cpu().numpy())

    def _signs(self, like: Tensor, random: np.random.Generator) -> Tensor:
        return self._tensor(random.choice([-1, 1], like.shape).astype(np.float32))

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.tensor(array, device=self.model.grid.device)


def _differ(poses: Floats, others: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.abs(poses - others).max((1, 2, 3)) > POSE_LIMIT)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turn TF32 off for a block. On Ampere, FP32 otherwise means a 10-bit mantissa."""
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
