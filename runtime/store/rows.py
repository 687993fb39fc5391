"""Writing rows with their checksums, and finding those that no longer match.

SQLite checks a file's structure, but not what its rows say: a flipped bit in a name or a time passes for data.
"""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

Row = dict[str, Any]

KEYS = {
    "traps": ("id",),
    "models": ("id",),
    "settings": ("id",),
    "trap_frames": ("id",),
    "trap_visits": ("id",),
    "trap_detections": ("frame", "number"),
    "crops": ("visit", "place"),
    "identifications": ("id",),
    "decisions": ("id",),
    "progress": ("trap", "night", "part"),
}
"""The tables whose rows have checksums, each with its primary key."""
_RENAMEABLE = ("traps", "name")
"""People may change it. Its index has a second copy, so damage to it shows all the same."""
_NUMBERS = (int, float)


class DamagedError(sqlite3.DatabaseError):
    """The file opens, and holds something other than what was written."""


class DamagedRowsError(DamagedError):
    """A report can leave the damage out."""


def checksum(table: str, row: Mapping[str, Any]) -> int:
    # As floats, since SQLite converts between the two kinds of number.
    values = [
        (name, value + 0.0 if isinstance(value, _NUMBERS) else value)
        for name in _summed_columns(table, tuple(row))
        if (value := row[name]) is not None
    ]
    return zlib.crc32(msgspec.msgpack.encode(values))


@cache
def _summed_columns(table: str, names: tuple[str, ...]) -> list[str]:
    return sorted(name for name in names if name != "checksum" and (table, name) != _RENAMEABLE)


def insert(db: sqlite3.Connection, table: str, row: Row, *, replace: bool = False) -> None:
    """Columns that are left out are NULL."""
    names, marks = ", ".join(row), "?, " * len(row)
    verb = "REPLACE" if replace else "INSERT"
    db.execute(f"{verb} INTO {table} ({names}, checksum) VALUES ({marks}?)", [*row.values(), checksum(table, row)])


def insert_copies(db: sqlite3.Connection, table: str, copies: Sequence[Row]) -> None:
    """Insert whole rows of another database, which may have been changed. Each gets a new checksum."""
    for row in copies:
        row["checksum"] = checksum(table, row)
    if copies:
        statement = f"INSERT INTO {table} ({', '.join(copies[0])}) VALUES ({', '.join('?' * len(copies[0]))})"
        db.executemany(statement, (tuple(row.values()) for row in copies))


def append(db: sqlite3.Connection, table: str, row: Row) -> int:
    """Insert under the next id, and return it."""
    number = next_id(db, table)
    insert(db, table, {"id": number, **row})
    return number


def next_id(db: sqlite3.Connection, table: str) -> int:
    return int(db.execute(f"SELECT coalesce(max(id), 0) + 1 FROM {table}").fetchone()[0])


def select(db: sqlite3.Connection, table: str, condition: str = "1", *parameters: object) -> Iterator[Row]:
    """Yield whole rows, each checked."""
    for row in unchecked(db, table, condition, *parameters):
        if not _is_sound(table, row):
            raise DamagedError(f"{describe(table, row)} is not as it was written")
        yield row


def update(db: sqlite3.Connection, table: str, row: Row, **changes: object) -> None:
    """Change a row that `select` gave."""
    insert(db, table, {name: value for name, value in (row | changes).items() if name != "checksum"}, replace=True)


def damaged_rows(db: sqlite3.Connection, table: str) -> Iterator[Row]:
    return (row for row in unchecked(db, table) if not _is_sound(table, row))


def describe(table: str, row: Row) -> str:
    return f"the row of {table} with " + " and ".join(f"{name} {row[name]!r:.40}" for name in KEYS[table])


def unchecked(db: sqlite3.Connection, table: str, condition: str = "1", *parameters: object) -> Iterator[Row]:
    """Yield whole rows of a database that has been checked already."""
    cursor = db.execute(f"SELECT * FROM {table} WHERE {condition}", parameters)
    names = [column[0] for column in cursor.description]
    return (dict(zip(names, values, strict=True)) for values in cursor)


def _is_sound(table: str, row: Row) -> bool:
    is_typed_in = table == "identifications" and row["checksum"] is None and row["person"] is not None
    return is_typed_in or row["checksum"] == checksum(table, row)
