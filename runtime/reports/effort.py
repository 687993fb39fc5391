"""A trap's effort: when it was watching in each night, and what kept it from seeing. Every report uses this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.sources import health

# The states of a period, beside `health.GAP` and the faults of a picture.
SOUND = "sound"
OUTAGE = "outage"
UNREADABLE = "unreadable"
LATE_START = "late_start"
EARLY_END = "early_end"
_STATES_WITHOUT_FRAMES = (health.GAP, OUTAGE, UNREADABLE, LATE_START, EARLY_END)

LONGEST_OUTAGE_NIGHTS = 366
"""A longer pause is taken for the time between two surveys, and its nights are not listed."""


@dataclass(slots=True)
class Period:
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
    """One trap's watching in one night. With a `night` of None, it holds the trap's frames that have no time."""

    trap: str
    night: date | None
    periods: list[Period] = field(default_factory=list)
    """One after another, without overlap."""
    unreadable: list[Period] = field(default_factory=list)
    """The files that have no time of their own, or are unreadable only in part."""
    frames: int = 0
    """The number of frames that could be read."""
    flagged: Counter[str] = field(default_factory=Counter)
    """Frames by flag, and the numbers of gaps, outages, unreadable files, late starts and early ends."""
    time_sources: Counter[str] = field(default_factory=Counter)
    first: datetime | None = None
    last: datetime | None = None
    """When its first and last readable frames were taken."""
    interval: float | None = None
    """The usual seconds between frames, by which a gap is judged. With few frames it is assumed."""
    measured_interval: float | None = None
    """The median seconds between this night's frames."""

    @property
    def has_unset_clock(self) -> bool:
        return bool(self.first and health.is_unset_clock(self.first))

    @property
    def is_missed(self) -> bool:
        """True for a night of which there is no record at all."""
        return not (self.periods or self.unreadable)

    @property
    def sound_frames(self) -> int:
        return sum(period.frames for period in self.periods if period.state == SOUND)

    @property
    def watched_seconds(self) -> float:
        return sum(period.seconds for period in self.periods if period.state == SOUND)

    @property
    def watched_hours(self) -> float:
        return self.watched_seconds / 3600

    @property
    def lost_seconds(self) -> float:
        return sum(period.seconds for period in self.periods if period.state != SOUND)

    def arrived_while_watching(self, arrivals: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Mark which of N arrivals, in seconds since 1970, came while the trap was watching.

        An insect in the first frame after an interruption did not. One in the night's first frame is taken to have.
        """
        is_watched = np.zeros(len(arrivals), bool)
        for index, period in enumerate(self.periods):
            if period.state == SOUND and period.start and period.end and period.seconds:
                start = period.start.timestamp()
                is_after_start = arrivals >= start if index == 0 else arrivals > start
                is_watched |= is_after_start & (arrivals <= period.end.timestamp())
        return is_watched

    def interruptions(self) -> list[Period]:
        """List all that was not sound watching, in the order of time."""
        periods = [period for period in self.periods if period.state != SOUND] + self.unreadable
        return sorted(periods, key=lambda period: period.start.timestamp() if period.start else 0)

    def add_period(self, state: str, start: datetime | None, end: datetime | None, *, at_front: bool = False) -> Period:
        period = Period(state, start, end)
        if at_front:
            self.periods.insert(0, period)
        else:
            self.periods.append(period)
        if state in _STATES_WITHOUT_FRAMES:
            self.flagged[state] += 1
        return period


def by_trap_and_night(efforts: Iterable[Effort], traps: Iterable[str] = ()) -> dict[str, dict[date | None, Effort]]:
    """Index efforts by trap, and then by night. Each of `traps` has an entry, even if it is empty."""
    indexed: dict[str, dict[date | None, Effort]] = {trap: {} for trap in traps}
    for effort in efforts:
        indexed.setdefault(effort.trap, {})[effort.night] = effort
    return indexed


def season_dates(efforts: Iterable[Effort]) -> list[date]:
    """List every night from the first to the last, but for pauses of over a year and clocks that were never set."""
    recorded = sorted({effort.night for effort in efforts if effort.night and not effort.has_unset_clock})
    dates = recorded[:1]
    for before, after in pairwise(recorded):
        if (after - before).days <= LONGEST_OUTAGE_NIGHTS:
            dates += nights_between(before, after)
        dates.append(after)
    return dates


def nights_between(before: date, after: date) -> list[date]:
    """List the nights that lie between two others, without those two."""
    return [before + timedelta(days=days) for days in range(1, (after - before).days)]


def with_missed_nights(efforts: Sequence[Effort]) -> list[Effort]:
    """Add an empty effort for each night that a trap lacks, from its own first to the last of any trap's season.

    A trap that dies leaves no other sign. The result is by trap and night, and has only nights with a date.
    """
    dates = season_dates(efforts)
    next_night = {night: after for night, after in pairwise(dates) if (after - night).days == 1}
    completed = []
    for trap, by_night in by_trap_and_night(efforts).items():
        for night in sorted(night for night in by_night if night):
            completed.append(by_night[night])
            missed = next_night.get(night)
            while missed and missed not in by_night:
                completed.append(Effort(trap, missed))
                missed = next_night.get(missed)
    return completed
