"""Fitting the head in closed form: shrinkage linear discriminant analysis."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pstn.train.model.network import Head


class ClassStatistics(nn.Module):
    """Running sums over labelled features, so that memory does not grow with the number of views."""

    counts: Tensor
    sums: Tensor
    products: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        for name, shape in {"counts": (classes,), "sums": (classes, width), "products": (width, width)}.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def add(self, features: Tensor, labels: Tensor, weights: Tensor | None = None) -> None:
        """N×D and N, and for how many views each row counts."""
        features, weights = features.double(), torch.ones(len(labels)) if weights is None else weights
        self.counts.index_add_(0, labels, weights.double())
        self.sums.index_add_(0, labels, weighted := features * weights[:, None])
        self.products.addmm_(weighted.T, features)

    def moments(self) -> tuple[Tensor, Tensor]:
        """The means, classes×D, and the covariance within a class, D×D."""
        means = self.sums / self.counts.clamp(min=1e-6)[:, None]
        return means, torch.addmm(self.products, self.sums.T, means, alpha=-1).div_(self.counts.sum())

    def fit(self, head: Head, shrinkage: float, scale: float = 1.0) -> None:
        """Set the head to the discriminant, with the covariance shrunk toward its diagonal, times `scale`.

        Classes compete by the direction of their means, and not by distance. The mean of a few photos is longer
        than the true one, by more for some classes than for others.
        """
        means, covariance = self.moments()
        # The floor keeps a dead feature from being magnified.
        spread = (covariance.diagonal() + 1e-3 * covariance.diagonal().mean() + 1e-12).sqrt()
        centre = self.sums.sum(0) / self.counts.sum()
        means = (means - centre) / spread * (self.counts > 0)[:, None]
        covariance.mul_((1 - shrinkage) / spread).div_(spread[:, None])
        covariance.diagonal().add_(shrinkage)
        weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance)).T
        lengths = (weight * means).sum(1, keepdim=True).clamp(min=1e-12).sqrt()
        with torch.no_grad():
            head.centre.copy_(centre)
            head.spread.copy_(spread)
            head.linear.weight.copy_(scale * weight / lengths)
            head.linear.bias.zero_()


def best_scale(logits: Tensor, labels: Tensor, smoothing: float) -> float:
    """The factor that suits a discriminant's logits to photos that it has not seen."""
    # Without some smoothing, photos that are all named rightly would ask for certainty.
    smoothing = max(smoothing, 1 / len(labels))
    scales: list[float] = torch.logspace(-3, 1, 81).tolist()
    return min(scales, key=lambda scale: float(F.cross_entropy(scale * logits, labels, label_smoothing=smoothing)))
