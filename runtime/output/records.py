"""What pstn-infer says about one image or frame, and the forms in which it prints it."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from datetime import datetime

from pstn.runtime.bundle.taxonomy import Rank
from pstn.runtime.classification.naming import Candidate, Prediction
from pstn.runtime.detection.base import Box
from pstn.runtime.io.terminal import printable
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
        return cls(box=box, visit=visit, **{key: getattr(name, key) for key in _OF_THE_NAME})

    def __str__(self) -> str:
        return str(Prediction(**{key: getattr(self, key) for key in _OF_THE_NAME}))


_OF_THE_NAME = tuple(field.name for field in fields(NamedDetection) if field.name not in ("box", "visit"))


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
            frame.source, frame.trap, frame.index, frame.time, frame.error, tuple(detections), frame.time_source, health
        )


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """CSV in which a spreadsheet takes no text for a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    table = io.StringIO()
    csv.writer(table).writerows(map(inert, row) for row in rows)
    return table.getvalue()


def rounded(probability: float | None, digits: int = 4) -> float | None:
    return None if probability is None else round(probability, digits)


def _time(record: Record) -> str | None:
    return record.time.isoformat() if record.time else None


def _as_jsonl(record: Record) -> str:
    detections = [
        {
            "box": [round(side, 6) for side in found.box],
            "visit": found.visit,
            "label": found.label,
            "confidence": round(found.confidence, 6),
            "top": [{"label": c.label, "probability": round(c.probability, 6)} for c in found.top],
            "angle": round(found.angle, 2),
            "taxon": found.taxon,
            "rank": found.rank,
            "taxon_probability": rounded(found.taxon_probability, 6),
            "length_mm": found.length_mm,
            "is_moth": found.is_moth,
            "out_of_season": found.out_of_season,
        }
        for found in record.detections
    ]
    frame = {
        "source": record.source,
        "trap": record.trap,
        "frame": record.frame,
        "time": _time(record),
        "error": record.error,
    }
    return (
        json.dumps(frame | {"detections": detections, "time_source": record.time_source, "health": record.health})
        + "\n"
    )


def _as_csv(record: Record) -> str:
    """A row per detection. A frame without any has one row too, so that it is seen to have been read."""
    frame = (record.source, record.frame, _time(record), record.error)
    rows: list[tuple[object, ...]] = []
    for found in record.detections:
        name = (found.visit, found.label, round(found.confidence, 6), round(found.angle, 2))
        box = (round(side, 6) for side in found.box)
        added = (found.taxon, found.rank, found.length_mm, found.is_moth, found.out_of_season)
        rows.append((*frame, *name, *box, record.trap, *added, rounded(found.taxon_probability, 6)))
    return csv_text(rows or [(*frame, *[None] * 8, record.trap, *[None] * 6)])


def _as_text(record: Record) -> str:
    place = f"{record.source} #{record.frame}" if record.frame else record.source
    lines = []
    for found in record.detections:
        turned = f", turned {round(found.angle)}°" if found.top else ""  # Without a model there is no angle.
        visit = f", visit {found.visit}" if found.visit else ""
        lines.append(f"{found}{turned}{visit}")
    lines = lines or [f"error: {record.error}" if record.error else "no insects"]
    return "".join(printable(f"{place}: {line}") + "\n" for line in lines)


_COLUMNS = (
    "source",
    "frame",
    "time",
    "error",
    "visit",
    "label",
    "confidence",
    "angle",
    *Box._fields,
    "trap",
    "taxon",
    "rank",
    "length_mm",
    "is_moth",
    "out_of_season",
    "taxon_probability",
)

FORMATS: dict[str, tuple[str, Callable[[Record], str]]] = {
    "text": ("", _as_text),
    "jsonl": ("", _as_jsonl),
    "csv": (csv_text([_COLUMNS]), _as_csv),
}
"""By name: what is printed first, and the text of one record."""
