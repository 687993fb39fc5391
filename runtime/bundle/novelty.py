"""How far a crop's features lie from every species that the model knows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats


@dataclass(frozen=True)
class Centres:
    projection: Floats
    """D×K, to where each class is a ball of unit spread."""
    centres: Floats
    """classes×K"""

    def novelty(self, features: Floats, allowed: NDArray[np.bool_] | None = None) -> Floats:
        """N×D to N: the distance to the nearest allowed class, over the root of that to the second nearest of all.

        A poor picture of a known moth is far from every class, while a stranger is about as near to several.
        """
        # Not `@`: BLAS would wake threads that then spin against the engine's.
        places = np.einsum("nd,dk->nk", features, self.projection)
        distances = np.stack([np.linalg.norm(self.centres - place, axis=1) for place in places])
        nearest = (distances if allowed is None else distances[:, allowed]).min(1)
        return np.asarray(nearest / np.sqrt(np.partition(distances, 1)[:, 1] + 1e-12), np.float32)
