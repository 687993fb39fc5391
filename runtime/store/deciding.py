"""Turns what a person asks of visits into a decision about detections, or says why it cannot be."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec

from pstn.runtime.classification.naming import Candidate
from pstn.runtime.store import rows
from pstn.runtime.store.decisions import STANDS, Action, Mark, Name, Named, Paired, RefusedError
from pstn.runtime.store.deriving.facts import Place, StandingMark
from pstn.runtime.store.deriving.grouping import Pair, pairs_for
from pstn.runtime.store.deriving.loading import read_marks
from pstn.runtime.store.deriving.visits import name_in, visit_at
from pstn.runtime.store.frames import key_of_frame

_DETECTIONS = """SELECT frame, number, track FROM links JOIN night_frames USING (frame)
WHERE visit = ? AND NOT links.is_twin ORDER BY turn, frame, number"""
_MARKED_VISITS = """SELECT visit FROM marks JOIN frame_facts AS f ON f.key = marks.frame
JOIN links ON links.frame = f.id AND links.number = marks.number WHERE decision = ? ORDER BY place"""
_TOP = msgspec.json.Decoder(tuple[Candidate, ...])


def visit_row(db: sqlite3.Connection, visit: int) -> rows.Row:
    if (row := rows.first(db, "night_visits", "visit = ?", visit)) is None:
        raise RefusedError(f"There is no visit {visit}. It may have become a part of another.")
    return row


def shown_of(db: sqlite3.Connection, visit: rows.Row) -> Place:
    """Return the detection that stands for a visit: that of its best crop, or else its first."""
    if visit["crop_frame"] is not None:
        return visit["crop_frame"], visit["crop_number"]
    frame, number, _ = db.execute(_DETECTIONS, [visit["visit"]]).fetchone()
    return frame, number


def naming(db: sqlite3.Connection, names: Iterable[tuple[Place, Name]]) -> Action:
    """Name the insects in the detections that a person was shown."""
    marks = []
    for place, name in names:
        visit = visit_row(db, visit_at(db, place) or 0)
        earlier = {mark.decision for mark in read_marks(db, visit["visit"]) if isinstance(mark.claim, Named)}
        claim = Named(name, _TOP.decode(visit["top"]), tuple(sorted(earlier)))
        marks.append(Mark(key_of_frame(db, place[0]), place[1], claim))
    return Action("name", marks)


def joining(db: sqlite3.Connection, visits: Iterable[int]) -> Action:
    joined = [visit_row(db, visit) for visit in sorted(set(visits))]
    if len(joined) < 2:
        raise RefusedError("Choose at least two visits to join.")
    if len({(visit["trap"], visit["night"]) for visit in joined}) > 1:
        raise RefusedError("A visit is one stay at one trap in one night. Choose visits of one trap and night.")
    if len(names := sorted({name_in(visit).heading for visit in joined if visit["person"]})) > 1:
        raise RefusedError(f"People have called these {' and '.join(names)}. Give them one name, then join.")
    places = [shown_of(db, visit) for visit in joined]
    marks = as_marks(db, [Pair(first, second, is_same=True) for first, second in pairwise(places)])
    # An earlier split may stand between the pieces of these visits, so each is said to be one again.
    for visit in joined:
        track_of = _tracks_of(db, visit["visit"])
        whole = pairs_for(track_of, _cuts_in(db, visit["visit"]), dict.fromkeys(track_of))
        marks += as_marks(db, whole, is_restated=True)
    return Action("join", marks)


def splitting(db: sqlite3.Connection, visit: int, frame: int) -> Action:
    """Split a visit before the frame in which the second insect is first seen."""
    visit_row(db, visit)
    track_of = _tracks_of(db, visit)
    frames = [place[0] for place in track_of]
    if frame not in frames or frame == frames[0]:
        raise RefusedError("Choose a frame of this visit, after its first, as the one where the second insect begins.")
    cut = frames.index(frame)
    is_second = {place: index >= cut for index, place in enumerate(track_of)}
    return Action("split", as_marks(db, pairs_for(track_of, _cuts_in(db, visit), is_second)))


def undoing(db: sqlite3.Connection, uid: str) -> Action:
    undone = rows.first(db, "decisions", f"uid = ? AND kind != 'undo' AND {STANDS}", uid)
    if undone is None:
        raise RefusedError("That has been undone already.")
    if undone["kind"] in ("join", "split"):
        visits = [visit_row(db, visit) for visit in visits_paired_by(db, uid)]
        if any(mark.sequence > undone["sequence"] for visit in visits for mark in _pairings(db, visit["visit"])):
            raise RefusedError("These visits were joined or split again since. Undo that first.")
        for visit in visits if undone["kind"] == "split" else ():
            marks = read_marks(db, visit["visit"])
            if since := [
                mark for mark in marks if isinstance(mark.claim, Named) and mark.sequence > undone["sequence"]
            ]:
                raise RefusedError(f"{since[0].person} has named one of its parts since. Undo that first.")
    return Action("undo", undoes=uid)


def visits_paired_by(db: sqlite3.Connection, uid: str) -> list[int]:
    """List the visits in which the detections of a join or a split now are."""
    query = """SELECT DISTINCT visit FROM frame_facts JOIN links ON frame = id WHERE key = ? AND number = ?"""
    visits = set()
    for mark in rows.select(db, "marks", "decision = ?", uid):
        claim = msgspec.json.decode(mark["claim"], type=Paired)
        for detection in ((mark["frame"], mark["number"]), (claim.frame, claim.number)):
            visits |= {visit for [visit] in db.execute(query, detection)}
    return sorted(visits)


def visits_decided_by(db: sqlite3.Connection, uid: str) -> list[int]:
    """List the visits in which the detections of any decision now are."""
    if rows.value_of(db, "SELECT kind FROM decisions WHERE uid = ?", uid) in ("join", "split"):
        return visits_paired_by(db, uid)
    return list(dict.fromkeys(visit for [visit] in db.execute(_MARKED_VISITS, [uid])))


def as_marks(db: sqlite3.Connection, pairs: Sequence[Pair], *, is_restated: bool = False) -> list[Mark]:
    marks = []
    for earlier, later, is_same in pairs:
        claim = Paired(key_of_frame(db, earlier[0]), earlier[1], is_same, is_restated)
        marks.append(Mark(key_of_frame(db, later[0]), later[1], claim))
    return marks


def _tracks_of(db: sqlite3.Connection, visit: int) -> dict[Place, int | None]:
    return {(row["frame"], row["number"]): row["track"] for row in db.execute(_DETECTIONS, [visit])}


def _cuts_in(db: sqlite3.Connection, visit: int) -> set[Place]:
    return {mark.place for mark in read_marks(db, visit) if isinstance(mark.claim, Paired) and not mark.claim.is_same}


def _pairings(db: sqlite3.Connection, visit: int) -> list[StandingMark]:
    return [mark for mark in read_marks(db, visit) if isinstance(mark.claim, Paired)]
