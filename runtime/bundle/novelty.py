"""How far a crop's features lie from every species that the model knows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Outputs


@dataclass(frozen=True)
class Centres:
    """Each class's mean features, in a space where a distance is the Mahalanobis distance."""

    projection: Floats
    """D×K. Maps features to a space in which each class has unit variance in every direction."""
    centres: Floats
    """classes×K"""

    def distances(self, features: Floats) -> Floats:
        """Measure N×D features against each centre, giving N×classes."""
        return self.distances_from(self.places(features))

    def places(self, features: Floats) -> Floats:
        """Project N×D features to N×K."""
        # Not `@`: BLAS would wake threads that then spin against the engine's.
        return np.asarray(np.einsum("nd,dk->nk", features, self.projection))

    def distances_from(self, places: Floats) -> Floats:
        """Measure N×K projected features against each centre, giving N×classes."""
        return np.stack([np.linalg.norm(self.centres - place, axis=1) for place in places])


def distance_scores(distances: Floats, allowed: NDArray[np.bool_] | None = None) -> Outputs:
    """Score N×classes distances to the centres: the higher, the less a crop looks like any allowed class.

    `remoteness` is the log of the distance to the nearest allowed class. `novelty` is that distance over the root of
    the distance to the second nearest of all, which spares a poor picture: that is far from every class.
    """
    to_allowed = distances if allowed is None else distances[:, allowed]
    nearest = to_allowed.min(1)
    second = np.partition(distances, 1)[:, 1]
    second = np.where(np.isfinite(second), second, nearest)  # Calibration may leave one class alone.
    return {
        "novelty": np.asarray(nearest / np.sqrt(second + 1e-12), np.float32),
        "remoteness": np.asarray(np.log(nearest + 1e-6), np.float32),
    }
