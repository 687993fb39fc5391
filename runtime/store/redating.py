"""Corrects the times of a camera's frames, when the node's clock is stepped after they were taken.

The frames that no time server has vouched for are noted in `progress`, so that a later run in the same boot finds them.
"""

from __future__ import annotations

import logging
import sqlite3
from datetime import datetime, tzinfo

import msgspec

from pstn.runtime.sources import health
from pstn.runtime.sources.node_clock import LEAST_STEP_SECONDS, ClockReading
from pstn.runtime.store import progress
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.nights import due_nights
from pstn.runtime.store.frames import correct_frame, time_columns
from pstn.runtime.store.traps import Night

logger = logging.getLogger(__name__)

_PART = "clock"


class _Span(msgspec.Struct):
    """Frames with consecutive ids, dated by one setting of the clock."""

    first: int
    last: int
    booted: float
    """When the node booted, by the clock as it was then set. A step of the clock changes this by as much."""
    is_flagged: bool
    """True if nothing spoke for the clock, so that the frames have the flag `clock`."""


class _Unconfirmed(msgspec.Struct):
    """The frames of one boot whose times may still change."""

    boot: str
    spans: list[_Span] = []


def note_frame(db: sqlite3.Connection, trap: int, frame: int, clock: ClockReading) -> None:
    """Note a frame whose time may have to be put right. Call it within the frame's transaction."""
    if clock.evidence == "time server":
        return
    spans = _load(db, trap, clock.boot)
    new = _Span(first=frame, last=frame, booted=clock.booted, is_flagged=clock.evidence is None)
    if spans and _continues(spans[-1], new):
        spans[-1].last = frame
    else:
        spans.append(new)
    _save(db, trap, clock.boot, spans)


def redate(db: sqlite3.Connection, trap: int, clock: ClockReading, zone: tzinfo) -> list[Night]:
    """Bring this boot's frames into line with the clock, and return the nights that are then due."""
    spans = _load(db, trap, clock.boot)
    due = [span for span in spans if _step(span, clock) or (span.is_flagged and clock.evidence)]
    is_confirmed = clock.evidence == "time server"
    if not due and not (spans and is_confirmed):
        return []
    with transaction(db):
        for span in due:
            _move_frames(db, span, clock, zone)
        _save(db, trap, clock.boot, [] if is_confirmed else spans)
        return due_nights(db)


def _continues(span: _Span, new: _Span) -> bool:
    is_same_setting = abs(new.booted - span.booted) < LEAST_STEP_SECONDS and new.is_flagged == span.is_flagged
    return is_same_setting and new.first == span.last + 1


def _step(span: _Span, clock: ClockReading) -> float:
    """Return the seconds to add to these frames' times.

    Unflagged frames do not follow a clock that is in doubt, nor a step that only makes up for drift.
    """
    step = clock.booted - span.booted
    if span.is_flagged:
        return step if abs(step) >= LEAST_STEP_SECONDS else 0.0
    return step if clock.evidence and abs(step) > clock.drift else 0.0


def _move_frames(db: sqlite3.Connection, span: _Span, clock: ClockReading, zone: tzinfo) -> None:
    """Correct a span's frames by the clock's step, and take their flag off if the clock is now trusted."""
    step = _step(span, clock)
    frames = db.execute("SELECT * FROM night_frames WHERE frame BETWEEN ? AND ?", (span.first, span.last)).fetchall()
    for frame in frames:
        faults = frame["faults"].split()
        if clock.evidence:
            faults = [flag for flag in faults if flag != health.CLOCK]
        times = time_columns(datetime.fromtimestamp(frame["seconds"] + step, zone)) if step else {}
        correct_frame(db, frame["frame"], faults=" ".join(faults), **times)
    if step:
        count = span.last - span.first + 1
        logger.warning("The clock was stepped by %+.0f s. Moving %d earlier frames by as much.", step, count)
    span.booted += step
    span.is_flagged = clock.evidence is None


def _load(db: sqlite3.Connection, trap: int, boot: str) -> list[_Span]:
    """Return this boot's spans. Nothing can tell by how much an earlier boot's clock was wrong."""
    noted = progress.load(db, Night(trap, ""), _PART, _Unconfirmed)
    return noted.spans if noted and noted.boot == boot else []


def _save(db: sqlite3.Connection, trap: int, boot: str, spans: list[_Span]) -> None:
    progress.save(db, Night(trap, ""), _PART, _Unconfirmed(boot, spans))
