"""Sets an older format's tables aside as `was_` and their names, checks them, and clears them away afterwards."""

from __future__ import annotations

import logging
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from pstn.runtime.errors import PstnError
from pstn.runtime.store import rows
from pstn.runtime.store.connection import schema_statements
from pstn.runtime.store.migration import format_1
from pstn.runtime.store.rows import DamagedError, DamagedRowsError

logger = logging.getLogger(__name__)

OldRow = dict[str, Any]
"""A row of an old table. Read a column that an earlier format lacks with `get`."""

_FORMAT_2 = {
    "traps": 5,
    "models": 7,
    "settings": 12,
    "trap_frames": 21,
    "trap_visits": 5,
    "trap_detections": 14,
    "crops": 13,
    "identifications": 12,
    "progress": 5,
    "heartbeat": 2,
}
_ADDED_IN_3 = {
    "traps": 2,
    "settings": 1,
    "trap_visits": 1,
    "crops": 1,
    "identifications": 2,
    "decisions": 9,
    "preview": 5,
}
_TABLES = {1: format_1.TABLES, 2: _FORMAT_2, 3: Counter(_FORMAT_2) + Counter(_ADDED_IN_3)}
"""Each format's tables, with their numbers of columns."""
_VIEWS = ("frames", "detections", "visits", "setup")
_EXPENDABLE = {
    "trap_frames": ("id",),
    "trap_visits": ("id",),
    "trap_detections": ("frame", "number"),
    "crops": ("visit", "place"),
    "identifications": ("id",),
}
"""The tables whose damaged rows `--skip-damaged` leaves out, with their keys."""
_INDEXES = {
    "trap_detections": ("frame", "visit"),
    "identifications": ("visit",),
    "crops": ("visit",),
    "trap_frames": ("id",),
    "trap_visits": ("id",),
}
"""The columns by which the migration looks rows up."""


def old_rows(db: sqlite3.Connection, table: str, condition: str = "1", *parameters: object) -> Iterator[OldRow]:
    return map(dict, db.execute(f"SELECT * FROM was_{table} WHERE {condition}", parameters))


def set_aside(db: sqlite3.Connection, version: int) -> None:
    """Make room for the present tables. Whatever of the user's has one of their names is kept under another."""
    db.execute("PRAGMA legacy_alter_table = ON")  # So that people's own views go on reading `frames` and the rest.
    if version > 1:  # In format 1 these are tables.
        for view in _VIEWS:
            db.execute(f"DROP VIEW IF EXISTS {view}")
    for table, columns in _TABLES[version].items():
        if _count_columns(db, table) < columns:
            raise DamagedError(f"its table {table} lacks a column")
        db.execute(f"ALTER TABLE {table} RENAME TO was_{table}")
    present = {name.lower() for name in schema_statements()}
    for part in db.execute("SELECT type, name, tbl_name FROM sqlite_master").fetchall():
        kind = part["type"]
        name = part["name"]
        is_of_old_table = part["tbl_name"].removeprefix("was_") in _TABLES[version] and kind != "table"
        if is_of_old_table and (kind == "trigger" or name in present):
            db.execute(f'DROP {kind} "{name}"')
        elif name.lower() in present and kind == "table":
            new_name = _rename_as_old(db, name, name)
            logger.warning("This format has a table %s, so yours becomes %s.", name, new_name)
        elif name.lower() in present:
            raise PstnError(f"This format needs the name of your {kind} {name}. Give that another name.")


def check(db: sqlite3.Connection, version: int, *, skip_damaged: bool) -> Counter[str]:
    """Check every row, and give format 1 the shape of the others. Return how many damaged rows were left out."""
    if version == 1:
        skipped = format_1.reshape(db, skip_damaged=skip_damaged)
    else:
        skipped = _check_checksums(db, version, skip_damaged=skip_damaged)
    for table, columns in _INDEXES.items():
        for column in columns:
            db.execute(f"CREATE INDEX was_{table}_by_{column} ON was_{table} ({column})")
    return skipped


def clear_away(db: sqlite3.Connection, version: int) -> None:
    """Drop the old tables, but for those to which a user has added columns."""
    for table in rows.column_of(db, "SELECT name FROM temp.sqlite_master WHERE type = 'table'"):
        db.execute(f"DROP TABLE temp.{table}")
    if version > 2:  # Positions have their own table now, and these must not slip into a copy.
        db.execute("UPDATE was_traps SET latitude = NULL, longitude = NULL")
    for table, columns in _TABLES[version].items():
        if _count_columns(db, f"was_{table}") > columns:
            new_name = _rename_as_old(db, f"was_{table}", table)
            logger.warning("The table %s has columns of your own. It stays, as %s.", table, new_name)
        else:
            db.execute(f"DROP TABLE was_{table}")


def _rename_as_old(db: sqlite3.Connection, table: str, name: str) -> str:
    """Give a table a free name that is `name` after one `old_` or more, and return that."""
    name = f"old_{name}"
    while _count_columns(db, name):
        name = f"old_{name}"
    db.execute(f'ALTER TABLE "{table}" RENAME TO "{name}"')
    return name


def _count_columns(db: sqlite3.Connection, table: str) -> int:
    return int(rows.value_of(db, "SELECT count(*) FROM pragma_table_info(?)", table))


def _check_checksums(db: sqlite3.Connection, version: int, *, skip_damaged: bool) -> Counter[str]:
    skipped: Counter[str] = Counter()
    for table in ("traps", "models", "settings", "decisions", *_EXPENDABLE):
        if table not in _TABLES[version]:
            continue
        key = _EXPENDABLE.get(table, ("id",))
        damaged_keys = []
        for row in old_rows(db, table):
            if is_sound(table, row):
                continue
            if not (skip_damaged and table in _EXPENDABLE):
                error = DamagedRowsError if table in _EXPENDABLE else DamagedError
                raise error(f"the row of {table} with {key[0]} {row.get(key[0])!r:.40} is not as it was written")
            damaged_keys.append([row.get(name) for name in key])
        if damaged_keys:
            rows.delete_by_key(db, f"was_{table}", key, damaged_keys)
            skipped[table] = len(damaged_keys)
    return skipped


def is_sound(table: str, row: Mapping[str, Any]) -> bool:
    """Compare a row of format 2 or 3 with its checksum."""
    if table == "identifications" and row.get("checksum") is None and row.get("person") is not None:
        return True  # A person has typed it in by SQL.
    summed = []
    for name, value in sorted(row.items()):
        is_trap_name = table == "traps" and name == "name"  # People could change that by SQL.
        if value is None or name == "checksum" or is_trap_name:
            continue
        if isinstance(value, int | float):
            value = float(value) + 0.0  # Adding turns -0.0 into 0.0.
        summed.append((name, value))
    return bool(row.get("checksum") == zlib.crc32(msgspec.msgpack.encode(summed)))
