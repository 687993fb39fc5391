"""Pooling what the classifier has said about one visit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pstn.runtime.classification.naming import Reading
from pstn.runtime.detection.base import Box

_EDGE = 0.002
_WEIGHT_WHEN_CUT = 0.2


@dataclass(frozen=True)
class Evidence:
    pooled: bytes = b""
    """The weighted sum of the probabilities, as float32."""
    best_quality: float = -1.0
    angle: float = 0.0
    picture: bytes = b""
    """As it was when last classified."""
    strangeness: float = 0.0
    """The weighted sum."""
    is_provisional: bool = False
    """Taken from a faulty frame, and to be replaced at the first sound one."""

    def reading(self) -> Reading:
        pooled = np.frombuffer(self.pooled, "<f4")
        weight = float(pooled.sum())
        return Reading(np.asarray(pooled / weight, np.float32), self.angle, self.strangeness / weight)

    def with_view(self, view: Reading, box: Box, picture: bytes) -> Evidence:
        """A mean rather than a product, since views of one resting moth are far from independent."""
        is_cut = min(box.x, box.y, 1 - box.x - box.width, 1 - box.y - box.height) < _EDGE
        weight = _WEIGHT_WHEN_CUT if is_cut else 1.0
        weighted = view.probabilities * weight
        pooled = weighted + np.frombuffer(self.pooled, "<f4") if self.pooled else weighted
        quality, strangeness = (
            max(self.best_quality, float(weighted.max())),
            self.strangeness + weight * view.novelty,
        )
        return Evidence(pooled.astype("<f4").tobytes(), quality, view.angle, picture, strangeness)
