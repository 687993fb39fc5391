"""Counts the visits for the page. It uses their small rows in the tallies, and reads whole only those that it shows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.bundle.taxonomy import Rank, rank_order
from pstn.runtime.reports.effort import Effort
from pstn.runtime.reports.page.charts import TimeAxis
from pstn.runtime.reports.page.gallery import sample_visits
from pstn.runtime.reports.page.thumbnails import thumbnail_url
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.runtime.store.tallies import Stays, by_heading, is_verified, joined_stays

_PORTRAIT_SIDE = 112
_HOURS_FROM_NOON = (*range(12, 24), *range(12))


@dataclass(frozen=True)
class TaxonRow:
    """One name's row under "Visits by name". Visits without a taxon have rows too, whose `rank` is None."""

    rank: Rank | None
    name: str
    visits: int
    most_at_once: int
    nights: int
    verified: int
    out_of_season: int
    portrait: str
    """The data URL of its surest visit's picture."""


@dataclass(frozen=True)
class Summary:
    """The visits of all traps and nights, counted by name, by reviewer and by time of night."""

    taxa: list[TaxonRow]
    """By rank, the finest first, and then the commonest first. Those without a name come last."""
    gallery: list[StoredVisit]
    reviewers: Counter[str]
    arrivals_by_hour: Counter[int]
    spans: Counter[range]
    """The visits by the bars of the time axis during which they stayed."""

    @classmethod
    def of(cls, reader: ReportReader, axis: TimeAxis | None) -> Summary:
        stays = joined_stays(reader.tallies.values())
        stays_by_heading = by_heading(stays)
        totals = _sum_tallies(reader)
        taxa = [_taxon_row(reader, heading, stays_by_heading[heading], totals[heading]) for heading in stays_by_heading]
        has_time = ~np.isnan(stays["arrival"])
        arrivals = stays["arrival_on_clock"][has_time]
        departures = stays["departure_on_clock"][has_time]
        return cls(
            taxa=sorted(taxa, key=lambda row: (rank_order(row.rank), -row.visits, row.name)),
            gallery=sample_visits(reader, stays_by_heading),
            reviewers=Counter(person for person in stays["person"] if person is not None),
            arrivals_by_hour=_count_by_hour(arrivals),
            spans=axis.count_spans(arrivals, departures) if axis else Counter(),
        )

    @property
    def busiest_hour(self) -> int | None:
        """The hour of the day with most arrivals. Of equals, it is the earliest in the night."""
        return max(self.arrivals_by_hour, key=lambda hour: self.arrivals_by_hour[hour], default=None)


@dataclass(frozen=True)
class WatchedArrivals:
    """Counts of the visits that arrived while their trap was watching."""

    by_trap: Counter[str]
    by_heading: dict[str, Counter[date | None]]
    """By name, and then by night."""

    @classmethod
    def of(cls, reader: ReportReader, efforts: Iterable[Effort]) -> WatchedArrivals:
        by_trap = Counter[str]()
        by_night = defaultdict[date | None, Counter[str]](Counter)
        for effort in efforts:
            if tally := reader.tallies.get((effort.trap, effort.night)):
                is_watched = effort.arrived_while_watching(tally.stays["arrival"])
                headings = tally.stays["heading"][is_watched]
                by_trap[effort.trap] += len(headings)
                by_night[effort.night].update(headings.tolist())
        by_name = defaultdict[str, Counter[date | None]](Counter)
        for night, counts in by_night.items():
            for heading, count in counts.items():
                by_name[heading][night] = count
        return cls(by_trap=by_trap, by_heading=by_name)


def species_headings(reader: ReportReader) -> set[str]:
    """Return the reported names that are species, without the aggregates."""
    return {heading for heading, rank in reader.ranks.items() if rank == "species"}


@dataclass
class _Totals:
    """What is summed over the tallies that have one name."""

    most_at_once: int = 0
    nights: set[date] = field(default_factory=set)
    out_of_season: int = 0


def _sum_tallies(reader: ReportReader) -> dict[str, _Totals]:
    totals_by_heading = defaultdict[str, _Totals](_Totals)
    for (trap, night), tally in reader.tallies.items():
        for heading, count in tally.by_heading.items():
            totals = totals_by_heading[heading]
            totals.most_at_once = max(totals.most_at_once, count.most_at_once)
            if night:
                totals.nights.add(night)
            if reader.is_out_of_season(reader.taxa.get(heading), trap, night):
                totals.out_of_season += count.visits
    return totals_by_heading


def _count_by_hour(since_midnight: NDArray[np.int32]) -> Counter[int]:
    """Count times, given in seconds, by their hour. The hours that have any are in the order of a night."""
    counts = np.bincount(since_midnight // 3600, minlength=24).tolist()
    return Counter({hour: counts[hour] for hour in _HOURS_FROM_NOON if counts[hour]})


def _taxon_row(reader: ReportReader, heading: str, stays: Stays, totals: _Totals) -> TaxonRow:
    surest_stay = stays[stays["confidence"].argmax()]
    surest = reader.visit(int(surest_stay["visit"]))
    return TaxonRow(
        rank=surest.rank,
        name=heading,
        visits=len(stays),
        most_at_once=totals.most_at_once,
        nights=len(totals.nights),
        verified=int(is_verified(stays).sum()),
        out_of_season=totals.out_of_season,
        portrait=thumbnail_url(reader.crop(surest), surest.crop_angle, _PORTRAIT_SIDE),
    )
