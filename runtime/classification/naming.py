"""From a graph's outputs to a name, or to "unknown"."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pstn.runtime.arrays import Floats, Outputs, pose_angle
from pstn.runtime.bundle.bundle import Bundle

CANDIDATES = 5


@dataclass(frozen=True)
class Candidate:
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    label: str | None
    """The species, or None for unknown."""
    confidence: float
    top: tuple[Candidate, ...]
    """The best candidates, best first."""
    angle: float
    """Degrees counter-clockwise by which the specimen is turned from its canonical pose."""

    def __str__(self) -> str:
        """The confidence is the first candidate's, and beside "unknown" it would read as that of being unknown."""
        return "unknown" if self.label is None else f"{self.label} {self.confidence:.0%}"


class Reading(NamedTuple):
    """What the model says of one crop, or of a visit."""

    probabilities: Floats
    """Given that it is one of the allowed species."""
    angle: float
    novelty: float


class Namer:
    def __init__(self, bundle: Bundle, species: tuple[str, ...] | None = None) -> None:
        self._classes = species or bundle.manifest.classes
        self._allowed = np.isin(bundle.manifest.classes, self._classes)
        self._centres, self._threshold = bundle.centres(), bundle.manifest.calibration.unknown_threshold

    def readings(self, outputs: Outputs) -> list[Reading]:
        # The floor leaves something to share out when the model is certain of a masked class.
        allowed = np.maximum(outputs["probabilities"][:, self._allowed], 1e-30)
        angles, novelty = pose_angle(outputs["pose"][:, 0]), np.zeros(len(allowed), np.float32)
        if self._centres:
            novelty = self._centres.novelty(outputs["features"], self._allowed)
        return list(map(Reading, allowed / allowed.sum(1, keepdims=True), angles.tolist(), novelty.tolist()))

    def name(self, reading: Reading) -> Prediction:
        best = np.argsort(-reading.probabilities, kind="stable")[:CANDIDATES]
        top = tuple(Candidate(self._classes[index], float(reading.probabilities[index])) for index in best)
        is_unknown = self._threshold is not None and reading.novelty > self._threshold
        return Prediction(None if is_unknown else top[0].label, top[0].probability, top, reading.angle)
