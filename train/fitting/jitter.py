"""The pass that trains the backbone, in which poses are made a little off and sometimes far off."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pstn.train.data.augmentation import AS_IT_IS
from pstn.train.geometry import Pose, chain
from pstn.train.model.network import Model, Trace
from pstn.train.recipe import Recipe


class Draws(NamedTuple):
    """The random numbers of a training pass over N images."""

    noise: Tensor
    """N×S×P"""
    pose_errors: Tensor | None
    """N×(S·glimpses)×2×3, if the recipe has any."""


def training_pass(model: Model, pixels: Tensor, samples: int, draws: Draws | None = None) -> Trace:
    """Pass images N×H×W×3 through the model, each under noise and pose errors of its own."""
    images = model.normalize(pixels)
    noise, errors = draws or _draw(model, len(pixels), samples)
    estimate = model.localize(images, noise)
    if estimate.sampled is not None and errors is not None:
        with torch.autocast(images.device.type, enabled=False):
            estimate = replace(estimate, sampled=chain(estimate.sampled, errors.to(images.device)))
    return model.classify(images, estimate)


def seeded_draws(model: Model, seeds: Sequence[int]) -> Draws:
    """Draw one sample for each image from its own seed, and leave torch's generator as it was."""
    noise = []
    errors = []
    with torch.random.fork_rng(devices=[]):
        for seed in seeds:
            torch.default_generator.manual_seed(seed)
            draws = _draw(model, count=1, samples=1)
            noise.append(draws.noise)
            if draws.pose_errors is not None:
                if seed == AS_IT_IS:
                    draws.pose_errors[:] = torch.eye(2, 3)
                errors.append(draws.pose_errors)
    return Draws(torch.cat(noise), torch.cat(errors) if errors else None)


def _draw(model: Model, count: int, samples: int) -> Draws:
    recipe = model.recipe
    noise = model.localizer.draw_noise(count, samples)
    if not (recipe.pose_jitter or recipe.far_poses):
        return Draws(noise, None)
    return Draws(noise, _pose_errors(recipe, torch.Size([count, samples * recipe.glimpses])))


def _pose_errors(recipe: Recipe, shape: torch.Size) -> Tensor:
    """Draw errors, shape×2×3. A backbone that has met wrong poses loses little when the localizer gives one."""
    spread = math.radians(recipe.pose_jitter)
    far = torch.rand(shape) < recipe.far_poses
    angle = torch.where(far, 2 * math.pi * torch.rand(shape), spread * torch.randn(shape))
    size = (spread / 2 * torch.randn(shape)).exp()
    shift = spread / 3 * torch.randn(*shape, 2)
    return Pose.similarity(angle, size, shift).matrix()
