"""Where each class lies among the features, from which a crop's strangeness is measured."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from pstn.runtime.unknown import Centres
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.model.network import Head

_SHRINKAGE = 0.1


@torch.no_grad()
def fit_centres(head: Head, views: Iterable[tuple[Tensor, Tensor]]) -> Centres:
    """From batches of training features N×D and labels N.

    Distances are Mahalanobis's, along the head's own directions only. The other directions mostly tell one
    sheet, lamp or camera from another, and would make every crop from a trap a stranger.
    """
    directions = (head.linear.weight / head.spread).T.cpu()
    statistics = ClassStatistics(directions.shape[1], directions.shape[1])
    for features, labels in views:
        statistics.add(features @ directions, labels)
    means, covariance = statistics.moments()
    covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean() + 1e-12)
    whitening = torch.linalg.inv(torch.linalg.cholesky(covariance)).T
    return Centres((directions.double() @ whitening).float().numpy(), (means @ whitening).float().numpy())
