"""Creating the tables, adding to those of format 2, and checking them. The caller holds the transaction."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pstn.runtime.store.rows import DamagedError
from pstn.runtime.store.schema import ADDED_IN_3, APPLICATION_ID, FORMAT, SCHEMA

logger = logging.getLogger(__name__)

_PARTS = "SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid"


def create_tables(db: sqlite3.Connection) -> None:
    with _model() as model:
        for kind, name, statement in model.execute(_PARTS):
            _create(db, kind, name, statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")


def upgrade(db: sqlite3.Connection) -> None:
    """Bring format 2 up to date. No row changes: a checksum leaves out the columns that are NULL."""
    db.execute("PRAGMA legacy_alter_table = ON")  # So that people's own views are left as they are.
    with _model() as model:
        for kind, name, statement in model.execute(_PARTS).fetchall():
            if kind != "table":
                if db.execute("SELECT sql FROM sqlite_master WHERE name = ?", [name]).fetchone() != (statement,):
                    db.execute(f"DROP {kind} IF EXISTS {name}")
                    db.execute(statement)
            elif ADDED_IN_3.get(name) == ():
                _create(db, kind, name, statement)
            else:
                for column in ADDED_IN_3.get(name, ()):
                    _add_column(db, name, column, _columns(model, name)[column])
    db.execute(f"PRAGMA user_version = {FORMAT}")


def check_columns(db: sqlite3.Connection, version: int) -> None:
    """Damage to the schema's own text can rename a column, and leave a file that SQLite finds sound."""
    later = ADDED_IN_3 if version < 3 else {}
    with _model() as model:
        for table in (name for kind, name, _ in model.execute(_PARTS) if kind == "table" and later.get(name) != ()):
            if missing := sorted(_columns(model, table).keys() - _columns(db, table) - {*later.get(table, ())}):
                raise DamagedError(f"its table {table} lacks the column {missing[0]}")


@contextmanager
def _model() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(SCHEMA)
        yield model


def _columns(db: sqlite3.Connection, table: str) -> dict[str, str]:
    return dict(db.execute("SELECT name, type FROM pragma_table_info(?)", [table]))


def _create(db: sqlite3.Connection, kind: str, name: str, statement: str) -> None:
    if kind == "table" and _columns(db, name):
        db.execute(f"ALTER TABLE {name} RENAME TO old_{name}")
        logger.warning("Format %d has a table %s, so yours becomes old_%s.", FORMAT, name, name)
    db.execute(statement)


def _add_column(db: sqlite3.Connection, table: str, name: str, kind: str) -> None:
    if name in map(str.lower, _columns(db, table)):
        db.execute(f"ALTER TABLE {table} RENAME COLUMN {name} TO old_{name}")
        logger.warning("Format %d has a column %s in %s, so yours becomes old_%s.", FORMAT, name, table, name)
    db.execute(f"ALTER TABLE {table} ADD COLUMN {name} {kind}")
