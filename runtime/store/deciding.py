"""Turns what a person asks of visits into a decision about detections, or says why it cannot be."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec

from pstn.runtime.store import rows
from pstn.runtime.store.decisions import (
    IS_NOT_UNDONE,
    Action,
    Claim,
    Mark,
    Name,
    Named,
    Paired,
    RefusedError,
    decode_candidates,
)
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.deriving.grouping import Pair, pairs_to_regroup
from pstn.runtime.store.deriving.loading import read_marks
from pstn.runtime.store.deriving.visits import name_in, visit_at
from pstn.runtime.store.frames import key_of_frame

_DETECTIONS = """SELECT frame, number, track FROM links JOIN night_frames USING (frame)
WHERE visit = ? AND NOT links.is_twin ORDER BY turn, frame, number"""
_MARKED_VISITS = """SELECT visit FROM marks JOIN frame_facts AS f ON f.key = marks.frame
JOIN links ON links.frame = f.id AND links.number = marks.number WHERE decision = ? ORDER BY place"""
_VISIT_OF_DETECTION = "SELECT DISTINCT visit FROM frame_facts JOIN links ON frame = id WHERE key = ? AND number = ?"


def visit_row(db: sqlite3.Connection, visit: int) -> rows.Row:
    """Read a row of `night_visits`, or refuse a number that no visit has."""
    row = rows.first(db, "night_visits", "visit = ?", visit)
    if row is None:
        raise RefusedError(f"There is no visit {visit}. It may have become a part of another.")
    return row


def shown_detection(db: sqlite3.Connection, visit: rows.Row) -> DetectionId:
    """Return the detection that stands for a visit: that of its best crop, or else its first."""
    if visit["crop_frame"] is not None:
        return visit["crop_frame"], visit["crop_number"]
    first = db.execute(_DETECTIONS, [visit["visit"]]).fetchone()
    return first["frame"], first["number"]


def naming(db: sqlite3.Connection, names: Iterable[tuple[DetectionId, Name]]) -> Action:
    """Name the insects in the detections that a person was shown."""
    marks = []
    for detection, name in names:
        visit = visit_row(db, visit_at(db, detection) or 0)
        earlier = {mark.decision for mark in read_marks(db, visit["visit"]) if isinstance(mark.claim, Named)}
        claim = Named(name=name, top=decode_candidates(visit["top"]), replaces=tuple(sorted(earlier)))
        marks.append(mark_at(db, detection, claim))
    return Action("name", marks)


def joining(db: sqlite3.Connection, visits: Iterable[int]) -> Action:
    """Say that several visits of one trap and night are one insect's."""
    joined = [visit_row(db, visit) for visit in sorted(set(visits))]
    if len(joined) < 2:
        raise RefusedError("Choose at least two visits to join.")
    if len({(visit["trap"], visit["night"]) for visit in joined}) > 1:
        raise RefusedError("A visit is one stay at one trap in one night. Choose visits of one trap and night.")
    names = sorted({name_in(visit).heading for visit in joined if visit["person"]})
    if len(names) > 1:
        raise RefusedError(f"People have called these {' and '.join(names)}. Give them one name, then join.")
    shown = [shown_detection(db, visit) for visit in joined]
    marks = as_marks(db, [Pair(first, second, is_same=True) for first, second in pairwise(shown)])
    # An earlier split may stand between the pieces of these visits, so each is said to be one again.
    for visit in joined:
        track_of = _tracks_of(db, visit["visit"])
        one_group = dict.fromkeys(track_of)
        pairs = pairs_to_regroup(track_of, _cuts_in(db, visit["visit"]), one_group)
        marks += as_marks(db, pairs, is_restated=True)
    return Action("join", marks)


def splitting(db: sqlite3.Connection, visit: int, frame: int) -> Action:
    """Split a visit before the frame in which the second insect is first seen."""
    visit_row(db, visit)  # Refuses a visit that is gone.
    track_of = _tracks_of(db, visit)
    frames = [frame_id for frame_id, _ in track_of]
    if frame not in frames or frame == frames[0]:
        raise RefusedError("Choose a frame of this visit, after its first, as the one where the second insect begins.")
    cut = frames.index(frame)
    is_second = {detection: index >= cut for index, detection in enumerate(track_of)}
    pairs = pairs_to_regroup(track_of, _cuts_in(db, visit), is_second)
    return Action("split", as_marks(db, pairs))


def undoing(db: sqlite3.Connection, uid: str) -> Action:
    """Cancel a decision, unless a later one builds on it."""
    undone = rows.first(db, "decisions", f"uid = ? AND kind != 'undo' AND {IS_NOT_UNDONE}", uid)
    if undone is None:
        raise RefusedError("That has been undone already.")
    if undone["kind"] in ("join", "split"):
        later_marks = []
        for visit in visits_paired_by(db, uid):
            later_marks += [mark for mark in read_marks(db, visit) if mark.sequence > undone["sequence"]]
        if any(isinstance(mark.claim, Paired) for mark in later_marks):
            raise RefusedError("These visits were joined or split again since. Undo that first.")
        later_names = [mark for mark in later_marks if isinstance(mark.claim, Named)]
        if undone["kind"] == "split" and later_names:
            raise RefusedError(f"{later_names[0].person} has named one of its parts since. Undo that first.")
    return Action("undo", undoes=uid)


def visits_paired_by(db: sqlite3.Connection, uid: str) -> list[int]:
    """List the visits in which the detections of a join or a split now are."""
    visits = set()
    for mark in rows.select(db, "marks", "decision = ?", uid):
        claim = msgspec.json.decode(mark["claim"], type=Paired)
        visits.update(rows.column_of(db, _VISIT_OF_DETECTION, mark["frame"], mark["number"]))
        visits.update(rows.column_of(db, _VISIT_OF_DETECTION, claim.frame, claim.number))
    return sorted(visits)


def visits_decided_by(db: sqlite3.Connection, uid: str) -> list[int]:
    """List the visits in which the detections of any decision now are."""
    if rows.value_of(db, "SELECT kind FROM decisions WHERE uid = ?", uid) in ("join", "split"):
        return visits_paired_by(db, uid)
    return list(dict.fromkeys(rows.column_of(db, _MARKED_VISITS, uid)))


def mark_at(db: sqlite3.Connection, detection: DetectionId, claim: Claim) -> Mark:
    """Make a claim about a detection, which the mark names by its frame's key."""
    frame, number = detection
    return Mark(frame=key_of_frame(db, frame), number=number, claim=claim)


def as_marks(db: sqlite3.Connection, pairs: Sequence[Pair], *, is_restated: bool = False) -> list[Mark]:
    """State each pair as a mark on its later detection."""
    marks = []
    for pair in pairs:
        frame, number = pair.earlier
        claim = Paired(frame=key_of_frame(db, frame), number=number, is_same=pair.is_same, is_restated=is_restated)
        marks.append(mark_at(db, pair.later, claim))
    return marks


def _tracks_of(db: sqlite3.Connection, visit: int) -> dict[DetectionId, int | None]:
    return {(row["frame"], row["number"]): row["track"] for row in db.execute(_DETECTIONS, [visit])}


def _cuts_in(db: sqlite3.Connection, visit: int) -> set[DetectionId]:
    """Return a visit's detections before which a split may have cut their tracks."""
    return {mark.detection for mark in read_marks(db, visit) if mark.is_split}
