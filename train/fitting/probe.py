"""Starting the head in closed form: shrinkage linear discriminant analysis on the backbone's features."""

from __future__ import annotations

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.photos import Photos
from pstn.train.fitting.jitter import training_pass
from pstn.train.fitting.precision import mixed_precision
from pstn.train.model.network import Head, Model


class ClassStatistics:
    """Running sums over labelled features, so that memory does not grow with the number of views."""

    def __init__(self, classes: int, width: int) -> None:
        self.counts = torch.zeros(classes, dtype=torch.float64)
        self.sums = torch.zeros(classes, width, dtype=torch.float64)
        self.products = torch.zeros(width, width, dtype=torch.float64)

    def add(self, features: Tensor, labels: Tensor) -> None:
        """N×D and N."""
        features = features.double()
        self.counts += torch.bincount(labels, minlength=len(self.counts))
        self.sums.index_add_(0, labels, features)
        self.products.addmm_(features.T, features)

    def fit(self, head: Head, shrinkage: float) -> None:
        """Set the head to the discriminant, with the covariance shrunk toward its diagonal."""
        total = self.counts.sum()
        means = self.sums / self.counts.clamp(min=1)[:, None]
        covariance = (self.products - self.sums.T @ means) / total
        # The floor keeps a dead feature from being magnified.
        spread = (covariance.diagonal() + 1e-3 * covariance.diagonal().mean() + 1e-12).sqrt()
        centre = self.sums.sum(0) / total
        means = (means - centre) / spread
        covariance *= (1 - shrinkage) / spread.outer(spread)
        covariance.diagonal().add_(shrinkage)
        weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance)).T
        with torch.no_grad():
            head.centre.copy_(centre)
            head.spread.copy_(spread)
            head.linear.weight.copy_(weight)
            head.linear.bias.copy_(-(weight * means).sum(1) / 2)


def fit_probe(model: Model, training: Photos, validation: Photos) -> None:
    recipe = model.recipe
    if not recipe.probe_views:
        return
    statistics = ClassStatistics(model.head.linear.out_features, model.backbone.width)
    for features, labels in _features(model, training, recipe.probe_views, "Probe"):
        statistics.add(features, labels)
    statistics.fit(model.head, recipe.probe_shrinkage)
    held_out, held_out_labels = zip(*_features(model, validation, 1, "Probe's scale"), strict=True)
    _soften(model.head, torch.cat(held_out), torch.cat(held_out_labels), recipe.label_smoothing)


@torch.no_grad()
def _features(model: Model, photos: Photos, passes: int, title: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Features N×D and labels N of random views, as the head will meet them in training."""
    recipe, device = model.recipe, model.grid.device
    order = list(range(len(photos))) * passes
    batches = DataLoader(TrainingViews(photos, recipe), recipe.views_at_once, sampler=order)
    for batch in tqdm(batches, title, mininterval=1):
        with mixed_precision(device):
            trace = training_pass(model, batch.pixels.to(device), 1)
        yield trace.view_features.cpu(), batch.label


@torch.no_grad()
def _soften(head: Head, features: Tensor, labels: Tensor, smoothing: float) -> None:
    """A discriminant's logits run into the thousands. Scale them to suit photos that it has not seen."""
    logits = head(features.to(head.centre.device)).cpu()
    scales = torch.logspace(-4, 0, 81)
    losses = torch.stack([F.cross_entropy(scale * logits, labels, label_smoothing=smoothing) for scale in scales])
    best = float(scales[losses.argmin()])
    head.linear.weight.mul_(best)
    head.linear.bias.mul_(best)
