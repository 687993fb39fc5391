"""What pstn-infer says about one image or frame."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import datetime

from pstn.runtime.bundle.taxonomy import Rank
from pstn.runtime.classification.naming import Candidate, Prediction
from pstn.runtime.detection.base import Box
from pstn.runtime.sources.frame import Frame


@dataclass(frozen=True)
class NamedDetection:
    """A detection with its visit, and the name that the visit has so far."""

    box: Box
    """Fractions of the frame: x, y, width, height."""
    visit: int | None
    label: str | None
    """The class of the species. None if no species is stated."""
    confidence: float
    top: tuple[Candidate, ...]
    angle: float
    taxon: str | None = None
    """The name that the evidence supports, at any rank. None for unknown."""
    rank: Rank | None = None
    length_mm: float | None = None
    is_moth: bool | None = None
    out_of_season: bool = False
    taxon_probability: float | None = None
    """The probability that `taxon` is right."""

    @classmethod
    def of(cls, box: Box, visit: int | None, name: Prediction) -> NamedDetection:
        return cls(box=box, visit=visit, **{key: getattr(name, key) for key in _PREDICTION_FIELDS})

    def __str__(self) -> str:
        return str(Prediction(**{key: getattr(self, key) for key in _PREDICTION_FIELDS}))


_PREDICTION_FIELDS = tuple(field.name for field in fields(NamedDetection) if field.name not in ("box", "visit"))


@dataclass(frozen=True)
class Record:
    """One image or frame. Its attributes are the keys of `pstn-infer --format jsonl`."""

    source: str
    trap: str | None
    frame: int
    time: datetime | None
    error: str | None
    detections: tuple[NamedDetection, ...]
    time_source: str | None
    health: tuple[str, ...]

    @classmethod
    def of(cls, frame: Frame, detections: Iterable[NamedDetection] = (), health: tuple[str, ...] = ()) -> Record:
        return cls(
            source=frame.source,
            trap=frame.trap,
            frame=frame.index,
            time=frame.time,
            error=frame.error,
            detections=tuple(detections),
            time_source=frame.time_source,
            health=health,
        )
