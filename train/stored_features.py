"""The features that a checkpoint keeps of its photos, so that it can be taught without them."""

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
class StoredFeatures:
    """A summary of the training photos' features, with those of the validation photos and of taught examples."""

    counts: Tensor
    """classes: how many views the training photos of each count for."""
    means: Tensor
    """classes×D"""
    spread: Tensor
    """D: each feature's standard deviation within a class."""
    correlation: Tensor
    """The upper triangle of D×D, in FP16. It is most of the size."""
    views_per_photo: int
    validation_features: Tensor
    """N×D, in FP16."""
    validation_labels: Tensor
    taught: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By a visit's uid or a photo's digest: its `label`, which may be `NOT_A_MOTH`, and its `features`, views×D."""
    photos: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By a training photo's digest: its `label`, its views' mean `features`, 1×D, and once calibrated its `unit`.

    Cross-validation subtracts them from the statistics. In FP16, that could leave a negative variance.
    """
    validation_weight: float = 1.0
    """For how many views each row of `validation_features` counts."""

    @classmethod
    def of(cls, statistics: ClassStatistics, views_per_photo: int, features: Tensor, labels: Tensor) -> StoredFeatures:
        """Summarize the training photos' statistics, and keep the validation photos' features N×D and labels N."""
        means, covariance = statistics.moments()
        spread = covariance.diagonal().clamp(min=1e-12).sqrt()
        correlation = covariance.div_(spread).div_(spread[:, None])
        return cls(
            counts=statistics.counts.float(),
            means=means,
            spread=spread,
            correlation=correlation.half()[_upper_triangle(len(spread))],
            views_per_photo=views_per_photo,
            validation_features=features.half(),
            validation_labels=labels,
        )

    def statistics(self, classes: int) -> ClassStatistics:
        """Rebuild the training photos' statistics, with room for more classes."""
        width = len(self.spread)
        known = len(self.counts)
        statistics = ClassStatistics(classes, width)
        statistics.counts[:known] = self.counts
        statistics.sums[:known] = self.counts[:, None] * self.means.double()
        upper = torch.zeros(width, width).masked_scatter_(_upper_triangle(width), self.correlation.float())
        correlation = upper + upper.triu(1).T
        # The products are the scatter within the classes, and that of their means.
        scale = self.spread * self.counts.sum().sqrt()
        statistics.products.copy_(correlation.mul_(scale).mul_(scale[:, None]))
        statistics.products.addmm_(statistics.sums[:known].T, self.means.double())
        return statistics

    def statistics_with_taught(self, classes: int) -> ClassStatistics:
        """Give the statistics of the training photos and of all that was taught."""
        statistics = self.statistics(classes)
        self.add_taught(statistics, self.taught.values())
        return statistics

    def add_taught(self, statistics: ClassStatistics, taught: Iterable[dict[str, Any]]) -> None:
        """Add taught examples to `statistics`. Each counts as a training photo does, however few views it has."""
        moths = [example for example in taught if example["label"] != NOT_A_MOTH]
        if not moths:
            return
        view_counts = torch.tensor([len(moth["features"]) for moth in moths])
        features = torch.cat([moth["features"] for moth in moths])
        labels = torch.tensor([moth["label"] for moth in moths]).repeat_interleave(view_counts)
        weights = (self.views_per_photo / view_counts).repeat_interleave(view_counts)
        statistics.add(features, labels, weights)

    def validation_rows(self) -> tuple[Tensor, Tensor, Tensor]:
        """Give the validation photos as a refit adds them to the statistics: features N×D, labels N and weights N."""
        weights = torch.full((len(self.validation_labels),), self.validation_weight)
        return self.validation_features.float(), self.validation_labels, weights

    def taught_by_class(self) -> dict[int, Tensor]:
        """Give the features N×D of each class's taught examples, and under `NOT_A_MOTH` those of the rest."""
        features = defaultdict(list)
        for one in self.taught.values():
            features[one["label"]].append(one["features"])
        return {label: torch.cat(own).float() for label, own in features.items()}


def _upper_triangle(side: int) -> Tensor:
    return torch.ones(side, side, dtype=torch.bool).triu_()
