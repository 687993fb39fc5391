"""Tells a card's plan what the database knows of the files that earlier runs read."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from datetime import date, datetime
from functools import cached_property
from pathlib import Path, PurePath

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.sources.frame import FileKey
from pstn.runtime.sources.history import History, StoredFile
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.store import rows
from pstn.runtime.store.migration.format_1_files import Format1Files
from pstn.runtime.store.traps import Night, read_traps, trap_id_of, zone_of

_FILES = """
SELECT content, copy, traps.name AS trap, folder, source, kind,
       coalesce(min(iif(error IS NULL, seconds, NULL)), min(seconds)) AS start,
       max(iif(error IS NULL, seconds + coalesce(1 / frame_rate, 0), NULL)) AS ending,
       max(iif(error IS NULL, position + 1, 0)) AS frames,
       min(error NOT NULL OR health LIKE '%dark%' OR health LIKE '%blown_out%') AS is_blank,
       max(fingerprint) AS fingerprint
FROM placed_frames AS f JOIN traps ON traps.id = f.trap WHERE NOT is_twin AND {condition}
GROUP BY f.trap, coalesce(content, f.id), copy, iif(kind = 'video', NULL, seconds)
ORDER BY min(f.id)
"""


class StoredHistory(History):
    """The files that a database has: all of them, or with `trap` those of that trap alone."""

    def __init__(self, db: sqlite3.Connection, trap: str | None = None) -> None:
        self._db = db
        self._trap = trap

    def traps(self) -> list[str]:
        return list(read_traps(self._db))

    def timezone(self, trap: str | None) -> str | None:
        traps = read_traps(self._db)
        if trap in traps:
            return traps[trap].timezone
        zones = {known.timezone for known in traps.values()}
        if len(zones) > 1:
            raise PstnError("The database's traps are in several time zones. Pass --timezone or --trap.")
        return zones.pop() if zones else None

    def files_with_content(self, content: str) -> list[StoredFile]:
        return self._files("content = ?", content)

    def files_of(self, night: date) -> list[StoredFile]:
        traps = "f.trap IN (SELECT id FROM traps WHERE coalesce(name = ?, 1))"
        return self._files(f"{traps} AND night = ?", self._trap, night.isoformat())

    def has_failed(self, file: MediaFile) -> bool:
        """Say whether the file's next frame is stored as unreadable."""
        query = """SELECT 1 FROM placed_frames JOIN traps ON traps.id = trap
                   WHERE content = ? AND copy = ? AND position = ? AND error NOT NULL AND name = ?"""
        if file.key is None:
            return False
        return rows.exists(self._db, query, file.key.content, file.key.copy, file.stored_frames, file.trap)

    def traps_of_folder(self, folder: str) -> list[str]:
        query = "SELECT name FROM traps WHERE id IN (SELECT trap FROM placed_frames WHERE folder = ?)"
        return rows.column_of(self._db, query, printable(folder))

    def find_under_other_key(self, path: Path, time: datetime | None, *, is_video: bool) -> StoredFile | None:
        return self._format_1.find(path, time, is_video=is_video)

    def refuse_other_zone(self, files: Iterable[MediaFile], timezone: str) -> None:
        """Refuse new files for a night that is stored in another zone. A trap may move, but only between nights."""
        for trap, night in {(file.trap, file.night) for file in files if file.trap and file.night}:
            stored = zone_of(self._db, Night(trap_id_of(self._db, trap), str(night)))
            if stored not in (None, timezone):
                raise PstnError(
                    f"The night of {night} at the trap {trap} was begun in another time zone. "
                    f"Pass --timezone {stored}, or run the night's stored files with pstn-infer --correct."
                )

    @cached_property
    def _format_1(self) -> Format1Files:
        return Format1Files(self._db, self.files_with_content, self.files_of)

    def _files(self, condition: str, *parameters: str | None) -> list[StoredFile]:
        found = self._db.execute(_FILES.format(condition=condition), parameters)
        return [_stored_file(row) for row in found if self._trap in (None, row["trap"])]


def _stored_file(row: rows.Row) -> StoredFile:
    return StoredFile(
        key=FileKey(row["content"], row["copy"]) if row["content"] else None,
        trap=row["trap"],
        folder=row["folder"],
        name=PurePath(row["source"]).name,
        start=row["start"],
        end=row["ending"],
        frames=row["frames"],
        is_video=row["kind"] == "video",
        is_blank=bool(row["is_blank"]),
        fingerprint=row["fingerprint"],
    )
