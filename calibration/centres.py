"""Where each class lies among the features, from which a crop's novelty is measured."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from pstn.runtime.bundle.novelty import Centres
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.model.network import Head

_SHRINKAGE = 0.1
_FAR = 1e4
_LEAST_VARIANCE = 0.02
"""The floor in any direction, as a share of the single features' variances."""
_FEWEST_DIRECTIONS = 64
_MOST_DIRECTIONS = 256


@torch.no_grad()
def fit_centres(head: Head, views: Iterable[tuple[Tensor, Tensor]]) -> Centres:
    """Fit the centres from batches of training features N×D and labels N.

    Distances are Mahalanobis's, along the head's own directions only. The other directions mostly tell one
    sheet, lamp or camera from another, and would make every crop from a trap a stranger.
    """
    directions = _directions(head)
    statistics = ClassStatistics(head.linear.out_features, directions.shape[1])
    for features, labels in views:
        statistics.add(features @ directions, labels)
    means, covariance = statistics.moments()
    return _whitened(directions, means, covariance)


@torch.no_grad()
def centres_from(head: Head, statistics: ClassStatistics) -> Centres:
    """Fit the centres from the statistics of all D features. A class without views is put out of reach."""
    means, covariance = statistics.moments()
    directions = _directions(head)
    # With fewer views than features, the head's directions are those in which the views happen not to vary.
    # What is left there is the rounding of the stored statistics, which this floor outweighs.
    covariance.diagonal().mul_(1 + _LEAST_VARIANCE)
    centres = _whitened(directions, means @ directions, directions.T @ covariance @ directions)
    centres.centres[(statistics.counts == 0).numpy()] = _FAR
    return centres


def _directions(head: Head) -> Tensor:
    """Return the D×K directions along which distances are measured."""
    return (_enough_directions(head.linear.weight.cpu()) / head.spread.cpu()).T


def _whitened(directions: Tensor, means: Tensor, covariance: Tensor) -> Centres:
    """Rescale D×K directions, and the classes×K means along them, to unit variance within a class."""
    variances, axes = torch.linalg.eigh(covariance.double())
    variances = variances.clamp(min=0)
    whitening = axes / (variances + _SHRINKAGE * variances.mean() + 1e-12).sqrt()
    projection = directions.double() @ whitening
    centres = means.double() @ whitening
    return Centres(projection=projection.float().numpy(), centres=centres.float().numpy())


def _enough_directions(weight: Tensor) -> Tensor:
    """Reduce a head's classes×D weights to their main directions, or add random ones, giving K×D.

    Along a few directions bare sheet may fall on a class. Along all, the cost grows as classes².
    """
    if len(weight) > _MOST_DIRECTIONS:
        main_mixtures = torch.linalg.eigh(weight @ weight.T).eigenvectors[:, -_MOST_DIRECTIONS:]
        return main_mixtures.T @ weight  # type: ignore[no-any-return]
    shape = (max(0, _FEWEST_DIRECTIONS - len(weight)), weight.shape[1])
    random_directions = weight.std() * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return torch.cat([weight, random_directions])
