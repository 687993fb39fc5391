"""Learning a distribution over angles from photos that are not all head-up."""

from __future__ import annotations

import math

import torch
from torch import Tensor

_HEAD_UP_CONCENTRATION = 40.0


def even_angles(count: int, device: torch.device | None = None) -> Tensor:
    """Return `count` evenly spaced radians from 0."""
    return torch.arange(count, device=device) * (2 * math.pi / count)


def circular_mean(weights: Tensor) -> Tensor:
    """Return the mean direction, in radians, of weights …×A over evenly spaced angles."""
    angles = even_angles(weights.shape[-1], weights.device)
    return torch.atan2((weights * angles.sin()).sum(-1), (weights * angles.cos()).sum(-1))


def own_angle_fit(
    log_posterior: Tensor, applied: Tensor, mirrored: Tensor, head_up_share: Tensor | float, concentration: float
) -> Tensor:
    """Score each angle at which a specimen may lie in its photo, by how well it explains a localizer's answers.

    `log_posterior` is photos×views×A. `applied`, in radians, and `mirrored` are photos×views. The result is
    photos×2A: the log prior, plus each view's cross-entropy with a von Mises bump where the head would then be.
    """
    count = log_posterior.shape[-1]
    angles = even_angles(count, log_posterior.device)
    own = even_angles(2 * count, log_posterior.device)
    in_view = applied[..., None] + torch.where(mirrored[..., None], -own, own)
    targets = (concentration * (angles - in_view[..., None]).cos()).softmax(-1)
    if_head_up = (_HEAD_UP_CONCENTRATION * own.cos()).softmax(0)
    prior = head_up_share * if_head_up + (1 - head_up_share) / len(own)
    fit: Tensor = (targets * log_posterior[:, :, None]).sum(-1).sum(1) + prior.log()
    return fit
