"""What a head makes of views: their logits, and their distances to each class's centre."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pstn.calibration.views import Views
from pstn.runtime.arrays import Floats
from pstn.runtime.bundle.novelty import Centres, novelty_at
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
        return cls(views, head(views.features.float()), centres.distances(views.mean_features().numpy()))

    def select(self, rows: NDArray[np.bool_]) -> Scores:
        return Scores(self.views.select(rows), self.logits[torch.from_numpy(rows)], self.distances[rows])

    def has_own_class(self) -> NDArray[np.bool_]:
        """Say for each view whether it shows a moth of a class that its head has."""
        own_logits = self.logits[torch.arange(len(self.views)), 0, self.views.labels]
        return np.asarray(own_logits.isfinite().numpy() & ~self.views.is_kind("not_moths"))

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
            novelty=novelty_at(self.distances),
            oddness=zeros,
            resolution=self.views.resolution.numpy(),
            focus=self.views.focus.numpy(),
        )
