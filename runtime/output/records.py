"""What pstn-infer says about one image or frame, and the forms in which it prints it."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from pstn.runtime.classification.naming import Prediction
from pstn.runtime.detection.base import Box


@dataclass(frozen=True)
class Sighting:
    """A detection with its name."""

    box: Box
    prediction: Prediction
    visit: int | None = None
    score: float = 1.0
    """The detector's."""


@dataclass(frozen=True)
class Record:
    source: str
    frame: int
    time: datetime | None
    error: str | None = None
    sightings: tuple[Sighting, ...] = ()
    time_source: str | None = None
    health: tuple[str, ...] = ()


def printable(name: str) -> str:
    """A file's name may hold bytes that are not text."""
    return name.encode(errors="backslashreplace").decode()


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """CSV in which a spreadsheet takes no text for a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    table = io.StringIO()
    csv.writer(table).writerows(map(inert, row) for row in rows)
    return table.getvalue()


def _time(record: Record) -> str | None:
    return record.time.isoformat() if record.time else None


def _as_jsonl(record: Record) -> str:
    detections = [
        {
            "box": [round(side, 6) for side in sighting.box],
            "visit": sighting.visit,
            "label": sighting.prediction.label,
            "confidence": round(sighting.prediction.confidence, 6),
            "top": [{"label": c.label, "probability": round(c.probability, 6)} for c in sighting.prediction.top],
            "angle": round(sighting.prediction.angle, 2),
        }
        for sighting in record.sightings
    ]
    fields = {"source": record.source, "frame": record.frame, "time": _time(record), "error": record.error}
    return (
        json.dumps(fields | {"detections": detections, "time_source": record.time_source, "health": record.health})
        + "\n"
    )


def _as_csv(record: Record) -> str:
    """A row per detection. A frame without any has one row too, so that it is seen to have been read."""
    rows = [
        [s.visit, s.prediction.label, round(s.prediction.confidence, 6), round(s.prediction.angle, 2)]
        + [round(side, 6) for side in s.box]
        for s in record.sightings
    ]
    return csv_text([record.source, record.frame, _time(record), record.error, *row] for row in rows or [[None] * 8])


def _as_text(record: Record) -> str:
    place = f"{record.source} #{record.frame}" if record.frame else record.source
    lines = [
        f"{s.prediction}, turned {round(s.prediction.angle)}°" + (f", visit {s.visit}" if s.visit else "")
        for s in record.sightings
    ]
    lines = lines or [f"error: {record.error}" if record.error else "no insects"]
    # A name may hold control characters, which a terminal would obey.
    return "".join("".join(c if c.isprintable() else "?" for c in f"{place}: {line}") + "\n" for line in lines)


_COLUMNS = ("source", "frame", "time", "error", "visit", "label", "confidence", "angle", *Box._fields)

FORMATS: dict[str, tuple[str, Callable[[Record], str]]] = {
    "text": ("", _as_text),
    "jsonl": ("", _as_jsonl),
    "csv": (csv_text([_COLUMNS]), _as_csv),
}
"""By name: what is printed first, and the text of one record."""
