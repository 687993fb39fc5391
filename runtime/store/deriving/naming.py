"""Names a visit: by the latest model's readings of it, and by what people said of its crops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import msgspec

from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.classification.kept_crops import KeptCrop, choose_crops
from pstn.runtime.classification.naming import Namer, Prediction
from pstn.runtime.sources.health import month_of
from pstn.runtime.store.decisions import Named
from pstn.runtime.store.deriving.facts import Place, StandingMark, StoredReading
from pstn.runtime.store.readings import decode_view

UNNAMED = Prediction(label=None, confidence=0.0, top=(), angle=0.0)


class ModelName(msgspec.Struct, frozen=True):
    """What a model says of a visit."""

    model: int
    prediction: Prediction = UNNAMED
    sequence: int = 0
    is_pooled: bool = False
    """False if the model has no evidence of it, to which a further reading could be added."""
    crops: tuple[Place, ...] = ()
    """The best first."""
    length_mm: float | None = None


@dataclass(frozen=True)
class PersonName:
    mark: StandingMark
    claim: Named
    rivals: list[StandingMark]
    """Other names for the visit, which this one's person had not seen."""


@dataclass
class Pool:
    """One model's readings of a visit so far, and the visit's crops. A running camera adds to it."""

    model: int
    sequence: int = 0
    evidence: Evidence = field(default_factory=Evidence)
    given: StoredReading | None = None
    """The latest reading that gives a name in place of evidence."""
    crops: list[KeptCrop] = field(default_factory=list)

    @classmethod
    def of(cls, readings: Sequence[StoredReading], crops: Iterable[KeptCrop], first_model: int) -> Pool:
        """Pool the readings of the model that read the visit last. They and the crops come in the night's order."""
        if not readings:
            return cls(first_model, crops=list(crops))
        of_models = [reading for reading in readings if reading.label != ""]  # `--model none` leaves it blank.
        latest = max(reversed(of_models or readings), key=lambda reading: reading.sequence)
        own: dict[Place, StoredReading] = {}
        for reading in readings:  # Of one detection's, the latest comes last.
            if reading.model == latest.model and (latest.evidence or reading.sequence == latest.sequence):
                own[reading.place] = reading
        pool = cls(latest.model, latest.sequence)
        for reading in own.values():
            pool.add(reading)
        for crop in crops:
            if reading_of_crop := own.get((crop.frame, crop.number)):
                pool.crops.append(replace(crop, label=reading_of_crop.label))
            elif not pool.given:
                pool.crops.append(crop)
        return pool

    def add(self, reading: StoredReading) -> None:
        if reading.evidence:
            view = decode_view(reading.evidence, reading.angle)
            self.evidence = self.evidence.with_view(view.reading, view.worth, view.sharpness)
        elif reading.name:
            self.given = reading

    def prediction(self, namers: Mapping[int, Namer], night: str) -> Prediction:
        if self.evidence.pooled:
            month = month_of(date.fromisoformat(night) if night else None)
            return namers[self.model].name(self.evidence.reading(month))
        if self.given and self.given.name:
            return msgspec.json.decode(self.given.name, type=Prediction)
        return UNNAMED

    def chosen_crops(self, prediction: Prediction) -> list[KeptCrop]:
        if self.given:  # Its name was given with these crops, and at the best of them.
            best = self.given.place
            return sorted(self.crops, key=lambda crop: (crop.frame, crop.number) != best)
        if len(self.crops) < 2:
            return self.crops
        return choose_crops(self.crops, prediction.top[0].label if prediction.top else "")

    def name(self, prediction: Prediction) -> ModelName:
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


def name_by_people(marks: Iterable[StandingMark]) -> PersonName | None:
    """Return the latest name that a person gave to any of a visit's crops. This is the only rule for disagreement."""
    namings = [
        (mark, mark.claim) for mark in sorted(marks, key=lambda mark: mark.order) if isinstance(mark.claim, Named)
    ]
    if not namings:
        return None
    latest, claim = namings[-1]
    replaced = {decision for _, one in namings for decision in one.replaces}
    rivals = [mark for mark, one in namings if mark.decision not in replaced and one.name.heading != claim.name.heading]
    return PersonName(latest, claim, rivals)
