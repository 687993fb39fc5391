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
from pstn.runtime.bundle.novelty import Centres, distance_scores
from pstn.train.evaluation.scoring import Answers
from pstn.train.model.network import Head


@dataclass(frozen=True)
class Scores:
    """N views, each answered by a head that has not learned its insect."""

    views: Views
    logits: Tensor
    """N×S×classes. It is -inf for a class whose only photo was held out."""
    distances: Floats
    """N×classes"""

    @classmethod
    @torch.no_grad()
    def of(cls, views: Views, head: Head, centres: Centres) -> Scores:
        distances = centres.distances(views.mean_features().numpy())
        return cls(views, head(views.features.float()), distances)

    def select(self, rows: NDArray[np.bool_]) -> Scores:
        logits = self.logits[torch.from_numpy(rows)]
        return Scores(self.views.select(rows), logits, self.distances[rows])

    def without(self, classes: NDArray[np.bool_]) -> Scores:
        """Take the marked ones of N×classes out of each view's head."""
        logits = self.logits.masked_fill(torch.tensor(classes)[:, None], -math.inf)
        return replace(self, logits=logits, distances=np.where(classes, np.float32(np.inf), self.distances))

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
