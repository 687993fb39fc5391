"""A localizer that follows rotation by construction.

It finds the specimen's centre and size, and reads the disc around them in polar coordinates. There a turn is a
cyclic shift, which circular convolutions follow, so one logit per angle is a whole posterior.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pstn.train.geometry import (
    Pose,
    chain,
    matrix_angle,
    polar_grid,
    quarter_turns,
    rotation,
    sample,
    square_grid,
    standardized,
)
from pstn.train.model.localizers.angles import own_angle_fit
from pstn.train.model.localizers.base import Estimate, Localizer
from pstn.train.model.localizers.layers import convolution_block
from pstn.train.model.localizers.straightener import Straightener, stretch_loss
from pstn.train.recipe import Recipe

WORKING_SIZE = 56
ANGLES = 48
RADII = 16
_STEP = 2 * math.pi / ANGLES
_PEAK_REACH = 3
"""A peak is the largest within this many angles on either side."""
_FINDER_WEIGHT = 5.0
_STRETCH_WEIGHT = 3.0
_TARGET_CONCENTRATION = 60.0


@dataclass(frozen=True)
class PolarEstimate(Estimate):
    """An estimate with the parts that the equivariant localizer's loss needs."""

    centre: Tensor
    """N×2"""
    log_size: Tensor
    """N"""
    log_posterior: Tensor
    """N×ANGLES"""
    stretch: Tensor | None
    """N×2×3, where there is a straightener."""
    first_logits: Tensor | None
    """N×ANGLES, from before that stretch was undone."""


class Finder(nn.Module):
    """Finds the centre and log size, N×3, in images N×3×h×w. Every place votes, weighted by how sure it is."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.votes = nn.Sequential(
            *convolution_block(3, width // 4, stride=2),
            *convolution_block(width // 4, width // 2, stride=2),
            *convolution_block(width // 2, width // 2),
            *convolution_block(width // 2, width // 2, dilation=2),
            *convolution_block(width // 2, width // 2, dilation=3),
            nn.Conv2d(width // 2, 4, 1),  # How sure a place is, and its vote.
        )

    def forward(self, images: Tensor) -> Tensor:
        votes = self.votes(standardized(images))
        places = square_grid(votes.shape[-1]).to(votes.device) * votes.new_tensor([1, 1, 0])[:, None, None]
        weights = votes[:, :1].flatten(2).softmax(-1)
        found: Tensor = (weights * (places + votes[:, 1:] / 4).flatten(2)).sum(-1)
        return found


class _CircularBlock(nn.Module):
    """A convolution that halves the radii of N×C×radii×ANGLES. A stride along the angle would break the shift."""

    def __init__(self, inputs: int, outputs: int, dilation: int) -> None:
        super().__init__()
        self.reach = 2 * dilation
        self.convolution = nn.Conv2d(
            inputs, outputs, kernel_size=(3, 5), stride=(2, 1), padding=(1, 0), dilation=(1, dilation), bias=False
        )
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, polar: Tensor) -> Tensor:
        return F.relu(self.norm(self.convolution(_wrapped(polar, self.reach))))


class Equivariant(Localizer):
    """Finds a specimen's disc, reads its angle in polar coordinates, and may undo its stretch."""

    polar_grid: Tensor
    quarter_turns: Tensor
    small_grid: Tensor
    learns_alone = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        width = recipe.localizer_width
        self.side = recipe.input_size // max(1, recipe.input_size // WORKING_SIZE)
        self.warm_up_size = min(recipe.input_size, 2 * self.side)
        self.finder = Finder(width)
        # The network that gives a logit for each angle. Checkpoints know it by this name.
        self.compass = nn.Sequential(
            _CircularBlock(3, width // 2, dilation=1),
            _CircularBlock(width // 2, 3 * width // 4, dilation=2),
            _CircularBlock(3 * width // 4, width, dilation=4),
            _CircularBlock(width, width, dilation=6),
            nn.Conv2d(width, 1, 1),
        )
        self.straightener = Straightener(width) if recipe.straighten else None
        self.head_up_logit = nn.Parameter(torch.zeros(()))

        self.register_buffer("polar_grid", polar_grid((torch.arange(RADII) + 0.5) / RADII, ANGLES))
        self.register_buffer("quarter_turns", quarter_turns(), persistent=False)
        self.register_buffer("small_grid", square_grid(self.side), persistent=False)

    def forward(self, images: Tensor, noise: Tensor, ranking: Tensor | None = None) -> PolarEstimate:
        """Take the posterior's S highest peaks as the poses. Of `noise`, only the length counts."""
        small = F.avg_pool2d(images, images.shape[-1] // self.side)
        found = self.finder(small) if self.training else self._find_in_quarter_turns(small)
        centre = found[:, :2]
        log_size = found[:, 2]
        # The finder has its own targets. The compass should not bend it toward easier angles.
        shift = centre.detach().clamp(-1, 1)
        size = log_size.detach().clamp(-1.5, 0.5).exp()
        disc = Pose.similarity(torch.zeros_like(size), size, shift).matrix()
        logits = self._angle_logits(small, disc)
        stretch = None
        first_logits = None
        if self.straightener is not None:
            stretch = self.straightener(small, disc, logits.detach())
            disc = chain(disc, stretch.detach())
            first_logits = logits
            logits = self._angle_logits(small, disc)
        log_posterior = logits.log_softmax(1)
        posterior = log_posterior.exp()
        peaks = _peaks(posterior if ranking is None else ranking, min(noise.shape[-2], ANGLES))
        poses = chain(disc[:, None], rotation(_refined_angles(logits).gather(1, peaks)))
        weights = logits.gather(1, peaks).softmax(1)
        return PolarEstimate(
            poses=poses,
            sampled=poses,
            weights=weights,
            posterior=posterior,
            centre=centre,
            log_size=log_size,
            log_posterior=log_posterior,
            stretch=stretch,
            first_logits=first_logits,
        )

    def _angle_logits(self, small: Tensor, disc: Tensor) -> Tensor:
        """Compute logits N×ANGLES from images N×3×h×w and the N×2×3 around their specimens."""
        logits: Tensor = self.compass(standardized(sample(small, disc[:, None], self.polar_grid)))
        return logits.flatten(1)

    def warm_up_loss(self, estimate: Estimate, applied: Pose, mirrored: Tensor) -> Tensor:
        """Add up the losses of centre, size, stretch and angle.

        Each photo's own angle is unknown, so it is summed out: what counts is that its two views agree on it.
        A mirrored view has to agree on the negated angle. For a symmetric animal only head or tail can.
        """
        assert isinstance(estimate, PolarEstimate)
        place = F.smooth_l1_loss(estimate.centre, applied.shift, beta=0.02)
        size = F.smooth_l1_loss(estimate.log_size, applied.scale.log().mean(1), beta=0.02)
        loss = _FINDER_WEIGHT * (place + size)
        log_posterior = estimate.log_posterior
        if estimate.stretch is not None and estimate.first_logits is not None:
            loss = loss + _STRETCH_WEIGHT * stretch_loss(estimate.stretch, applied.matrix())
            log_posterior = (log_posterior + estimate.first_logits.log_softmax(1)) / 2
        by_photo = (-1, 2)
        fit = own_angle_fit(
            log_posterior=log_posterior.unflatten(0, by_photo),
            applied=matrix_angle(applied.matrix()).unflatten(0, by_photo),
            mirrored=mirrored.unflatten(0, by_photo),
            head_up_share=self.head_up_share(),
            concentration=_TARGET_CONCENTRATION,
        )
        return loss - fit.logsumexp(1).mean() / 2

    def hidden_weights(self, parameters: Mapping[str, Tensor]) -> list[str]:
        most_outputs = 4
        return [name for name, weight in parameters.items() if weight.ndim > 1 and len(weight) > most_outputs]

    def head_up_share(self) -> Tensor:
        """Return the learned share of the training photos that are head-up."""
        # The factor lets it cross its range within a short warm-up.
        return (10 * self.head_up_logit).sigmoid()

    @torch.no_grad()
    def finish_warm_up(self, images: Tensor) -> None:
        """Take the narrow end for the head, as in a resting moth, if the photos lie at all angles and cannot say."""
        if self.head_up_share() < 0.5:
            views = sample(images, self(images, torch.zeros(1, 0)).poses, self.small_grid)
            sheet = views[..., [0, -1], :].flatten(2).median(2).values[..., None, None]
            specimen = (views - sheet).abs().sum(1)
            if (specimen * self.small_grid[1]).sum() < 0:
                self.polar_grid[:2] *= -1

    def _find_in_quarter_turns(self, small: Tensor) -> Tensor:
        """Average the finder over four turns of the image, so that it follows a quarter turn exactly."""
        turns = self.quarter_turns
        turned = sample(small, turns.expand(small.shape[0], 4, 2, 3), self.small_grid)
        found = self.finder(turned).reshape(-1, 4, 3)
        centres = (turns[:, :, :2] * found[:, :, None, :2]).sum(-1)
        return torch.cat([centres, found[:, :, 2:]], -1).mean(1)


def _wrapped(values: Tensor, reach: int) -> Tensor:
    """Pad the last axis circularly."""
    return torch.cat([values[..., -reach:], values, values[..., :reach]], -1)


def _peaks(posterior: Tensor, count: int) -> Tensor:
    """Return N×count indices of angles: the peaks by height, and after them the other angles."""
    nearby = F.max_pool1d(_wrapped(posterior, _PEAK_REACH)[:, None], 2 * _PEAK_REACH + 1, 1)[:, 0]
    below_every_peak = -1 / (posterior + 1e-30)
    return torch.where(posterior >= nearby, posterior, below_every_peak).topk(count).indices


def _refined_angles(logits: Tensor) -> Tensor:
    """Move each angle to the top of the parabola through it and its neighbours. Tied neighbours give the same top."""
    around = _wrapped(logits, 1)
    before = around[:, :-2]
    after = around[:, 2:]
    # The floor keeps a flat posterior from magnifying rounding.
    curvature = (2 * logits - before - after).clamp(min=0.05)
    offset = ((after - before) / (2 * curvature)).clamp(-0.5, 0.5)
    return (torch.arange(ANGLES, device=logits.device) + offset) * _STEP
