"""A database's frames, visits and detections, as every report sees them."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from pstn.runtime.classification.naming import Candidate
from pstn.runtime.detection.base import Box
from pstn.runtime.reports.deployment import Deployment
from pstn.runtime.sources.health import GAP
from pstn.runtime.store.database import Setup

_BOX_DIGITS = 6

# A file that was met half copied, and read by a later run, is no longer unreadable.
_FRAMES = """
WITH mended AS (
    SELECT source, night, max(id) AS id FROM frames
    WHERE error IS NULL AND source IN (SELECT source FROM frames WHERE error NOT NULL AND kind != 'camera')
    GROUP BY source, night
)
SELECT {group}, id, kind, source, position, frame_rate, time, time_source, night, health, error FROM frames
WHERE error IS NULL OR id NOT IN (
    SELECT failed.id FROM frames AS failed JOIN mended USING (source)
    WHERE failed.error NOT NULL AND failed.id < mended.id AND (failed.night IS NULL OR failed.night = mended.night)
)
ORDER BY {order}
"""
_FIRST_OF_ITS_FILE = """
min(id) OVER (PARTITION BY CASE kind WHEN 'video' THEN coalesce(substr(key, 1, instr(key, '#')), source) ELSE id END)
"""
# Beside a lone min() or max(), SQLite takes the other columns from the row that has it.
_VISITS = """
WITH arrival AS (
    SELECT visit, min(seconds), time, time_source, night, count(*) AS frames
    FROM detections JOIN frames ON frames.id = frame GROUP BY visit
), departure AS (
    SELECT visit, max(seconds), time FROM detections JOIN frames ON frames.id = frame GROUP BY visit
)
SELECT visits.id, label, confidence, top, arrival.night, arrival.time, departure.time, arrival.time_source,
       arrival.frames, best.kind, best.source, best.position, crop_angle
FROM visits
JOIN arrival ON arrival.visit = visits.id
JOIN departure ON departure.visit = visits.id
JOIN frames AS best ON best.id = crop_frame
ORDER BY visits.id
"""


@dataclass(frozen=True, slots=True)
class StoredFrame:
    id: int
    kind: str
    source: str
    position: int
    frame_rate: float | None
    time: datetime | None
    """With a fixed offset, so that differences are elapsed time even across daylight saving."""
    time_source: str | None
    night: date | None
    faults: tuple[str, ...]
    follows_gap: bool
    error: str | None

    @property
    def file(self) -> str:
        """A live frame has no file, so it is given a name."""
        if self.kind != "camera":
            return self.source
        return f"camera/{self.time:%Y%m%dT%H%M%S}-{self.id}.jpg" if self.time else f"camera/{self.id}.jpg"


@dataclass(frozen=True, slots=True)
class Visit:
    id: int
    label: str | None
    confidence: float
    top: tuple[Candidate, ...]
    night: date | None
    first: datetime | None
    last: datetime | None
    time_source: str | None
    frames: int
    crop_kind: str
    crop_source: str
    crop_position: int
    crop_angle: float

    @property
    def seconds(self) -> float | None:
        return (self.last - self.first).total_seconds() if self.first and self.last else None


@dataclass(frozen=True, slots=True)
class StoredDetection:
    visit: Visit
    box: Box
    score: float


@dataclass(frozen=True)
class Survey:
    """All that a report is made from. Frames, detections and crops are streamed, since a season has millions."""

    db: sqlite3.Connection
    setup: Setup
    deployment: Deployment | None

    @cached_property
    def visits(self) -> dict[int, Visit]:
        top = msgspec.json.Decoder(tuple[Candidate, ...])
        return {
            number: Visit(number, label, confidence, top.decode(best), _date(night), _time(first), _time(last), *rest)
            for number, label, confidence, best, night, first, last, *rest in self.db.execute(_VISITS)
        }

    def frames_by_time(self) -> Iterator[StoredFrame]:
        """Those without a time come first."""
        return map(_frame, self.db.execute(_FRAMES.format(group="NULL", order="seconds, id")))

    def files(self) -> Iterator[list[StoredFrame]]:
        """The frames of each video together, and every other frame alone, in the order of reading."""
        rows = self.db.execute(_FRAMES.format(group=_FIRST_OF_ITS_FILE, order="1, id"))
        return ([_frame(row) for row in group] for _, group in groupby(rows, itemgetter(0)))

    def detections(self, frame: StoredFrame) -> list[StoredDetection]:
        query = "SELECT visit, score, x, y, width, height FROM detections WHERE frame = ? ORDER BY visit"
        rows = self.db.execute(query, [frame.id])
        return [StoredDetection(self.visits[visit], _clipped(*box), score) for visit, score, *box in rows]

    def crop(self, visit: Visit) -> bytes:
        return bytes(self.db.execute("SELECT crop FROM visits WHERE id = ?", [visit.id]).fetchone()[0])


def species_name(label: str) -> str:
    """`noctua_pronuba`, as a class's folder is named, becomes `Noctua pronuba`."""
    words = label.replace("_", " ").strip() or label
    return words[:1].upper() + words[1:]


def timestamp(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None


def _frame(row: tuple[Any, ...]) -> StoredFrame:
    _, number, kind, source, position, rate, time, time_source, night, health, error = row
    flags = health.split()
    faults = tuple(flag for flag in flags if flag != GAP)
    return StoredFrame(
        number, kind, source, position, rate, _time(time), time_source, _date(night), faults, GAP in flags, error
    )


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _date(text: str | None) -> date | None:
    return date.fromisoformat(text) if text else None


def _clipped(x: float, y: float, width: float, height: float) -> Box:
    """Rounded, within the frame, and never empty."""
    whole = 10**_BOX_DIGITS

    def span(start: float, length: float) -> tuple[float, float]:
        low = min(max(round(start * whole), 0), whole - 1)
        high = min(max(round((start + length) * whole), low + 1), whole)
        return low / whole, (high - low) / whole

    (x, width), (y, height) = span(x, width), span(y, height)
    return Box(x, y, width, height)
