"""Lowering the confidence in a crop that has few pixels, or is out of focus."""

from __future__ import annotations

import msgspec
import numpy as np

from pstn.runtime.arrays import Floats


class Softening(msgspec.Struct, frozen=True):
    """A temperature for each crop, which is 1 for a picture as good as the photos and rises from there."""

    per_resolution: float = 0.0
    per_focus: float = 0.0
    sharp: float = 0.0
    """The focus from which a crop counts as sharp."""

    def applied(self, probabilities: Floats, resolution: Floats, focus: Floats) -> Floats:
        """N×classes, N and N to N×classes."""
        temperatures = 1 - self.per_resolution * resolution + self.per_focus * np.maximum(0, self.sharp - focus)
        softened = probabilities ** (1 / temperatures[:, None])
        return np.asarray(softened / softened.sum(1, keepdims=True), np.float32)
