"""Adds frames with their detections, and places each at its present time and trap."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import PurePath
from typing import Any

from pstn.runtime.detection.base import Box
from pstn.runtime.sources.timestamps import night_of
from pstn.runtime.store import rows
from pstn.runtime.store.traps import Night, select_nights

PLACEMENT_COLUMNS = ("origin", "timezone", "night", "time", "seconds", "turn", "time_source", "faults")
"""The columns that a correction replaces."""
_FRAMES_AT_ONCE = 1000
_TURN_STEP = 1e-3
_KEYED_DETECTION_COLUMNS = (*Box._fields, "score", "size", "red", "green", "blue")
"""The columns of its detections that go into a frame's key."""

# The SQL below is about a frame `f`. A twin is the same picture of the same trap, read a second time.
_FILE_NAME = "substr({0}.source, length(rtrim({0}.source, replace({0}.source, '/', ''))) + 1)"
# A video is known by its first frame alone, and any video may begin with a black one.
_IS_BLANK_VIDEO = """f.kind = 'video' AND EXISTS (
    SELECT 1 FROM frame_facts AS opening WHERE opening.content = f.content AND opening.copy = f.copy
    AND opening.position = 0 AND (opening.faults LIKE '%dark%' OR opening.faults LIKE '%blown_out%')
)"""
# A frozen camera writes equal bytes at other times too, but under other names.
_IS_SAME_FILE = f"""{_FILE_NAME.format("twin")} = {_FILE_NAME.format("f")}
AND (twin.error IS NULL) = (f.error IS NULL) AND NOT ({_IS_BLANK_VIDEO})"""
_WAS_READ_AS_TWIN = f"""twin.id = f.id OR twin.content = f.content AND twin.copy = f.copy AND twin.position = f.position
AND (twin.seconds IS f.seconds OR {_IS_SAME_FILE})
AND (SELECT trap FROM origins WHERE key = twin.origin) = (SELECT trap FROM origins WHERE key = f.origin)"""
_HAS_OTHER_TIME = """EXISTS (
    SELECT 1 FROM frame_facts AS other WHERE other.content = f.content AND other.copy = f.copy
    AND other.position = f.position AND other.seconds IS NOT f.seconds
)"""
# `c` is the latest correction of a frame or its twins. `lead` is the twin whose time counts, if that is another time.
# Nothing says which time is right. The order of origins gives all of a card's frames the same reading's.
_WITH_PLACEMENT = f"""frame_facts AS f LEFT JOIN corrections AS c ON (c.frame, c.sequence) = (
    SELECT frame, sequence FROM frame_facts AS twin CROSS JOIN corrections ON frame = twin.key
    WHERE EXISTS (SELECT 1 FROM corrections) AND ({_WAS_READ_AS_TWIN}) ORDER BY sequence DESC, frame LIMIT 1
) LEFT JOIN frame_facts AS lead ON lead.seconds IS NOT f.seconds AND lead.id = iif({_HAS_OTHER_TIME}, (
    SELECT id FROM frame_facts AS twin WHERE {_WAS_READ_AS_TWIN}
    ORDER BY twin.seconds IS NULL, twin.origin, twin.seconds, twin.key LIMIT 1
), NULL)"""
_PLACEMENT_NOW = ", ".join(
    f"CASE WHEN c.frame NOT NULL THEN c.{name} WHEN lead.id NOT NULL THEN lead.{name} ELSE f.{name} END AS {name}"
    for name in PLACEMENT_COLUMNS
)


def time_columns(time: datetime) -> dict[str, Any]:
    """Return the columns of a frame that follow from its time."""
    seconds = time.timestamp()
    return {"night": night_of(time).isoformat(), "time": time.isoformat(), "seconds": seconds, "turn": seconds}


def folder_column(kind: str, source: str) -> str:
    """Return the absolute folder of a frame's file, with links unresolved. A live frame has its camera there."""
    if kind == "camera":
        return source
    return os.path.abspath(PurePath(source).parent)  # noqa: PTH100


def next_turn(kind: str, seconds: float | None, last_turn: float) -> float:
    """Return the number that orders a frame within its night, given that of the frame before.

    That is its time, unless it has none, or is a camera's whose clock went back.
    """
    if seconds is None:
        return last_turn + 1
    if kind == "camera" and seconds <= last_turn:
        return last_turn + _TURN_STEP
    return seconds


def box_of(detection: rows.Row | Mapping[str, Any]) -> Box:
    return Box(detection["x"], detection["y"], detection["width"], detection["height"])


def picture_identity(frame: rows.Row | Mapping[str, Any]) -> tuple[object, ...]:
    """Return what two frames of one trap share if they are one picture that was read twice."""
    content = frame["content"] or frame["fingerprint"] or frame["source"]
    has_error = bool(frame["error"])
    # Equal files are told apart by their times. Those that have none of their own need the number of their copy.
    copy = frame["copy"] if has_error or frame["seconds"] is None else 0
    return frame["seconds"], frame["position"], has_error, content, copy


def frame_key(frame: Mapping[str, Any], detections: Sequence[Mapping[str, Any]]) -> bytes:
    """Make a frame's key: its trap and its time, so that a night's rows lie together on the disk, and then a digest."""
    found = []
    for detection in detections:
        found.append([float(detection.get(name) or 0) for name in _KEYED_DETECTION_COLUMNS])
    trap = rows.digest(frame["origin"], size=2)
    seconds = int(frame["seconds"] or 0) % 2**32
    content = rows.digest(rows.whole_row("frame_facts", {**frame, "key": None}), found)
    return trap + seconds.to_bytes(4, "big") + content


def add_frame(db: sqlite3.Connection, frame: Mapping[str, Any], detections: Sequence[Mapping[str, Any]]) -> int | None:
    """Add a frame, which has its key, and its detections. Return its id, or None if it is there already."""
    frame_id = rows.add(db, "frame_facts", **frame)
    if frame_id is not None:
        whole = [rows.whole_row("detection_facts", {**detection, "frame": frame["key"]}) for detection in detections]
        rows.add_whole_rows(db, "detection_facts", whole)
    return frame_id


def key_of_frame(db: sqlite3.Connection, frame: int) -> bytes:
    return bytes(rows.value_of(db, "SELECT key FROM frame_facts WHERE id = ?", frame))


def correct_frame(db: sqlite3.Connection, frame: int, **changes: Any) -> None:
    """Add a correction that changes some columns of a frame's present placement."""
    query = f"SELECT f.key, c.sequence, {_PLACEMENT_NOW} FROM {_WITH_PLACEMENT} WHERE f.id = ?"
    present = db.execute(query, [frame]).fetchone()
    placement = {name: present[name] for name in PLACEMENT_COLUMNS} | changes
    rows.add(db, "corrections", frame=present["key"], sequence=rows.next_sequence(present["sequence"]), **placement)
    place_frames(db, "f.id = ?", frame)


def place_frames(db: sqlite3.Connection, condition: str, *parameters: object) -> None:
    """Put some frames in the nights that their facts now give, and mark the nights that they leave and enter as due.

    `condition` is on `frame_facts AS f`. A frame that is corrected, or was read with two times, takes along its twins,
    which would else count beside it.
    """
    _place(db, condition, parameters)
    twins = f"""SELECT twin.id FROM frame_facts AS f CROSS JOIN frame_facts AS twin ON ({_WAS_READ_AS_TWIN})
        WHERE ({condition}) AND twin.id != f.id
        AND (EXISTS (SELECT 1 FROM corrections WHERE frame = f.key) OR {_HAS_OTHER_TIME})"""
    _place(db, f"f.id IN ({twins})", parameters)


def find_frame_with_two_times(db: sqlite3.Connection, after: int) -> rows.Row | None:
    """Find a frame with an id above `after` that was read with two times, between which no correction has decided.

    Return its `source`, and the `time` that counts.
    """
    query = f"""SELECT f.source, n.time FROM {_WITH_PLACEMENT} JOIN night_frames AS n ON n.frame = f.id
        WHERE f.id > ? AND c.frame IS NULL AND {_HAS_OTHER_TIME} AND EXISTS (
            SELECT 1 FROM frame_facts AS twin WHERE ({_WAS_READ_AS_TWIN}) AND twin.seconds IS NOT f.seconds
        ) LIMIT 1"""
    found: rows.Row | None = db.execute(query, [after]).fetchone()
    return found


def _place(db: sqlite3.Connection, condition: str, parameters: Sequence[object]) -> None:
    @cache
    def trap_of(origin: int) -> int:
        found = rows.first(db, "origins", "key = ?", origin)
        if found is None:
            raise rows.DamagedError("a frame is of no trap")
        return int(found["trap"])

    query = f"""SELECT f.id AS frame, n.trap AS trap_before, n.night AS night_before, {_PLACEMENT_NOW}
        FROM {_WITH_PLACEMENT} LEFT JOIN night_frames AS n ON n.frame = f.id WHERE {condition}"""
    touched = set()
    cursor = db.execute(query, parameters)
    while frames := cursor.fetchmany(_FRAMES_AT_ONCE):
        placed = []
        for frame in frames:
            trap = trap_of(frame["origin"])
            # Until its night is derived, a frame's health is its own faults, and it is no twin.
            columns = dict(frame, trap=trap, health=frame["faults"], is_twin=False)
            placed.append(rows.whole_row("night_frames", columns))
            touched.add(Night(trap, frame["night"]))
            if frame["trap_before"] is not None:
                touched.add(Night(frame["trap_before"], frame["night_before"]))
        rows.put_whole_rows(db, "night_frames", placed)
    mark_due(db, touched, has_new_frames=True)


def nights_with(db: sqlite3.Connection, keys: Iterable[bytes]) -> set[Night]:
    """Find the nights of the frames with these keys. A fact may have come before its frame."""
    query = "SELECT trap, night FROM placed_frames WHERE key = ?"
    nights = set()
    for key in set(keys):
        nights.update(select_nights(db, query, key))
    return nights


def nights_with_files(db: sqlite3.Connection, trap: int, frames: Iterable[rows.Row]) -> set[Night]:
    """Find the nights in which a trap has files with the content of these frames, which may be their twins."""
    query = "SELECT DISTINCT trap, night FROM placed_frames WHERE content = ? AND +trap = ?"
    contents = {frame["content"] for frame in frames if frame["content"]}
    nights = set()
    for content in contents:
        nights.update(select_nights(db, query, content, trap))
    return nights


def mark_due(db: sqlite3.Connection, nights: Iterable[Night], *, has_new_frames: bool = False) -> None:
    """Note that these nights must be derived again. Only those with new frames are then linked again."""
    statement = """INSERT INTO due_nights VALUES (?, ?, ?) ON CONFLICT (trap, night)
        DO UPDATE SET has_new_frames = max(has_new_frames, excluded.has_new_frames)"""
    db.executemany(statement, [(night.trap, night.date, has_new_frames) for night in nights])
