"""Reads where and when a visit's insect was seen, for review."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from pstn.runtime.detection.base import Box
from pstn.runtime.store import rows
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.frames import box_of

_SIGHTINGS = """
SELECT f.id, d.number, x, y, d.width, d.height, time, source, f.width AS frame_width, f.height AS frame_height
FROM links
JOIN placed_frames AS f ON f.id = links.frame JOIN detection_facts AS d ON d.frame = key AND d.number = links.number
WHERE {condition} ORDER BY turn, f.id, d.number
"""
_ARRIVAL = """SELECT min(turn) AS turn, time FROM links JOIN night_frames USING (frame)
WHERE visit = ? AND NOT links.is_twin"""
_SHARED_FRAMES = """SELECT count(*) FROM (
    SELECT 1 FROM links WHERE visit IN (SELECT value FROM json_each(?)) AND NOT is_twin
    GROUP BY frame HAVING count(DISTINCT visit) > 1
)"""
_MM_PER_PIXEL = """SELECT json_extract(json, '$.sheet_width_mm') * 1.0 / json_extract(json, '$.region[2]') / width
FROM frame_facts JOIN settings ON settings.key = frame_facts.settings WHERE frame_facts.id = ?"""


@dataclass(frozen=True)
class Sighting:
    """One detection of a visit."""

    frame: int
    number: int
    box: Box
    time: str | None
    source: str
    size: tuple[int, int]
    """Of its frame."""


class Arrival(NamedTuple):
    """A visit's first frame."""

    turn: float
    time: str | None


def sightings_of(db: sqlite3.Connection, visit: int) -> list[Sighting]:
    """List a visit's detections in the night's order."""
    return _read(db, "visit = ? AND NOT links.is_twin", visit)


def sighting_at(db: sqlite3.Connection, detection: DetectionId) -> Sighting | None:
    """Read one detection. Return None if it is in no visit."""
    found = _read(db, "links.frame = ? AND links.number = ?", *detection)
    return found[0] if found else None


def arrival_of(db: sqlite3.Connection, visit: int) -> Arrival:
    first = db.execute(_ARRIVAL, [visit]).fetchone()
    return Arrival(turn=first["turn"] or 0.0, time=first["time"])


def count_shared_frames(db: sqlite3.Connection, visits: Collection[int]) -> int:
    """Count the frames in which two or more of these visits are on the sheet together."""
    return int(rows.value_of(db, _SHARED_FRAMES, rows.as_json(list(visits))))


def mm_per_pixel(db: sqlite3.Connection, frame: int) -> float | None:
    """Return a frame's scale, or None if it was read without the sheet's width."""
    scale: float | None = rows.value_of(db, _MM_PER_PIXEL, frame)
    return scale


def _read(db: sqlite3.Connection, condition: str, *parameters: int) -> list[Sighting]:
    return [
        Sighting(
            frame=row["id"],
            number=row["number"],
            box=box_of(row),
            time=row["time"],
            source=row["source"],
            size=(row["frame_width"], row["frame_height"]),
        )
        for row in db.execute(_SIGHTINGS.format(condition=condition), parameters)
    ]
