"""Measures how a crop's features differ from those of moths as a whole, whatever the species."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from pstn.runtime.arrays import Floats, Outputs


@dataclass(frozen=True)
class OutlierModel:
    """The spread of moths over the last K features. They are the deepest, and say what kind of thing it is."""

    mean: Floats
    """K"""
    whitening: Floats
    """K×K. Maps the features less their mean to a space in which moths spread equally in every direction."""
    toward_others: Floats
    """K. The direction, in that space, of the things that are no moths."""
    distance_weight: Floats = field(default_factory=lambda: np.ones((), np.float32))
    """How much a distance in any direction counts as `otherness`. It is 1 in bundles up to format 4."""

    def places(self, features: Floats) -> Floats:
        """Whiten the last K of N×D features, giving N×K."""
        deviations = features[:, -len(self.mean) :] - self.mean
        # Not `@`: BLAS would wake threads that then spin against the engine's.
        return np.asarray(np.einsum("nd,dk->nk", deviations, self.whitening))

    def scores(self, features: Floats) -> Outputs:
        """Score N×D features. Both scores are positive.

        `strangeness` is the distance from moths in any direction, and `otherness` the part of it that leads to other
        things. A micro-moth may have much of the first, and has little of the second.
        """
        places = self.places(features)
        strangeness = np.linalg.norm(places, axis=1)
        otherness = np.maximum(self.distance_weight * strangeness, (places * self.toward_others).sum(1))
        return {"strangeness": strangeness.astype(np.float32), "otherness": otherness.astype(np.float32)}
