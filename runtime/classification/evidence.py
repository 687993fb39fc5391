"""Pools what the classifier has said about one visit."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

import numpy as np

from pstn.runtime.classification.naming import FEATURE_SCORES, Reading

# Views of a sharp insect differ this much by chance. Beyond it, worth falls steeply.
_AS_SHARP = 0.8
_STEEPNESS = 6
_SUPERSEDING = 20
_LENGTHS = 5
_WHOLE = 0.5
"""Every flaw leaves a view this worth or less."""
_SUMMED = (*FEATURE_SCORES, "resolution", "masked_genera", "masked_families")


def focus_weight(sharpness: float, sharpest: float) -> float:
    """Give the share that blur leaves of a view's worth. Blur can make a model surer, and wrong."""
    if not (sharpness and sharpest):
        return 1.0
    return float(min(1.0, sharpness / (_AS_SHARP * sharpest)) ** _STEEPNESS)


@dataclass(frozen=True)
class Evidence:
    """The weighted sums of a visit's readings so far."""

    pooled: bytes = b""
    """The weighted sum of the probabilities, as float32."""
    novelty: float = 0.0
    """The weighted sum."""
    angle: float = 0.0
    """Of the latest view."""
    best_worth: float = 0.0
    sharpest: float = 0.0
    remoteness: float = 0.0
    otherness: float = 0.0
    strangeness: float = 0.0
    resolution: float = 0.0
    masked_genera: float = 0.0
    masked_families: float = 0.0
    """These six are weighted sums as well."""
    lengths: tuple[float, ...] = ()
    """In millimetres, from the latest views that could be measured."""

    def reading(self, month: int | None = None) -> Reading:
        """Give the weighted mean of the views."""
        pooled = np.frombuffer(self.pooled, "<f4")
        weight = float(pooled.sum())
        length = round(statistics.median(self.lengths), 1) if self.lengths else None
        return Reading(
            probabilities=np.asarray(pooled / weight, np.float32),
            angle=self.angle,
            novelty=self.novelty / weight,
            remoteness=self.remoteness / weight,
            otherness=self.otherness / weight,
            strangeness=self.strangeness / weight,
            resolution=self.resolution / weight,
            masked_genera=self.masked_genera / weight,
            masked_families=self.masked_families / weight,
            length_mm=length,
            is_whole=self.best_worth > _WHOLE,
            month=month,
        )

    def with_view(self, view: Reading, worth: float, sharpness: float) -> Evidence:
        """Add a view to the mean. A product would be too sure, since views of one moth are far from independent.

        A view that is far better than all before it replaces them.
        """
        sharpest = max(self.sharpest, sharpness)
        weight = max(1e-6, worth * focus_weight(sharpness, sharpest))
        kept = focus_weight(self.sharpest, sharpest)
        if weight >= _SUPERSEDING * kept * self.best_worth:
            kept = 0.0
        pooled = view.probabilities * weight
        if kept:
            pooled = pooled + kept * np.frombuffer(self.pooled, "<f4")
        sums = {name: kept * getattr(self, name) + weight * getattr(view, name) for name in _SUMMED}
        lengths = self.lengths if view.length_mm is None else (*self.lengths, view.length_mm)[-_LENGTHS:]
        return Evidence(
            pooled=pooled.astype("<f4").tobytes(),
            angle=view.angle,
            best_worth=max(kept * self.best_worth, weight),
            sharpest=sharpest,
            lengths=lengths,
            **sums,
        )
