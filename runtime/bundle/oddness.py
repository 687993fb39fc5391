"""How far a crop's features lie from those of moths as a whole, whatever the species."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pstn.runtime.arrays import Floats


@dataclass(frozen=True)
class Moths:
    """The spread of moths over the last K features. They are the deepest, and say what kind of thing it is."""

    mean: Floats
    """K"""
    whitening: Floats
    """K×K. It maps the features less their mean to a space in which moths lie within the unit ball."""
    toward_others: Floats
    """K. Its product with a place in that space is 1 halfway to the crops that were given as no moths, if any."""

    def places(self, features: Floats) -> Floats:
        """N×D to N×K."""
        # Not `@`: BLAS would wake threads that then spin against the engine's.
        return np.asarray(np.einsum("nd,dk->nk", features[:, -len(self.mean) :] - self.mean, self.whitening))

    def oddness(self, features: Floats) -> Floats:
        """Score N×D features. Above 1, a crop is not a moth."""
        places = self.places(features)
        return np.asarray(np.maximum(np.linalg.norm(places, axis=1), (places * self.toward_others).sum(1)), np.float32)
