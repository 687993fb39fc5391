"""What a checkpoint keeps of its photos, so that it can be taught without them. It is features, and no pixels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pstn.train.fitting.discriminant import ClassStatistics

NOT_A_MOTH = -1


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
    taught: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By a visit's uid or a photo's digest: its class or `NOT_A_MOTH`, and its features."""
    photos: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By a training photo's digest: its class, its views' mean features, 1×D, and once calibrated its `unit`.

    Cross-validation subtracts them from the statistics. In FP16, that could leave a negative variance.
    """
    validation_weight: float = 1.0
    """For how many views each row of `validation_features` counts."""

    @classmethod
    def of(cls, statistics: ClassStatistics, views_per_photo: int, features: Tensor, labels: Tensor) -> Memory:
        """From the training photos' statistics, and the validation photos' features N×D and labels N."""
        means, covariance = statistics.moments()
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

    def statistics_with_lessons(self, classes: int) -> ClassStatistics:
        """Give the statistics of the training photos and of all that was taught."""
        statistics = self.statistics(classes)
        self.add_taught(statistics, self.taught.values())
        return statistics

    def add_taught(self, statistics: ClassStatistics, taught: Iterable[dict[str, Any]]) -> None:
        """Add values of `taught`. An insect counts as a training photo does, however few views of it were read."""
        if moths := [one for one in taught if one["label"] != NOT_A_MOTH]:
            counts = torch.tensor([len(one["features"]) for one in moths])
            labels = torch.tensor([one["label"] for one in moths]).repeat_interleave(counts)
            weights = (self.views_per_photo / counts).repeat_interleave(counts)
            statistics.add(torch.cat([one["features"] for one in moths]), labels, weights)

    def validation_rows(self) -> tuple[Tensor, Tensor, Tensor]:
        """Give the validation photos as a refit adds them to the statistics: features N×D, labels N and weights N."""
        weights = torch.full((len(self.validation_labels),), self.validation_weight)
        return self.validation_features.float(), self.validation_labels, weights

    def taught_by_class(self) -> dict[int, Tensor]:
        """Give the features N×D of each class's lessons, and under `NOT_A_MOTH` those of the rest."""
        features = defaultdict(list)
        for one in self.taught.values():
            features[one["label"]].append(one["features"])
        return {label: torch.cat(own).float() for label, own in features.items()}


def _upper(side: int) -> Tensor:
    return torch.ones(side, side, dtype=torch.bool).triu_()
