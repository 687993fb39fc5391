"""Computes the page's bar charts of visits. Under each, a strip shows whether the trap was watching."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.reports.effort import SOUND, Effort, Period
from pstn.runtime.store.tallies import Tallies

# The states of a strip's cell, which are also its CSS classes.
WATCHED = "watched"
FAULTY = "faulty"
UNWATCHED = "unwatched"

_HOUR = 3600
_DAY = 24 * _HOUR
_NOON = 12 * _HOUR
_ROUND_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, _HOUR, 2 * _HOUR, 3 * _HOUR, 6 * _HOUR)
"""The seconds that a bar may have, or that may lie between two ticks."""
_MOST_TIME_BARS = 48
_MOST_NIGHT_BARS = 92
_MOST_TICKS = 6
_CELLS_PER_BAR = 6
_MOST_NIGHTS_PER_DATED_BAR = 4
"""A bar of more nights is labelled with its month alone."""
_MOST_LOST_SHARE = 0.1
"""A night that lost more of its time is drawn as faulty."""

Strip = list[tuple[str, int]]
"""Runs of cells: each has a state, and its number of cells."""
Ticks = list[tuple[float, str]]
"""An axis' labels: each has its position as a fraction of the width, and its text."""


@dataclass(frozen=True)
class Bar:
    label: str
    arrived: int
    present: int
    """The visits that were on the sheet during this bar, with those that arrived earlier."""


@dataclass(frozen=True)
class Chart:
    """What the `chart` macro of parts.html draws."""

    bars: list[Bar]
    strip: Strip
    ticks: Ticks

    @property
    def top(self) -> int:
        return round_top(max(bar.present for bar in self.bars))


@dataclass(frozen=True)
class TimeAxis:
    """An axis of wall-clock time that all nights share. `start` is in seconds since noon, and `step` in seconds."""

    start: int
    step: int
    bars: int

    @classmethod
    def covering(cls, efforts: Sequence[Effort]) -> TimeAxis:
        """Make the finest axis that holds every period of these nights."""
        times: list[int] = []
        for effort in efforts:
            for period in effort.periods:
                times += [_since_noon(time) for time in (period.start, period.end) if time]
        first = min(times)
        last = max(times)
        step = next(step for step in _ROUND_STEPS if last // step - first // step < _MOST_TIME_BARS)
        return cls(start=first // step * step, step=step, bars=last // step - first // step + 1)

    @property
    def cell_count(self) -> int:
        return self.bars * _CELLS_PER_BAR

    def count_spans(self, arrivals: NDArray[np.int32], departures: NDArray[np.int32]) -> Counter[range]:
        """Count N visits by the range of bars that each touches. Both arrays are in seconds since midnight."""
        first_bars = self._bars_at(arrivals)
        last_bars = np.maximum(first_bars, self._bars_at(departures))  # The clocks may have gone back.
        counts = np.bincount(first_bars * self.bars + last_bars)
        spans = Counter[range]()
        for pair in np.flatnonzero(counts).tolist():
            first, last = divmod(pair, self.bars)
            spans[range(first, last + 1)] = int(counts[pair])
        return spans

    def cells(self, effort: Effort) -> list[str]:
        """Return the state of each cell of the strip in one night."""
        cells = [UNWATCHED] * self.cell_count
        # Trouble is drawn last, so that a short spell of it is not painted over.
        for period in sorted(effort.periods, key=lambda period: (period.state != SOUND, period.frames > 0)):
            if not (period.start and period.end):
                continue
            first = self._cell_at(period.start)
            last = max(first, self._cell_at(period.end))  # The clocks may have gone back.
            if not period.frames:  # A gap's first and last cells hold the frames on either side of it.
                first += 1
                last -= 1
            state = _period_state(period)
            for cell in range(first, last + 1):
                cells[cell] = state
        return cells

    def ticks(self) -> Ticks:
        length = self.bars * self.step
        tick_step = next(step for step in _ROUND_STEPS if length / step <= _MOST_TICKS)
        first_tick = math.ceil(self.start / tick_step) * tick_step
        ticks = range(first_tick, self.start + length, tick_step)
        return [((tick - self.start) / length, _time_label(tick, tick_step)) for tick in ticks]

    def _bars_at(self, since_midnight: NDArray[np.int32]) -> NDArray[np.int32]:
        since_noon = (since_midnight + _NOON) % _DAY
        bars: NDArray[np.int32] = ((since_noon - self.start) // self.step).clip(0, self.bars - 1)
        return bars

    def _cell_at(self, time: datetime) -> int:
        cell = (_since_noon(time) - self.start) * _CELLS_PER_BAR // self.step
        return min(max(cell, 0), self.cell_count - 1)


def round_top(highest: int) -> int:
    """Return a round and even top for an axis, so that the line at half of it has a whole label."""
    unit = 2 if highest <= 20 else 10 ** int(math.log10(highest))
    return max(2, math.ceil(highest / unit) * unit)


def strip(cells: Iterable[str]) -> Strip:
    return [(state, len(list(run))) for state, run in groupby(cells)]


def night_chart(axis: TimeAxis, efforts: Sequence[Effort], spans: Counter[range]) -> Chart:
    """Chart the visits by time of night, over all nights. `spans` are from `TimeAxis.count_spans`."""
    arrived = Counter[int]()
    present = Counter[int]()
    for span, visits in spans.items():
        arrived[span.start] += visits
        for bar in span:
            present[bar] += visits
    bars = []
    for bar in range(axis.bars):
        label = _time_label(axis.start + bar * axis.step, axis.step)
        bars.append(Bar(label, arrived=arrived[bar], present=present[bar]))

    cells_by_night = [axis.cells(effort) for effort in efforts]
    cells = [_prevailing_state(states) for states in zip(*cells_by_night, strict=True)]
    return Chart(bars=bars, strip=strip(cells), ticks=axis.ticks())


def nights_per_bar(nights: Sequence[date]) -> int:
    """Return how many nights a bar of the season's chart has. `nights` are sorted."""
    days = (nights[-1] - nights[0]).days + 1
    return math.ceil(days / _MOST_NIGHT_BARS)


def season_chart(efforts: Sequence[Effort], tallies: Tallies) -> Chart:
    """Chart the visits by night. `efforts` include the missed nights."""
    nights = sorted({effort.night for effort in efforts if effort.night})
    step = nights_per_bar(nights)

    def bar_of(night: date) -> int:
        return (night - nights[0]).days // step

    arrived = Counter[int]()
    for (_, night), tally in tallies.items():
        if night:
            arrived[bar_of(night)] += tally.total.visits
    bars = []
    for bar in range(bar_of(nights[-1]) + 1):
        start = nights[0] + timedelta(days=bar * step)
        label = f"{start.day} {start:%b}" if step <= _MOST_NIGHTS_PER_DATED_BAR else f"{start:%b %Y}"
        bars.append(Bar(label, arrived=arrived[bar], present=arrived[bar]))

    all_nights = [nights[0] + timedelta(days=days) for days in range(len(bars) * step)]
    bars_per_tick = math.ceil(len(bars) / (_MOST_TICKS - 1))
    ticks = [((bar + 0.5) / len(bars), bars[bar].label) for bar in range(0, len(bars), bars_per_tick)]
    return Chart(bars=bars, strip=strip(_season_cells(efforts, all_nights)), ticks=ticks)


def night_state(effort: Effort | None) -> str:
    """Return the state of one trap's whole night."""
    if effort is None or not effort.frames:
        return UNWATCHED
    lost_little = effort.lost_seconds <= _MOST_LOST_SHARE * (effort.lost_seconds + effort.watched_seconds)
    is_mostly_sound = effort.sound_frames > effort.frames / 2
    return WATCHED if lost_little and is_mostly_sound else FAULTY


def _season_cells(efforts: Sequence[Effort], nights: list[date]) -> Iterable[str]:
    """Yield a state for each night. A night is watched only if every trap that was out watched."""
    states_by_night = defaultdict(set)
    for effort in efforts:
        states_by_night[effort.night].add(night_state(effort))
    for night in nights:
        states = states_by_night[night] or {UNWATCHED}
        yield states.pop() if len(states) == 1 else FAULTY


def _period_state(period: Period) -> str:
    if period.state == SOUND:
        return WATCHED
    return FAULTY if period.frames else UNWATCHED


def _prevailing_state(states: Sequence[str]) -> str:
    """Combine one cell's states in several nights. The nights in which it was unwatched have no vote."""
    watched = states.count(WATCHED)
    if states.count(FAULTY) > watched:
        return FAULTY
    return WATCHED if watched else UNWATCHED


def _since_noon(time: datetime) -> int:
    since_midnight = time.hour * _HOUR + time.minute * 60 + time.second
    return (since_midnight + _NOON) % _DAY


def _time_label(since_noon: int, step: int) -> str:
    """Format a time as HH:MM, or with seconds on an axis whose `step` is under a minute."""
    minutes, second = divmod((since_noon + _NOON) % _DAY, 60)
    hour, minute = divmod(minutes, 60)
    if step < 60:
        return f"{hour:02}:{minute:02}:{second:02}"
    return f"{hour:02}:{minute:02}"
