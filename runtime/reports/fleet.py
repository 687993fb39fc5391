"""Judges which trap needs a visit, each against its own usual. pstn-doctor and the season's page both show this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from statistics import median
from typing import Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

from pstn.runtime.reports.effort import Effort, by_trap_and_night
from pstn.runtime.reports.page import wording
from pstn.runtime.sources import health
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.vitals import Vitals

RECENT_NIGHTS = 15
"""The last, and those that say what is usual."""
LEAST_FREE_GB = 0.5
HEADINGS = ("Trap", "Last heard", "Last night", "Lamp", "Focus", "Disk", "Clock", "Model")
_SILENCE = timedelta(hours=36)
"""A daily parcel is then half a day late."""
_CLOCK_SLACK = timedelta(hours=1)
_LEAST_EFFORT, _LEAST_LAMP, _LEAST_FOCUS = 0.5, 0.75, 0.85
"""As shares of the usual."""
_MORE_FLAGGED = 0.25
_DISK_NOTICE = timedelta(days=14)

Kind = Literal["silent", "not recording", "lamp", "focus", "effort", "clock", "disk"]
"""The worst first."""


@dataclass(frozen=True)
class Trouble:
    kind: Kind
    text: str


class Gauge(NamedTuple):
    """The lamp or the focus in a trap's last night."""

    of_usual: float | None
    """As its node measured it. None without a node, or before it has a usual."""
    flagged: float
    usually_flagged: float
    """Both are shares of the frames."""

    def is_bad(self, least: float) -> bool:
        return self.is_flagged_more or (self.of_usual is not None and self.of_usual < least)

    @property
    def is_flagged_more(self) -> bool:
        return self.flagged > self.usually_flagged + _MORE_FLAGGED

    def describe(self, flag: str) -> str:
        if self.is_flagged_more or (self.flagged and self.of_usual is None):
            return f"{self.flagged:.0%} {flag}"
        return f"not {flag}" if self.of_usual is None else f"{self.of_usual:.0%} of usual"


@dataclass(frozen=True)
class TrapState:
    """Its fields are the keys of pstn-doctor's JSON."""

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
        """Give the words that stand under `HEADINGS`."""
        heard = f"{wording.day(self.last_heard)}, {self.last_heard:%H:%M}" if self.last_heard else "–"
        night = "–" if self.watched_seconds is None else wording.duration(self.watched_seconds)
        if self.usual_seconds is not None:
            night += f" of {wording.duration(self.usual_seconds)}"
        disk = "–" if self.free_disk_gb is None else f"{self.free_disk_gb:.1f} GB"
        if self.disk_full:
            disk += f", full {wording.day(self.disk_full)}"
        clock = "in doubt" if self.is_clock_in_doubt else "ok"
        return [self.trap, heard, night, self.lamp, self.focus, disk, clock, self.model]


def trap_states(reader: ReportReader, nights: Iterable[Effort], now: datetime | None = None) -> list[TrapState]:
    """List every trap, the worst first. Without `now`, silence is judged by the latest word from any trap."""
    efforts = by_trap_and_night(nights, reader.traps)
    recent = {
        trap: [own[night] for night in sorted(filter(None, own))[-RECENT_NIGHTS:]] for trap, own in efforts.items()
    }
    vitals = {trap: reader.vitals(trap)[-RECENT_NIGHTS:] for trap in recent}
    if now is None:
        present = datetime.now(timezone.utc)
        heard = (_last_heard(recent[trap], vitals[trap]) for trap in recent)
        now = max((time for time in heard if time and time <= present), default=present)
    states = [_state(reader, trap, recent[trap], vitals[trap], now) for trap in recent]

    def urgency(state: TrapState) -> tuple[int, int, str]:
        kinds = get_args(Kind)
        worst = kinds.index(state.troubles[0].kind) if state.troubles else len(kinds)
        return worst, -len(state.troubles), state.trap

    return sorted(states, key=urgency)


def _state(
    reader: ReportReader, trap: str, nights: Sequence[Effort], vitals: Sequence[Vitals], now: datetime
) -> TrapState:
    last = nights[-1] if nights else None
    latest = vitals[-1] if vitals else None
    heard = _last_heard(nights, vitals)
    lamp = _gauge(nights, health.DARK, [one.lamp for one in vitals])
    focus = _gauge(nights, health.BLURRED, [one.focus for one in vitals])
    usual = median(night.watched_seconds for night in nights[:-1]) if nights[:-1] else None
    free = latest.free_disk_gb if latest else None
    full = _when_full(vitals)
    is_clock_in_doubt = latest.is_clock_in_doubt if latest else bool(last and last.flagged[health.CLOCK])
    if heard and heard > now + _CLOCK_SLACK:
        is_clock_in_doubt = True

    troubles = list(_not_recording(nights, latest, heard, now))
    if lamp and lamp.is_bad(_LEAST_LAMP):
        troubles.append(Trouble("lamp", "Its picture is darker than usual. Check the lamp and the battery."))
    if focus and focus.is_bad(_LEAST_FOCUS):
        troubles.append(Trouble("focus", "Its picture is less sharp than usual. Check the lens."))
    if last and usual and last.watched_seconds < _LEAST_EFFORT * min(usual, _seconds_so_far(last, latest)):
        troubles.append(Trouble("effort", "It watched for less than half of its usual time."))
    if is_clock_in_doubt:
        troubles.append(Trouble("clock", "Its clock is in doubt. Set it, and check the clock's battery."))
    if (free is not None and free < LEAST_FREE_GB) or (full and full < now + _DISK_NOTICE):
        troubles.append(Trouble("disk", "Its disk will soon be full, which ends recording. Free some space."))

    zone = ZoneInfo(reader.traps[trap].timezone)
    return TrapState(
        trap=trap,
        last_heard=heard.astimezone(zone) if heard else None,
        last_night=last.night if last else None,
        watched_seconds=last.watched_seconds if last else None,
        usual_seconds=usual,
        lamp=lamp.describe("dark") if lamp else "–",
        focus=focus.describe("blurred") if focus else "–",
        free_disk_gb=free,
        disk_full=full.astimezone(zone).date() if full else None,
        is_clock_in_doubt=is_clock_in_doubt,
        model=latest.model if latest and latest.model else reader.latest_model(trap).name,
        troubles=tuple(troubles),
    )


def _last_frame(nights: Sequence[Effort]) -> datetime | None:
    return max((night.last for night in nights if night.last), default=None)


def _last_heard(nights: Sequence[Effort], vitals: Sequence[Vitals]) -> datetime | None:
    return max(filter(None, [_last_frame(nights), *(one.time for one in vitals)]), default=None)


def _not_recording(
    nights: Sequence[Effort], latest: Vitals | None, heard: datetime | None, now: datetime
) -> Iterator[Trouble]:
    if heard and now - heard > _SILENCE:
        days = round((now - heard) / timedelta(days=1))
        yield Trouble("silent", f"Nothing has come from it for {wording.counted(days, 'day')}.")
    if latest is None:
        return
    last_frame = _last_frame(nights)
    if cause := latest.failure or latest.error:
        yield Trouble("not recording", f"It is not recording: {cause}")
    elif last_frame and latest.time - last_frame > _SILENCE:
        yield Trouble("not recording", f"Its node runs, and has sent no frame since {wording.day(last_frame)}.")


def _seconds_so_far(night: Effort, latest: Vitals | None) -> float:
    """Give how long a night had lasted at the last heartbeat, since a parcel may be sent before it ends."""
    start = night.stretches[0].start if night.stretches else None
    if start and latest and night.last and latest.time >= night.last:
        return (latest.time - start).total_seconds()
    return float("inf")


def _gauge(nights: Sequence[Effort], flag: str, measures: Sequence[float | None]) -> Gauge | None:
    shares = [night.flagged[flag] / night.frames for night in nights if night.frames]
    if not shares:
        return None
    earlier = list(filter(None, measures[:-1]))
    of_usual = measures[-1] / median(earlier) if earlier and measures[-1] else None
    return Gauge(of_usual, flagged=shares[-1], usually_flagged=median(shares[:-1] or shares))


def _when_full(vitals: Sequence[Vitals]) -> datetime | None:
    """Go on at the rate since the disk was emptiest, so that freeing space starts anew. None beyond a year."""
    free = {one.time: one.free_disk_gb for one in vitals if one.free_disk_gb is not None}
    if not free:
        return None
    latest = max(free)
    emptiest = max(free, key=lambda time: (free[time], time))
    if latest - emptiest < timedelta(hours=12):
        return None
    days = (latest - emptiest) / timedelta(days=1) * free[latest] / (free[emptiest] - free[latest])
    return latest + timedelta(days=days) if days < 365 else None
