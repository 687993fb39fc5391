"""Finding damage in a database, and naming it."""

from __future__ import annotations

import sqlite3
from collections import Counter

from pstn.runtime.store.rows import KEYS, DamagedError, DamagedRowsError, damaged_rows, describe

REPORTED = tuple(table for table in KEYS if table != "progress")
WITHOUT_CROPS = tuple(table for table in REPORTED if table != "crops")
"""Crops are nearly all of a database's bytes."""
_EXPENDABLE = ("trap_frames", "trap_visits", "trap_detections", "crops", "identifications")


def check_structure(db: sqlite3.Connection, tables: tuple[str, ...] = REPORTED) -> None:
    """Check the whole file, or with fewer tables only those and their indexes."""
    for scope in ["1"] if tables == REPORTED else tables:
        [verdict] = db.execute(f"PRAGMA integrity_check({scope})").fetchone()
        if verdict != "ok":
            raise DamagedError(f"its structure is broken ({verdict.splitlines()[-1]})")


def check_rows(db: sqlite3.Connection, tables: tuple[str, ...] = REPORTED) -> None:
    first, count, is_vital = "", 0, False
    for table in tables:
        for row in damaged_rows(db, table):
            first, count = first or describe(table, row), count + 1
            is_vital |= table not in _EXPENDABLE
    if count:
        kind = DamagedError if is_vital else DamagedRowsError
        raise kind(f"{first} is not as it was written" + f", nor are {count - 1} more" * (count > 1))


def remove_damaged_rows(db: sqlite3.Connection) -> list[str]:
    """Make a temporary copy fit to report on, and say what that took. A visit without a name is left out."""
    check_rows(db, tuple(table for table in REPORTED if table not in _EXPENDABLE))
    db.execute("DROP TRIGGER identifications_are_not_deleted")
    removed: Counter[str] = Counter()
    for table in _EXPENDABLE:
        condition = " AND ".join(f"{name} IS ?" for name in KEYS[table])
        for key in [[row[name] for name in KEYS[table]] for row in damaged_rows(db, table)]:
            removed[table] += db.execute(f"DELETE FROM {table} WHERE {condition}", key).rowcount
    check_rows(db)
    return left_out(removed)


def left_out(removed: Counter[str]) -> list[str]:
    counts = ", ".join(f"{count} of {table}" for table, count in removed.items())
    return [f"Damaged rows are left out ({counts}), so counts and names may be wrong."] if removed else []
