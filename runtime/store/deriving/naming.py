"""Names a visit: by the latest model's readings of it, and by what people said of its crops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.classification.kept_crops import KeptCrop, choose_crops
from pstn.runtime.classification.naming import Namer, Prediction
from pstn.runtime.sources.health import month_of
from pstn.runtime.store.decisions import Named
from pstn.runtime.store.deriving.facts import DetectionId, StandingMark, StoredReading
from pstn.runtime.store.readings import decode_view
from pstn.runtime.store.traps import parse_night

UNNAMED = Prediction(label=None, confidence=0.0, top=(), angle=0.0)


class ModelName(msgspec.Struct, frozen=True):
    """What a model says of a visit."""

    model: int
    prediction: Prediction = UNNAMED
    sequence: int = 0
    is_pooled: bool = False
    """False if the model has no evidence of it, to which a further reading could be added."""
    crops: tuple[DetectionId, ...] = ()
    """The best first."""
    length_mm: float | None = None


@dataclass(frozen=True)
class PersonName:
    """The name that counts among those that people gave a visit."""

    mark: StandingMark
    claim: Named
    rivals: list[StandingMark]
    """Other names for the visit, which this one's person had not seen."""


@dataclass
class ReadingPool:
    """One model's readings of a visit so far, and the visit's crops. A running camera adds to it."""

    model: int
    sequence: int = 0
    evidence: Evidence = field(default_factory=Evidence)
    given: StoredReading | None = None
    """The latest reading that gives a name in place of evidence."""
    crops: list[KeptCrop] = field(default_factory=list)

    @classmethod
    def of(cls, readings: Sequence[StoredReading], crops: Iterable[KeptCrop], first_model: int) -> ReadingPool:
        """Pool the readings of the model that read the visit last. They and the crops come in the night's order."""
        if not readings:
            return cls(first_model, crops=list(crops))
        latest = _latest_reading(readings)
        counted = _readings_beside(latest, readings)
        pool = cls(model=latest.model, sequence=latest.sequence)
        for reading in counted.values():
            if reading.evidence:
                pool.add_evidence(reading.evidence, reading.angle)
            elif reading.name:
                pool.given = reading
        for crop in crops:
            if reading_of_crop := counted.get((crop.frame, crop.number)):
                pool.crops.append(replace(crop, label=reading_of_crop.label))
            elif not pool.given:
                pool.crops.append(crop)
        return pool

    def add_evidence(self, stored: bytes, angle: float) -> None:
        view = decode_view(stored, angle)
        self.evidence = self.evidence.with_view(view.reading, view.worth, view.sharpness)

    def prediction(self, namers: Mapping[int, Namer], night: str) -> Prediction:
        """Name the visit from its evidence, or else by the name that was given. `night` is its night's date."""
        if self.evidence.pooled:
            month = month_of(parse_night(night))
            return namers[self.model].name(self.evidence.reading(month))
        if self.given and self.given.name:
            return msgspec.json.decode(self.given.name, type=Prediction)
        return UNNAMED

    def chosen_crops(self, prediction: Prediction) -> list[KeptCrop]:
        """Choose the crops that show the visit, the best first."""
        if self.given:  # Its name was given with these crops, and at the best of them.
            best = self.given.detection
            return sorted(self.crops, key=lambda crop: (crop.frame, crop.number) != best)
        if len(self.crops) < 2:
            return self.crops
        return choose_crops(self.crops, best_label(prediction))

    def name(self, prediction: Prediction) -> ModelName:
        """Put a prediction together with the crops that are chosen for it, and their mean length."""
        chosen = self.chosen_crops(prediction)
        lengths = [crop.length_mm for crop in chosen if crop.length_mm is not None]
        return ModelName(
            model=self.model,
            prediction=prediction,
            sequence=self.sequence,
            is_pooled=bool(self.evidence.pooled),
            crops=tuple((crop.frame, crop.number) for crop in chosen),
            length_mm=sum(lengths) / len(lengths) if lengths else None,
        )


def best_label(prediction: Prediction) -> str:
    """Return the class of the best candidate, or "" if there is none."""
    return prediction.top[0].label if prediction.top else ""


def name_by_people(marks: Iterable[StandingMark]) -> PersonName | None:
    """Return the latest name that a person gave to any of a visit's crops. This is the only rule for disagreement."""
    namings = []
    replaced: set[str] = set()
    for mark in sorted(marks, key=lambda mark: mark.order):
        if isinstance(mark.claim, Named):
            namings.append((mark, mark.claim))
            replaced.update(mark.claim.replaces)
    if not namings:
        return None
    latest_mark, latest_claim = namings[-1]
    rivals = []
    for mark, claim in namings:
        if mark.decision not in replaced and claim.name.heading != latest_claim.name.heading:
            rivals.append(mark)
    return PersonName(mark=latest_mark, claim=latest_claim, rivals=rivals)


def _latest_reading(readings: Sequence[StoredReading]) -> StoredReading:
    """Return the last reading with the highest sequence. Those of `--model none` count only if there are no others."""
    of_models = [reading for reading in readings if reading.label != ""]  # `--model none` leaves the label blank.
    return max(reversed(of_models or readings), key=lambda reading: reading.sequence)


def _readings_beside(latest: StoredReading, readings: Iterable[StoredReading]) -> dict[DetectionId, StoredReading]:
    """Return, for each detection, the last reading that counts together with `latest`.

    Evidence is pooled with all of its model's. A name that was given outright stands with its own sequence alone.
    """
    counted = {}
    for reading in readings:
        if reading.model == latest.model and (latest.evidence or reading.sequence == latest.sequence):
            counted[reading.detection] = reading
    return counted
