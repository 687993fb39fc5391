"""Derives the nights that are due, and writes the result. Callers hold the transaction, but for `catch_up`."""

from __future__ import annotations

import sqlite3
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence

from pstn.runtime.store import progress, rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.facts import NightFacts, Place
from pstn.runtime.store.deriving.loading import read_links, read_night, read_tracks
from pstn.runtime.store.deriving.mixtures import (
    has_later_nights,
    learns_mixtures,
    nights_without_samples,
    update_samples,
)
from pstn.runtime.store.deriving.rules import DerivedNight, Known, derive_night
from pstn.runtime.store.deriving.visits import new_number, note_changes, rename_visit, uid_from, write_visit
from pstn.runtime.store.frames import mark_due, nights_with, place_frames
from pstn.runtime.store.traps import OF_NIGHT, Night

_DERIVED_TABLES = ("night_frames", "links", "visit_marks", "night_visits", "due_nights")
_NUMBERS = f"""SELECT frame, number, visit FROM night_frames CROSS JOIN visit_numbers USING (frame)
WHERE {OF_NIGHT} ORDER BY id"""
_GIVEN_UIDS = f"""SELECT id, number, uid FROM placed_frames
CROSS JOIN detection_facts INDEXED BY given_uids ON frame = key AND uid NOT NULL WHERE {OF_NIGHT} ORDER BY turn, uid"""
_FIRST_DUE = """SELECT trap, night FROM due_nights WHERE trap = (SELECT min(trap) FROM due_nights)
ORDER BY night = '', night LIMIT 1"""
_MARKED = """SELECT place, marks.frame, visit, track FROM marks JOIN frame_facts AS f ON f.key = marks.frame
LEFT JOIN links ON links.frame = f.id AND links.number = marks.number WHERE decision = ?"""


def is_up_to_date(db: sqlite3.Connection) -> bool:
    if not _is_placed(db) or db.execute("SELECT 1 FROM due_nights").fetchone():
        return False
    return not any(has_later_nights(db, night) for night in nights_without_samples(db))


def catch_up(db: sqlite3.Connection) -> None:
    """Derive all that is missing, as after a kill, with a transaction for each night."""
    if not _is_placed(db):
        with transaction(db):
            note_changes(db, [visit for [visit] in db.execute("SELECT visit FROM night_visits")])
            for table in _DERIVED_TABLES:
                db.execute(f"DELETE FROM {table}")
            place_frames(db, "1")
    for night in nights_without_samples(db):
        with transaction(db):
            update_samples(db, night)
    for night in _due_in_turn(db):
        with transaction(db):
            derive(db, night)


def due_nights(db: sqlite3.Connection) -> list[Night]:
    return [Night(*row) for row in db.execute("SELECT trap, night FROM due_nights ORDER BY trap, night = '', night")]


def _due_in_turn(db: sqlite3.Connection) -> Iterator[Night]:
    """Yield a trap's earliest due night until none is left. Deriving one may make those after it due."""
    while row := db.execute(_FIRST_DUE).fetchone():
        yield Night(*row)


def derive_due(db: sqlite3.Connection) -> None:
    for night in _due_in_turn(db):
        derive(db, night)


def derive(db: sqlite3.Connection, night: Night, borrow: Callable[[NightFacts], Known] | None = None) -> None:
    """Derive a night and write it. `borrow` may give what another database has derived from the same frames."""
    facts = read_night(db, night)
    has_new_frames = rows.value_of(db, f"SELECT has_new_frames FROM due_nights WHERE {OF_NIGHT}", *night)
    if has_new_frames:
        known = borrow(facts) if borrow else Known()
        if learns_mixtures(db):  # The other database may have had other nights to learn from.
            known = Known(known.tracks)
    else:
        known = Known(read_tracks(db, night, {frame["id"]: frame["id"] for frame in facts.frames}))
    derived = derive_night(facts, known)
    if has_new_frames or known.tracks is None:
        progress.save(db, night, progress.TRACKS, derived.tracks.linking)
    _write_frames(db, facts.frames, derived)
    numbers = _numbers(db, night, derived)
    _write_links(db, night, derived, numbers)
    _write_visits(db, night, derived, numbers)
    db.execute(f"DELETE FROM due_nights WHERE {OF_NIGHT}", night)
    update_samples(db, night)


def take_in_decision(db: sqlite3.Connection, uid: str) -> None:
    """Bring a new decision to bear. A naming or an audit changes its visits in place; else their nights become due."""
    decision = rows.one(db, "decisions", "uid = ?", uid)
    subject = decision["undoes"] or uid
    marked = db.execute(_MARKED, [subject]).fetchall()
    kind = rows.value_of(db, "SELECT kind FROM decisions WHERE uid = ?", subject)
    if kind in ("join", "split") or any(mark["track"] is None for mark in marked):
        mark_due(db, nights_with(db, [mark["frame"] for mark in marked]))
        return
    if rows.value_of(db, "SELECT 1 FROM decisions WHERE undoes = ?", subject):
        db.execute("DELETE FROM visit_marks WHERE decision = ?", [subject])
    else:
        db.executemany(
            "REPLACE INTO visit_marks VALUES (?, ?, ?)", [(uid, one["place"], one["visit"]) for one in marked]
        )
    for visit in {mark["visit"] for mark in marked}:
        rename_visit(db, visit)


def _is_placed(db: sqlite3.Connection) -> bool:
    return bool(rows.value_of(db, "SELECT (SELECT max(id) FROM frame_facts) IS (SELECT max(frame) FROM night_frames)"))


def _write_frames(db: sqlite3.Connection, frames: Iterable[rows.Row], derived: DerivedNight) -> None:
    for frame in frames:
        is_twin = frame["id"] in derived.twins
        health = derived.tracks.health.get(frame["id"], frame["faults"])
        if (health, is_twin) != (frame["health"], frame["is_twin"]):
            placed = rows.one(db, "night_frames", "frame = ?", frame["id"])
            rows.put(db, "night_frames", **dict(placed, health=health, is_twin=is_twin))


def _first_given(derived: DerivedNight, given: Iterable[rows.Row]) -> dict[int, int | str]:
    """Find for each visit, by its index, the first value that was given to any of its detections."""
    values: dict[Place, tuple[int, int | str]] = {}
    for rank, (frame, number, value) in enumerate(given):
        values.setdefault((frame, number), (rank, value))
    found = {}
    for index, visit in enumerate(derived.visits):
        if own := [values[place] for place in values.keys() & (*visit.places, *visit.twins)] if values else []:
            found[index] = min(own)[1]
    return found


def _numbers(db: sqlite3.Connection, night: Night, derived: DerivedNight) -> list[int]:
    known = _first_given(derived, db.execute(_NUMBERS, night))
    return [int(known.get(index) or new_number(db, visit.places[0])) for index, visit in enumerate(derived.visits)]


def _write_links(db: sqlite3.Connection, night: Night, derived: DerivedNight, numbers: Sequence[int]) -> None:
    """Write only what differs, since a join changes few of a night's many links."""
    track_of = derived.tracks.track_of
    links: set[tuple[int, int, int | None, int, int]] = set()
    for number, visit in zip(numbers, derived.visits, strict=True):
        links.update((*place, track_of.get(place), number, False) for place in visit.places)
        links.update((*place, None, number, True) for place in visit.twins)
    before = set(read_links(db, night))
    db.executemany("DELETE FROM links WHERE frame = ? AND number = ?", [link[:2] for link in before - links])
    db.executemany("INSERT INTO links VALUES (?, ?, ?, ?, ?)", sorted(links - before))


def _write_visits(db: sqlite3.Connection, night: Night, derived: DerivedNight, numbers: Sequence[int]) -> None:
    before = [visit for [visit] in db.execute(f"SELECT visit FROM night_visits WHERE {OF_NIGHT}", night)]
    db.execute(f"DELETE FROM night_visits WHERE {OF_NIGHT}", night)
    db.executemany("DELETE FROM visit_marks WHERE visit = ?", [(visit,) for visit in {*before, *numbers}])
    note_changes(db, set(before).difference(numbers))
    uids = _first_given(derived, db.execute(_GIVEN_UIDS, night))
    given = set(uids.values())
    for index, (number, visit) in enumerate(zip(numbers, derived.visits, strict=True)):
        uid = str(uids.get(index) or uid_from(db, visit.places[0]))
        if index not in uids and uid in given:  # It was split from the visit that was given this one.
            uid = str(uuid.uuid5(uuid.NAMESPACE_OID, uid))
        write_visit(db, number, uid, night, visit.by_model, visit.marks)
        marks = [(mark.decision, mark.index, number) for mark in visit.marks]
        db.executemany("REPLACE INTO visit_marks VALUES (?, ?, ?)", marks)
