"""Gives a season's one writer its database, and each task a small one of its own."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.store import rows
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.connection import explained, scratch_database, snapshot, transaction
from pstn.runtime.store.database import open_as_it_is, open_for_run
from pstn.runtime.store.exchanging import merge_file
from pstn.runtime.store.heartbeat import read_heartbeat
from pstn.runtime.store.history import StoredHistory
from pstn.runtime.store.merge_outcome import MergeOutcome
from pstn.runtime.store.merging import Merger, raising_target_errors
from pstn.runtime.store.models import RunSettings, read_settings
from pstn.runtime.store.names_given import describe_disagreements
from pstn.runtime.store.parcels import deserialize, serialize
from pstn.runtime.store.run_store import refuse_to_go_on_without_model
from pstn.runtime.store.schema import FORMAT
from pstn.runtime.store.traps import (
    OF_NIGHT,
    Night,
    Position,
    add_positions,
    add_trap,
    nights_of,
    read_positions,
    trap_id_of,
)
from pstn.runtime.store.vitals import has_received_vitals


class SeasonStore:
    """Reads what a season has of each trap, and merges nodes' files and workers' nights into it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.outcome = MergeOutcome()

    def history(self, trap: str) -> StoredHistory:
        return StoredHistory(self._db, trap)

    def count_files(self, trap: str) -> int:
        query = "SELECT count(*) FROM placed_frames WHERE trap = ? AND position = 0 AND kind != 'camera'"
        return int(rows.value_of(self._db, query, self._id(trap)))

    def last_settings(self, trap: str) -> RunSettings | None:
        """Return the settings that a trap's newest frame was read with."""
        query = "SELECT settings FROM placed_frames WHERE trap = ? ORDER BY night DESC, seconds DESC LIMIT 1"
        key = rows.value_of(self._db, query, self._id(trap))
        return None if key is None else read_settings(self._db)[key]

    def nights(self, trap: str) -> list[str]:
        return [night.date for night in nights_of(self._db, self._id(trap))]

    def positions(self, trap: str) -> dict[str, Position]:
        return read_positions(self._db, self._id(trap))

    def add_positions(self, trap: str, nights: Iterable[str], position: Position, *, corrects: bool) -> None:
        with transaction(self._db):
            add_positions(self._db, add_trap(self._db, trap, is_named=True), nights, position, corrects=corrects)

    def night_for_task(self, trap: str, date: str) -> bytes | None:
        """Return a database of what is stored of one night, or None if nothing is."""
        night = Night(self._id(trap), date)
        if not rows.exists(self._db, f"SELECT 1 FROM night_frames WHERE {OF_NIGHT}", *night):
            return None
        with closing(scratch_database()) as task_db, snapshot(self._db), raising_target_errors():
            trap_row = self._db.execute("SELECT * FROM traps WHERE id = ?", [night.trap]).fetchone()
            merger = Merger(self._db, task_db, MergeOutcome(), is_own=True)
            merger.merge_trap(trap_row, trap)
            merger.merge_night(night)
            return serialize(task_db)

    def merge_task(self, database: bytes) -> None:
        """Merge the database that a worker has sent back."""
        with closing(deserialize(database)) as source, raising_target_errors():
            merger = Merger(source, self._db, self.outcome, is_own=True)
            for trap in merger.traps():
                merger.merge_trap(trap, trap["name"])
            merger.merge_facts(merger.traps())
        checkpoint(self._db)  # So that a copy without the -wal file lacks little.

    def merge_file(self, path: Path, trap: str | None, *, renames: bool = True) -> None:
        with raising_target_errors():
            merge_file(path, self._db, self.outcome, trap, renames=renames)

    def disagreements(self) -> list[str]:
        return describe_disagreements(self._db)

    def _id(self, trap: str) -> int:
        return trap_id_of(self._db, trap)


def is_season(path: Path) -> bool:
    """Tell a season's database from a node's: its frames were merged in, and no camera records into it.

    One that cannot be read is taken for a node's, whose examination says why.
    """
    try:
        beat = read_heartbeat(path)
        with open_as_it_is(path) as (db, version):
            if beat is None:
                return rows.exists(db, "SELECT 1 FROM frames")
            # --reidentify leaves a heartbeat without a trap in a season's database too.
            return beat.trap is None and version == FORMAT and has_received_vitals(db)
    except PstnError:
        return False


@contextmanager
def open_season(path: Path, *, runs_without_model: bool = False) -> Iterator[SeasonStore]:
    with open_for_run(path) as db, explained(path):
        if runs_without_model:
            refuse_to_go_on_without_model(db, path)
        yield SeasonStore(db)


@contextmanager
def open_task_database(stored: bytes | None) -> Iterator[sqlite3.Connection]:
    """Open a worker's temporary database: what `night_for_task` gave, or an empty one."""
    db = deserialize(stored) if stored else scratch_database()
    with closing(db):
        yield db
