"""Putting right the times of a camera's frames, when the node's clock is stepped after they were taken.

The frames that no time server has vouched for are noted in `progress`, so that a later run in the same boot finds them.
"""

from __future__ import annotations

import logging
import sqlite3
import uuid
from collections import defaultdict
from datetime import datetime, tzinfo

import msgspec

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.sources import health
from pstn.runtime.sources.node_clock import LEAST_STEP_SECONDS, ClockReading
from pstn.runtime.sources.timestamps import night_of
from pstn.runtime.store import rows
from pstn.runtime.store.database import transaction
from pstn.runtime.store.progress import Night, warn_of_damage
from pstn.runtime.store.recutting import cut_again
from pstn.runtime.store.regrouping import Place, move_detections
from pstn.runtime.store.reidentifying import name_from_crops
from pstn.runtime.store.visits import read_crops, replace_crops

logger = logging.getLogger(__name__)

_PART = "clock"
_VISITS_ACROSS_NIGHTS = """SELECT visit FROM trap_detections JOIN trap_frames ON id = frame
WHERE visit IN (SELECT visit FROM trap_detections WHERE frame BETWEEN ? AND ?)
GROUP BY visit HAVING count(DISTINCT night) > 1"""
_PLACES = """SELECT night, frame, number FROM trap_detections JOIN trap_frames ON id = frame
WHERE visit = ? ORDER BY seconds, frame, number"""


class _Span(msgspec.Struct):
    """Frames with consecutive ids, dated by one setting of the clock."""

    first: int
    last: int
    booted: float
    is_flagged: bool


class _Unconfirmed(msgspec.Struct):
    boot: str
    spans: list[_Span] = []


def note_frame(db: sqlite3.Connection, trap: int, frame: int, clock: ClockReading) -> None:
    """Note a frame whose time may have to be put right. Call it within the frame's transaction."""
    if clock.evidence == "time server":
        return
    spans = _load(db, trap, clock.boot)
    new = _Span(frame, frame, clock.booted, is_flagged=clock.evidence is None)
    if spans and _continues(spans[-1], new):
        spans[-1].last = frame
    else:
        spans.append(new)
    _save(db, trap, clock.boot, spans)


def redate(
    db: sqlite3.Connection, trap: int, clock: ClockReading, zone: tzinfo, classifier: Classifier, model: int
) -> bool:
    """Bring this boot's frames into line with the clock, and return whether any changed.

    The nights that they leave and enter are marked to be linked again.
    """
    spans = _load(db, trap, clock.boot)
    due = [span for span in spans if _step(span, clock) or (span.is_flagged and clock.evidence)]
    is_confirmed = clock.evidence == "time server"
    if not due and not (spans and is_confirmed):
        return False
    with transaction(db):
        for span in due:
            _move_frames(db, span, clock, zone)
        for span in due:
            for [visit] in db.execute(_VISITS_ACROSS_NIGHTS, (span.first, span.last)).fetchall():
                _split_by_night(db, visit, classifier, model)
        _save(db, trap, clock.boot, [] if is_confirmed else spans)
    return bool(due)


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
    step = _step(span, clock)
    touched: set[Night] = set()
    for number in range(span.first, span.last + 1):
        [frame] = rows.select(db, "trap_frames", "id = ?", number)
        time = datetime.fromtimestamp(frame["seconds"] + step, zone)
        night = night_of(time).isoformat()
        flags = " ".join(flag for flag in frame["health"].split() if flag != health.CLOCK or not clock.evidence)
        rows.update(
            db, "trap_frames", frame, time=time.isoformat(), seconds=time.timestamp(), night=night, health=flags
        )
        touched |= {Night(frame["trap"], frame["night"]), Night(frame["trap"], night)}
    if step:
        count = span.last - span.first + 1
        logger.warning("The clock was stepped by %+.0f s. Moving %d earlier frames by as much.", step, count)
        for one in touched:
            one.mark_late(db)
    span.booted += step
    span.is_flagged = clock.evidence is None


def _split_by_night(db: sqlite3.Connection, visit: int, classifier: Classifier, model: int) -> None:
    """Make a visit of each night's part. The part with the best crop keeps the id, and people's names."""
    parts: dict[str, list[Place]] = defaultdict(list)
    for night, frame, number in db.execute(_PLACES, [visit]):
        parts[night].append((frame, number))
    [whole] = rows.select(db, "trap_visits", "id = ?", visit)
    crops = read_crops(db, visit)
    own_crops = {night: [crop for crop in crops if (crop.frame, crop.number) in parts[night]] for night in parts}
    staying = next((night for night in parts if crops[:1] == own_crops[night][:1]), next(iter(parts)))
    replace_crops(db, visit, own_crops[staying])
    for night, places in parts.items():
        if night == staying:
            continue
        uid = uuid.uuid5(uuid.NAMESPACE_OID, f"{whole['uid']} {night} {rows.next_id(db, 'trap_visits')}")
        part = rows.append(db, "trap_visits", {"uid": str(uid), "trap": whole["trap"]})
        move_detections(db, places, part)
        pictures = own_crops[night] or [cut_again(db, places[0], classifier.input_size)]
        name_from_crops(db, part, pictures, classifier, model)


def _load(db: sqlite3.Connection, trap: int, boot: str) -> list[_Span]:
    """Return this boot's spans. Nothing can tell by how much an earlier boot's clock was wrong."""
    try:
        stored = Night(trap, "").parts(db, _PART).get(_PART)
    except rows.DamagedError as error:
        warn_of_damage(error)
        return []
    noted = msgspec.msgpack.decode(stored, type=_Unconfirmed) if stored else _Unconfirmed(boot)
    return noted.spans if noted.boot == boot else []


def _save(db: sqlite3.Connection, trap: int, boot: str, spans: list[_Span]) -> None:
    Night(trap, "").put(db, _PART, _Unconfirmed(boot, spans))
