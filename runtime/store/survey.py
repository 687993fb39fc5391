"""A database's traps, frames, visits and detections, as every report sees them."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from pstn.runtime.bundle.taxonomy import Rank
from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.classification.naming import Candidate
from pstn.runtime.detection.base import Box
from pstn.runtime.store import setup
from pstn.runtime.store.audits import Precision, audited_precision
from pstn.runtime.store.database import open_for_report
from pstn.runtime.store.progress import late_nights
from pstn.runtime.store.schema import COUNTING_IDENTIFICATION
from pstn.runtime.store.visits import LENGTH, as_truth, read_crops, stated

logger = logging.getLogger(__name__)

_BOX_DIGITS = 6

# A file that was met half copied, and read by a later run, is no longer unreadable.
_FRAMES = """
WITH mended AS (
    SELECT failed.id FROM trap_frames AS later CROSS JOIN trap_frames AS failed USING (source, position, trap)
    WHERE later.error IS NULL AND failed.error NOT NULL AND later.kind != 'camera' AND later.id > failed.id
    AND (failed.seconds IS NULL OR failed.night = later.night)
)
SELECT {group}, f.id, traps.name, kind, source, position, frame_rate, time, time_source, night, health, error, kept
FROM trap_frames AS f JOIN traps ON traps.id = trap WHERE f.id NOT IN mended
ORDER BY {order}
"""
_FIRST_OF_ITS_FILE = """
min(f.id) OVER (
    PARTITION BY CASE kind WHEN 'video' THEN coalesce(substr(key, 1, instr(key, '#')), source) ELSE f.id END
)
"""
# Beside a lone min() or max(), SQLite takes the other columns from the row that has it.
_VISITS = f"""
WITH arrival AS (
    SELECT visit, min(seconds), time, time_source, night, count(DISTINCT frame) AS frames
    FROM trap_detections JOIN trap_frames ON id = frame GROUP BY visit
), departure AS (
    SELECT visit, max(seconds), time FROM trap_detections JOIN trap_frames ON id = frame GROUP BY visit
)
SELECT v.id, top, arrival.night, arrival.time, departure.time, named.label, taxon, rank, is_moth,
       arrival.time_source, arrival.frames, uid, traps.name, confidence, coalesce(person, models.name), person NOT NULL,
       coalesce(best.kind, 'image'), coalesce(best.source, ''), coalesce(best.position, 0), coalesce(crops.angle, 0),
       {LENGTH.format(visit="v.id")}, iif(person IS NULL, NULL, named.time), is_insect IS NOT 0
FROM trap_visits AS v
JOIN traps ON traps.id = v.trap
JOIN arrival ON arrival.visit = v.id
JOIN departure ON departure.visit = v.id
JOIN identifications AS named ON named.id = {COUNTING_IDENTIFICATION.format(visit="v.id")}
LEFT JOIN models ON models.id = named.model
LEFT JOIN crops ON crops.visit = v.id AND place = 0
LEFT JOIN trap_frames AS best ON best.id = crops.frame
WHERE joined_to IS NULL ORDER BY v.id
"""


@dataclass(frozen=True, slots=True)
class StoredFrame:
    id: int
    trap: str
    kind: str
    source: str
    position: int
    frame_rate: float | None
    time: datetime | None
    """With a fixed offset, so that differences are elapsed time even across daylight saving."""
    time_source: str | None
    night: date | None
    health: tuple[str, ...]
    error: str | None
    kept: str | None

    @property
    def file(self) -> str:
        """Its path. A live frame that was not kept has none, and is given a name."""
        if self.kind != "camera" or self.kept:
            return self.kept or self.source
        return f"camera/{self.time:%Y%m%dT%H%M%S}-{self.id}.jpg" if self.time else f"camera/{self.id}.jpg"


@dataclass(frozen=True, slots=True)
class StoredVisit:
    id: int
    top: tuple[Candidate, ...]
    night: date | None
    first: datetime | None
    last: datetime | None
    label: str | None
    taxon: str | None
    rank: Rank | None
    is_moth: bool | None
    time_source: str | None
    frames: int
    uid: str
    trap: str
    confidence: float
    named_by: str
    """A model's name, or a person's."""
    by_person: bool
    crop_kind: str
    crop_source: str
    crop_position: int
    crop_angle: float
    length_mm: float | None
    named_at: str | None
    """When a person named it, in ISO 8601."""
    is_insect: bool

    @property
    def species(self) -> str | None:
        return self.taxon if self.rank == "species" else None

    @property
    def seconds(self) -> float | None:
        return (self.last - self.first).total_seconds() if self.first and self.last else None


@dataclass(frozen=True, slots=True)
class StoredDetection:
    visit: StoredVisit
    box: Box
    score: float


@dataclass(frozen=True)
class SettingsChange:
    trap: str
    time: datetime | None
    changes: list[str]


@dataclass(frozen=True)
class Survey:
    """All that a report is made from. Frames, detections and crops are streamed, since a season has millions."""

    _db: sqlite3.Connection
    warnings: list[str]
    """Why the report may be incomplete."""
    verified_only: bool = False
    """Whether to leave out the visits that no person has named."""

    @cached_property
    def traps(self) -> dict[str, setup.Trap]:
        return setup.read_traps(self._db)

    @cached_property
    def models(self) -> list[setup.Model]:
        """Those that have seen a frame or named a visit, the latest last."""
        query = """SELECT model FROM identifications UNION
                   SELECT model FROM settings WHERE id IN (SELECT settings FROM trap_frames)"""
        used = {number for [number] in self._db.execute(query)}
        return [model for number, model in setup.read_models(self._db).items() if number in used]

    @cached_property
    def visits(self) -> dict[int, StoredVisit]:
        """Those that count."""
        insects = (visit for visit in self.all_visits.values() if visit.is_insect)
        return {visit.id: visit for visit in insects if visit.by_person or not self.verified_only}

    @cached_property
    def precision(self) -> dict[tuple[str, str], Precision]:
        """By trap and species, from the audits."""
        return audited_precision(self._db)

    @cached_property
    def all_visits(self) -> dict[int, StoredVisit]:
        top = msgspec.json.Decoder(tuple[Candidate, ...])
        visits = {}
        for number, best, night, first, last, label, taxon, rank, is_moth, *rest in self._db.execute(_VISITS):
            when = (_date(night), _time(first), _time(last))
            name: tuple[Any, ...] = (label, *stated(label, taxon, rank), as_truth(is_moth), *rest)
            visits[number] = StoredVisit(number, top.decode(best), *when, *name)
        return visits

    def settings_changes(self) -> Iterator[SettingsChange]:
        settings = setup.read_settings(self._db)
        query = """SELECT * FROM (
            SELECT name, time, lag(settings) OVER (PARTITION BY trap ORDER BY f.id) AS before, settings
            FROM trap_frames AS f JOIN traps ON traps.id = trap
        ) WHERE before != settings"""
        for trap, time, before, after in self._db.execute(query):
            yield SettingsChange(trap, _time(time), settings[after].changes_from(settings[before]))

    def frames_by_time(self) -> Iterator[StoredFrame]:
        """By trap, then by night. Those without a time come first."""
        return map(_frame, self._db.execute(_FRAMES.format(group="NULL", order="traps.name, night, seconds, f.id")))

    def files(self) -> Iterator[list[StoredFrame]]:
        """The frames of each video together, and every other frame alone, in the order of reading."""
        found = self._db.execute(_FRAMES.format(group=_FIRST_OF_ITS_FILE, order="1, f.id"))
        return ([_frame(row) for row in group] for _, group in groupby(found, itemgetter(0)))

    def detections(self, frame: StoredFrame) -> list[StoredDetection]:
        query = "SELECT visit, score, x, y, width, height FROM trap_detections WHERE frame = ? ORDER BY visit"
        found = self._db.execute(query, [frame.id])
        return [StoredDetection(self.visits[v], _clipped(*box), score) for v, score, *box in found if v in self.visits]

    def crops(self, visit: StoredVisit) -> list[KeptCrop]:
        return read_crops(self._db, visit.id)

    def crop(self, visit: StoredVisit) -> bytes:
        """The best one. Empty if it was damaged."""
        query = "SELECT jpeg FROM crops WHERE visit = ? AND place = 0"
        return next((bytes(jpeg) for [jpeg] in self._db.execute(query, [visit.id])), b"")


@contextmanager
def open_survey(path: Path, *, skip_damaged: bool = False, verified_only: bool = False) -> Iterator[Survey]:
    with open_for_report(path, skip_damaged=skip_damaged) as (db, warnings):
        if late := late_nights(db):
            warnings.append(
                f"The night of {late[0].date} has late frames that are not yet linked to the others, so its visits "
                "may be counted twice. Let pstn-infer finish, or run it again."
            )
        if verified_only:
            warnings.append("Only the visits that a person has named are reported, so these are not the trap's counts.")
        for warning in warnings:
            logger.warning("%s", warning)
        yield Survey(db, warnings, verified_only)


def _frame(row: tuple[Any, ...]) -> StoredFrame:
    _, number, trap, kind, source, position, rate, time, time_source, night, health, error, kept = row
    when = (_time(time), time_source, _date(night))
    return StoredFrame(number, trap, kind, source, position, rate, *when, tuple(health.split()), error, kept)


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
