"""Migrates format 4, which has the present tables. Its visits lack only the probabilities of their names."""

from __future__ import annotations

import sqlite3
from contextlib import suppress

import msgspec

from pstn.runtime.store import rows
from pstn.runtime.store.deriving.mixtures import NamersByNight
from pstn.runtime.store.deriving.visits import pool_again
from pstn.runtime.store.integrity import check_schema, remove_damaged_rows
from pstn.runtime.store.rows import DamagedError
from pstn.runtime.store.schema import FORMAT


def migrate_format_4(db: sqlite3.Connection, *, skip_damaged: bool) -> list[str]:
    """Name each visit again in place, which gives the name that it had. Return what a report must warn of."""
    check_schema(db)
    db.execute(f"PRAGMA user_version = {FORMAT}")
    if skip_damaged:  # All is then derived afresh.
        return remove_damaged_rows(db)
    if rows.exists(db, "SELECT 1 FROM night_frames"):
        namers = NamersByNight(db)
        for visit in rows.column_of(db, "SELECT visit FROM night_visits"):
            # A damaged visit stays as it is. Reports name the damage, and a node must go on recording.
            with suppress(DamagedError, msgspec.DecodeError, ValueError, LookupError):
                pool_again(db, visit, namers)
    return []
