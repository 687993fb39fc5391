"""Corrects the times of stored files, and which trap they belong to."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Iterable
from typing import Any

from pstn.runtime.sources import health
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.timestamps import later
from pstn.runtime.store import rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.nights import catch_up
from pstn.runtime.store.frames import correct_frame, time_columns
from pstn.runtime.store.traps import add_trap, origin_of

logger = logging.getLogger(__name__)

_FRAMES = "SELECT * FROM placed_frames WHERE content = ? AND copy = ? AND +folder = ?"


def correct_files(db: sqlite3.Connection, files: Iterable[MediaFile], trap: str | None, timezone: str) -> None:
    """Correct stored files in one transaction, and derive the nights that they leave and enter."""
    corrected = 0
    with transaction(db):
        trap_id = None if trap is None else add_trap(db, trap, is_named=True)
        for file in files:
            if not (file.stored and file.stored.key):
                continue
            key = file.stored.key
            for frame in db.execute(_FRAMES, (key.content, key.copy, file.stored.folder)).fetchall():
                changes = _timing(file, frame, timezone)
                if trap_id is not None and trap_id != frame["trap"]:
                    changes["origin"] = origin_of(db, trap_id, frame["key"])
                if any(frame[name] != value for name, value in changes.items()):
                    correct_frame(db, frame["id"], **changes)
                    corrected += 1
    catch_up(db)
    logger.info("Corrected the time or the trap of %d stored frames.", corrected)


def _timing(file: MediaFile, frame: rows.Row, timezone: str) -> dict[str, Any]:
    """Return the columns that a frame's time now has. A video's frames keep their distance from its start."""
    if file.near and not file.time:  # An unreadable file stays with the one beside it.
        return time_columns(file.near) | {"timezone": timezone, "time": None, "seconds": None}
    if file.time is None or file.stored is None:
        return {}
    if frame["seconds"] is not None and file.stored.start is not None:
        offset = frame["seconds"] - file.stored.start
    else:
        offset = frame["position"] / (frame["frame_rate"] or 1)
    faults = [flag for flag in frame["faults"].split() if flag != health.CLOCK]
    if health.CLOCK in file.faults and not frame["error"]:
        faults.append(health.CLOCK)
    columns = {"timezone": timezone, "time_source": file.time_source, "faults": " ".join(faults)}
    return columns | time_columns(later(file.time, offset))
