"""Fine-tunes a head that has no closed form, for the old classes and the new."""

from __future__ import annotations

import logging
import time

import torch
import torch.nn.functional as F
from torch import Tensor

from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.model.network import Head
from pstn.train.recipe import Recipe

logger = logging.getLogger(__name__)

_SAMPLES_PER_CLASS = 64
_MOST_SAMPLES = 8192
_STEPS = 80
_LOSSES_PER_STEP = 1.2
"""The line search computes the loss about so often."""
_WEIGHT_DECAY = 1e-4
"""On the change from the old head."""


def fine_tuned_head(old: Head, statistics: ClassStatistics, recipe: Recipe) -> Head:
    """Train the old head on features that are drawn from each class's mean and spread, so that it forgets none."""
    began = time.monotonic()
    features, labels = _sample_features(statistics, recipe.seed)
    classes, width = statistics.sums.shape
    new_classes = classes - old.linear.out_features
    centre = features.mean(0)
    spread = features.std(0)
    standardized = (features - centre) / spread
    with torch.no_grad():
        old_logits = F.pad(old(features), (0, new_classes))
    # What is learned is added to the old logits. The last column is the bias.
    change = torch.zeros(classes, width + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=_STEPS, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = old_logits + F.linear(standardized, change[:, :-1], change[:, -1])
        loss = F.cross_entropy(logits, labels, label_smoothing=recipe.label_smoothing)
        loss = loss + _WEIGHT_DECAY * change.square().sum()
        loss.backward()
        return loss

    prepared = time.monotonic()
    compute_loss()
    seconds_per_loss = time.monotonic() - prepared
    seconds = prepared - began + _LOSSES_PER_STEP * _STEPS * seconds_per_loss
    logger.info(
        "This model has no closed-form head, so its head is fine-tuned. That takes about %.0f s.", max(1, seconds)
    )
    optimizer.step(compute_loss)

    head = Head(width, classes, recipe.dropout).eval()
    with torch.no_grad():
        slopes = change[:, :-1] / spread
        old_weight = F.pad(old.linear.weight, (0, 0, 0, new_classes))
        old_bias = F.pad(old.linear.bias, (0, new_classes))
        head.centre.copy_(old.centre)
        head.spread.copy_(old.spread)
        head.linear.weight.copy_(old_weight + slopes * old.spread)
        head.linear.bias.copy_(old_bias + change[:, -1] + slopes @ (old.centre - centre))
    return head


def _sample_features(statistics: ClassStatistics, seed: int) -> tuple[Tensor, Tensor]:
    """Draw features N×D with their labels N, equally many from the Gaussian of each class that has photos."""
    means, covariance = statistics.moments()
    variances = covariance.diagonal()
    # A little more variance keeps the covariance positive definite.
    variances.add_(0.01 * variances + 1e-3 * variances.mean() + 1e-12)
    present = statistics.counts.nonzero()[:, 0]
    per_class = max(2, min(_SAMPLES_PER_CLASS, _MOST_SAMPLES // len(present)))
    labels = present.repeat(per_class)
    noise = torch.randn(len(labels), len(covariance), generator=torch.Generator().manual_seed(seed))
    return means[labels] + noise @ torch.linalg.cholesky(covariance).T, labels
