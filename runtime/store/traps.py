"""Stores traps, and where they stood in each night."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from pstn.runtime.store import rows

logger = logging.getLogger(__name__)

CAMERA_TRAP = "camera"
"""The trap of a camera that nobody named."""
OF_NIGHT = "trap = ? AND night = ?"
"""An SQL condition that takes a `Night` as its two parameters."""
_TRAPS = """SELECT id, name, is_named, timezone FROM traps JOIN night_frames ON frame = (
    SELECT frame FROM night_frames WHERE trap = traps.id ORDER BY night DESC, seconds DESC LIMIT 1
) ORDER BY name"""
_OF_TRAP = "origin IN (SELECT key FROM origins WHERE trap = ?)"


class Night(NamedTuple):
    """One trap's night: the unit that is derived, merged and handed to a season's worker."""

    trap: int
    date: str
    """Empty for frames without a time."""


class Position(NamedTuple):
    latitude: float
    longitude: float


@dataclass(frozen=True)
class Trap:
    """A trap that has frames."""

    id: int
    name: str
    timezone: str
    """Of its latest night."""
    is_named: bool
    """True if a person chose its name, and False if it is called after a folder."""


@dataclass(frozen=True)
class Site:
    """Where a trap stood in one night, as far as the database knows."""

    timezone: str
    position: Position | None = None


def read_traps(db: sqlite3.Connection) -> dict[str, Trap]:
    """Return the traps that have frames, by name."""
    return {row["name"]: Trap(**row) for row in db.execute(_TRAPS)}


def find_trap(db: sqlite3.Connection, name: str) -> int | None:
    found: int | None = rows.value_of(db, "SELECT id FROM traps WHERE name = ?", name)
    return found


def trap_id_of(db: sqlite3.Connection, name: str) -> int:
    """Return a trap's id. An unknown trap gets 0, with which every query finds nothing."""
    return find_trap(db, name) or 0


def add_trap(db: sqlite3.Connection, name: str, *, is_named: bool) -> int:
    """Add a trap unless it is there, and return its id. A trap that a person has named stays so."""
    db.execute("INSERT OR IGNORE INTO traps (name, is_named) VALUES (?, ?)", (name, is_named))
    if is_named:
        db.execute("UPDATE traps SET is_named = 1 WHERE name = ? AND NOT is_named", [name])
    return trap_id_of(db, name)


def rename_trap(db: sqlite3.Connection, trap: Trap, name: str) -> None:
    """Give a trap a person's name. A trap without frames that has that name makes way."""
    db.execute("UPDATE traps SET name = name || ' ' || hex(randomblob(4)) WHERE name = ?", [name])
    db.execute("UPDATE traps SET name = ?, is_named = 1 WHERE id = ?", (name, trap.id))
    logger.info("The trap %s is now called %s.", trap.name, name)


def origin_of(db: sqlite3.Connection, trap: int, first_frame: object) -> int:
    """Return the key by which facts refer to a trap. A new one is made from its name and its first frame.

    The name alone would not do, since two nodes may have been given the same.
    """
    known = rows.value_of(db, "SELECT min(key) FROM origins WHERE trap = ?", trap)
    if known is not None:
        return int(known)
    name = rows.value_of(db, "SELECT name FROM traps WHERE id = ?", trap)
    return add_origin(db, rows.key_of(name, first_frame), name, trap)


def add_origin(db: sqlite3.Connection, key: int, name: str, trap: int) -> int:
    """Add an origin, and return its key. That is `key`, unless another origin has it."""
    while rows.add(db, "origins", key=key, name=name, trap=trap) is None:  # A trap that was renamed has it.
        key = rows.key_of(key)
    return key


def select_nights(db: sqlite3.Connection, query: str, *parameters: object) -> list[Night]:
    """Run a query that gives the columns `trap` and `night`."""
    return [Night(trap=row["trap"], date=row["night"]) for row in db.execute(query, parameters)]


def nights_of(db: sqlite3.Connection, trap: int) -> list[Night]:
    """List a trap's nights in the order of time, with that of its frames without a time last."""
    query = "SELECT DISTINCT night FROM night_frames WHERE trap = ? ORDER BY night = '', night"
    return [Night(trap, night) for night in rows.column_of(db, query, trap)]


def parse_night(stored: str | None) -> date | None:
    """Read the column `night`, which is empty for frames without a time."""
    return date.fromisoformat(stored) if stored else None


def zone_of(db: sqlite3.Connection, night: Night) -> str | None:
    """Return the time zone of a night's last frame, or None if the night has no frame."""
    query = f"SELECT timezone FROM night_frames WHERE {OF_NIGHT} ORDER BY seconds DESC"
    zone: str | None = rows.value_of(db, query, *night)
    return zone


def read_positions(db: sqlite3.Connection, trap: int) -> dict[str, Position]:
    """Return where a trap stood, by the night's date. Of several positions for one night, the latest counts."""
    found = rows.select(db, "positions", f"{_OF_TRAP} ORDER BY sequence, latitude, longitude", trap)
    return {row["night"]: Position(row["latitude"], row["longitude"]) for row in found}


def read_sites(db: sqlite3.Connection, trap: int) -> dict[date | None, Site]:
    """Return a trap's zone and position for each night, in the order of `nights_of`."""
    positions = read_positions(db, trap)
    sites = {}
    for night in nights_of(db, trap):
        site = Site(timezone=zone_of(db, night) or "UTC", position=positions.get(night.date))
        sites[parse_night(night.date)] = site
    return sites


def add_positions(
    db: sqlite3.Connection, trap: int, dates: Iterable[str], position: Position, *, corrects: bool
) -> None:
    """Say where a trap stood in some nights. A night that has a position keeps it, unless this one `corrects` it."""
    stored = read_positions(db, trap)
    latest = rows.value_of(db, f"SELECT max(sequence) FROM positions WHERE {_OF_TRAP}", trap)
    sequence = rows.next_sequence(latest) if corrects else 0
    for night in dates:
        if night not in stored or (corrects and stored[night] != position):
            origin = origin_of(db, trap, night)
            rows.add(db, "positions", origin=origin, night=night, sequence=sequence, **position._asdict())
