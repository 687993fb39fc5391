"""The pass that trains the backbone, in which poses are made a little off and sometimes far off."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from pstn.train.geometry import Pose, chain
from pstn.train.model.network import Model, Trace
from pstn.train.recipe import Recipe


def training_pass(model: Model, pixels: Tensor, samples: int) -> Trace:
    """N×H×W×3, each under noise of its own."""
    recipe, images = model.recipe, model.normalize(pixels)
    estimate = model.localize(images, model.localizer.draw_noise(len(pixels), samples))
    if estimate.sampled is not None and (recipe.pose_jitter or recipe.far_poses):
        errors = _pose_errors(recipe, estimate.sampled.shape[:2]).to(images.device)
        with torch.autocast(images.device.type, enabled=False):
            estimate = replace(estimate, sampled=chain(estimate.sampled, errors))
    return model.classify(images, estimate)


def _pose_errors(recipe: Recipe, shape: torch.Size) -> Tensor:
    """shape×2×3. A backbone that has met wrong poses loses little when the localizer gives one."""
    spread = math.radians(recipe.pose_jitter)
    far = torch.rand(shape) < recipe.far_poses
    angle = torch.where(far, 2 * math.pi * torch.rand(shape), spread * torch.randn(shape))
    size, shift = (spread / 2 * torch.randn(shape)).exp(), spread / 3 * torch.randn(*shape, 2)
    return Pose.similarity(angle, size, shift).matrix()
