"""Fits the head in closed form, by shrinkage linear discriminant analysis."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pstn.train.model.network import Head

_ROWS_AT_ONCE = 1024
_LEAST_SHRINKAGE = 1e-3
"""Less would be lost in the rounding of FP32."""


class ClassStatistics(nn.Module):
    """Running sums over labelled features, so that memory does not grow with the number of views."""

    counts: Tensor
    """classes"""
    sums: Tensor
    """classes×D"""
    products: Tensor
    """D×D: the sum of each view's outer product with itself."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(classes, dtype=torch.float64))
        self.register_buffer("sums", torch.zeros(classes, width, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(width, width, dtype=torch.float64))

    def add(self, features: Tensor, labels: Tensor, weights: Tensor | None = None) -> None:
        """Add features N×D with labels N. `weights`, N, says for how many views each row counts."""
        if weights is None:
            weights = torch.ones(len(labels))
        features = features.double()
        weighted = features * weights[:, None]
        self.counts.index_add_(0, labels, weights.double())
        self.sums.index_add_(0, labels, weighted)
        self.products.addmm_(weighted.T, features)

    @contextmanager
    def including(self, features: Tensor, labels: Tensor, weights: Tensor) -> Iterator[None]:
        """Add rows for the length of a block. A copy of the sums would take D×D more memory."""
        self.add(features, labels, weights)
        try:
            yield
        finally:
            self.add(features, labels, -weights)

    def means(self) -> Tensor:
        """Return each class's mean, classes×D."""
        return self.sums / self.counts.clamp(min=1e-6)[:, None]

    def moments(self) -> tuple[Tensor, Tensor]:
        """Return the means, classes×D, and the covariance within a class, D×D, both in FP32.

        The covariance is a small difference of large sums, so it is formed in FP64, a few rows at a time.
        """
        means = self.means()
        covariance = torch.empty(self.products.shape)
        for start in range(0, len(covariance), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            scatter = torch.addmm(self.products[rows], self.sums[:, rows].T, means, alpha=-1)
            covariance[rows] = scatter / self.counts.sum()
        return means.float(), covariance

    def standardization(self, covariance: Tensor) -> tuple[Tensor, Tensor]:
        """Return each feature's mean and its spread within a class, both D, given the covariance from `moments`."""
        # The floor keeps a dead feature from being magnified.
        spread = (covariance.diagonal() + 1e-3 * covariance.diagonal().mean() + 1e-12).sqrt()
        return (self.sums.sum(0) / self.counts.sum()).float(), spread

    def fit(self, head: Head, shrinkage: float, scale: float = 1.0) -> None:
        """Set the head to the discriminant, with the covariance shrunk toward its diagonal, times `scale`.

        Classes compete by the direction of their means, and not by distance. The mean of a few photos is longer
        than the true one, by more for some classes than for others.
        """
        means, covariance = self.moments()
        centre, spread = self.standardization(covariance)
        has_views = self.counts[:, None] > 0
        means = torch.where(has_views, (means - centre) / spread, 0)
        covariance.mul_((1 - shrinkage) / spread).div_(spread[:, None])
        covariance.diagonal().add_(max(shrinkage, _LEAST_SHRINKAGE))
        weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance)).T
        lengths = (weight * means).sum(1, keepdim=True).clamp(min=1e-12).sqrt()
        with torch.no_grad():
            head.centre.copy_(centre)
            head.spread.copy_(spread)
            set_weight(head, scale * weight / lengths)
            head.linear.bias.zero_()


@torch.no_grad()
def set_weight(head: Head, weight: Tensor) -> None:
    """Give a head weights, classes×D, rounded so that a checkpoint can hold them in FP16."""
    head.linear.weight.copy_(weight.half())


def best_scale(logits: Tensor, labels: Tensor, smoothing: float) -> float:
    """Find the factor on logits N×classes that gives the least loss. They should be of photos that were held out."""
    # Without some smoothing, photos that are all named rightly would ask for certainty.
    smoothing = max(smoothing, 1 / len(labels))
    scales: list[float] = torch.logspace(-3, 1, 81).tolist()
    return min(scales, key=lambda scale: float(F.cross_entropy(scale * logits, labels, label_smoothing=smoothing)))
