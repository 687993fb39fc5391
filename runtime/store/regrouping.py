"""Joining visits that are one insect, splitting one that is two, and undoing either."""

from __future__ import annotations

import sqlite3
import uuid
from collections.abc import Sequence

import msgspec

from pstn.runtime.store import rows
from pstn.runtime.store.actions import STANDS, RefusedError
from pstn.runtime.store.recutting import cut_again
from pstn.runtime.store.visits import copy_identification, counting_identification, followed, read_crops, replace_crops

Place = tuple[int, int]
"""A detection's frame, and its number there."""
_CROP_SIDE = 224
_ROOM_FOR_A_RUN = 10_000
"""Ids that a new visit leaves free, since a run numbers a frame's arrivals before it stores them."""
_DETECTIONS = """SELECT frame, number, time, source, position FROM trap_detections JOIN trap_frames ON id = frame
WHERE visit = ? ORDER BY seconds, frame, number"""


class Move(msgspec.Struct, frozen=True, array_like=True):
    source: int
    target: int
    places: list[Place]
    """The frame and number of each detection."""


def join(db: sqlite3.Connection, visits: Sequence[int]) -> list[Move]:
    """The visit that a person named last stays, or else the one that was seen in most frames."""
    if len(visits := sorted(set(visits))) < 2:
        raise RefusedError("Choose at least two visits to join.")
    places = {visit: [row[:2] for row in db.execute(_DETECTIONS, [visit])] for visit in visits}
    query = "SELECT trap, night FROM trap_frames WHERE id = ?"
    if len({db.execute(query, [own[0][0]]).fetchone() for own in places.values() if own}) > 1:
        raise RefusedError("A visit is one stay at one trap in one night. Choose visits of one trap and night.")

    def claim(visit: int) -> tuple[str, int]:
        named = counting_identification(db, visit)
        return f"{named['time']} {named['id']:020}" if named and named["person"] else "", len(places[visit])

    kept = max(visits, key=claim)
    moves = [Move(visit, kept, places[visit]) for visit in visits if visit != kept]
    for move in moves:
        move_detections(db, move.places, kept)
        _mark(db, move.source, joined_to=kept)
    return moves


def split(
    db: sqlite3.Connection, visit: int, frame: tuple[str | None, str, int], decision: rows.Row, *, beside_a_run: bool
) -> list[Move]:
    """The part with the best crop keeps the id and the names. The other has no name until someone gives it one."""
    found = db.execute(_DETECTIONS, [visit]).fetchall()
    if not (cut := next((place for place, row in enumerate(found) if row[2:] == frame), 0)):
        raise RefusedError("Choose a frame of this visit, after its first, as the one where the second insect begins.")
    crops, earlier, later = read_crops(db, visit), [row[:2] for row in found[:cut]], [row[:2] for row in found[cut:]]
    leaving = earlier if crops and (crops[0].frame, crops[0].number) in later else later
    new = rows.next_id(db, "trap_visits") + _ROOM_FOR_A_RUN * beside_a_run
    [old] = rows.select(db, "trap_visits", "id = ?", visit)
    uid = uid_of_part(decision)
    goes_on_as = old["continued_as"] if leaving is later else None
    rows.insert(db, "trap_visits", {"id": new, "uid": uid, "trap": old["trap"], "continued_as": goes_on_as})
    _mark(db, visit, continued_as=new if leaving is later else old["continued_as"])
    move_detections(db, leaving, new)
    taken = [crop for crop in crops if (crop.frame, crop.number) in leaving]
    replace_crops(db, visit, [crop for crop in crops if crop not in taken])
    replace_crops(db, new, taken or [cut_again(db, leaving[len(leaving) // 2], _CROP_SIDE)])
    for named in list(
        rows.select(db, "identifications", "visit = ? AND person IS NULL ORDER BY id DESC LIMIT 1", visit)
    ):
        unnamed = dict.fromkeys(("label", "taxon", "rank", "is_moth"))
        copy_identification(db, named, new, **unnamed, decision=decision["id"])
    return [Move(visit, new, leaving)]


def uid_of_part(decision: rows.Row) -> str:
    """Name the visit that a split adds, alike in every copy of the database."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, decision["uid"]))


def undo_moves(db: sqlite3.Connection, decision: rows.Row) -> None:
    moves = moves_of(decision["moves"])
    touched = {visit for move in moves for visit in (move.source, move.target)}
    if touched & regrouped_visits(db, after=decision["id"]):
        raise RefusedError("These visits were joined or split again since. Undo that first.")
    for move in moves:
        if followed(db, move.target) != move.target:
            raise RefusedError("Late frames have since linked these visits anew. Join or split them again instead.")
        if decision["kind"] == "join":
            move_detections(db, move.places, move.source)
            _mark(db, move.source, joined_to=None)
        elif (named := counting_identification(db, move.target)) and named["person"]:
            raise RefusedError(f"{named['person']} has named its second part since. Undo that first.")
        else:
            move_detections(db, [row[:2] for row in db.execute(_DETECTIONS, [move.target])], move.source)
            [part] = rows.select(db, "trap_visits", "id = ?", move.target)
            [whole] = rows.select(db, "trap_visits", "id = ?", move.source)
            if whole["continued_as"] == move.target:
                _mark(db, move.source, continued_as=part["continued_as"])
            _mark(db, move.target, joined_to=move.source)
            crops = [*read_crops(db, move.source), *(crop for crop in read_crops(db, move.target) if crop.label)]
            replace_crops(db, move.source, crops[:3])


def regrouped_visits(db: sqlite3.Connection, after: int = 0) -> set[int]:
    """Those that a join or a split has touched which still stands, and came after the decision with that id."""
    query = f"SELECT moves FROM decisions WHERE kind IN ('join', 'split') AND id > ? AND {STANDS}"
    moves = (move for [stored] in db.execute(query, [after]) for move in moves_of(stored))
    return {visit for move in moves for visit in (move.source, move.target)}


def moves_of(stored: str) -> list[Move]:
    return msgspec.json.decode(stored, type=list[Move])


def move_detections(db: sqlite3.Connection, places: Sequence[Place], visit: int) -> None:
    for place in places:
        [row] = rows.select(db, "trap_detections", "frame = ? AND number = ?", *place)
        rows.update(db, "trap_detections", row, visit=visit)


def _mark(db: sqlite3.Connection, visit: int, **changes: int | None) -> None:
    [row] = rows.select(db, "trap_visits", "id = ?", visit)
    rows.update(db, "trap_visits", row, **changes)
