"""Judges which trap needs a visit, each against its own usual. pstn-doctor and the season's page both show this."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from statistics import median
from typing import Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

from pstn.runtime.reports import wording
from pstn.runtime.reports.effort import Effort, by_trap_and_night
from pstn.runtime.sources import health
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.vitals import Vitals

RECENT_NIGHTS = 15
"""The last night, and those before it that say what is usual."""
LEAST_FREE_GB = 0.5
HEADINGS = ("Trap", "Last heard", "Last night", "Lamp", "Focus", "Disk", "Clock", "Model")
_NO_VALUE = "–"
_LONGEST_SILENCE = timedelta(hours=36)
"""A daily parcel is then half a day late."""
_CLOCK_TOLERANCE = timedelta(hours=1)
# These three are shares of a trap's usual.
_LEAST_EFFORT = 0.5
_LEAST_LAMP = 0.75
_LEAST_FOCUS = 0.85
_FLAGGED_TOLERANCE = 0.25
"""The share of a night's frames that may be flagged beyond the usual share."""
_DISK_NOTICE = timedelta(days=14)
_SHORTEST_DISK_TREND = timedelta(hours=12)
_LONGEST_DISK_FORECAST_DAYS = 365

TroubleKind = Literal["silent", "not recording", "lamp", "focus", "effort", "clock", "disk"]
"""The worst first."""


@dataclass(frozen=True)
class Trouble:
    """One reason to visit a trap."""

    kind: TroubleKind
    text: str


@dataclass(frozen=True)
class TrapState:
    """One row of the table of traps. Its fields are the keys of pstn-doctor's JSON."""

    trap: str
    last_heard: datetime | None
    last_night: date | None
    watched_seconds: float | None
    usual_seconds: float | None
    lamp: str
    focus: str
    free_disk_gb: float | None
    disk_full: date | None
    is_clock_in_doubt: bool
    model: str
    troubles: tuple[Trouble, ...]

    def cells(self) -> list[str]:
        """Return the texts that stand under `HEADINGS`."""
        heard = f"{wording.day(self.last_heard)}, {self.last_heard:%H:%M}" if self.last_heard else _NO_VALUE
        night = _NO_VALUE if self.watched_seconds is None else wording.duration(self.watched_seconds)
        if self.usual_seconds is not None:
            night += f" of {wording.duration(self.usual_seconds)}"
        disk = _NO_VALUE if self.free_disk_gb is None else f"{self.free_disk_gb:.1f} GB"
        if self.disk_full:
            disk += f", full {wording.day(self.disk_full)}"
        clock = "in doubt" if self.is_clock_in_doubt else "ok"
        return [self.trap, heard, night, self.lamp, self.focus, disk, clock, self.model]


class _Gauge(NamedTuple):
    """The lamp's brightness or the focus in a trap's last night, against the nights before."""

    flag: str
    """The flag that a frame gets when this fails: dark, or blurred."""
    share_of_usual: float | None
    """As the node measured it. None without a node, or before it has a usual."""
    flagged_share: float
    usual_flagged_share: float

    @classmethod
    def of(cls, efforts: Sequence[Effort], flag: str, measures: Sequence[float | None]) -> _Gauge | None:
        """Return None if no night has a frame. `measures` are the node's, the latest last."""
        flagged_shares = [effort.flagged[flag] / effort.frames for effort in efforts if effort.frames]
        if not flagged_shares:
            return None
        earlier_measures = [measure for measure in measures[:-1] if measure]
        share_of_usual = None
        if earlier_measures and measures[-1]:
            share_of_usual = measures[-1] / median(earlier_measures)
        return cls(
            flag=flag,
            share_of_usual=share_of_usual,
            flagged_share=flagged_shares[-1],
            usual_flagged_share=median(flagged_shares[:-1] or flagged_shares),
        )

    @property
    def is_flagged_more_than_usual(self) -> bool:
        return self.flagged_share > self.usual_flagged_share + _FLAGGED_TOLERANCE

    def is_failing(self, least_share: float) -> bool:
        is_low = self.share_of_usual is not None and self.share_of_usual < least_share
        return is_low or self.is_flagged_more_than_usual

    def describe(self) -> str:
        if self.share_of_usual is not None and not self.is_flagged_more_than_usual:
            return f"{self.share_of_usual:.0%} of usual"
        if self.flagged_share:
            return f"{self.flagged_share:.0%} {self.flag}"
        return f"not {self.flag}"


@dataclass(frozen=True)
class _RecentNights:
    """A trap's last `RECENT_NIGHTS` nights, the latest last."""

    trap: str
    efforts: Sequence[Effort]
    vitals: Sequence[Vitals]
    """From its node's heartbeats. A trap that comes as cards has none."""

    @property
    def last_effort(self) -> Effort | None:
        return self.efforts[-1] if self.efforts else None

    @property
    def last_vitals(self) -> Vitals | None:
        return self.vitals[-1] if self.vitals else None

    @property
    def last_frame(self) -> datetime | None:
        return max((effort.last for effort in self.efforts if effort.last), default=None)

    @property
    def last_heard(self) -> datetime | None:
        """The time of the latest frame or heartbeat."""
        times = [vitals.time for vitals in self.vitals]
        if self.last_frame:
            times.append(self.last_frame)
        return max(times, default=None)

    @property
    def usual_seconds(self) -> float | None:
        """The median time watched in the nights before the last."""
        earlier = self.efforts[:-1]
        return median(effort.watched_seconds for effort in earlier) if earlier else None


def trap_states(reader: ReportReader, efforts: Iterable[Effort], now: datetime | None = None) -> list[TrapState]:
    """List every trap, the worst first. Without `now`, silence is judged by the latest word from any trap."""
    traps = []
    for trap, by_night in by_trap_and_night(efforts, reader.traps).items():
        nights = sorted(night for night in by_night if night)[-RECENT_NIGHTS:]
        vitals = reader.vitals(trap)[-RECENT_NIGHTS:]
        traps.append(_RecentNights(trap, efforts=[by_night[night] for night in nights], vitals=vitals))
    now = now or _latest_word(traps)
    return sorted((_judge(reader, recent, now) for recent in traps), key=_urgency)


def _latest_word(traps: Iterable[_RecentNights]) -> datetime:
    """Return when any trap was last heard. A time in the future comes from a wrong clock, and does not count."""
    present = datetime.now(timezone.utc)
    times = [recent.last_heard for recent in traps]
    return max((time for time in times if time and time <= present), default=present)


def _urgency(state: TrapState) -> tuple[int, int, str]:
    kinds = get_args(TroubleKind)
    worst = kinds.index(state.troubles[0].kind) if state.troubles else len(kinds)
    return worst, -len(state.troubles), state.trap


def _judge(reader: ReportReader, recent: _RecentNights, now: datetime) -> TrapState:
    effort = recent.last_effort
    vitals = recent.last_vitals
    lamp = _Gauge.of(recent.efforts, health.DARK, [night.lamp for night in recent.vitals])
    focus = _Gauge.of(recent.efforts, health.BLURRED, [night.focus for night in recent.vitals])
    is_clock_in_doubt = _is_clock_in_doubt(recent, now)
    free_gb = vitals.free_disk_gb if vitals else None
    full_at = _when_disk_is_full(recent.vitals)

    troubles = _recording_troubles(recent, now)
    if lamp and lamp.is_failing(_LEAST_LAMP):
        troubles.append(Trouble("lamp", "Its picture is darker than usual. Check the lamp and the battery."))
    if focus and focus.is_failing(_LEAST_FOCUS):
        troubles.append(Trouble("focus", "Its picture is less sharp than usual. Check the lens."))
    if _watched_too_little(recent):
        troubles.append(Trouble("effort", "It watched for less than half of its usual time."))
    if is_clock_in_doubt:
        troubles.append(Trouble("clock", "Its clock is in doubt. Set it, and check the clock's battery."))
    if (free_gb is not None and free_gb < LEAST_FREE_GB) or (full_at and full_at < now + _DISK_NOTICE):
        troubles.append(Trouble("disk", "Its disk will soon be full, which ends recording. Free some space."))

    zone = ZoneInfo(reader.traps[recent.trap].timezone)
    return TrapState(
        trap=recent.trap,
        last_heard=recent.last_heard.astimezone(zone) if recent.last_heard else None,
        last_night=effort.night if effort else None,
        watched_seconds=effort.watched_seconds if effort else None,
        usual_seconds=recent.usual_seconds,
        lamp=lamp.describe() if lamp else _NO_VALUE,
        focus=focus.describe() if focus else _NO_VALUE,
        free_disk_gb=free_gb,
        disk_full=full_at.astimezone(zone).date() if full_at else None,
        is_clock_in_doubt=is_clock_in_doubt,
        model=vitals.model if vitals and vitals.model else reader.latest_model(recent.trap).name,
        troubles=tuple(troubles),
    )


def _recording_troubles(recent: _RecentNights, now: datetime) -> list[Trouble]:
    troubles = []
    if recent.last_heard and now - recent.last_heard > _LONGEST_SILENCE:
        days = round((now - recent.last_heard) / timedelta(days=1))
        troubles.append(Trouble("silent", f"Nothing has come from it for {wording.counted(days, 'day')}."))
    vitals = recent.last_vitals
    if vitals is None:
        return troubles
    if cause := vitals.failure or vitals.error:
        troubles.append(Trouble("not recording", f"It is not recording: {cause}"))
    elif recent.last_frame and vitals.time - recent.last_frame > _LONGEST_SILENCE:
        since = wording.day(recent.last_frame)
        troubles.append(Trouble("not recording", f"Its node runs, and has sent no frame since {since}."))
    return troubles


def _is_clock_in_doubt(recent: _RecentNights, now: datetime) -> bool:
    if recent.last_heard and recent.last_heard > now + _CLOCK_TOLERANCE:
        return True
    if recent.last_vitals:
        return recent.last_vitals.is_clock_in_doubt
    return bool(recent.last_effort and recent.last_effort.flagged[health.CLOCK])


def _watched_too_little(recent: _RecentNights) -> bool:
    effort = recent.last_effort
    if effort is None or not recent.usual_seconds:
        return False
    expected_seconds = min(recent.usual_seconds, _seconds_so_far(effort, recent.last_vitals))
    return effort.watched_seconds < _LEAST_EFFORT * expected_seconds


def _seconds_so_far(effort: Effort, vitals: Vitals | None) -> float:
    """Return how long a night had lasted at the last heartbeat, since a parcel may be sent before it ends."""
    start = effort.periods[0].start if effort.periods else None
    if start and vitals and effort.last and vitals.time >= effort.last:
        return (vitals.time - start).total_seconds()
    return math.inf


def _when_disk_is_full(all_vitals: Sequence[Vitals]) -> datetime | None:
    """Forecast when the disk is full, or return None if that is over a year away.

    The rate is that since the disk was emptiest, so that freeing space starts the forecast anew.
    """
    free_gb = {vitals.time: vitals.free_disk_gb for vitals in all_vitals if vitals.free_disk_gb is not None}
    if not free_gb:
        return None
    latest = max(free_gb)
    emptiest = max(free_gb, key=lambda time: (free_gb[time], time))
    if latest - emptiest < _SHORTEST_DISK_TREND:
        return None
    days_passed = (latest - emptiest) / timedelta(days=1)
    used_gb = free_gb[emptiest] - free_gb[latest]
    days_left = days_passed * free_gb[latest] / used_gb
    if days_left >= _LONGEST_DISK_FORECAST_DAYS:
        return None
    return latest + timedelta(days=days_left)
