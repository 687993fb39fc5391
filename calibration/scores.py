"""What a head makes of views: their logits, and their distances to each class's centre."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pstn.calibration.views import Views
from pstn.runtime.arrays import Floats
from pstn.runtime.bundle.early_stop import leads
from pstn.runtime.bundle.novelty import Centres, distance_scores
from pstn.train.evaluation.scoring import Answers
from pstn.train.model.network import Head


@dataclass(frozen=True)
class Scores:
    """N views, each answered by a head that has not learned its insect."""

    views: Views
    logits: Tensor
    """N×S×classes, with -inf for a class whose only photo was held out."""
    distances: Floats
    """N×classes, from each view's mean features."""
    first_distances: Floats
    """N×classes, from the features of each view's first sample."""

    @classmethod
    @torch.no_grad()
    def of(cls, views: Views, head: Head, centres: Centres) -> Scores:
        """Answer views with a head, and measure them against its centres."""
        distances = centres.distances(views.mean_features().numpy())
        first_distances = distances
        if views.samples > 1:
            first_distances = centres.distances(views.features[:, 0].float().numpy())
        logits = head(views.features.float())
        return cls(views=views, logits=logits, distances=distances, first_distances=first_distances)

    def select(self, rows: NDArray[np.bool_]) -> Scores:
        return Scores(
            views=self.views.select(rows),
            logits=self.logits[torch.from_numpy(rows)],
            distances=self.distances[rows],
            first_distances=self.first_distances[rows],
        )

    def without(self, classes: NDArray[np.bool_]) -> Scores:
        """Take the marked ones of N×classes out of each view's head."""
        infinity = np.float32(np.inf)
        return Scores(
            views=self.views,
            logits=self.logits.masked_fill(torch.tensor(classes)[:, None], -math.inf),
            distances=np.where(classes, infinity, self.distances),
            first_distances=np.where(classes, infinity, self.first_distances),
        )

    def first_leads(self) -> NDArray[np.float64]:
        """Give by how much each view's best logit leads its second best, in its first sample."""
        return leads(self.logits[:, 0].softmax(-1).numpy())

    def stopping_at(self, lead: float | None) -> Scores:
        """Answer as a node does: from the first sample alone, for the views in which that has the lead."""
        if lead is None:
            return self
        stops = self.first_leads() >= lead
        sample_weights = self.views.sample_weights.clone()
        sample_weights[torch.from_numpy(stops)] = torch.eye(self.views.samples)[0]
        return replace(
            self,
            views=replace(self.views, sample_weights=sample_weights),
            distances=np.where(stops[:, None], self.first_distances, self.distances),
        )

    def has_class(self) -> NDArray[np.bool_]:
        """Say for N×classes whether a view's head has the class."""
        return np.asarray(self.logits[:, 0].isfinite().numpy())

    def has_own_class(self) -> NDArray[np.bool_]:
        """Say for each view whether it shows a moth of a class that its head has."""
        has_own = self.has_class()[np.arange(len(self.views)), self.views.labels.numpy()]
        return np.asarray(has_own & ~self.views.is_not_moth())

    def answers(self) -> Answers:
        """Give what the graph would answer at a temperature of 1."""
        probabilities = torch.einsum("nsc,ns->nc", self.logits.softmax(-1), self.views.sample_weights)
        zeros = np.zeros(len(self.views), np.float32)
        return Answers(
            photos=np.unique(self.views.insects, return_inverse=True)[1],
            steps=zeros.astype(np.int64),
            labels=self.views.labels.numpy(),
            probabilities=probabilities.numpy(),
            angles=zeros,
            **distance_scores(self.distances),
            otherness=zeros,
            strangeness=zeros,
            resolution=self.views.resolution.numpy(),
            focus=self.views.focus.numpy(),
        )
