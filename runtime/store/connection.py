"""Connects to a database, changes it in transactions, and explains what goes wrong with it."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.store.checkpoints import LOG_BYTES, checkpoint_if_long
from pstn.runtime.store.rows import DamagedRowsError
from pstn.runtime.store.schema import APPLICATION_ID, FORMAT, reference_database

PATIENCE_SECONDS = 60
"""How long a connection waits for another's write lock."""


def connect(path: Path, options: str = "mode=rwc", *, patience: float = PATIENCE_SECONDS) -> sqlite3.Connection:
    """Connect without automatic checkpoints. `options` are those of an SQLite URI, and `patience` is in seconds."""
    db = _open(f"{real_path(path).as_uri()}?{options}", patience)
    db.execute("PRAGMA wal_autocheckpoint = 0")  # checkpoints.py says why.
    db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
    return db


def scratch_database(copy_of: sqlite3.Connection | None = None) -> sqlite3.Connection:
    """Open a temporary database, empty or a copy. It has no file that a killed process could leave behind."""
    db = _open("", PATIENCE_SECONDS)
    if copy_of:
        copy_of.backup(db)
    else:
        with transaction(db):
            create_tables(db)
    return db


def schema_statements() -> dict[str, str]:
    """Return the statement that creates each table, index, view and trigger, by its name."""
    with reference_database() as reference:
        parts = reference.execute("SELECT name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'")
        return {part["name"]: part["sql"] for part in parts}


def create_tables(db: sqlite3.Connection) -> None:
    """Create the schema within the caller's transaction, which `executescript` would end."""
    for statement in schema_statements().values():
        db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Hold the write lock, and commit at the end or roll back on an error."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
    checkpoint_if_long(db)


@contextmanager
def snapshot(db: sqlite3.Connection) -> Iterator[None]:
    """Read one state of the database, whatever others write meanwhile."""
    db.execute("BEGIN")
    with db:
        yield


def read_leniently(db: sqlite3.Connection) -> None:
    """Replace invalid UTF-8 when reading, so that a row with damaged text fails its checksum and not the query."""
    db.text_factory = lambda stored: stored.decode(errors="replace")


def is_disk_full(error: Exception) -> bool:
    return "disk is full" in str(error) or "disk I/O" in str(error)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into a `PstnError` with a cause and a remedy."""
    try:
        yield
    except (sqlite3.Error, msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error)
        if is_disk_full(error):
            remedy = "Every frame before this one is kept. Free some space, and run the same command again."
        elif "locked" in cause:
            remedy = "Another program, such as a database browser, has it open. Close that."
        elif any(words in cause for words in ("not a database", "unable to open", "readonly", "read-only")):
            remedy = "Check that it is a pstn database, in a folder that you may write to."
        else:
            remedy = "Copy it again, with any -wal file beside it, or run its frames into a new --db."
            if isinstance(error, DamagedRowsError):
                remedy += " `pstn-report --skip-damaged` reports the rest."
            raise PstnError(f"Database {path} is damaged: {cause}. {remedy}") from None
        raise PstnError(f"Database {path}: {cause}. {remedy}") from None


def _open(uri: str, patience: float) -> sqlite3.Connection:
    db = sqlite3.connect(uri, timeout=patience, isolation_level=None, check_same_thread=False, uri=True)
    db.row_factory = sqlite3.Row
    return db
