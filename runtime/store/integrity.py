"""Finds damage in a database, and names it."""

from __future__ import annotations

import re
import sqlite3
from collections import Counter
from collections.abc import Collection
from functools import cache

from pstn.runtime.store import rows
from pstn.runtime.store.rows import DamagedError, DamagedRowsError
from pstn.runtime.store.schema import reference_database

_VITAL = ("models", "settings", "checklists", "origins", "positions", "decisions")
"""The tables whose damaged rows a report cannot do without."""
_EXPENDABLE = ("frame_facts", "corrections", "detection_facts", "crops", "readings", "marks")
"""The facts whose damaged rows `--skip-damaged` leaves out."""
_DERIVED = ("night_frames", "night_visits")


def check_schema(db: sqlite3.Connection) -> None:
    """Compare each table and view with the schema. Damage to its text can leave a file that SQLite finds sound."""
    for name, sound in _sound_schema().items():
        found = _definition(db, name)
        for part in sorted(sound):
            if found.get(part) != sound[part]:
                raise DamagedError(f"its table {name} lacks the {part}")


def check_structure(db: sqlite3.Connection, but: Collection[str] = ()) -> None:
    """Run SQLite's own check on the file, or on all but some tables. Its indexes cover the tables without checksums."""
    if but:
        checks = [f"PRAGMA integrity_check({table})" for table in rows.tables() if table not in but]
    else:
        checks = ["PRAGMA integrity_check(1)"]  # Stop at the first fault.
    for check in checks:
        verdict = rows.value_of(db, check)
        if verdict != "ok":
            raise DamagedError(f"its structure is broken ({verdict.splitlines()[-1]})")


def check_rows(db: sqlite3.Connection, but: Collection[str] = ()) -> None:
    """Compare each row with its checksum, in all but some tables."""
    _check_tables(db, _VITAL, DamagedError)
    _check_tables(db, [table for table in (*_EXPENDABLE, *_DERIVED) if table not in but], DamagedRowsError)


def remove_damaged_rows(db: sqlite3.Connection) -> list[str]:
    """Remove the damaged facts from a temporary copy, with all that was derived. Return what to warn of."""
    _check_tables(db, _VITAL, DamagedError)
    removed: Counter[str] = Counter()
    for table in _EXPENDABLE:
        key = rows.tables()[table].key
        damaged_keys = []
        for row in rows.damaged_rows(db, table):
            damaged_keys.append([row[name] for name in key])
        if damaged_keys:
            removed[table] = rows.delete_by_key(db, table, key, damaged_keys)
    db.execute("DELETE FROM night_frames")
    return warnings_of_removed_rows(removed)


def warnings_of_removed_rows(removed: Counter[str]) -> list[str]:
    """Return a warning if any damaged rows were left out. `removed` counts them by table."""
    if not removed:
        return []
    counts = ", ".join(f"{count} of {table}" for table, count in removed.items())
    return [f"Damaged rows are left out ({counts}), so counts and names may be wrong."]


@cache
def _sound_schema() -> dict[str, dict[str, str]]:
    with reference_database() as db:
        names = rows.column_of(db, "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        return {name: _definition(db, name) for name in names}


def _definition(db: sqlite3.Connection, name: str) -> dict[str, str]:
    """Return the parts of a table or a view, each under the words by which a message names it."""
    if query := rows.value_of(db, "SELECT sql FROM sqlite_master WHERE type = 'view' AND name = ?", name):
        without_comments = re.sub("--.*", "", query)
        return {"query that it was made with": " ".join(without_comments.split())}
    columns = db.execute("SELECT name, type, pk FROM pragma_table_info(?)", [name])
    return {f"column {column['name']}": f"{column['type']} {column['pk']}" for column in columns}


def _check_tables(db: sqlite3.Connection, tables: Collection[str], error: type[DamagedError]) -> None:
    example = None
    count = 0
    for table in tables:
        for row in rows.damaged_rows(db, table):
            example = example or rows.describe(table, row)
            count += 1
    if count > 1:
        raise error(f"{example} is not as it was written, nor are {count - 1} more")
    if count:
        raise error(f"{example} is not as it was written")
