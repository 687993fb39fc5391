"""A database's traps, frames, visits and detections, as every report sees them."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property, lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from pstn.runtime.bundle.taxonomy import Lineage, Rank
from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.classification.naming import Candidate
from pstn.runtime.detection.base import Box
from pstn.runtime.store import setup
from pstn.runtime.store.actions import Name
from pstn.runtime.store.audits import Precision, audited_precision
from pstn.runtime.store.database import open_for_report
from pstn.runtime.store.integrity import REPORTED, WITHOUT_CROPS
from pstn.runtime.store.merging.databases import open_merged
from pstn.runtime.store.progress import late_nights
from pstn.runtime.store.schema import COUNTING_IDENTIFICATION
from pstn.runtime.store.selection import Selection, Stated
from pstn.runtime.store.tallies import Tallies, count_nights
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
SELECT {group}, f.id, traps.name, kind, source, position, frame_rate, time, time_source, night, health, error, kept,
       coalesce(key, fingerprint, '')
FROM trap_frames AS f JOIN traps ON traps.id = trap WHERE f.id NOT IN mended
ORDER BY {order}
"""
_FIRST_OF_ITS_FILE = """
min(f.id) OVER (
    PARTITION BY CASE kind WHEN 'video' THEN coalesce(substr(key, 1, instr(key, '#')), source) ELSE f.id END
)
"""
_NAMED = f"""
FROM trap_visits AS v
CROSS JOIN identifications AS named ON named.id = {COUNTING_IDENTIFICATION.format(visit="v.id")}
"""
_NAME = "v.id, top, named.label, taxon, rank, confidence, is_moth, named.model, is_insect IS NOT 0"
_END = """(
    SELECT id FROM trap_detections CROSS JOIN trap_frames ON id = frame WHERE visit = v.id
    ORDER BY seconds {0}, id {0} LIMIT 1
)"""
# Format 2 could give two visits one uid.
_VISITS = f"""
SELECT {_NAME}, arrival.night, arrival.time, departure.time, arrival.time_source,
       (SELECT count(DISTINCT frame) FROM trap_detections WHERE visit = v.id),
       uid || iif(EXISTS (SELECT 1 FROM trap_visits WHERE uid = v.uid AND id < v.id), '-' || v.id, ''),
       traps.name, coalesce(person, models.name), person NOT NULL,
       coalesce(best.kind, 'image'), coalesce(best.source, ''), coalesce(best.position, 0), coalesce(crops.angle, 0),
       {LENGTH.format(visit="v.id")}, iif(person IS NULL, NULL, named.time)
{_NAMED}
CROSS JOIN traps ON traps.id = v.trap
CROSS JOIN trap_frames AS arrival ON arrival.id = {_END.format("ASC")}
CROSS JOIN trap_frames AS departure ON departure.id = {_END.format("DESC")}
LEFT JOIN models ON models.id = named.model
LEFT JOIN crops ON crops.visit = v.id AND place = 0
LEFT JOIN trap_frames AS best ON best.id = crops.frame
WHERE joined_to IS NULL AND {{condition}} ORDER BY v.id
"""
_MODELS_OF_NIGHTS = f"""
SELECT DISTINCT traps.name, night, named.model {_NAMED} CROSS JOIN traps ON traps.id = v.trap
CROSS JOIN trap_frames AS f ON f.id = (SELECT frame FROM trap_detections WHERE visit = v.id LIMIT 1)
WHERE joined_to IS NULL AND named.model NOT NULL
"""
_TOP = msgspec.json.Decoder(tuple[Candidate, ...])
_OPEN_VISITS = 4096
_EVERYTHING = Selection()
_LINK_THEM = "It lies in several of the databases; pstn-season --merge links them."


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
    content: str | int
    """Tells it from its trap's other frames of the same time."""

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
    label: str | None
    taxon: str | None
    rank: Rank | None
    confidence: float
    is_moth: bool | None
    night: date | None
    first: datetime | None
    last: datetime | None
    time_source: str | None
    frames: int
    uid: str
    trap: str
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
    def heading(self) -> str:
        return Name(None, self.taxon, self.rank, self.is_moth, self.is_insect).heading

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
    """All that a report is made from. Frames, visits and crops are streamed, since a season has millions."""

    _db: sqlite3.Connection
    warnings: list[str]
    """Why the report may be incomplete."""
    selection: Selection = _EVERYTHING
    _headings: dict[tuple[str | None, Rank | None, int | None], str] = field(default_factory=dict)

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
    def precision(self) -> dict[tuple[str, str], Precision]:
        """By trap and species, from the audits."""
        return audited_precision(self._db)

    @cached_property
    def tallies(self) -> Tallies:
        headings: dict[int, str | None] = {}
        for number, *named, is_insect in self._db.execute(f"SELECT {_NAME} {_NAMED} WHERE joined_to IS NULL"):
            if is_insect:
                name = self._stated(*named)
                headings[number] = name and self._heading(name.taxon, name.rank, named[-2])
        return count_nights(self._db, headings)

    @cached_property
    def ranks(self) -> dict[str, Rank | None]:
        """Of each heading in the tallies."""
        used = {heading for tally in self.tallies.values() for heading in tally.by_heading}
        return {heading: rank for (_, rank, _), heading in self._headings.items() if heading in used}

    @cached_property
    def dismissed(self) -> int:
        """The visits in which a person saw no insect."""
        query = f"SELECT count(*) {_NAMED} WHERE joined_to IS NULL AND is_insect = 0"
        return int(self._db.execute(query).fetchone()[0])

    def visits(self, *, with_dismissed: bool = False) -> Iterator[StoredVisit]:
        """Yield those that count, in the order of their numbers."""
        return self._visits("1" if with_dismissed else "is_insect IS NOT 0")

    def most_at_once(self, visit: StoredVisit) -> int:
        """How many of its name one frame of its night showed at most."""
        return self.tallies[visit.trap, visit.night].by_heading[visit.heading].most_at_once

    def unnameable_species(self) -> dict[tuple[str, date | None], frozenset[str]]:
        """By trap and night, the reported species that a model could not have given to a visit which it named there."""
        reported = frozenset(heading for heading, rank in self.ranks.items() if rank == "species")
        lacking = {
            number: reported - {self._lineages[number][label].species for label in model.species or model.classes}
            for number, model in setup.read_models(self._db).items()
        }
        found: dict[tuple[str, date | None], frozenset[str]] = {}
        for trap, night, model in self._db.execute(_MODELS_OF_NIGHTS) if any(lacking.values()) else ():
            key = trap, _date(night)
            found[key] = found[key] | lacking[model] if key in found else lacking[model]
        return found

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

    def warn_of_shared_paths(self) -> None:
        """For a report that names files: cards that were read from one place may have given two files one path."""
        query = """SELECT source FROM trap_frames WHERE kind != 'camera' AND error IS NULL
                   GROUP BY source, position HAVING count(*) > 1 LIMIT 1"""
        for [source] in self._db.execute(query):
            logger.warning(
                "%s is the path of several files, so a reader of this report would show boxes on the wrong picture. "
                "Copy each card to a folder of its own, and read those into a new database.",
                source,
            )

    def detections(self, frame: StoredFrame) -> list[StoredDetection]:
        query = "SELECT visit, score, x, y, width, height FROM trap_detections WHERE frame = ? ORDER BY visit"
        found = self._db.execute(query, [frame.id])
        return [StoredDetection(visit, _clipped(*box), score) for v, score, *box in found if (visit := self._visit(v))]

    def crops(self, visit: StoredVisit) -> list[KeptCrop]:
        return read_crops(self._db, visit.id)

    def crop(self, visit: StoredVisit) -> bytes:
        """The best one. Empty if it was damaged."""
        query = "SELECT jpeg FROM crops WHERE visit = ? AND place = 0"
        return next((bytes(jpeg) for [jpeg] in self._db.execute(query, [visit.id])), b"")

    def _visits(self, condition: str, *parameters: object) -> Iterator[StoredVisit]:
        for row in self._db.execute(_VISITS.format(condition=condition), parameters):
            number, top, *_, is_moth, _, is_insect, night, first, last = row[:12]
            if name := self._stated(*row[1:8]):
                when = (_date(night), _time(first), _time(last))
                facts: tuple[Any, ...] = (*name, as_truth(is_moth), *when, *row[12:], bool(is_insect))
                yield StoredVisit(number, _TOP.decode(top), *facts)

    @cached_property
    def _visit(self) -> Callable[[int | None], StoredVisit | None]:
        return lru_cache(_OPEN_VISITS)(lambda visit: next(self._visits("is_insect IS NOT 0 AND v.id = ?", visit), None))

    def _stated(self, top: str, label: str | None, taxon: str | None, rank: Rank | None, *rest: Any) -> Stated | None:
        confidence, _, model = rest
        name = Stated(label, *stated(label, taxon, rank), confidence)
        if model is None or self.selection == _EVERYTHING:
            return name
        return self.selection.of_model(name, _TOP.decode(top), self._lineages[model])

    def _heading(self, taxon: str | None, rank: Rank | None, is_moth: int | None) -> str:
        """One string for all visits of a name, since a million copies would fill the memory."""
        if (key := (taxon, rank, is_moth)) not in self._headings:
            self._headings[key] = Name(None, taxon, rank, as_truth(is_moth)).heading
        return self._headings[key]

    @cached_property
    def _lineages(self) -> dict[int, dict[str, Lineage]]:
        return {number: model.lineages for number, model in setup.read_models(self._db).items()}


@contextmanager
def open_survey(
    *paths: Path, skip_damaged: bool = False, selection: Selection = _EVERYTHING, with_crops: bool = True
) -> Iterator[Survey]:
    """Several databases are merged into a temporary one.

    Without crops, a visit's length and `crop_` fields are unchecked, and not to be reported.
    """
    with ExitStack() as resources:
        if len(paths) == 1:
            tables = REPORTED if with_crops else WITHOUT_CROPS
            db, warnings = resources.enter_context(open_for_report(paths[0], tables, skip_damaged=skip_damaged))
            told = 0
        else:
            db, warnings = resources.enter_context(open_merged(paths, skip_damaged=skip_damaged))
            told = len(warnings)
        if late := late_nights(db):
            remedy = "Let pstn-infer or pstn-season finish, or run it again." if len(paths) == 1 else _LINK_THEM
            warnings.append(
                f"The night of {late[0].date} has late frames that are not yet linked to the others, so its visits "
                f"may be counted twice. {remedy}"
            )
        warnings += selection.warnings
        for warning in warnings[told:]:
            logger.warning("%s", warning)
        yield Survey(db, warnings, selection)


def _frame(row: tuple[Any, ...]) -> StoredFrame:
    _, number, trap, kind, source, position, rate, time, time_source, night, health, error, kept, content = row
    when = (_time(time), time_source, _date(night))
    return StoredFrame(number, trap, kind, source, position, rate, *when, tuple(health.split()), error, kept, content)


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
