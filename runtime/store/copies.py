"""Writes a copy of a database for an expert, or a parcel of what is new in it."""

from __future__ import annotations

import sqlite3
import stat
from collections.abc import Sequence
from contextlib import closing
from datetime import date, datetime, time, timedelta
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.store import rows
from pstn.runtime.store.connection import scratch_database
from pstn.runtime.store.database import open_for_reading
from pstn.runtime.store.merge_outcome import MergeOutcome
from pstn.runtime.store.merging import Merger, raising_target_errors
from pstn.runtime.store.parcels import write_parcel
from pstn.runtime.store.traps import OF_NIGHT, Night, nights_of, read_traps
from pstn.runtime.store.vitals import add_vitals, read_vitals, remove_vitals

_NOT_IN_A_COPY = ("heartbeat", "preview")
_NOT_IN_A_PARCEL = (
    "night_frames",
    "links",
    "visit_marks",
    "night_visits",
    "visit_changes",
    "visit_numbers",
    "progress",
)
_IS_OF_NIGHTS_SINCE = """coalesce(undoes, uid) IN (
    SELECT decision FROM marks JOIN placed_frames ON key = marks.frame WHERE night >= ?
)"""
_IS_NEWLY_CUT = """(SELECT min(sequence) FROM readings WHERE frame = crops.frame AND number = crops.number) >= ?"""
_FIRST_READ = f"SELECT min(frame) FROM night_frames WHERE {OF_NIGHT}"
_WITH_LATE_FRAMES = """SELECT DISTINCT night FROM (
    SELECT night, turn, max(turn) OVER (ORDER BY frame) AS newest FROM night_frames
    WHERE +trap = ? AND frame >= ? AND night != ''
) WHERE turn < newest"""


def write_copy(path: Path, copy: Path, since: date | None = None, *, with_positions: bool = False) -> None:
    """Write one whole file, even while a run writes. With `since`, it is a parcel of what is new from that night on."""
    if copy.exists():
        raise PstnError(f"{copy} exists, and may hold someone's decisions. Choose another name.")
    private_tables = list(_NOT_IN_A_COPY)
    if not with_positions:
        private_tables.append("positions")
    with open_for_reading(path) as (db, _), replacing_file(copy) as draft:
        mode = stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR
        draft.touch(0o600)  # Nobody else may read it before its private tables are cleared.
        if since:
            _write_parcel_since(db, since, draft, private_tables)
        else:
            _write_whole(db, draft, private_tables)
        draft.chmod(mode)


def _write_whole(db: sqlite3.Connection, path: Path, private_tables: Sequence[str]) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as copy:
        db.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
        remove_vitals(copy)
        _clear(copy, private_tables)


def _write_parcel_since(db: sqlite3.Connection, since: date, path: Path, private_tables: Sequence[str]) -> None:
    with closing(scratch_database()) as parcel:
        _gather_new_facts(db, parcel, since)
        _clear(parcel, [*private_tables, *_NOT_IN_A_PARCEL])
        for name, trap in read_traps(db).items():
            latest_vitals = read_vitals(db, trap.id)[-1:]
            add_vitals(parcel, name, latest_vitals)
        write_parcel(parcel, path)


def _gather_new_facts(db: sqlite3.Connection, parcel: sqlite3.Connection, since: date) -> None:
    """Gather the nights that are new or got late frames from a date on, and all else that was added since then."""
    merger = Merger(db, parcel, MergeOutcome(), is_own=True)
    traps = merger.traps()
    day_before = datetime.combine(since - timedelta(days=1), time())  # So that no time zone leaves a fact out.
    sequence = rows.sequence_at(day_before)
    with raising_target_errors():
        for trap in traps:
            merger.merge_trap(trap, trap["name"])
        for trap in traps:
            for night in _nights_to_send(db, trap["id"], since.isoformat()):
                merger.merge_night(night)
        merger.merge_decisions(f"sequence >= ? OR {_IS_OF_NIGHTS_SINCE}", sequence, since.isoformat())
        merger.merge_checklists("sequence >= ?", sequence)
        merger.merge_without_frames("corrections", "sequence >= ?", sequence)
        merger.merge_without_frames("crops", _IS_NEWLY_CUT, sequence)
        merger.merge_without_frames("readings", "sequence >= ?", sequence)


def _nights_to_send(db: sqlite3.Connection, trap: int, since: str) -> list[Night]:
    """List a trap's nights from a date on, and the earlier ones that may have got frames since the last parcel.

    A frame has no date of reading, but its id gives the order. The last parcel was made after the night before
    `since` had begun, so it had every frame that was read before that night's first.
    """
    nights = [night for night in nights_of(db, trap) if night.date]
    earlier = [night for night in nights if night.date < since]
    new = [night for night in nights if night.date >= since]
    if not earlier:
        return new
    first_read = rows.value_of(db, _FIRST_READ, *earlier[-1])
    if new:
        first_read = min(first_read, rows.value_of(db, _FIRST_READ, *new[0]))
    with_late_frames = set(rows.column_of(db, _WITH_LATE_FRAMES, trap, first_read))
    return [night for night in earlier if night.date in with_late_frames] + new


def _clear(db: sqlite3.Connection, tables: Sequence[str]) -> None:
    """Empty some tables, and leave no trace of their rows in the file."""
    for table in tables:
        db.execute(f"DELETE FROM {table}")
    db.execute("VACUUM")
