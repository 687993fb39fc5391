"""How far a crop's features lie from every species that the model knows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats


@dataclass(frozen=True)
class Centres:
    projection: Floats
    """D×K. It maps features to a space in which each class has unit variance in every direction."""
    centres: Floats
    """classes×K"""

    def novelty(self, features: Floats, allowed: NDArray[np.bool_] | None = None) -> Floats:
        """Score N×D features: the higher, the less a crop looks like any allowed class.

        It is the distance to the nearest allowed class, divided by the square root of the distance to the second
        nearest of all. The division spares a poor picture of a known moth, which is far from every class.
        """
        return novelty_at(self.distances(features), allowed)

    def distances(self, features: Floats) -> Floats:
        """N×D to N×classes."""
        return self.distances_from(self.places(features))

    def places(self, features: Floats) -> Floats:
        """N×D to N×K."""
        # Not `@`: BLAS would wake threads that then spin against the engine's.
        return np.asarray(np.einsum("nd,dk->nk", features, self.projection))

    def distances_from(self, places: Floats) -> Floats:
        return np.stack([np.linalg.norm(self.centres - place, axis=1) for place in places])


def novelty_at(distances: Floats, allowed: NDArray[np.bool_] | None = None) -> Floats:
    """From N×classes distances to the centres."""
    nearest = (distances if allowed is None else distances[:, allowed]).min(1)
    return np.asarray(nearest / np.sqrt(np.partition(distances, 1)[:, 1] + 1e-12), np.float32)
