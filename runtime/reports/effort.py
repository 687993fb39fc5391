"""When each trap was watching in each night, and what kept it from seeing. Every report takes its effort from here."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from itertools import groupby, pairwise
from operator import attrgetter
from pathlib import PurePath
from statistics import median, median_high, median_low
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.errors import PstnError
from pstn.runtime.sources import health
from pstn.runtime.sources.health import GAP
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredFrame

logger = logging.getLogger(__name__)

SOUND, OUTAGE, UNREADABLE, LATE_START, EARLY_END = "sound", "outage", "unreadable", "late_start", "early_end"
_NOT_WATCHING = (health.DARK, health.BLOWN_OUT, health.BLURRED, health.DAMAGED, health.FROZEN)
_NEAR_INTERVALS, _BURST_INTERVALS, _NEAR_NIGHTS = 8, 64, 7
_SPARSEST_TRAP = 600.0
"""The interval that is assumed where two frames are all there is to judge by."""
_SHORTFALL_SECONDS, _SHORTFALL_SHARE = 600, 0.25
_LONGEST_OUTAGE_NIGHTS = 366


@dataclass(slots=True)
class Stretch:
    """A time in one state: sound, a fault of the picture, a gap, an outage, an unreadable file or missing hours."""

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
    """Of one trap in one night, or of all its frames that have no time."""

    trap: str
    night: date | None
    stretches: list[Stretch] = field(default_factory=list)
    """One after another, without overlap."""
    unreadable: list[Stretch] = field(default_factory=list)
    """The files that have no time of their own, or are unreadable only in part."""
    frames: int = 0
    """Those that could be read."""
    flagged: Counter[str] = field(default_factory=Counter)
    """Frames by flag, and the numbers of gaps, outages, unreadable files, late starts and early ends."""
    time_sources: Counter[str] = field(default_factory=Counter)
    first: datetime | None = None
    last: datetime | None = None
    """When its first and last readable frames were taken."""
    interval: float | None = None
    """The usual seconds between frames, by which a gap is judged. With few frames it is assumed."""
    measured_interval: float | None = None

    @property
    def has_unset_clock(self) -> bool:
        return bool(self.first and health.is_unset_clock(self.first))

    @property
    def is_missed(self) -> bool:
        """True for a night of which there is no record at all."""
        return not (self.stretches or self.unreadable)

    @property
    def sound_frames(self) -> int:
        return sum(stretch.frames for stretch in self.stretches if stretch.state == SOUND)

    @property
    def watched_seconds(self) -> float:
        return sum(stretch.seconds for stretch in self.stretches if stretch.state == SOUND)

    @property
    def lost_seconds(self) -> float:
        return sum(stretch.seconds for stretch in self.stretches if stretch.state != SOUND)

    def saw_arriving(self, seconds: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Say which insects came while the trap was watching, by the seconds since 1970 at which they were first seen.

        One in the first frame after an interruption did not. One in the night's first frame is taken to have.
        """
        saw = np.zeros(len(seconds), bool)
        for place, stretch in enumerate(self.stretches):
            if stretch.state == SOUND and stretch.start and stretch.end and stretch.seconds:
                start, end = stretch.start.timestamp(), stretch.end.timestamp()
                is_after_start = seconds >= start if place == 0 else seconds > start
                saw |= is_after_start & (seconds <= end)
        return saw

    def interruptions(self) -> list[Stretch]:
        found = [stretch for stretch in self.stretches if stretch.state != SOUND] + self.unreadable
        return sorted(found, key=lambda stretch: stretch.start.timestamp() if stretch.start else 0)

    def add(self, state: str, start: datetime | None, end: datetime | None, place: int | None = None) -> Stretch:
        stretch = Stretch(state, start, end)
        self.stretches.insert(len(self.stretches) if place is None else place, stretch)
        if state in (GAP, OUTAGE, UNREADABLE, LATE_START, EARLY_END):
            self.flagged[state] += 1
        return stretch


def efforts(reader: ReportReader, last_nights: int | None = None) -> list[Effort]:
    """By trap and night. A night has none if it has no frame, and no outage reaches into it.

    With `last_nights`, only that many of each trap are read.
    """
    found = []

    def place_of(frame: StoredFrame) -> tuple[str, str]:
        return frame.trap, reader.sites[frame.trap][frame.night].timezone

    for (trap, timezone_name), frames in groupby(reader.frames_by_time(last_nights), place_of):
        nights = _nights(trap, frames)
        zone = ZoneInfo(timezone_name)
        timed = [effort for effort in nights if effort.night and effort.stretches]
        nights += [lost for before, after in pairwise(timed) for lost in _join_at_noon(before, after, zone)]
        _mark_short_nights([effort for effort in timed if effort.first], zone)
        found += sorted(nights, key=lambda effort: effort.night or date.min)
    return found


def by_trap_and_night(nights: Iterable[Effort], traps: Iterable[str] = ()) -> dict[str, dict[date | None, Effort]]:
    """Each of `traps` has an entry, even if it is empty."""
    found: dict[str, dict[date | None, Effort]] = {trap: {} for trap in traps}
    for effort in nights:
        found.setdefault(effort.trap, {})[effort.night] = effort
    return found


def timed_nights(nights: list[Effort], form: str) -> dict[str, list[Effort]]:
    """Return each trap's nights that have a readable frame, for a format that needs times."""
    by_trap = defaultdict(list)
    for night in nights:
        if night.first:
            by_trap[night.trap].append(night)
    untimed = sum(night.frames for night in nights if not night.night)
    remedy = "Put the time in each file's name, as in 20240831-231500.jpg, and run pstn-infer with a new --db."
    if not by_trap:
        if untimed:
            raise PstnError(f"{form} needs times, and no frame has one. {remedy}")
        raise PstnError(f"The database has no readable frame, and {form} needs one. Run pstn-infer --db first.")
    if untimed:
        logger.warning("Left out %d frames that have no time, and their visits. %s", untimed, remedy)
    return by_trap


def season_dates(nights: Iterable[Effort]) -> list[date]:
    """List every night from the first to the last, but for pauses of over a year and clocks that were never set."""
    known = sorted({effort.night for effort in nights if effort.night and not effort.has_unset_clock})
    dates = known[:1]
    for before, after in pairwise(known):
        days = (after - before).days
        dates += [before + timedelta(day + 1) for day in range(days)] if days <= _LONGEST_OUTAGE_NIGHTS else [after]
    return dates


def with_missed_nights(nights: Sequence[Effort]) -> list[Effort]:
    """Add an empty effort for each night that a trap lacks, from its own first to the last of any trap's season.

    A trap that dies leaves no other sign. The result is by trap and night, and has only nights with a date.
    """
    dates = season_dates(nights)
    following = {night: after for night, after in pairwise(dates) if (after - night).days == 1}
    found = []
    for trap, own in by_trap_and_night(nights).items():
        for night in sorted(filter(None, own)):
            found.append(own[night])
            missed = following.get(night)
            while missed and missed not in own:
                found.append(Effort(trap, missed))
                missed = following.get(missed)
    return found


def _nights(trap: str, frames: Iterable[StoredFrame]) -> list[Effort]:
    nights, sparse = [], []
    for night, of_night in groupby(frames, attrgetter("night")):
        own = list(of_night)
        if any(frame.kind == "camera" and health.CLOCK in frame.health for frame in own):
            own.sort(key=attrgetter("turn"))  # Its clock went through some time twice.
        if sum(not frame.error for frame in own) > _NEAR_INTERVALS:
            nights.append(_effort(Effort(trap, night), own, None))
        else:  # It has too few frames to show what is usual, so the other nights say.
            sparse.append((night, own))
    intervals = [effort.interval for effort in nights if effort.interval]
    nights += [_effort(Effort(trap, night), own, median(intervals) if intervals else None) for night, own in sparse]
    return sorted(nights, key=lambda effort: effort.night or date.min)


def _takes_a_turn(frame: StoredFrame) -> bool:
    """Whether it starts an interval: a readable frame does, and so does an unreadable file that has a time."""
    return not frame.error or (frame.kind != "camera" and frame.time is not None and frame.position == 0)


def _effort(effort: Effort, frames: list[StoredFrame], usual: float | None) -> Effort:
    """`usual` is the trap's interval, where this night is not to be judged by its own."""
    read = [frame.time for frame in frames if frame.time and not frame.error]
    effort.first, effort.last = (min(read), max(read)) if read else (None, None)
    times = [frame.time for frame in frames if frame.time and _takes_a_turn(frame)]
    intervals = [(after - before).total_seconds() for before, after in pairwise(times)]
    effort.measured_interval = median(intervals) if intervals else None
    effort.interval = usual or (median(intervals) if len(intervals) > 1 else _SPARSEST_TRAP)
    current: Stretch | None = None
    turn = 0
    for frame in frames:
        note = f"{PurePath(frame.source).name}: {frame.error}"
        if frame.error and frame.kind == "camera":
            if not (current and current.state == OUTAGE):  # It began after the last frame, and was noticed later.
                current = effort.add(OUTAGE, current.end if current else frame.time, frame.time)
            continue
        if not _takes_a_turn(frame):
            effort.unreadable.append(Stretch(UNREADABLE, frame.time, frame.time, note=note))
            effort.flagged[UNREADABLE] += 1
            continue
        if current and frame.time and current.end and frame.time < current.end:
            current = None
        if current and frame.time:
            if current.state != OUTAGE and _is_gap(intervals, turn - 1, usual):
                current = effort.add(GAP, current.end, None)
            current.end = frame.time
        turn += 1
        if frame.error:
            current = effort.add(UNREADABLE, frame.time, frame.time)
            current.note = note
            continue
        state = next((flag for flag in frame.health if flag in _NOT_WATCHING), SOUND)
        if current is None or current.state != state:
            current = effort.add(state, frame.time, frame.time)
        current.frames += 1
        effort.frames += 1
        effort.flagged.update(flag for flag in frame.health if flag != GAP)
        effort.time_sources[frame.time_source or "none"] += 1
    return effort


def _is_gap(intervals: list[float], index: int, usual: float | None) -> bool:
    """Judge by the intervals on both sides, so that a gap after a night's first frame shows too."""

    def around(reach: int) -> list[float]:
        return intervals[max(0, index - reach) : index] + intervals[index + 1 : index + 1 + reach]

    if not health.is_gap(pause := intervals[index], [0]):
        return False
    if usual:
        return health.is_gap(pause, [usual])
    is_schedule = health.recurs(pause, around(_BURST_INTERVALS))
    return not is_schedule and health.is_gap(pause, around(_NEAR_INTERVALS) or [_SPARSEST_TRAP])


def _noon(night: date, zone: ZoneInfo, *, closing: bool = False) -> datetime:
    """When a night begins, or its last instant. The offset is fixed, like that of a stored time."""
    noon = datetime.combine(night + timedelta(days=closing), time(12), zone)
    return noon.astimezone(timezone(noon.utcoffset() or timedelta())) - timedelta(microseconds=closing)


def _join_at_noon(before: Effort, after: Effort, zone: ZoneInfo) -> Iterator[Effort]:
    """Share out watching or an outage that goes on over noon. Yield the nights that an outage took whole."""
    ending, beginning = before.stretches[-1], after.stretches[0]
    if not (before.night and after.night and ending.end and beginning.start):
        return
    between = (after.night - before.night).days - 1
    pause = (beginning.start - ending.end).total_seconds()
    if ending.state == OUTAGE and between <= _LONGEST_OUTAGE_NIGHTS:
        for night in (before.night + timedelta(days=1 + step) for step in range(between)):
            lost = Effort(before.trap, night)
            lost.add(OUTAGE, _noon(night, zone), _noon(night, zone, closing=True))
            yield lost
        if beginning.state != OUTAGE:
            beginning = after.add(OUTAGE, None, beginning.start, place=0)
    elif between or health.is_gap(pause, [before.interval or 0]):
        return
    ending.end, beginning.start = _noon(before.night, zone, closing=True), _noon(after.night, zone)


def _mark_short_nights(nights: list[Effort], zone: ZoneInfo) -> None:
    """Mark the hours that a night lacks beside those around it. A trap that dies leaves no other sign."""
    spans = []
    for effort in nights:
        start, end = effort.stretches[0].start, effort.stretches[-1].end
        assert effort.night is not None and start is not None and end is not None  # noqa: PT018
        noon = _noon(effort.night, zone)
        spans.append((start, end, (start - noon).total_seconds(), (end - noon).total_seconds()))
    for index, (effort, (start, end, opens, closes)) in enumerate(zip(nights, spans, strict=True)):
        near = spans[max(0, index - _NEAR_NIGHTS) : index + 1 + _NEAR_NIGHTS]
        usually_opens = median_low(span[2] for span in near)
        usually_closes = median_high(span[3] for span in near)
        allowed = max(_SHORTFALL_SECONDS, _SHORTFALL_SHARE * (usually_closes - usually_opens), effort.interval or 0)
        if opens - usually_opens > allowed:
            effort.add(LATE_START, start - timedelta(seconds=opens - usually_opens), start, place=0)
        if usually_closes - closes > allowed:
            effort.add(EARLY_END, end, end + timedelta(seconds=usually_closes - closes))
