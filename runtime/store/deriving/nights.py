"""Derives the nights that are due, and writes the result. Callers hold the transaction, but for `catch_up`."""

from __future__ import annotations

import sqlite3
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pstn.runtime.store import progress, rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.facts import NightFacts
from pstn.runtime.store.deriving.loading import Link, read_links, read_night, read_own_tracks
from pstn.runtime.store.deriving.mixtures import (
    has_later_nights,
    nights_without_samples,
    update_samples,
)
from pstn.runtime.store.deriving.rules import DerivedNight, Precomputed, derive_night
from pstn.runtime.store.deriving.visits import (
    add_visit_marks,
    new_visit_number,
    note_changes,
    rename_visit,
    visit_uid_from,
    write_visit,
)
from pstn.runtime.store.frames import mark_due, nights_with, place_frames
from pstn.runtime.store.traps import OF_NIGHT, Night, select_nights

_DERIVED_TABLES = ("night_frames", "links", "visit_marks", "night_visits", "due_nights")
_NUMBERS = f"""SELECT frame, number, visit AS value FROM night_frames CROSS JOIN visit_numbers USING (frame)
WHERE {OF_NIGHT} ORDER BY id"""
_GIVEN_UIDS = f"""SELECT id AS frame, number, uid AS value FROM placed_frames
CROSS JOIN detection_facts INDEXED BY given_uids ON frame = key AND uid NOT NULL WHERE {OF_NIGHT} ORDER BY turn, uid"""
_NEXT_DUE = """SELECT trap, night FROM due_nights WHERE trap = (SELECT min(trap) FROM due_nights)
ORDER BY night = '', night LIMIT 1"""
_MARKED = """SELECT place, marks.frame, visit, track FROM marks JOIN frame_facts AS f ON f.key = marks.frame
LEFT JOIN links ON links.frame = f.id AND links.number = marks.number WHERE decision = ?"""


def is_up_to_date(db: sqlite3.Connection) -> bool:
    """Say whether `catch_up` would change no visit."""
    if not _are_frames_placed(db) or rows.exists(db, "SELECT 1 FROM due_nights"):
        return False
    return not any(has_later_nights(db, night) for night in nights_without_samples(db))


def catch_up(db: sqlite3.Connection) -> None:
    """Derive all that is missing, as after a kill, with a transaction for each night."""
    if not _are_frames_placed(db):
        with transaction(db):
            note_changes(db, rows.column_of(db, "SELECT visit FROM night_visits"))
            for table in _DERIVED_TABLES:
                db.execute(f"DELETE FROM {table}")
            place_frames(db, "1")
    for night in nights_without_samples(db):
        with transaction(db):
            update_samples(db, night)
    for night in _due_one_by_one(db):
        with transaction(db):
            derive(db, night)


def due_nights(db: sqlite3.Connection) -> list[Night]:
    return select_nights(db, "SELECT trap, night FROM due_nights ORDER BY trap, night = '', night")


def _due_one_by_one(db: sqlite3.Connection) -> Iterator[Night]:
    """Yield a trap's earliest due night until none is left. Deriving one may make those after it due."""
    while row := db.execute(_NEXT_DUE).fetchone():
        yield Night(trap=row["trap"], date=row["night"])


def derive_due(db: sqlite3.Connection) -> None:
    """Derive every night that is due, within the caller's transaction."""
    for night in _due_one_by_one(db):
        derive(db, night)


def derive(db: sqlite3.Connection, night: Night, reuse: Callable[[NightFacts], Precomputed] | None = None) -> None:
    """Derive a night and write it. `reuse` may give what another database has derived from the same frames."""
    facts = read_night(db, night)
    has_new_frames = rows.value_of(db, f"SELECT has_new_frames FROM due_nights WHERE {OF_NIGHT}", *night)
    if not has_new_frames:
        precomputed = Precomputed(tracks=read_own_tracks(db, night, facts.frames))
    elif reuse:
        precomputed = reuse(facts)
    else:
        precomputed = Precomputed()
    derived = derive_night(facts, precomputed)
    if has_new_frames or precomputed.tracks is None:
        progress.save(db, night, progress.TRACKS, derived.tracks.linking)
    _write_frames(db, facts.frames, derived)
    numbers = _visit_numbers(db, night, derived)
    _write_links(db, night, derived, numbers)
    _write_visits(db, night, derived, numbers)
    db.execute(f"DELETE FROM due_nights WHERE {OF_NIGHT}", night)
    update_samples(db, night)


def apply_decision(db: sqlite3.Connection, uid: str) -> None:
    """Apply a new decision. A naming or an audit changes its visits in place, and any other makes their nights due."""
    decision = rows.one(db, "decisions", "uid = ?", uid)
    subject = decision["undoes"] or uid  # An undo bears on what the undone decision had marked.
    marks = db.execute(_MARKED, [subject]).fetchall()
    kind = rows.value_of(db, "SELECT kind FROM decisions WHERE uid = ?", subject)
    if kind in ("join", "split") or any(mark["track"] is None for mark in marks):
        mark_due(db, nights_with(db, [mark["frame"] for mark in marks]))
        return
    if rows.exists(db, "SELECT 1 FROM decisions WHERE undoes = ?", subject):
        db.execute("DELETE FROM visit_marks WHERE decision = ?", [subject])
    else:
        db.executemany(
            "REPLACE INTO visit_marks (decision, place, visit) VALUES (?, ?, ?)",
            [(uid, mark["place"], mark["visit"]) for mark in marks],
        )
    for visit in {mark["visit"] for mark in marks}:
        rename_visit(db, visit)


def _are_frames_placed(db: sqlite3.Connection) -> bool:
    return bool(rows.value_of(db, "SELECT (SELECT max(id) FROM frame_facts) IS (SELECT max(frame) FROM night_frames)"))


def _write_frames(db: sqlite3.Connection, frames: Iterable[rows.Row], derived: DerivedNight) -> None:
    """Write each frame's health and whether it is a twin, where those have changed."""
    for frame in frames:
        is_twin = frame["id"] in derived.twins
        health = derived.tracks.health.get(frame["id"], frame["faults"])
        if (health, is_twin) != (frame["health"], frame["is_twin"]):
            placed = rows.one(db, "night_frames", "frame = ?", frame["id"])
            rows.put(db, "night_frames", **dict(placed, health=health, is_twin=is_twin))


def _earliest_values(derived: DerivedNight, given: Sequence[rows.Row]) -> dict[int, Any]:
    """Find the earliest `value` that was given to any of each visit's detections. Return them by the visit's index."""
    if not given:
        return {}
    wanted = {(row["frame"], row["number"]) for row in given}
    index_of = {}
    for index, visit in enumerate(derived.visits):
        for detection in wanted.intersection(visit.detections + visit.twins):
            index_of[detection] = index
    values: dict[int, Any] = {}
    for row in given:
        detection = (row["frame"], row["number"])
        if detection in index_of:
            values.setdefault(index_of[detection], row["value"])
    return values


def _visit_numbers(db: sqlite3.Connection, night: Night, derived: DerivedNight) -> list[int]:
    """Return each visit's number: the earliest that any of its detections was given, or else a new one."""
    known = _earliest_values(derived, db.execute(_NUMBERS, night).fetchall())
    numbers = []
    for index, visit in enumerate(derived.visits):
        numbers.append(known.get(index) or new_visit_number(db, visit.detections[0]))
    return numbers


def _write_links(db: sqlite3.Connection, night: Night, derived: DerivedNight, numbers: Sequence[int]) -> None:
    """Write only the links that differ, since a join changes few of a night's many."""
    track_of = derived.tracks.track_of
    links: set[Link] = set()
    for visit_number, visit in zip(numbers, derived.visits, strict=True):
        for frame, number in visit.detections:
            links.add((frame, number, track_of.get((frame, number)), visit_number, False))
        for frame, number in visit.twins:
            links.add((frame, number, None, visit_number, True))
    before = set(read_links(db, night))
    stale = [(frame, number) for frame, number, *_ in before - links]
    db.executemany("DELETE FROM links WHERE frame = ? AND number = ?", stale)
    statement = "INSERT INTO links (frame, number, track, visit, is_twin) VALUES (?, ?, ?, ?, ?)"
    db.executemany(statement, sorted(links - before))


def _write_visits(db: sqlite3.Connection, night: Night, derived: DerivedNight, numbers: Sequence[int]) -> None:
    before = set(rows.column_of(db, f"SELECT visit FROM night_visits WHERE {OF_NIGHT}", *night))
    db.execute(f"DELETE FROM night_visits WHERE {OF_NIGHT}", night)
    db.executemany("DELETE FROM visit_marks WHERE visit = ?", [(visit,) for visit in before.union(numbers)])
    note_changes(db, before.difference(numbers))
    uids = _visit_uids(db, night, derived)
    for visit, number, uid in zip(derived.visits, numbers, uids, strict=True):
        write_visit(db, number, uid, night, visit.by_model, visit.marks)
        add_visit_marks(db, number, visit.marks)


def _visit_uids(db: sqlite3.Connection, night: Night, derived: DerivedNight) -> list[str]:
    """Return each visit's uid: the one that an older format gave it, or else one made from its first detection."""
    given = _earliest_values(derived, db.execute(_GIVEN_UIDS, night).fetchall())
    taken = set(given.values())
    uids = []
    for index, visit in enumerate(derived.visits):
        uid = given.get(index) or visit_uid_from(db, visit.detections[0])
        if index not in given and uid in taken:  # It was split from the visit that was given this one.
            uid = str(uuid.uuid5(uuid.NAMESPACE_OID, uid))
        uids.append(uid)
    return uids
