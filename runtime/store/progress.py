"""Where each trap's night stands, so that a later run continues it exactly."""

from __future__ import annotations

import logging
import sqlite3
from dataclasses import dataclass, field

import msgspec

from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.store import rows
from pstn.runtime.tracking.state import TrackerState
from pstn.runtime.tracking.tracker import Look

logger = logging.getLogger(__name__)

_TRACKS, _LOOKS, _LATE = "tracks", "looks", "late"


@dataclass(frozen=True)
class Looks:
    """Of the open visits. It is large and changes seldom, and so is stored apart from the tracks."""

    model: int = 0
    """The one whose evidence this is."""
    last: dict[int, Look] = field(default_factory=dict)
    evidence: dict[int, Evidence] = field(default_factory=dict)
    background: bytes = b""


@dataclass(frozen=True)
class Night:
    trap: int
    date: str
    """Empty for frames without a time."""

    @property
    def columns(self) -> tuple[int, str | None]:
        """Its `trap` and `night`, as `trap_frames` has them."""
        return self.trap, self.date or None

    def load(self, db: sqlite3.Connection) -> tuple[TrackerState, Looks]:
        """It is empty if there is none, or if it is damaged: the night's detections can give it again."""
        try:
            parts = self.parts(db, _TRACKS, _LOOKS)
        except rows.DamagedError as error:
            warn_of_damage(error)
            parts = {}
        return (
            msgspec.msgpack.decode(parts[_TRACKS], type=TrackerState) if _TRACKS in parts else TrackerState(),
            msgspec.msgpack.decode(parts[_LOOKS], type=Looks) if _LOOKS in parts else Looks(),
        )

    def save(self, db: sqlite3.Connection, state: TrackerState, looks: Looks | None) -> None:
        self.put(db, _TRACKS, state)
        if looks is not None:
            self.put(db, _LOOKS, looks)

    def is_late(self, db: sqlite3.Connection) -> bool:
        query = "SELECT 1 FROM progress WHERE trap = ? AND night = ? AND part = ?"
        return bool(db.execute(query, (self.trap, self.date, _LATE)).fetchone())

    def mark_late(self, db: sqlite3.Connection) -> None:
        self.put(db, _LATE, None)

    def mark_linked(self, db: sqlite3.Connection) -> None:
        db.execute("DELETE FROM progress WHERE trap = ? AND night = ? AND part = ?", (self.trap, self.date, _LATE))

    def parts(self, db: sqlite3.Connection, *names: str) -> dict[str, bytes]:
        condition = f"trap = ? AND night = ? AND part IN ({', '.join('?' * len(names))})"
        return {
            row["part"]: row["state"] for row in rows.select(db, "progress", condition, self.trap, self.date, *names)
        }

    def put(self, db: sqlite3.Connection, part: str, state: object) -> None:
        row = {"trap": self.trap, "night": self.date, "part": part, "state": msgspec.msgpack.encode(state)}
        rows.insert(db, "progress", row, replace=True)


def warn_of_damage(error: rows.DamagedError) -> None:
    logger.warning("The database is damaged: %s. Going on without it. Check the disk.", error)


def late_nights(db: sqlite3.Connection) -> list[Night]:
    """Those with frames that came after later ones, and are not yet linked to them."""
    return [Night(*row) for row in db.execute("SELECT trap, night FROM progress WHERE part = ?", [_LATE])]
