"""Stores where a night's run stands, so that a later run continues it exactly."""

from __future__ import annotations

import logging
import sqlite3
from typing import TypeVar

import msgspec

from pstn.runtime.store import rows
from pstn.runtime.store.traps import OF_NIGHT, Night

logger = logging.getLogger(__name__)

T = TypeVar("T")

# The parts of `progress` that several modules use.
TRACKS = "tracks"
LOOKS = "looks"
SAMPLES = "samples"


def load(db: sqlite3.Connection, night: Night, part: str, kind: type[T]) -> T | None:
    """Read one part of a night's state. Return None if it is missing or damaged, since a run can do without any."""
    try:
        row = rows.first(db, "progress", f"{OF_NIGHT} AND part = ?", *night, part)
    except rows.DamagedError as error:
        logger.warning("The database is damaged: %s. Going on without it. Check the disk.", error)
        return None
    return msgspec.msgpack.decode(row["state"], type=kind) if row else None


def save(db: sqlite3.Connection, night: Night, part: str, state: object) -> None:
    rows.put(db, "progress", trap=night.trap, night=night.date, part=part, state=msgspec.msgpack.encode(state))


def checksum_of(db: sqlite3.Connection, night: Night, part: str) -> int | None:
    """Return the checksum of a stored part, which tells whether it has changed. None if the part is missing."""
    found: int | None = rows.value_of(db, f"SELECT checksum FROM progress WHERE {OF_NIGHT} AND part = ?", *night, part)
    return found
