"""When the trap was watching, and what kept it from seeing."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import groupby
from operator import attrgetter
from pathlib import PurePath

from pstn.runtime.reports.reading import StoredFrame
from pstn.runtime.sources.health import GAP, RECENT_INTERVALS, is_gap

SOUND, OUTAGE, UNREADABLE = "sound", "outage", "unreadable"


@dataclass(slots=True)
class Stretch:
    """A time in one state: sound, a fault of the picture, a gap, an outage or an unreadable file."""

    state: str
    start: datetime | None
    end: datetime | None
    frames: int = 0
    note: str = ""

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds() if self.start and self.end else 0.0


@dataclass
class Effort:
    """Of one night, or of all frames that have no time."""

    night: date | None
    stretches: list[Stretch] = field(default_factory=list)
    frames: int = 0
    """Those that could be read."""
    flagged: Counter[str] = field(default_factory=Counter)
    """Frames by fault, and the numbers of gaps, outages and unreadable files."""
    time_sources: Counter[str] = field(default_factory=Counter)

    @property
    def sound_frames(self) -> int:
        return sum(stretch.frames for stretch in self.stretches if stretch.state == SOUND)

    @property
    def watched_seconds(self) -> float:
        return sum(stretch.seconds for stretch in self.stretches if stretch.state == SOUND)


def efforts(frames_by_time: Iterable[StoredFrame]) -> list[Effort]:
    return [_effort(night, frames) for night, frames in groupby(frames_by_time, attrgetter("night"))]


def _effort(night: date | None, frames: Iterable[StoredFrame]) -> Effort:
    effort = Effort(night)
    current: Stretch | None = None
    intervals: deque[float] = deque(maxlen=RECENT_INTERVALS)

    def begin(state: str, start: datetime | None, note: str = "") -> Stretch:
        effort.stretches.append(Stretch(state, start, start, note=note))
        if state in (GAP, OUTAGE, UNREADABLE):
            effort.flagged[state] += 1
        return effort.stretches[-1]

    for frame in frames:
        if frame.error:
            if frame.kind == "camera":
                current = begin(OUTAGE, frame.time)
            else:
                begin(UNREADABLE, frame.time, f"{PurePath(frame.source).name}: {frame.error}")
            continue
        if current and current.end and frame.time:
            interval = (frame.time - current.end).total_seconds()
            # The run flagged gaps in the order of reading, which misses those between folders given out of order.
            if current.state != OUTAGE and (frame.follows_gap or is_gap(interval, intervals)):
                current = begin(GAP, current.end)
            current.end = frame.time
            intervals.append(interval)
        state = frame.faults[0] if frame.faults else SOUND
        if current is None or current.state != state:
            current = begin(state, frame.time)
        current.frames += 1
        effort.frames += 1
        effort.flagged.update(frame.faults)
        effort.time_sources[frame.time_source or "none"] += 1
    return effort
