"""Carries over how open visits last looked, so that a night goes on as it would have without the migration."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from pstn.runtime.detection.base import Box
from pstn.runtime.store import progress, rows
from pstn.runtime.store.migration.old_tables import is_sound, old_rows
from pstn.runtime.store.open_night import Looks, StoredLook
from pstn.runtime.store.traps import Night
from pstn.runtime.tracking.looks import Look

_LAST_DETECTION = """SELECT key, number FROM was_trap_detections JOIN placed_frames ON id = frame WHERE visit = ?
ORDER BY turn DESC LIMIT 1"""
_WORTH_OF_A_POOR_LOOK = 0.01


class _OldLooks(msgspec.Struct):
    last: dict[int, Look]
    """By visit."""
    background: bytes = b""


class _Format1Track(msgspec.Struct):
    box: Box
    size: float


class _Format1Evidence(msgspec.Struct):
    picture: bytes
    is_provisional: bool


def convert_looks(db: sqlite3.Connection, version: int) -> None:
    """Convert the last looks of open visits. Damaged ones are left out, which only costs each visit another look."""
    nights = _of_format_1(db) if version == 1 else _of_later_formats(db)
    with suppress(msgspec.DecodeError, TypeError):
        for night, old in nights:
            looks = []
            for visit, look in old.last.items():
                if last := db.execute(_LAST_DETECTION, [visit]).fetchone():
                    looks.append(StoredLook(frame=last["key"], number=last["number"], look=look))
            progress.save(db, night, progress.LOOKS, Looks(last=looks, background=old.background))


def _of_later_formats(db: sqlite3.Connection) -> Iterator[tuple[Night, _OldLooks]]:
    for row in old_rows(db, "progress", "part = 'looks'"):
        if is_sound("progress", row):
            yield Night(row["trap"], row["night"]), msgspec.msgpack.decode(row["state"], type=_OldLooks)


def _of_format_1(db: sqlite3.Connection) -> Iterator[tuple[Night, _OldLooks]]:
    """Yield the looks of the night that was read last, which are all that format 1 kept."""
    states = {(kind, visit): state for kind, visit, state, *_ in db.execute("SELECT * FROM was_progress")}
    last = {}
    for kind, visit in states:
        if kind == "evidence":
            track = msgspec.msgpack.decode(states.get(("track", visit), b""), type=_Format1Track)
            seen = msgspec.msgpack.decode(states[kind, visit], type=_Format1Evidence)
            worth = _WORTH_OF_A_POOR_LOOK if seen.is_provisional else 1.0
            last[visit] = Look(box=track.box, picture=seen.picture, size=track.size, worth=worth, sharpness=1.0)
    night = rows.value_of(db, "SELECT night FROM placed_frames WHERE error IS NULL ORDER BY id DESC")
    if night is not None:
        yield Night(trap=1, date=night), _OldLooks(last)
