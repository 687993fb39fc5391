"""A classifier held to the species of a region."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from pstn.runtime.arrays import Floats, Pixels, pose_angle
from pstn.runtime.batching import batched
from pstn.runtime.classifier import Classifier, Prediction, to_prediction


class Namer:
    def __init__(self, classifier: Classifier, species: tuple[str, ...] | None = None) -> None:
        self._classifier, self._classes = classifier, species or classifier.classes
        self._allowed = np.isin(classifier.classes, self._classes)

    def views(self, crops: Iterable[Pixels]) -> Iterator[tuple[Floats, float]]:
        """For each crop its probabilities, given that it is one of the species, and its angle."""
        for batch in batched(crops, self._classifier.max_batch):
            outputs = self._classifier.outputs(batch)
            # The floor leaves something to share out when the model is certain of a masked class.
            allowed = np.maximum(outputs["probabilities"][:, self._allowed], 1e-30)
            angles = pose_angle(outputs["pose"][:, 0]).tolist()
            yield from zip(allowed / allowed.sum(1, keepdims=True), angles, strict=True)

    def name(self, probabilities: Floats, angle: float) -> Prediction:
        return to_prediction(self._classes, probabilities, angle)
