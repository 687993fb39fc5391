"""Defines what planning a card asks about earlier runs. The store answers."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

from pstn.runtime.sources.frame import FileKey

CACHED_NIGHTS = 4
"""How many nights of `History.files_of` a planning step keeps in memory."""


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file, or a live frame, as an earlier run stored it."""

    key: FileKey | None
    """None for a live frame."""
    trap: str
    folder: str
    """Absolute, as it was when the file was read. Of a live frame, the camera's name."""
    name: str
    start: float | None
    end: float | None
    """Seconds since 1970. A video ends one frame's time after its last stored frame."""
    frames: int
    """How many frames are stored. 0 if the file was unreadable."""
    is_video: bool
    is_blank: bool
    """True if none of its frames is readable and sound."""
    fingerprint: int | None
    """A checksum of a photo's pixels."""

    @property
    def content(self) -> str:
        return self.key.content if self.key else ""

    @property
    def path(self) -> Path:
        return Path(self.folder, self.name)


class History:
    """Answers questions about earlier runs. This base class knows of none, and serves where there is no database."""

    def traps(self) -> list[str]:
        return []

    def timezone(self, trap: str | None) -> str | None:
        """Return that trap's latest zone, else the one that all traps share. None if there is no trap yet."""
        return None

    def files_with_content(self, content: str) -> list[StoredFile]:
        return []

    def files_of(self, night: date) -> list[StoredFile]:
        """Return all traps' stored files of a night."""
        return []

    def traps_of_folder(self, folder: str) -> list[str]:
        """Return the traps that have stored files from an absolute folder."""
        return []

    def find_under_other_key(self, path: Path, time: datetime | None, *, is_video: bool) -> StoredFile | None:
        """Return this file, if the database has it under the key of an older format."""
        return None
