"""Counts what merges have added, and finds what their user must be warned of."""

from __future__ import annotations

import logging
import sqlite3
from dataclasses import dataclass, field
from itertools import pairwise

from pstn.runtime.store import rows
from pstn.runtime.store.deriving.visits import IS_UNREAD
from pstn.runtime.store.frames import find_frame_with_two_times
from pstn.runtime.store.traps import OF_NIGHT, Night

logger = logging.getLogger(__name__)

_OTHER_TRAP_WITH_NEW_FRAME = f"""SELECT name FROM (
    SELECT content, seconds FROM placed_frames
    WHERE {OF_NIGHT} AND id > ? AND error IS NULL AND health = '' LIMIT 1
) AS new JOIN placed_frames USING (content, seconds) JOIN traps ON traps.id = trap WHERE trap != ?"""
_HAS_TWINS = f"SELECT 1 FROM night_frames WHERE {OF_NIGHT} AND is_twin"
_SPANS_OF_ORIGINS = f"""SELECT min(seconds) AS start, max(seconds) AS ending FROM placed_frames
WHERE {OF_NIGHT} AND seconds NOT NULL AND error IS NULL GROUP BY origin ORDER BY start"""
_HAS_BLANK_VISITS = f"SELECT 1 FROM night_visits WHERE {OF_NIGHT} AND {IS_UNREAD} AND crop_frame IS NULL"


@dataclass
class MergeOutcome:
    """What merges have added, and what their user must be told."""

    frames: int = 0
    visits: int = 0
    decisions: int = 0
    known_decisions: int = 0
    """The decisions that the target had already."""
    warnings: list[str] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    _warned_of: set[str] = field(default_factory=set)

    def warn(self, warning: str, once_for: str = "") -> None:
        """Log a warning and keep it, unless one was given with the same text, or with the same `once_for`."""
        subject = once_for or warning
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            self.warnings.append(warning)
            logger.warning("%s", warning)


def warn_of_merged_night(db: sqlite3.Connection, night: Night, last_old_frame: int, outcome: MergeOutcome) -> None:
    """Warn of what is odd in a night that has just got the frames with ids above `last_old_frame`."""
    trap = rows.value_of(db, "SELECT name FROM traps WHERE id = ?", night.trap)
    if other := rows.value_of(db, _OTHER_TRAP_WITH_NEW_FRAME, *night, last_old_frame, night.trap):
        outcome.warn(
            f"The traps {other} and {trap} have the very same frames, which count for both. "
            "If one is a copy of the other, leave it out and start again."
        )
    if frame := find_frame_with_two_times(db, last_old_frame):
        outcome.warn(
            f"The trap {trap} has files that were read with two different times. Each counts once, at one of "
            f"them: {frame['source']} at {frame['time']}. If that is the wrong one, or one reading has more "
            "files, run the card into this database with pstn-infer --correct.",
            once_for=f"two times {trap}",
        )
    elif rows.exists(db, _HAS_TWINS, *night):
        outcome.warn(f"The trap {trap} has frames that were read twice. Each counts once, with the most boxes found.")
    elif _has_overlapping_origins(db, night):
        outcome.warn(
            f"The trap {trap} has two series of frames from the same hours, as in the night of {night.date}. "
            "If they are two cameras', give each a name of its own and start again.",
            once_for=f"interleaved {trap}",
        )
    if rows.exists(db, _HAS_BLANK_VISITS, *night):
        outcome.warn(
            "Some visits have no picture and no name, since frames of another database have parted them "
            "from the rest. pstn-infer --reidentify names them, on a machine that has their files."
        )


def _has_overlapping_origins(db: sqlite3.Connection, night: Night) -> bool:
    """Say whether a night has frames from the same hours that were recorded into different databases."""
    spans = db.execute(_SPANS_OF_ORIGINS, night).fetchall()
    return any(later["start"] <= earlier["ending"] for earlier, later in pairwise(spans))
