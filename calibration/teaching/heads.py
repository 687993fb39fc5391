"""A head for the old classes and the new: in closed form, or by fine-tuning the old one."""

from __future__ import annotations

import logging
import math
import time

import torch
import torch.nn.functional as F
from torch import Tensor

from pstn.train.fitting.discriminant import ClassStatistics, best_scale
from pstn.train.memory import Memory
from pstn.train.model.network import Head
from pstn.train.recipe import Recipe

logger = logging.getLogger(__name__)

_REHEARSED_PER_CLASS, _MOST_REHEARSED = 64, 8192
_STEPS, _PULL = 80, 1e-4
USUAL_ODDS = 5
"""How much a trap's usual species are favoured. More would harm a night of which half are other species."""


@torch.no_grad()
def closed_form_head(
    statistics: ClassStatistics, recipe: Recipe, memory: Memory, scale: float | None, usual: set[int]
) -> tuple[Head, float]:
    """Fit a head that leans toward the `usual` classes.

    Without a `scale`, take the one that suits the validation views, and return it.
    """
    head = Head(len(memory.spread), len(statistics.counts), recipe.dropout).eval()
    statistics.fit(head, recipe.probe_shrinkage)
    if scale is None:
        scale = best_scale(head(memory.validation_features.float()), memory.validation_labels, recipe.label_smoothing)
    head.linear.weight.mul_(scale)
    head.linear.bias[sorted(usual)] = math.log(USUAL_ODDS)
    return head, scale


def fine_tuned_head(old: Head, statistics: ClassStatistics, recipe: Recipe) -> Head:
    """Train the old head on features that are drawn from each class's mean and spread, so that it forgets none."""
    means, covariance = (moment.float() for moment in statistics.moments())
    (classes, width), began = means.shape, time.monotonic()
    covariance.diagonal().add_(0.01 * covariance.diagonal() + 1e-3 * covariance.diagonal().mean() + 1e-12)
    present = statistics.counts.nonzero()[:, 0]
    labels = present.repeat(max(2, min(_REHEARSED_PER_CLASS, _MOST_REHEARSED // len(present))))
    noise = torch.randn(len(labels), width, generator=torch.Generator().manual_seed(recipe.seed))
    features = means[labels] + noise @ torch.linalg.cholesky(covariance).T
    centre, spread = features.mean(0), features.std(0)
    with torch.no_grad():
        start = F.pad(old(features), (0, classes - old.linear.out_features))
    standard, change = (features - centre) / spread, torch.zeros(classes, width + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = start + F.linear(standard, change[:, :-1], change[:, -1])
        value = F.cross_entropy(logits, labels, label_smoothing=recipe.label_smoothing) + _PULL * change.square().sum()
        value.backward()
        return value

    prepared = time.monotonic()
    loss()
    seconds = prepared - began + 1.2 * _STEPS * (time.monotonic() - prepared)
    logger.info(
        "This model has no closed-form head, so its head is fine-tuned. That takes about %.0f s.", max(1, seconds)
    )
    optimizer.step(loss)
    head = Head(width, classes, recipe.dropout).eval()
    with torch.no_grad():
        slopes, added = change[:, :-1] / spread, (0, classes - old.linear.out_features)
        head.centre.copy_(old.centre)
        head.spread.copy_(old.spread)
        head.linear.weight.copy_(F.pad(old.linear.weight, (0, 0, *added)) + slopes * old.spread)
        head.linear.bias.copy_(F.pad(old.linear.bias, added) + change[:, -1] + slopes @ (old.centre - centre))
    return head
