"""Bar charts of visits, each above a strip that shows whether the trap was watching."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.reports.effort import SOUND, Effort
from pstn.runtime.store.tallies import Tallies

WATCHED, FAULTY, UNWATCHED = "watched", "faulty", "unwatched"

_HOUR, _DAY = 3600, 86400
_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, _HOUR, 2 * _HOUR, 3 * _HOUR, 6 * _HOUR)
_MOST_CLOCK_BARS, _MOST_NIGHT_BARS, _MOST_TICKS = 48, 92, 6
_CELLS_PER_BAR = 6
_MOST_LOST = 0.1

Strip = list[tuple[str, int]]
"""States, each with its number of cells."""


@dataclass(frozen=True)
class Bar:
    label: str
    arrived: int
    present: int


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    strip: Strip
    ticks: list[tuple[float, str]]
    """Each with its place, as a fraction of the width."""

    @property
    def top(self) -> int:
        return round_top(max(bar.present for bar in self.bars))


@dataclass(frozen=True)
class Clock:
    """An axis of wall-clock time, in seconds since noon, that all nights share."""

    start: int
    step: int
    bars: int

    @classmethod
    def covering(cls, nights: Sequence[Effort]) -> Clock:
        times = [_since_noon(time) for night in nights for s in night.stretches for time in (s.start, s.end) if time]
        first, last = min(times), max(times)
        step = next(step for step in _STEPS if last // step - first // step < _MOST_CLOCK_BARS)
        return cls(first // step * step, step, last // step - first // step + 1)

    def span(self, start: datetime, end: datetime, parts: int = 1) -> range:
        """The bars, or parts of bars, that a time touches. It ends before it starts when clocks go back."""
        first, last = (
            min(max((_since_noon(time) - self.start) * parts // self.step, 0), self.bars * parts - 1)
            for time in (start, end)
        )
        return range(first, max(first, last) + 1)

    def count_spans(self, starts: NDArray[np.int32], ends: NDArray[np.int32]) -> Counter[range]:
        """Count stays by the bars that they touch, as `span` gives them. Their times are in seconds since midnight."""
        since_noon = (np.stack([starts, ends]) + _DAY // 2) % _DAY
        first, last = ((since_noon - self.start) // self.step).clip(0, self.bars - 1)
        counts = np.bincount(first * self.bars + np.maximum(first, last)).tolist()
        return Counter({range(at // self.bars, at % self.bars + 1): count for at, count in enumerate(counts) if count})

    def cells(self, night: Effort) -> list[str]:
        cells = [UNWATCHED] * (self.bars * _CELLS_PER_BAR)
        # Trouble is drawn last, so that a short spell of it is not painted over.
        for stretch in sorted(night.stretches, key=lambda stretch: (stretch.state != SOUND, stretch.frames > 0)):
            if stretch.start and stretch.end:
                state = WATCHED if stretch.state == SOUND else FAULTY if stretch.frames else UNWATCHED
                span = self.span(stretch.start, stretch.end, _CELLS_PER_BAR)
                # A gap's first and last cells hold the frames on either side of it.
                for cell in span if stretch.frames else span[1:-1]:
                    cells[cell] = state
        return cells

    def ticks(self) -> list[tuple[float, str]]:
        length = self.bars * self.step
        every = next(step for step in _STEPS if length / step <= _MOST_TICKS)
        marks = range(math.ceil(self.start / every) * every, self.start + length, every)
        return [((mark - self.start) / length, _on_the_clock(mark, every)) for mark in marks]


def round_top(highest: int) -> int:
    """Return a round and even top for an axis, so that the line at half of it has a whole label."""
    unit = 2 if highest <= 20 else 10 ** int(math.log10(highest))
    return max(2, math.ceil(highest / unit) * unit)


def strip(cells: Iterable[str]) -> Strip:
    return [(state, len(list(run))) for state, run in groupby(cells)]


def through_the_night(clock: Clock, nights: Sequence[Effort], spans: Counter[range]) -> Chart:
    """`spans` counts the visits by the bars during which they stayed."""
    arrived: Counter[int] = Counter()
    present: Counter[int] = Counter()
    for span, visits in spans.items():
        arrived[span[0]] += visits
        present.update(dict.fromkeys(span, visits))
    bars = [
        Bar(_on_the_clock(clock.start + bar * clock.step, clock.step), arrived[bar], present[bar])
        for bar in range(clock.bars)
    ]
    states = Counter(cell for night in nights for cell in enumerate(clock.cells(night)))
    cells = (_verdict(states[cell, WATCHED], states[cell, FAULTY]) for cell in range(clock.bars * _CELLS_PER_BAR))
    return Chart(bars, strip(cells), clock.ticks())


def nights_per_bar(nights: Sequence[date]) -> int:
    return math.ceil(((nights[-1] - nights[0]).days + 1) / _MOST_NIGHT_BARS)


def through_the_season(nights: Sequence[Effort], tallies: Tallies) -> Chart:
    """`nights` include the missed ones."""
    dates = sorted({effort.night for effort in nights if effort.night})
    step = nights_per_bar(dates)

    def bar_of(night: date) -> int:
        return (night - dates[0]).days // step

    arrived: Counter[int] = Counter()
    for (_, night), tally in tallies.items():
        if night:
            arrived[bar_of(night)] += tally.total.visits
    starts = [dates[0] + timedelta(days=bar * step) for bar in range(bar_of(dates[-1]) + 1)]
    labels = [f"{day:%b %Y}" if step > 4 else f"{day.day} {day:%b}" for day in starts]
    every = math.ceil(len(labels) / (_MOST_TICKS - 1))
    return Chart(
        [Bar(label, arrived[bar], arrived[bar]) for bar, label in enumerate(labels)],
        strip(_season_cells(nights, [dates[0] + timedelta(days=day) for day in range(len(labels) * step)])),
        [((bar + 0.5) / len(labels), labels[bar]) for bar in range(0, len(labels), every)],
    )


def _season_cells(nights: Sequence[Effort], days: list[date]) -> Iterable[str]:
    """One for each night, also where a bar has several. It is watched only if every trap that was out watched."""
    by_night = defaultdict(set)
    for effort in nights:
        by_night[effort.night].add(night_state(effort))
    for day in days:
        states = by_night[day] or {UNWATCHED}
        yield FAULTY if len(states) > 1 else states.pop()


def night_state(effort: Effort | None) -> str:
    if effort is None or not effort.frames:
        return UNWATCHED
    is_whole = effort.lost_seconds <= _MOST_LOST * (effort.lost_seconds + effort.watched_seconds)
    return WATCHED if is_whole and 2 * effort.sound_frames > effort.frames else FAULTY


def _verdict(sound: int, faulty: int) -> str:
    return FAULTY if faulty > sound else WATCHED if sound else UNWATCHED


def _since_noon(time: datetime) -> int:
    return (time.hour * _HOUR + time.minute * 60 + time.second + _DAY // 2) % _DAY


def _on_the_clock(since_noon: int, step: int) -> str:
    minutes, second = divmod((since_noon + _DAY // 2) % _DAY, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{second:02}" if step < 60 else "")
