"""Recognizes the files that format 1 read. Its digest took in a file's name, so it cannot be converted."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

from pstn.runtime.sources.history import StoredFile
from pstn.runtime.sources.media import sampled_digest
from pstn.runtime.sources.timestamps import night_of

COPY = -1
"""What a file that format 1 read has in the column `copy`."""


def is_stored_as(path: Path, content: str, *, is_video: bool) -> bool:
    """Say whether format 1's digest of a file is `content`."""
    return content == sampled_digest(path, os.fsencode(path.name), head_only=is_video)


class Format1Files:
    """Looks files up under format 1's digests, with the two queries of a `StoredHistory`."""

    def __init__(
        self,
        db: sqlite3.Connection,
        with_content: Callable[[str], list[StoredFile]],
        of_night: Callable[[date], list[StoredFile]],
    ) -> None:
        first = db.execute("SELECT copy FROM frame_facts WHERE copy NOT NULL ORDER BY id LIMIT 1").fetchone()
        self._has_any = first is not None and first["copy"] == COPY
        self._with_content = with_content
        self._of_night = of_night
        self._by_start: dict[float | None, list[StoredFile]] = {}
        self._night: date | None = None

    def find(self, path: Path, time: datetime | None, *, is_video: bool) -> StoredFile | None:
        """Try the file's own name, and those of the stored files that begin when it does. A video may have grown."""
        if not self._has_any:
            return None
        at_its_time = self._beginning_at(time) if time else []
        found = [old for old in at_its_time if is_video and Path(old.folder, old.name) == path.absolute()]
        names = {path.name} | {old.name for old in at_its_time}
        for name in names:
            with suppress(OSError):
                found += self._with_content(sampled_digest(path, os.fsencode(name), head_only=is_video))
        return max(found, key=lambda old: old.frames, default=None)

    def _beginning_at(self, time: datetime) -> list[StoredFile]:
        """List format 1's files that begin at a time. One night's are kept in memory, since a card comes in order."""
        if night_of(time) != self._night:
            self._night = night_of(time)
            self._by_start = {}
            for old in self._of_night(self._night):
                if old.key and old.key.copy == COPY:
                    self._by_start.setdefault(old.start, []).append(old)
        return self._by_start.get(time.timestamp(), [])
