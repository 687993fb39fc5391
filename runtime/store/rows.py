"""Writes rows with their checksums, and finds those that no longer match.

SQLite checks a file's structure, but not what its rows say: a flipped bit in a name or a time passes for data.
A whole row has all of its table's columns in order, with the checksum last.
"""

from __future__ import annotations

import hashlib
import math
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

import msgspec

from pstn.runtime.store.schema import reference_database

Row = sqlite3.Row
_TYPES = {"INTEGER": int, "REAL": float, "TEXT": str, "BLOB": bytes}


class DamagedError(sqlite3.DatabaseError):
    """The file opens, and holds something other than what was written."""


class DamagedRowsError(DamagedError):
    """Damage that a report can leave out."""


@dataclass(frozen=True)
class Table:
    """The columns and the key of one of the schema's tables."""

    columns: dict[str, type]
    """In order, with `checksum`, and without this database's own `id`."""
    key: tuple[str, ...]
    """The columns that identify a row in every database."""


@cache
def tables() -> dict[str, Table]:
    """Describe the tables of the schema, by name."""
    described = {}
    with reference_database() as db:
        for name in column_of(db, "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"):
            columns = db.execute(
                "SELECT name, type, pk FROM pragma_table_info(?) WHERE name != 'id'", [name]
            ).fetchall()
            types = {column["name"]: _TYPES[column["type"]] for column in columns}
            primary_key = tuple(column["name"] for column in columns if column["pk"])
            described[name] = Table(columns=types, key=primary_key or ("key",))
    return described


def digest(*values: object, size: int = 8) -> bytes:
    """Hash some values into `size` bytes."""
    return hashlib.sha256(msgspec.msgpack.encode(values)).digest()[:size]


def key_of(*values: object) -> int:
    """Make a fact's key from its content."""
    return int.from_bytes(digest(*values), "big", signed=True)


def next_sequence(after: int | None) -> int:
    """Return the sequence of a new fact: microseconds since 1970, or just above `after` if that clock was ahead."""
    return max(time.time_ns() // 1000, (after or 0) + 1)


def sequence_at(moment: datetime) -> int:
    """Return the sequence that a fact of that moment has."""
    return round(moment.timestamp() * 1e6)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def optional_bool(stored: int | None) -> bool | None:
    """Read a column that holds 1, 0 or NULL."""
    return None if stored is None else bool(stored)


def whole_row(table: str, values: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return a row as SQLite will give it back, with its checksum. Columns that are left out are NULL."""
    row = []
    for name, convert in _converters(table):
        value = values.get(name)
        row.append(None if value is None else convert(value))
    return (*row, _checksum(row))


def add(db: sqlite3.Connection, table: str, **values: Any) -> int | None:
    """Add a row unless its key is there already. Return its rowid if it was added."""
    cursor = db.execute(_insertion(table, "INSERT", "ON CONFLICT DO NOTHING"), whole_row(table, values))
    return cursor.lastrowid if cursor.rowcount else None


def add_whole_rows(db: sqlite3.Connection, table: str, whole_rows: Iterable[Sequence[Any]]) -> None:
    """Add rows that have their checksums, but for those whose keys are there already."""
    db.executemany(_insertion(table, "INSERT", "ON CONFLICT DO NOTHING"), whole_rows)


def put(db: sqlite3.Connection, table: str, **values: Any) -> None:
    """Add a row, or replace the one that has its key. This is not for facts."""
    put_whole_rows(db, table, [whole_row(table, values)])


def put_whole_rows(db: sqlite3.Connection, table: str, whole_rows: Iterable[Sequence[Any]]) -> None:
    """Add or replace rows that have their checksums."""
    db.executemany(_insertion(table, "REPLACE"), whole_rows)


def select(db: sqlite3.Connection, table: str, condition: str = "1", *parameters: object) -> Iterator[Row]:
    """Yield the whole rows that meet a condition. Raise `DamagedError` at one that fails its checksum."""
    for row in select_unchecked(db, table, condition, *parameters):
        if not _is_sound(row):
            raise DamagedError(f"{describe(table, row)} is not as it was written")
        yield row


def first(db: sqlite3.Connection, table: str, condition: str, *parameters: object) -> Row | None:
    """Return the first whole row that meets a condition, checked, or None."""
    return next(select(db, table, f"{condition} LIMIT 1", *parameters), None)


def one(db: sqlite3.Connection, table: str, condition: str, *parameters: object) -> Row:
    """Return the row that another row points at. If it is missing, the table or its index is damaged."""
    row = first(db, table, condition, *parameters)
    if row is None:
        raise DamagedError(f"a row of {table} is missing")
    return row


def value_of(db: sqlite3.Connection, query: str, *parameters: object) -> Any:
    """Return the first value that a query gives, or None."""
    row = db.execute(query, parameters).fetchone()
    return row[0] if row else None


def column_of(db: sqlite3.Connection, query: str, *parameters: object) -> list[Any]:
    """Return the first value of each row that a query gives."""
    return [row[0] for row in db.execute(query, parameters)]


def exists(db: sqlite3.Connection, query: str, *parameters: object) -> bool:
    """Say whether a query gives any row."""
    return db.execute(query, parameters).fetchone() is not None


def has_table(db: sqlite3.Connection, name: str) -> bool:
    return exists(db, "SELECT 1 FROM sqlite_master WHERE name = ?", name)


def delete_by_key(db: sqlite3.Connection, table: str, key: Sequence[str], keys: Iterable[Sequence[Any]]) -> int:
    """Delete the rows whose `key` columns have one of these values, which damage may have made NULL. Count them."""
    condition = " AND ".join(f"{name} IS ?" for name in key)
    return db.executemany(f"DELETE FROM {table} WHERE {condition}", keys).rowcount


def damaged_rows(db: sqlite3.Connection, table: str) -> Iterator[dict[str, Any]]:
    """Yield the rows of a table that fail their checksums."""
    cursor = db.execute(_selection(table))
    cursor.row_factory = None  # Tuples are faster, and a report checks millions of rows.
    for row in cursor:
        if not _is_sound(row):
            yield dict(zip(tables()[table].columns, row, strict=True))


def describe(table: str, row: Row | Mapping[str, Any]) -> str:
    """Name a row by its key, for a message."""
    parts = []
    for name in tables()[table].key:
        value = row[name]
        text = value.hex() if isinstance(value, bytes) else str(value)
        parts.append(f"{name} {text:.40}")
    return f"the row of {table} with {' and '.join(parts)}"


def select_unchecked(db: sqlite3.Connection, table: str, condition: str, *parameters: object) -> Iterator[Row]:
    return db.execute(f"{_selection(table)} WHERE {condition}", parameters)


@cache
def _selection(table: str) -> str:
    return f"SELECT {', '.join(tables()[table].columns)} FROM {table}"


@cache
def _insertion(table: str, verb: str, on_conflict: str = "") -> str:
    columns = tables()[table].columns
    placeholders = ", ".join("?" for _ in columns)
    return f"{verb} INTO {table} ({', '.join(columns)}) VALUES ({placeholders}) {on_conflict}"


@cache
def _converters(table: str) -> list[tuple[str, Callable[[Any], Any]]]:
    """List each column but the checksum, with the function that gives a value the type that SQLite will store."""
    converters: list[tuple[str, Callable[[Any], Any]]] = []
    for name, kind in tables()[table].columns.items():
        if name != "checksum":
            converters.append((name, _as_real if kind is float else kind))
    return converters


def _as_real(value: float) -> float | None:
    """Convert a number as SQLite does, which keeps neither NaN nor the sign of zero."""
    return None if math.isnan(value) else float(value) + 0.0


def _checksum(values: Sequence[Any]) -> int:
    return zlib.crc32(msgspec.msgpack.encode(values))


def _is_sound(row: Row | tuple[Any, ...]) -> bool:
    stored_checksum: int = row[-1]
    return stored_checksum == _checksum(row[:-1])
