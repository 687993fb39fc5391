"""Computes the page's figures for several nights: flight periods, species accumulation, and a calendar of effort."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from pstn.runtime.names.ranks import SPECIES_LEVEL
from pstn.runtime.reports.effort import Effort, by_trap_and_night, season_dates
from pstn.runtime.reports.page import charts
from pstn.runtime.reports.page.summary import species_headings
from pstn.runtime.store.report_reader import ReportReader

_MOST_CELLS = 46
"""In a row of the flight periods."""
_MOST_TICKS = 4

ArrivalsByHeading = Mapping[str, Counter[date | None]]
"""The visits that arrived while their trap was watching, by name and then by night."""


@dataclass(frozen=True)
class FlightPeriod:
    """When one species or aggregate came, at all traps."""

    name: str
    first: date
    last: date
    middle: date
    """The night by which half of its visits had come."""
    cells: list[float | None]
    """Visits per hour watched, as a share of its peak. None where no trap watched."""


@dataclass(frozen=True)
class Curve:
    """The number of species seen so far, by the number of nights watched."""

    species: int
    points: str
    """For an SVG polyline, whose y points down."""


@dataclass(frozen=True)
class Accumulation:
    """The species accumulation curves of one trap, or of all."""

    name: str | None
    """The trap's, or None for all together."""
    nights: int
    verified: Curve
    unverified: Curve
    """The species that nobody has verified in any of these nights."""


@dataclass(frozen=True)
class SeasonFigures:
    """What season.html shows."""

    dates: list[date]
    nights_per_cell: int
    flights: list[FlightPeriod]
    accumulations: list[Accumulation]
    """That of all traps together comes first."""
    calendar: dict[str, charts.Strip]
    """By trap, with a cell for each night."""

    @classmethod
    def of(cls, reader: ReportReader, efforts: Sequence[Effort], arrivals: ArrivalsByHeading) -> SeasonFigures | None:
        """Compute the figures, or return None for a single night."""
        dates = season_dates(efforts)
        if len(dates) < 2:
            return None
        efforts = [effort for effort in efforts if not effort.has_unset_clock]
        by_trap = by_trap_and_night(efforts, reader.traps)
        nights_per_cell = math.ceil(len(dates) / _MOST_CELLS)
        cell_of_night = {night: index // nights_per_cell for index, night in enumerate(dates)}
        accumulations = [_accumulation(reader, None, efforts)]
        calendar = {}
        for trap, by_night in by_trap.items():
            if len(by_trap) > 1:
                accumulations.append(_accumulation(reader, trap, by_night.values()))
            calendar[trap] = charts.strip(charts.night_state(by_night.get(night)) for night in dates)
        return cls(
            dates=dates,
            nights_per_cell=nights_per_cell,
            flights=_flight_periods(reader, efforts, arrivals, cell_of_night),
            accumulations=accumulations,
            calendar=calendar,
        )


def date_ticks(dates: Sequence[date], nights_per_cell: int = 1) -> charts.Ticks:
    """Label an axis of nights. Over more than a year, the labels give the year in place of the day."""
    width = math.ceil(len(dates) / nights_per_cell) * nights_per_cell
    nights_per_tick = math.ceil(len(dates) / _MOST_TICKS)
    is_within_a_year = (dates[-1] - dates[0]).days < 365
    ticks = []
    for index in range(nights_per_tick // 2, len(dates), nights_per_tick):
        night = dates[index]
        label = f"{night.day} {night:%b}" if is_within_a_year else f"{night:%b %Y}"
        ticks.append(((index + 0.5) / width, label))
    return ticks


def _flight_periods(
    reader: ReportReader, efforts: Iterable[Effort], arrivals: ArrivalsByHeading, cell_of_night: dict[date, int]
) -> list[FlightPeriod]:
    """List the flight periods, the earliest middle first."""
    seconds_by_cell = [0.0] * (max(cell_of_night.values()) + 1)
    for effort in efforts:
        if effort.night in cell_of_night:
            seconds_by_cell[cell_of_night[effort.night]] += effort.watched_seconds
    visits_by_heading = defaultdict[str, Counter[date]](Counter)
    for (_, night), tally in reader.tallies.items():
        for heading, count in tally.by_heading.items():
            if night in cell_of_night and reader.ranks[heading] in SPECIES_LEVEL:
                visits_by_heading[heading][night] += count.visits

    flights = []
    for heading, visits_by_night in visits_by_heading.items():
        arrivals_by_cell = [0] * len(seconds_by_cell)
        for night in visits_by_night:
            arrivals_by_cell[cell_of_night[night]] += arrivals[heading][night]
        flight = FlightPeriod(
            name=heading,
            first=min(visits_by_night),
            last=max(visits_by_night),
            middle=_median_night(visits_by_night),
            cells=_shares_of_peak_rate(arrivals_by_cell, seconds_by_cell),
        )
        flights.append(flight)
    return sorted(flights, key=lambda flight: (flight.middle, flight.name))


def _median_night(visits_by_night: Counter[date]) -> date:
    nights = sorted(visits_by_night)
    half = visits_by_night.total() / 2
    visits_so_far = 0
    for night in nights:
        visits_so_far += visits_by_night[night]
        if visits_so_far >= half:
            return night
    return nights[-1]


def _shares_of_peak_rate(arrivals: list[int], seconds: list[float]) -> list[float | None]:
    rates = [count / watched if watched else None for count, watched in zip(arrivals, seconds, strict=True)]
    peak = max((rate for rate in rates if rate), default=1.0)
    return [None if rate is None else rate / peak for rate in rates]


def _accumulation(reader: ReportReader, trap: str | None, efforts: Iterable[Effort]) -> Accumulation:
    """Accumulate the species over the nights that have a visit or a sound frame."""
    species = species_headings(reader)
    seen = defaultdict[date, set[str]](set)
    verified = defaultdict[date, set[str]](set)
    for effort in efforts:
        tally = reader.tallies.get((effort.trap, effort.night))
        if effort.night and (tally or effort.sound_frames):
            seen[effort.night] |= species.intersection(tally.by_heading if tally else ())
            verified[effort.night] |= species.intersection(tally.verified if tally else ())
    ever_verified = set[str]().union(*verified.values())
    unverified = {night: names - ever_verified for night, names in seen.items()}
    return Accumulation(name=trap, nights=len(seen), verified=_curve(verified), unverified=_curve(unverified))


def _curve(species_by_night: dict[date, set[str]]) -> Curve:
    """Make a curve that has a point only where it bends or ends, to keep the page small."""
    seen: set[str] = set()
    points = [(0, 0)]
    for nights, night in enumerate(sorted(species_by_night), start=1):
        is_last = nights == len(species_by_night)
        if species_by_night[night] <= seen and not is_last:
            continue
        end_of_level_part = (nights - 1, len(seen))
        if points[-1] != end_of_level_part:
            points.append(end_of_level_part)
        seen |= species_by_night[night]
        points.append((nights, len(seen)))
    return Curve(species=len(seen), points=" ".join(f"{x},{-y}" for x, y in points))
