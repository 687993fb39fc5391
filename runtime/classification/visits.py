"""Naming a night's open visits from the looks that the tracker asks for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.classification.kept_crops import KeptCrop, as_jpeg, evidence_from
from pstn.runtime.classification.naming import Prediction, Reading
from pstn.runtime.detection.silhouette import Ruler
from pstn.runtime.tracking.tracker import Tracked


class VisitNamer:
    def __init__(
        self,
        classifier: Classifier,
        evidence: dict[int, Evidence],
        stored_crops: Callable[[int], list[KeptCrop]] | None = None,
        ruler: Ruler | None = None,
    ) -> None:
        """With `stored_crops`, crops are made to be kept, and a visit without evidence starts from those it has."""
        self._ruler = ruler
        self._classifier, self.evidence, self._stored_crops = classifier, evidence, stored_crops

    def name(
        self, tracked: Tracked, cut: Sequence[Pixels], readings: Sequence[Reading], still_open: Collection[int]
    ) -> tuple[dict[int, Prediction], dict[int, KeptCrop]]:
        """Return the name of each visit in a frame, and what to keep of each look. Each has a crop and a reading."""
        visits = [visit for visit in tracked.visits if visit is not None]
        evidence = {visit: found for visit, found in self.evidence.items() if visit in still_open}
        for visit in set(visits) - set(evidence):
            evidence[visit], _ = evidence_from(
                self._stored_crops(visit) if self._stored_crops else [], self._classifier
            )
        crops = {}
        for (visit, look), crop, reading in zip(tracked.looks.items(), cut, readings, strict=True):
            # Only an insect that is whole and alone, in a sound frame, is measured.
            ruler = self._ruler if look.worth >= 1 else None
            length = ruler.measure(crop, tracked.facts.size[0], look.box, reading.angle) if ruler else None
            evidence[visit] = evidence[visit].with_view(reading._replace(length_mm=length), look.worth, look.sharpness)
            if self._stored_crops:
                jpeg = as_jpeg(crop, self._classifier.input_size)
                view = (reading.angle, self._classifier.name(reading).top[0].label, look.worth, look.sharpness)
                more = (len(crop), length, reading.embedding)
                crops[visit] = KeptCrop(0, tracked.visits.index(visit), jpeg, look.picture, *view, *more)
        self.evidence = evidence
        return {visit: self._classifier.name(evidence[visit].reading()) for visit in visits}, crops
