"""Finds where a specimen's head points, from its tokens and without labels.

A moth's left and right are alike, so the one thing in its tokens that changes from one side of it to the other is
what tells head from tail. Photos are shown both ways up, since tokens also say where in the picture they lie.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pstn.train.model.localizers.angles import even_angles
from pstn.train.model.specimen_mask import token_places

_ANGLES = even_angles(72)
_DIRECTIONS = torch.stack([-_ANGLES.sin(), -_ANGLES.cos()], 1)
"""A×2: x and y toward the head, for each angle counter-clockwise from the top."""
_SYMMETRY_WEIGHT = 2.0
_SYMMETRY_COMPONENTS = 16
_AT_ONCE = 8
"""Symmetry takes K×K numbers for each photo."""
_SHRINKAGE = 10.0
_ROUNDS = 4
_AGREEING_DEGREES = 30
_LEAST_AGREEING = 0.75
"""The share of photos whose head must be found in the same place both ways up."""


class _Bodies(NamedTuple):
    """The tokens of N specimens, each relative to its own mean."""

    weights: Tensor
    """N×K, summing to 1."""
    deviations: Tensor
    """N×K×C"""
    slopes: Tensor
    """N×C×2: how each channel changes across the specimen, along x and y."""
    symmetry: Tensor
    """N×A: how like its mirror image it is about each axis, up to 1."""

    @classmethod
    def of(cls, tokens: Tensor, mask: Tensor) -> _Bodies:
        weights = (mask + 1e-9) / (mask + 1e-9).sum(1, keepdim=True)
        places = token_places(tokens.shape[1])
        centres = weights @ places
        offsets = places - centres[:, None]
        radii = (weights * offsets.square().sum(2)).sum(1).sqrt() + 1e-6
        deviations = tokens - weights[:, None] @ tokens
        slopes = torch.einsum("nk,nkc,nkx->ncx", weights, deviations, offsets / radii[:, None, None])
        symmetry = []
        for start in range(0, len(tokens), _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            symmetry.append(_symmetry(deviations[rows], weights[rows], centres[rows]))
        return cls(weights=weights, deviations=deviations, slopes=slopes, symmetry=torch.cat(symmetry))


def fit_head_line(tokens: Tensor, mask: Tensor) -> Tensor | None:
    """Fit C weights that are highest at the head, from tokens 2N×K×C and their masks 2N×K.

    The second N show the first N upside down. Return None if the two ways up disagree, as they do for a backbone
    that knows no heads.
    """
    bodies = _Bodies.of(tokens, mask)
    # A half turn reverses what belongs to the moth, and leaves what belongs to the place in the picture.
    upright_slopes, upside_down_slopes = bodies.slopes.chunk(2)
    slopes = (upright_slopes - upside_down_slopes) / 2
    symmetry = bodies.symmetry.unflatten(0, (2, -1)).mean(0)
    rows = (bodies.deviations * bodies.weights[..., None].sqrt()).flatten(0, 1)
    covariance = rows.T @ rows / len(tokens)
    covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean() + 1e-8)
    # From the channels that change most across a specimen, the line and the angles are fitted in turn.
    line = torch.linalg.svd(slopes.mT.flatten(0, 1), full_matrices=False).Vh[0]
    for _ in range(_ROUNDS):
        toward_head = _DIRECTIONS[_best_angles(slopes, symmetry, line)]
        slope_toward_head = torch.einsum("ncx,nx->c", slopes, toward_head)
        line = F.normalize(torch.linalg.solve(covariance, slope_toward_head), dim=0)
    # The line may point either way so far. The head is the end that is least like the rest.
    unlikeness = bodies.deviations.square().sum(2)
    votes = (bodies.weights * (bodies.deviations @ line) * unlikeness).sum(1).sign()
    if votes.sum() < 0:
        line = -line
    upright, upside_down = _ANGLES[_best_angles(bodies.slopes, bodies.symmetry, line)].chunk(2)
    agrees = (upright + math.pi - upside_down).cos() > math.cos(math.radians(_AGREEING_DEGREES))
    return line if agrees.float().mean() >= _LEAST_AGREEING else None


def head_angles(tokens: Tensor, mask: Tensor, line: Tensor) -> Tensor:
    """Return N radians counter-clockwise from head-up, from tokens N×K×C and their masks N×K."""
    bodies = _Bodies.of(tokens, mask)
    return _ANGLES[_best_angles(bodies.slopes, bodies.symmetry, line)]


def _best_angles(slopes: Tensor, symmetry: Tensor, line: Tensor) -> Tensor:
    """Return N indices of angles. The slope says roughly where the head is, and the symmetry exactly."""
    toward_head = F.normalize(line @ slopes, dim=1)
    return (toward_head @ _DIRECTIONS.T + _SYMMETRY_WEIGHT * symmetry).argmax(1)


def _symmetry(deviations: Tensor, weights: Tensor, centres: Tensor) -> Tensor:
    """Correlate each specimen's shape and main token components with their mirror images: N×A."""
    count = len(weights)
    side = math.isqrt(weights.shape[1])
    weighted = deviations * weights[..., None].sqrt()
    axes = torch.linalg.eigh(weighted @ weighted.mT).eigenvectors[..., -_SYMMETRY_COMPONENTS:]
    components = deviations @ F.normalize(weighted.mT @ axes, dim=1)
    components = components / ((weights[..., None] * components.square()).sum((1, 2), keepdim=True).sqrt() + 1e-6)
    with_shape = F.pad(components, (0, 1), value=1)
    pictures = (with_shape * weights[..., None]).mT.reshape(count, -1, side, side)
    offsets = token_places(side * side) - centres[:, None]
    correlations = []
    # Opposite directions share an axis, so half of them are computed.
    for direction in _DIRECTIONS[: len(_DIRECTIONS) // 2]:
        places = centres[:, None] + 2 * (offsets @ direction)[..., None] * direction - offsets
        mirrored = F.grid_sample(pictures, places.reshape(count, side, side, 2), "bicubic", align_corners=False)
        correlations.append((mirrored * pictures).sum((1, 2, 3)) / pictures.square().sum((1, 2, 3)))
    return torch.stack(correlations, 1).repeat(1, 2)
