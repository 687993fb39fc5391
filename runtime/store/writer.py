"""The one writer of a season's database."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pstn.runtime.store import setup
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.database import explained, open_for_run, transaction
from pstn.runtime.store.history import StoredHistory
from pstn.runtime.store.merging.databases import Outcome, TargetError, merge_database, nights_of, trap_for
from pstn.runtime.store.merging.nights import Merger
from pstn.runtime.store.parcels import packed, unpacked
from pstn.runtime.store.progress import Night, late_nights


class Writer:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self.outcome = db, Outcome()

    def traps(self) -> dict[str, setup.Trap]:
        return setup.read_traps(self._db)

    def add_trap(self, name: str, timezone: str, latitude: float | None, longitude: float | None) -> None:
        trap = trap_for(self._db, name, timezone, is_named=True)
        with transaction(self._db):
            setup.place_trap(self._db, trap, latitude, longitude)

    def history(self, trap: str) -> StoredHistory:
        return StoredHistory(self._db, trap)

    def count_files(self, trap: str) -> int:
        query = "SELECT count(*) FROM trap_frames WHERE trap = ? AND position = 0 AND kind != 'camera'"
        return int(self._db.execute(query, [self._id(trap)]).fetchone()[0])

    def last_settings(self, trap: str) -> setup.Settings | None:
        query = "SELECT settings FROM trap_frames WHERE trap = ? ORDER BY night DESC, seconds DESC LIMIT 1"
        found = self._db.execute(query, [self._id(trap)]).fetchone()
        return setup.read_settings(self._db)[found[0]] if found else None

    def late_nights(self) -> list[tuple[str, str]]:
        """List the trap and date of each night whose parts are not yet linked."""
        names = {trap.id: name for name, trap in self.traps().items()}
        return sorted((names[night.trap], night.date) for night in late_nights(self._db))

    def parcel_of(self, trap: str, date: str) -> bytes | None:
        """Return a database of what is stored of one night, if anything is."""
        night = Night(self._id(trap), date)
        if not self._db.execute("SELECT 1 FROM trap_frames WHERE trap = ? AND night IS ?", night.columns).fetchone():
            return None
        with closing(unpacked(None)) as parcel, transaction(self._db):  # So that a reviewer waits.
            own = trap_for(parcel, trap, self.traps()[trap].timezone, is_named=True)
            Merger(self._db, parcel, is_checked=False).night(night, own)
            return packed(parcel)

    def merge_parcel(self, parcel: bytes, trap: str) -> None:
        with closing(unpacked(parcel)) as source:
            merger = Merger(source, self._db)
            for own in setup.read_traps(source).values():
                for night in nights_of(source, own.id):
                    self.outcome.add(merger.night(night, self._id(trap)), self._db, trap, night.date)
        checkpoint(self._db)  # So that a copy without the -wal file lacks little.

    def merge_file(self, path: Path, trap: str | None) -> None:
        try:
            merge_database(path, self._db, self.outcome, trap)
        except TargetError as error:
            raise sqlite3.OperationalError(str(error)) from None

    def _id(self, trap: str) -> int:
        return next((int(number) for [number] in self._db.execute("SELECT id FROM traps WHERE name = ?", [trap])), 0)


@contextmanager
def open_writer(path: Path) -> Iterator[Writer]:
    with open_for_run(path) as db, explained(path):
        yield Writer(db)
