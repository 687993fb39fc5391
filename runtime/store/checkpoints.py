"""Copies the write-ahead log into the database, while nobody can write.

In SQLite 3.7.0 to 3.51.2, a checkpoint can corrupt the file if another connection commits during it:
https://sqlite.org/wal.html#walresetbug. So pstn's connections never checkpoint by themselves, and `checkpoint` holds
the write lock. SQLite's own checkpoint, as the last connection closes, holds the whole file.
"""

from __future__ import annotations

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

LOG_BYTES = 16 << 20
"""The size to which SQLite cuts a log back when it starts it again. A longer log is due for a checkpoint."""


def checkpoint(db: sqlite3.Connection) -> None:
    """Checkpoint on a second connection, while this one holds the write lock. Call it between transactions.

    `wal_checkpoint(FULL)` would not do: where it cannot get the write lock, it goes on without it.
    """
    file = _file_of(db)
    db.execute("BEGIN IMMEDIATE")
    with db, closing(sqlite3.connect(file)) as second:
        second.execute("PRAGMA wal_checkpoint")


def checkpoint_if_long(db: sqlite3.Connection) -> None:
    """Keep the log short, in place of SQLite's automatic checkpoint. As there, a failure only leaves it for later."""
    with suppress(OSError, sqlite3.OperationalError):
        if Path(f"{_file_of(db)}-wal").stat().st_size > LOG_BYTES:
            checkpoint(db)


def _file_of(db: sqlite3.Connection) -> str:
    """Return the database's path, or "" for a temporary one. The path is read as bytes, since it need not be text."""
    main = db.execute("SELECT CAST(file AS BLOB) AS file FROM pragma_database_list WHERE name = 'main'").fetchone()
    return os.fsdecode(main["file"])
