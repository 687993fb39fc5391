"""Keeps what nodes' heartbeats said, for a season to judge its traps by: the latest of each trap and day."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from datetime import datetime, timezone

import msgspec

from pstn.runtime.sources import health
from pstn.runtime.store import progress, rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.heartbeat import Heartbeat, stored_heartbeat
from pstn.runtime.store.traps import Night, find_trap, trap_id_of

_PART = "vitals"
"""The part of `progress` that holds them. They are the state of a run, and nothing that is counted rests on them."""


class Vitals(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a heartbeat that leaves its node. The fields are as there."""

    time: datetime
    failure: str | None = None
    error: str | None = None
    model: str | None = None
    free_disk_gb: float | None = None
    is_clock_in_doubt: bool = False
    lamp: float | None = None
    focus: float | None = None

    @classmethod
    def of(cls, beat: Heartbeat) -> Vitals:
        return cls(
            time=beat.time,
            failure=beat.failure,
            error=beat.error,
            model=beat.model,
            free_disk_gb=beat.free_disk_gb,
            is_clock_in_doubt=health.CLOCK in beat.health,
            lamp=beat.lamp,
            focus=beat.focus,
        )


def read_vitals(db: sqlite3.Connection, trap: int) -> list[Vitals]:
    """List a trap's vitals in the order of time: those that were received, and those of the database's own camera."""
    found = []
    for day in rows.column_of(db, "SELECT night FROM progress WHERE trap = ? AND part = ?", trap, _PART):
        if vitals := progress.load(db, Night(trap, day), _PART, Vitals):
            found.append(vitals)
    beat = stored_heartbeat(db)
    if beat and beat.trap and find_trap(db, beat.trap) == trap:
        found.append(Vitals.of(beat))
    return sorted(found, key=lambda vitals: vitals.time)


def add_vitals(db: sqlite3.Connection, trap: str, received: Iterable[Vitals]) -> None:
    """Keep the latest vitals of each day in UTC. They may come in any order, and more than once."""
    with transaction(db):
        for vitals in received:
            date = vitals.time.astimezone(timezone.utc).date()
            day = Night(trap_id_of(db, trap), date.isoformat())
            stored = progress.load(db, day, _PART, Vitals)
            if stored is None or stored.time < vitals.time:
                progress.save(db, day, _PART, vitals)


def has_received_vitals(db: sqlite3.Connection) -> bool:
    return rows.exists(db, "SELECT 1 FROM progress WHERE part = ?", _PART)


def remove_vitals(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM progress WHERE part = ?", [_PART])
