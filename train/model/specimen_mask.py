"""Telling a specimen's tokens from its background's, with one line through token space that needs no labels.

In most photos the middle is specimen and the rim is not. What those middles have in common, and their rims lack, then
finds a moth wherever it sits and whatever it sits on.
"""

from __future__ import annotations

import torch
from torch import Tensor

from pstn.train.geometry import square_grid

STEEPNESS = 10.0
"""The factor from a score, which is about -0.5 for background and 0.5 for specimen, to the logit of a mask."""
_MIDDLE_SPREAD = 0.25
_RIM = 0.9
"""The distance from a view's centre at which its rim begins."""
_SHRINKAGE = 0.1
_ROUNDS = 3
_EDGE_WIDTH = 0.1
"""How far from a token its neighbours count, where a view spans ±1."""
_SURE = 0.2
"""The score at which a token counts half in `body_weights`."""


def fit_specimen_line(tokens: Tensor) -> Tensor:
    """Fit the line on the tokens of N square views, N×K×C. Return C weights and then the bias."""
    rows = tokens.flatten(0, 1).float()
    covariance = rows.T.cov(correction=0)
    covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean() + 1e-8)
    scores = _scores_by_own_rim(tokens.float()).flatten()
    for _ in range(_ROUNDS):
        mask = (STEEPNESS * scores).sigmoid()
        specimen = _weighted_mean(rows, mask)
        background = _weighted_mean(rows, 1 - mask)
        weight = torch.linalg.solve(covariance, specimen - background)
        weight = weight / (weight @ (specimen - background) + 1e-6)
        bias = -weight @ (specimen + background) / 2
        scores = rows @ weight + bias
    return torch.cat([weight, bias[None]])


def token_places(count: int) -> Tensor:
    """Return x and y, from -1 to 1, of each of the K tokens of a square grid: K×2."""
    return square_grid(round(count**0.5))[:2].flatten(1).T


def neighbourhood(places: Tensor) -> Tensor:
    """Return K×K weights that average each token's neighbours. Beyond the given places, K×2, lies background."""
    weights = (-torch.cdist(places, places).square() / (2 * _EDGE_WIDTH**2)).exp()
    return weights / weights.sum(0).max()


def body_weights(scores: Tensor, neighbours: Tensor) -> Tensor:
    """Weigh tokens, from their scores …×K, by how surely they show nothing but the specimen.

    A token on the outline is half background, and would tell one photographer from another.
    """
    mask = (STEEPNESS * (scores - _SURE)).sigmoid()
    around = mask @ neighbours
    return mask * around * around * around


def _scores_by_own_rim(tokens: Tensor) -> Tensor:
    """Place each token on the line from its own view's rim to its middle: N×K×C to N×K."""
    distances = token_places(tokens.shape[1]).norm(dim=1).to(tokens.device)
    middle_weights = (-distances.square() / (2 * _MIDDLE_SPREAD**2)).softmax(0)
    is_rim = distances >= min(_RIM, float(distances.max()))
    middle = _weighted_mean(tokens, middle_weights)
    rim = _weighted_mean(tokens, is_rim.float())
    direction = middle - rim
    along = torch.einsum("nkc,nc->nk", tokens - (middle + rim)[:, None] / 2, direction)
    return along / (direction.square().sum(1, keepdim=True) + 1e-6)


def _weighted_mean(tokens: Tensor, weights: Tensor) -> Tensor:
    """Average …×K×C with K weights."""
    return weights @ tokens / (weights.sum() + 1e-6)
