"""What a checkpoint keeps of its photos, so that it can be taught without them. It is features, and no pixels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pstn.train.fitting.discriminant import ClassStatistics


@dataclass(frozen=True)
class Memory:
    counts: Tensor
    """classes: the training photos' views."""
    means: Tensor
    """classes×D"""
    spread: Tensor
    """D, within a class."""
    correlation: Tensor
    """The upper triangle of D×D, in FP16. It is most of the size."""
    views_per_photo: int
    validation_features: Tensor
    """N×D, in FP16."""
    validation_labels: Tensor
    calibration: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """The views that calibration was fitted on, by kind."""
    taught: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By a visit's uid or a photo's digest: its class, which is -1 for no moth, and its features."""

    @classmethod
    def of(cls, statistics: ClassStatistics, views_per_photo: int, features: Tensor, labels: Tensor) -> Memory:
        """From the training photos' statistics, and the validation photos' features N×D and labels N."""
        means, covariance = (moment.float() for moment in statistics.moments())
        spread = covariance.diagonal().clamp(min=1e-12).sqrt()
        correlation = covariance.div_(spread).div_(spread[:, None]).half()[_upper(len(spread))]
        return cls(statistics.counts.float(), means, spread, correlation, views_per_photo, features.half(), labels)

    def statistics(self, classes: int) -> ClassStatistics:
        """Give the training photos' statistics, with room for more classes."""
        statistics, known = ClassStatistics(classes, len(self.spread)), len(self.counts)
        upper = torch.zeros(statistics.products.shape).masked_scatter_(
            _upper(len(self.spread)), self.correlation.float()
        )
        scale = self.spread * self.counts.sum().sqrt()
        statistics.products.copy_((upper + upper.triu(1).T).mul_(scale).mul_(scale[:, None]))
        statistics.counts[:known], statistics.sums[:known] = self.counts, self.counts[:, None] * self.means.double()
        statistics.products.addmm_(statistics.sums[:known].T, self.means.double())
        return statistics


def _upper(side: int) -> Tensor:
    return torch.ones(side, side, dtype=torch.bool).triu_()
