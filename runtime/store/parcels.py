"""A small database as bytes, in which a night travels between the writer and a worker."""

from __future__ import annotations

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pstn.runtime.store.database import scratch_database


def packed(db: sqlite3.Connection) -> bytes:
    with _passing_file() as path:
        with closing(scratch_database(path)) as copy:
            db.backup(copy)
        return path.read_bytes()


def unpacked(parcel: bytes | None) -> sqlite3.Connection:
    """Open a copy, or an empty database. It has no file that a killed process could leave behind."""
    db = scratch_database("")
    if parcel:
        with _passing_file() as path:
            path.write_bytes(parcel)
            with closing(sqlite3.connect(path)) as source:
                source.backup(db)
    return db


@contextmanager
def _passing_file() -> Iterator[Path]:
    """Python 3.10 cannot serialize a database in memory."""
    with tempfile.TemporaryDirectory(prefix="pstn-") as folder:
        yield Path(folder, "night.sqlite")
