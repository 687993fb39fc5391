"""Works out each night's `Effort` from the times, flags and errors of the stored frames."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta, timezone
from itertools import groupby, pairwise
from operator import attrgetter
from pathlib import PurePath
from statistics import median, median_high, median_low
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pstn.runtime.reports.effort import (
    EARLY_END,
    LATE_START,
    LONGEST_OUTAGE_NIGHTS,
    OUTAGE,
    SOUND,
    UNREADABLE,
    Effort,
    Period,
    nights_between,
)
from pstn.runtime.sources import health
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredFrame

_BLIND_FLAGS = (health.DARK, health.BLOWN_OUT, health.BLURRED, health.DAMAGED, health.FROZEN)
"""The time of a frame with one of these flags does not count as watched."""
_NEAR_INTERVALS = 8
"""A pause is compared with this many intervals on each side."""
_BURST_INTERVALS = 64
"""A pause that recurs within this many intervals on each side is a part of the schedule."""
_ASSUMED_INTERVAL_SECONDS = 600.0
"""The interval of the sparsest trap, which is assumed where two frames are all there is to judge by."""
_NEAR_NIGHTS = 7
"""A night's hours are compared with those of this many nights on each side."""
_SHORTFALL_SECONDS = 600
_SHORTFALL_SHARE = 0.25
"""A start is late, or an end early, only by more than both of these. The share is of the usual night."""


def read_efforts(reader: ReportReader, last_nights: int | None = None) -> list[Effort]:
    """List the efforts by trap and night. A night has none if it has no frame, and no outage reaches into it.

    With `last_nights`, only that many of each trap are read.
    """

    def trap_and_zone(frame: StoredFrame) -> tuple[str, str]:
        return frame.trap, reader.sites[frame.trap][frame.night].timezone

    all_efforts = []
    for (trap, zone_name), frames in groupby(reader.frames_by_time(last_nights), trap_and_zone):
        zone = ZoneInfo(zone_name)
        efforts = _measure_nights(trap, frames)
        timed = [effort for effort in efforts if effort.night and effort.periods]
        for before, after in pairwise(timed):
            efforts += _join_at_noon(before, after, zone)
        _mark_short_nights([effort for effort in timed if effort.first], zone)
        all_efforts += _by_night(efforts)
    return all_efforts


def _by_night(efforts: Iterable[Effort]) -> list[Effort]:
    return sorted(efforts, key=lambda effort: effort.night or date.min)


def _measure_nights(trap: str, frames: Iterable[StoredFrame]) -> list[Effort]:
    """Measure each night of one trap. One with too few frames to show its usual interval takes that of the others."""
    efforts = []
    sparse_nights = []
    for night, group in groupby(frames, attrgetter("night")):
        night_frames = list(group)
        if any(frame.kind == "camera" and health.CLOCK in frame.health for frame in night_frames):
            night_frames.sort(key=attrgetter("turn"))  # Its clock went through some time twice.
        readable = sum(not frame.error for frame in night_frames)
        if readable > _NEAR_INTERVALS:
            efforts.append(_measure_night(trap, night, night_frames, trap_interval=None))
        else:
            sparse_nights.append((night, night_frames))
    intervals = [effort.interval for effort in efforts if effort.interval]
    trap_interval = median(intervals) if intervals else None
    for night, night_frames in sparse_nights:
        efforts.append(_measure_night(trap, night, night_frames, trap_interval))
    return _by_night(efforts)


def _measure_night(trap: str, night: date | None, frames: list[StoredFrame], trap_interval: float | None) -> Effort:
    """Measure one night. Its gaps are judged by `trap_interval`, or without that by its own intervals."""
    readable_times = [frame.time for frame in frames if frame.time and not frame.error]
    times = [frame.time for frame in frames if frame.time and _starts_interval(frame)]
    intervals = [(after - before).total_seconds() for before, after in pairwise(times)]
    own_interval = median(intervals) if len(intervals) > 1 else _ASSUMED_INTERVAL_SECONDS
    effort = Effort(
        trap,
        night,
        first=min(readable_times, default=None),
        last=max(readable_times, default=None),
        interval=trap_interval or own_interval,
        measured_interval=median(intervals) if intervals else None,
    )
    _add_periods(effort, frames, intervals, trap_interval)
    return effort


def _add_periods(
    effort: Effort, frames: list[StoredFrame], intervals: list[float], trap_interval: float | None
) -> None:
    """Divide a night's frames into periods, and count them. A frame's state lasts until the next frame."""
    current: Period | None = None
    intervals_begun = 0
    for frame in frames:
        if frame.error and frame.kind == "camera":
            if current is None or current.state != OUTAGE:
                # The outage began after the last frame, and was noticed later.
                start = current.end if current else frame.time
                current = effort.add_period(OUTAGE, start, frame.time)
            continue
        if not _starts_interval(frame):
            effort.unreadable.append(Period(UNREADABLE, frame.time, frame.time, note=_error_note(frame)))
            effort.flagged[UNREADABLE] += 1
            continue

        # The time since the last frame belongs to the current period, or to a gap.
        if current and frame.time and current.end and frame.time < current.end:
            current = None  # The clock went back.
        if current and frame.time:
            if current.state != OUTAGE and _is_gap(intervals, intervals_begun - 1, trap_interval):
                current = effort.add_period(health.GAP, current.end, None)
            current.end = frame.time
        intervals_begun += 1

        if frame.error:
            current = effort.add_period(UNREADABLE, frame.time, frame.time)
            current.note = _error_note(frame)
            continue
        state = next((flag for flag in frame.health if flag in _BLIND_FLAGS), SOUND)
        if current is None or current.state != state:
            current = effort.add_period(state, frame.time, frame.time)
        current.frames += 1
        effort.frames += 1
        effort.flagged.update(flag for flag in frame.health if flag != health.GAP)
        effort.time_sources[frame.time_source or "none"] += 1


def _starts_interval(frame: StoredFrame) -> bool:
    """True for a readable frame, and for a wholly unreadable file that has a time."""
    if not frame.error:
        return True
    return frame.kind != "camera" and frame.time is not None and frame.position == 0


def _error_note(frame: StoredFrame) -> str:
    return f"{PurePath(frame.source).name}: {frame.error}"


def _is_gap(intervals: list[float], index: int, trap_interval: float | None) -> bool:
    """Say whether one interval is a gap. Those on both sides count, so a gap after a night's first frame shows too."""

    def neighbours(reach: int) -> list[float]:
        return intervals[max(0, index - reach) : index] + intervals[index + 1 : index + 1 + reach]

    pause = intervals[index]
    if not health.is_gap(pause, [0]):  # It is too short to be a gap at any frame rate.
        return False
    if trap_interval:
        return health.is_gap(pause, [trap_interval])
    if health.recurs(pause, neighbours(_BURST_INTERVALS)):
        return False
    return health.is_gap(pause, neighbours(_NEAR_INTERVALS) or [_ASSUMED_INTERVAL_SECONDS])


def _night_start(night: date, zone: ZoneInfo) -> datetime:
    """Return the noon at which a night begins. Its offset is fixed, like that of a stored time."""
    noon = datetime.combine(night, time(12), zone)
    return noon.astimezone(timezone(noon.utcoffset() or timedelta()))


def _night_end(night: date, zone: ZoneInfo) -> datetime:
    return _night_start(night + timedelta(days=1), zone) - timedelta(microseconds=1)


def _join_at_noon(before: Effort, after: Effort, zone: ZoneInfo) -> list[Effort]:
    """Extend two nights to noon where watching or an outage went on over it. Return the nights lost whole between."""
    last_period = before.periods[-1]
    first_period = after.periods[0]
    if not (before.night and after.night and last_period.end and first_period.start):
        return []
    skipped_nights = (after.night - before.night).days - 1
    pause = (first_period.start - last_period.end).total_seconds()
    lost_nights = []
    if last_period.state == OUTAGE and skipped_nights <= LONGEST_OUTAGE_NIGHTS:
        for night in nights_between(before.night, after.night):
            lost = Effort(before.trap, night)
            lost.add_period(OUTAGE, _night_start(night, zone), _night_end(night, zone))
            lost_nights.append(lost)
        if first_period.state != OUTAGE:
            first_period = after.add_period(OUTAGE, None, first_period.start, at_front=True)
    elif skipped_nights or health.is_gap(pause, [before.interval or 0]):
        return []
    last_period.end = _night_end(before.night, zone)
    first_period.start = _night_start(after.night, zone)
    return lost_nights


class _Hours(NamedTuple):
    """When a night's record starts and ends."""

    start: datetime
    end: datetime
    start_since_noon: float
    end_since_noon: float
    """Both are in seconds."""

    @classmethod
    def of(cls, effort: Effort, zone: ZoneInfo) -> _Hours:
        start = effort.periods[0].start
        end = effort.periods[-1].end
        assert effort.night is not None
        assert start is not None
        assert end is not None
        noon = _night_start(effort.night, zone)
        return cls(
            start=start,
            end=end,
            start_since_noon=(start - noon).total_seconds(),
            end_since_noon=(end - noon).total_seconds(),
        )


def _mark_short_nights(efforts: list[Effort], zone: ZoneInfo) -> None:
    """Mark the hours that a night lacks beside those around it. A trap that dies leaves no other sign."""
    all_hours = [_Hours.of(effort, zone) for effort in efforts]
    for index, effort in enumerate(efforts):
        hours = all_hours[index]
        neighbours = all_hours[max(0, index - _NEAR_NIGHTS) : index + 1 + _NEAR_NIGHTS]
        usual_start = median_low(neighbour.start_since_noon for neighbour in neighbours)
        usual_end = median_high(neighbour.end_since_noon for neighbour in neighbours)
        tolerance = max(_SHORTFALL_SECONDS, _SHORTFALL_SHARE * (usual_end - usual_start), effort.interval or 0)
        late_by = hours.start_since_noon - usual_start
        if late_by > tolerance:
            effort.add_period(LATE_START, hours.start - timedelta(seconds=late_by), hours.start, at_front=True)
        early_by = usual_end - hours.end_since_noon
        if early_by > tolerance:
            effort.add_period(EARLY_END, hours.end, hours.end + timedelta(seconds=early_by))
