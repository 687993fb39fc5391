"""A reviewer's hold on the database."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.store import audits, preview, rows, setup
from pstn.runtime.store.actions import STANDS, Action, Auditing, Decision, Name, Naming
from pstn.runtime.store.database import has_writer, open_for_review, transaction
from pstn.runtime.store.decisions import decide, is_made, name_in, peoples_names, read_decision, visit_with
from pstn.runtime.store.heartbeat import Heartbeat
from pstn.runtime.store.schema import COUNTING_IDENTIFICATION
from pstn.runtime.store.visits import LENGTH, counting_identification, now, read_crops

_CARDS = f"""
SELECT v.id, v.uid, traps.name, night, f.time, c.angle, c.frame, c.embedding, i.id, i.person, i.confidence,
       json_extract(i.top, '$[0].label'), i.label, i.taxon, i.rank, i.is_moth, i.is_insect
FROM trap_visits AS v JOIN traps ON traps.id = v.trap
JOIN identifications AS i ON i.id = {COUNTING_IDENTIFICATION.format(visit="v.id")}
LEFT JOIN crops AS c ON c.visit = v.id AND c.place = 0 LEFT JOIN trap_frames AS f ON f.id = c.frame
WHERE joined_to IS NULL
"""
_NAME_COLUMNS = ("label", "taxon", "rank", "is_moth", "is_insect")
_CHANGED = """
SELECT visit FROM identifications WHERE id > ? UNION
SELECT visit FROM identifications WHERE decision IN (SELECT undoes FROM decisions WHERE id > ?)
"""
_SIGHTINGS = """
SELECT frame, number, x, y, d.width, d.height, time, source, position, f.width, f.height
FROM trap_detections AS d JOIN trap_frames AS f ON id = frame WHERE visit = ? ORDER BY seconds, frame, number
"""
_NAMES_GIVEN = """
SELECT label, taxon, rank, is_moth, is_insect, coalesce(person, models.name), person NOT NULL, time,
       EXISTS (SELECT 1 FROM decisions WHERE undoes = decision)
FROM identifications AS i LEFT JOIN models ON models.id = model
WHERE visit = ?
AND (person NOT NULL OR i.id IN (SELECT max(id) FROM identifications WHERE visit = i.visit GROUP BY model))
ORDER BY i.id DESC
"""


@dataclass(frozen=True, slots=True)
class Card:
    """A visit as the grid shows it."""

    id: int
    uid: str
    trap: str
    night: str | None
    time: str | None
    """Of its best crop, as are the next three."""
    angle: float | None
    frame: int | None
    embedding: bytes | None
    identification: int
    person: str | None
    confidence: float
    candidate: str | None
    name: Name


class Sighting(msgspec.Struct, frozen=True):
    frame: int
    number: int
    box: tuple[float, float, float, float]
    where: tuple[str | None, str, int]
    """The frame's time, source and position."""
    size: tuple[int, int]


class Desk:
    """Use it from one thread at a time."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self.path = db, path
        self._read_until: tuple[int, int] | None = None
        self._joined: set[int] = set()
        self._names: dict[tuple[Any, ...], Name] = {}

    def changes(self) -> dict[int, Card | None]:
        """Return the visits that have changed since the last call, at first all. One that is gone has None."""
        db = self._db
        db.execute("BEGIN")
        with db:
            latest = (rows.next_id(db, "identifications") - 1, rows.next_id(db, "decisions") - 1)
            if latest == self._read_until:
                return {}
            joined = {visit for [visit] in db.execute("SELECT id FROM trap_visits WHERE joined_to NOT NULL")}
            changed: dict[int, Card | None] = {}
            if self._read_until is None:
                found = db.execute(_CARDS)
            else:
                visits = {visit for [visit] in db.execute(_CHANGED, self._read_until)} | (joined ^ self._joined)
                changed = dict.fromkeys(visits)
                listed = msgspec.json.encode(list(visits)).decode()
                found = db.execute(f"{_CARDS} AND v.id IN (SELECT value FROM json_each(?))", [listed])
            changed |= {row[0]: Card(*row[:12], self._name(row[12:])) for row in found}  # type: ignore[call-arg]
        self._read_until, self._joined = latest, joined
        return changed

    def decide(self, uid: str, person: str, plan: Callable[[], Action]) -> Action:
        """Make the decision that `plan` gives within the transaction. One that is sent twice is made once."""
        with transaction(self._db):
            if is_made(self._db, uid):
                return read_decision(next(rows.select(self._db, "decisions", "uid = ?", uid))).action
            action, time = plan(), now()
            # It must come after the names that it replaces, even if they were given by a clock that is ahead.
            for visit in (one for _, own in action.names for one in own) if isinstance(action, Naming) else ():
                named = counting_identification(self._db, visit_with(self._db, visit))
                time = max(time, (named and named["person"] and named["time"]) or "")
            decide(self._db, Decision(uid, person, time, action), beside_a_run=has_writer(self.path) is not False)
        return action

    def named_since(self, visit: int, seen: int) -> str | None:
        """Return the person whose name for a visit now counts, if that is not the identification that was seen."""
        named = counting_identification(self._db, visit)
        return named["person"] if named and named["id"] != seen else None

    def peoples_names(self, visits: list[int]) -> list[str]:
        return peoples_names(self._db, visits)

    def name_seen(self, visit: int, seen: int) -> Name | None:
        return next(map(name_in, rows.select(self._db, "identifications", "id = ? AND visit = ?", seen, visit)), None)

    def decisions(self, count: int, person: str | None = None) -> list[Decision]:
        """List the latest that still stand, and so can be undone."""
        condition = f"kind != 'undo' AND coalesce(person = ?, 1) AND {STANDS} ORDER BY id DESC LIMIT ?"
        return list(map(read_decision, rows.select(self._db, "decisions", condition, person, count)))

    def deal_audit(self, size: int, trap: str | None) -> Auditing:
        return audits.deal(self._db, size, trap)

    def audited_visits(self) -> list[int]:
        return [visit for visit, _, _ in audits.audited_visits(self._db)]

    def precision(self) -> dict[tuple[str, str], audits.Precision]:
        return audits.audited_precision(self._db)

    def models(self) -> list[setup.Model]:
        return list(setup.read_models(self._db).values())

    def crops(self, visit: int) -> list[KeptCrop]:
        return read_crops(self._db, visit)

    def candidates(self, visit: int) -> list[dict[str, Any]]:
        """The latest model's, best first."""
        query = "SELECT top FROM identifications WHERE visit = ? ORDER BY person IS NULL DESC, id DESC LIMIT 1"
        return msgspec.json.decode(self._db.execute(query, [visit]).fetchone()[0], type=list[dict[str, Any]])

    def length_mm(self, visit: int) -> float | None:
        length: float | None = self._db.execute("SELECT " + LENGTH.format(visit="?"), [visit]).fetchone()[0]
        return length

    def names_given(self, visit: int) -> list[dict[str, object]]:
        """Each person's, and each model's last, the latest first."""
        keys = ("by", "by_person", "time", "undone")
        found = self._db.execute(_NAMES_GIVEN, [visit])
        return [{"name": self._name(row[:5]).heading, **dict(zip(keys, row[5:], strict=True))} for row in found]

    def sightings(self, visit: int) -> list[Sighting]:
        found = self._db.execute(_SIGHTINGS, [visit])
        return [Sighting(row[0], row[1], row[2:6], row[6:9], row[9:]) for row in found]

    def frame(self, frame: int) -> rows.Row | None:
        return next(rows.select(self._db, "trap_frames", "id = ?", frame), None)

    def live(self) -> tuple[preview.Preview | None, Heartbeat | None]:
        """Return a camera's newest frame, and the heartbeat."""
        beat = self._db.execute("SELECT max(json) FROM heartbeat").fetchone()[0]
        return preview.watch(self._db), beat and msgspec.json.decode(beat, type=Heartbeat)

    def preview_jpeg(self, *, detail: bool) -> bytes:
        return preview.preview_jpeg(self._db, detail=detail)

    def _name(self, columns: tuple[Any, ...]) -> Name:
        if columns not in self._names:
            self._names[columns] = name_in(dict(zip(_NAME_COLUMNS, columns, strict=True)))
        return self._names[columns]


@contextmanager
def open_desk(path: Path) -> Iterator[Desk]:
    with open_for_review(path) as db:
        yield Desk(db, path)
