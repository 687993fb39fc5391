"""What planning a card needs to know of earlier runs. The store answers; without one there is no history."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True, slots=True)
class StoredFile:
    key: str
    trap: str
    folder: str
    """Absolute, as it was when the file was read. Of a live frame, the camera's name."""
    name: str
    start: float | None
    end: float | None
    """Seconds since 1970. A video ends one frame's time after its last stored frame."""
    frames: int
    """0 if it was unreadable."""
    is_video: bool
    is_blank: bool
    """None of its frames is readable and sound."""
    fingerprint: int | None
    """Of a still's pixels."""

    @property
    def content(self) -> str:
        """As `MediaFile.content`."""
        return self.key.partition("~")[0]


class History:
    """An empty one."""

    def traps(self) -> list[str]:
        return []

    def files_with_key(self, key: str) -> list[StoredFile]:
        """The files whose keys begin so."""
        return []

    def files_of(self, night: date) -> list[StoredFile]:
        return []

    def traps_of_folder(self, folder: str) -> list[str]:
        return []

    def has_format_1_keys(self) -> bool:
        return False
