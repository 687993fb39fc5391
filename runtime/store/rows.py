"""Writes rows with their checksums, and finds those that no longer match.

SQLite checks a file's structure, but not what its rows say: a flipped bit in a name or a time passes for data.
"""

from __future__ import annotations

import hashlib
import math
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

from pstn.runtime.store.schema import SCHEMA

Row = sqlite3.Row
_TYPES = {"INTEGER": int, "REAL": float, "TEXT": str, "BLOB": bytes}


class DamagedError(sqlite3.DatabaseError):
    """The file opens, and holds something other than what was written."""


class DamagedRowsError(DamagedError):
    """Damage that a report can leave out."""


@dataclass(frozen=True)
class Table:
    columns: dict[str, type]
    """In order, with `checksum`, and without this database's own `id`."""
    key: tuple[str, ...]
    """The columns that identify a row in every database."""


@cache
def tables() -> dict[str, Table]:
    """Describe the tables of the schema, by name."""
    described = {}
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(SCHEMA)
        names = model.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        for [name] in names.fetchall():
            found = model.execute("SELECT name, type, pk FROM pragma_table_info(?) WHERE name != 'id'", [name])
            columns = found.fetchall()
            key = tuple(column for column, _, in_key in columns if in_key)
            described[name] = Table({column: _TYPES[kind] for column, kind, _ in columns}, key or ("key",))
    return described


def digest(*values: object, size: int = 8) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(values)).digest()[:size]


def key_of(*values: object) -> int:
    """Make a fact's key from its content."""
    return int.from_bytes(digest(*values), "big", signed=True)


def next_sequence(after: int | None) -> int:
    """Order a new fact by the clock, and after the one that it replaces even if that one's clock was ahead."""
    return max(time.time_ns() // 1000, (after or 0) + 1)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def sealed(table: str, values: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return a whole row as SQLite will give it back, with its checksum. Columns that are left out are NULL."""
    row = [None if (value := values.get(name)) is None else convert(value) for name, convert in _converters(table)]
    return with_checksum(row)


def with_checksum(row: Sequence[Any]) -> tuple[Any, ...]:
    """Seal values that SQLite has given, in the order of their table's columns."""
    return (*row, _checksum(row))


def add(db: sqlite3.Connection, table: str, **values: Any) -> int | None:
    """Add a row unless its key is there already. Return its rowid if it was added."""
    cursor = db.execute(_insertion(table, "INSERT", "ON CONFLICT DO NOTHING"), sealed(table, values))
    return cursor.lastrowid if cursor.rowcount else None


def add_sealed(db: sqlite3.Connection, table: str, whole_rows: Iterable[Sequence[Any]]) -> None:
    db.executemany(_insertion(table, "INSERT", "ON CONFLICT DO NOTHING"), whole_rows)


def put(db: sqlite3.Connection, table: str, **values: Any) -> None:
    """Add a row, or replace the one that has its key. This is not for facts."""
    put_sealed(db, table, [sealed(table, values)])


def put_sealed(db: sqlite3.Connection, table: str, whole_rows: Iterable[Sequence[Any]]) -> None:
    db.executemany(_insertion(table, "REPLACE"), whole_rows)


def select(db: sqlite3.Connection, table: str, condition: str = "1", *parameters: object) -> Iterator[Row]:
    """Yield whole rows, each checked."""
    for row in unchecked(db, table, condition, *parameters):
        if not _is_sound(row):
            raise DamagedError(f"{describe(table, row)} is not as it was written")
        yield row


def first(db: sqlite3.Connection, table: str, condition: str, *parameters: object) -> Row | None:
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


def damaged_rows(db: sqlite3.Connection, table: str) -> Iterator[Row]:
    return (row for row in unchecked(db, table, "1") if not _is_sound(row))


def describe(table: str, row: Row) -> str:
    parts = []
    for name in tables()[table].key:
        value = row[name]
        parts.append(f"{name} {value.hex() if isinstance(value, bytes) else value!s:.40}")
    return f"the row of {table} with {' and '.join(parts)}"


def unchecked(db: sqlite3.Connection, table: str, condition: str, *parameters: object) -> Iterator[Row]:
    return db.execute(f"{_selection(table)} WHERE {condition}", parameters)


@cache
def _selection(table: str) -> str:
    return f"SELECT {', '.join(tables()[table].columns)} FROM {table}"


@cache
def _insertion(table: str, verb: str, on_conflict: str = "") -> str:
    columns = tables()[table].columns
    return f"{verb} INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))}) {on_conflict}"


@cache
def _converters(table: str) -> list[tuple[str, Callable[[Any], Any]]]:
    columns = tables()[table].columns.items()
    return [(name, _as_real if kind is float else kind) for name, kind in columns if name != "checksum"]


def _as_real(value: float) -> float | None:
    """SQLite keeps neither NaN nor the sign of zero."""
    return None if math.isnan(value) else float(value) + 0.0


def _checksum(values: Sequence[Any]) -> int:
    return zlib.crc32(msgspec.msgpack.encode(values))


def _is_sound(row: Row) -> bool:
    return bool(row[-1] == _checksum(row[:-1]))
