"""The figures of a season: traps side by side, flight periods, species accumulation, and a calendar of effort."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import accumulate

from pstn.runtime.names.ranks import SPECIES_LEVEL
from pstn.runtime.reports.effort import Effort, by_trap_and_night, season_dates
from pstn.runtime.reports.page import charts
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.tallies import Tallies

_MOST_CELLS = 46


@dataclass(frozen=True)
class TrapRow:
    name: str
    nights: int
    watched_seconds: float
    visits: int
    per_hour: float | None
    """Of the visits that arrived while it was watching."""
    most_at_once: int
    verified_species: int
    unverified_species: int
    only_here: int
    """The verified species that no other trap has."""
    commonest: str | None


@dataclass(frozen=True)
class Flight:
    name: str
    first: date
    last: date
    cells: list[float | None]
    """Visits per hour watched, as a share of its best. None where no trap watched."""


@dataclass(frozen=True)
class Curve:
    species: int
    points: str
    """For an SVG polyline, in nights watched and species seen."""


@dataclass(frozen=True)
class Accumulation:
    name: str | None
    """The trap's, or None for all together."""
    nights: int
    verified: Curve
    unverified: Curve
    """The species that nobody has verified in any of these nights."""


@dataclass(frozen=True)
class Season:
    dates: list[date]
    nights_per_cell: int
    flights: list[Flight]
    accumulations: list[Accumulation]
    calendar: dict[str, charts.Strip]

    @classmethod
    def of(
        cls, reader: ReportReader, nights: Sequence[Effort], watched: Mapping[str, Counter[date | None]]
    ) -> Season | None:
        """`watched` counts the visits that arrived while their trap was watching, by name and night."""
        if len(dates := season_dates(nights)) < 2:
            return None
        nights, species = [effort for effort in nights if not effort.has_unset_clock], species_in(reader)
        by_trap = by_trap_and_night(nights, reader.traps)
        with_aggregates = {heading for heading, rank in reader.ranks.items() if rank in SPECIES_LEVEL}
        step = math.ceil(len(dates) / _MOST_CELLS)
        groups = [(None, nights), *((trap, list(own.values())) for trap, own in by_trap.items() if len(by_trap) > 1)]
        cell_of = {night: place // step for place, night in enumerate(dates)}
        return cls(
            dates=dates,
            nights_per_cell=step,
            flights=_flights(reader.tallies, watched, with_aggregates, nights, cell_of),
            accumulations=[_accumulation(name, reader.tallies, species, own) for name, own in groups],
            calendar={
                trap: charts.strip(charts.night_state(own.get(day)) for day in dates) for trap, own in by_trap.items()
            },
        )

    def ticks(self, step: int = 1) -> list[tuple[float, str]]:
        """Label an axis whose cells have `step` nights each."""
        width, every = math.ceil(len(self.dates) / step) * step, math.ceil(len(self.dates) / 4)
        form = "{0.day} {0:%b}" if (self.dates[-1] - self.dates[0]).days < 365 else "{0:%b %Y}"
        return [((at + 0.5) / width, form.format(self.dates[at])) for at in range(every // 2, len(self.dates), every)]


def species_in(reader: ReportReader) -> set[str]:
    return {heading for heading, rank in reader.ranks.items() if rank == "species"}


def trap_rows(reader: ReportReader, nights: Iterable[Effort], watched_visits: Counter[str]) -> list[TrapRow]:
    species, watched = species_in(reader), defaultdict[str, list[float]](list)
    for effort in nights:
        seconds = watched[effort.trap]
        if effort.first:
            seconds.append(effort.watched_seconds)
    visits, most = defaultdict[str, Counter[str]](Counter), Counter[str]()
    by_people = defaultdict[str, set[str]](set)
    for (trap, _), tally in reader.tallies.items():
        by_people[trap] |= tally.verified
        visits[trap].update({heading: count.visits for heading, count in tally.by_heading.items()})
        most[trap] = max(most[trap], tally.total.most_at_once)
    traps_with = Counter(heading for own in visits.values() for heading in own)
    rows = []
    for trap, seconds in watched.items():
        own = sorted(species.intersection(visits[trap]))
        verified = species & by_people[trap]
        row = TrapRow(
            name=trap,
            nights=len(seconds),
            watched_seconds=sum(seconds),
            visits=visits[trap].total(),
            per_hour=3600 * watched_visits[trap] / sum(seconds) if any(seconds) else None,
            most_at_once=most[trap],
            verified_species=len(verified),
            unverified_species=len(own) - len(verified),
            only_here=sum(traps_with[name] == 1 for name in verified),
            commonest=max(own, key=visits[trap].__getitem__, default=None),
        )
        rows.append(row)
    return rows


def _flights(
    tallies: Tallies,
    watched: Mapping[str, Counter[date | None]],
    species: Collection[str],
    nights: Iterable[Effort],
    cell_of: dict[date, int],
) -> list[Flight]:
    """In the order of the nights by which half of each one's visits had come."""
    seconds = [0.0] * (max(cell_of.values()) + 1)
    for effort in nights:
        if effort.night in cell_of:
            seconds[cell_of[effort.night]] += effort.watched_seconds
    seen = defaultdict[str, Counter[date]](Counter)
    for (_, night), tally in tallies.items():
        for heading, count in tally.by_heading.items():
            if night in cell_of and heading in species:
                seen[heading][night] += count.visits
    flights = []
    for name, by_night in seen.items():
        dates, visits = sorted(by_night), [0] * len(seconds)
        for night in dates:
            visits[cell_of[night]] += watched[name][night]
        rates = [count / time if time else None for count, time in zip(visits, seconds, strict=True)]
        best = max(filter(None, rates), default=1.0)
        so_far = zip(dates, accumulate(by_night[night] for night in dates), strict=True)
        middle = next(night for night, count in so_far if 2 * count >= by_night.total())
        flights.append((middle, name, Flight(name, dates[0], dates[-1], [rate and rate / best for rate in rates])))
    return [flight for *_, flight in sorted(flights, key=lambda found: found[:2])]


def _accumulation(name: str | None, tallies: Tallies, species: set[str], nights: Iterable[Effort]) -> Accumulation:
    seen = defaultdict[date, set[str]](set)
    verified = defaultdict[date, set[str]](set)
    for effort in nights:
        tally = tallies.get((effort.trap, effort.night))
        if effort.night and (tally or effort.sound_frames):
            seen[effort.night] |= species.intersection(tally.by_heading if tally else ())
            verified[effort.night] |= species.intersection(tally.verified if tally else ())
    ever_verified = set[str]().union(*verified.values())
    unverified = {night: own - ever_verified for night, own in seen.items()}
    return Accumulation(name, len(seen), _curve(verified), _curve(unverified))


def _curve(by_date: dict[date, set[str]]) -> Curve:
    seen, points = set[str](), [(0, 0)]
    for count, night in enumerate(sorted(by_date), 1):
        if by_date[night] - seen or count == len(by_date):
            points += [(count - 1, len(seen))] * (points[-1][0] < count - 1)
            seen |= by_date[night]
            points.append((count, len(seen)))
    return Curve(len(seen), " ".join(f"{x},{-y}" for x, y in points))
