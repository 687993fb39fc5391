"""What the page says of the visits. It counts their small rows in the tallies, and reads only those that it shows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.bundle.taxonomy import Rank, rank_order
from pstn.runtime.reports.effort import Effort
from pstn.runtime.reports.page.charts import Clock
from pstn.runtime.reports.page.thumbnails import thumbnail
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.runtime.store.tallies import Stays, by_heading, is_verified, joined_stays

MOST_CARDS = 4000
"""So that the page can be mailed."""
_PORTRAIT_SIDE = 112


@dataclass(frozen=True)
class TaxonRow:
    rank: Rank | None
    name: str
    visits: int
    most_at_once: int
    nights: int
    verified: int
    out_of_season: int
    portrait: str


@dataclass
class _Nightly:
    """What is summed over a name's nights."""

    most_at_once: int = 0
    nights: set[date] = field(default_factory=set)
    out_of_season: int = 0


@dataclass(frozen=True)
class Summary:
    taxa: list[TaxonRow]
    """By rank, the finest first, and then the commonest first. Those without a name come last."""
    shown: list[StoredVisit]
    """Those of the gallery, by arrival."""
    reviewers: Counter[str]
    by_hour: Counter[int]
    spans: Counter[range]
    """The clock's bars during which visits stayed."""

    @classmethod
    def of(cls, reader: ReportReader, clock: Clock | None) -> Summary:
        stays = joined_stays(reader.tallies.values())
        groups = by_heading(stays)
        nightly = _nightly(reader)
        taxa = [_row(reader, name, own, nightly[name]) for name, own in groups.items()]
        each = _cards_for_each([len(own) for own in groups.values()])
        shown = [reader.visit(visit) for own in groups.values() for visit in _spread(own["visit"], each)]
        is_timed = ~np.isnan(stays["arrival"])
        arrivals, departures = stays["arrival_on_clock"][is_timed], stays["departure_on_clock"][is_timed]
        hours = np.bincount(arrivals // 3600, minlength=24).tolist()
        return cls(
            taxa=sorted(taxa, key=lambda row: (rank_order(row.rank), -row.visits, row.name)),
            shown=sorted(shown, key=lambda one: (one.first is None, one.first and one.first.timestamp(), one.id)),
            reviewers=Counter(person for person in stays["person"] if person is not None),
            by_hour=Counter({hour % 24: hours[hour % 24] for hour in range(12, 36) if hours[hour % 24]}),
            spans=clock.count_spans(arrivals, departures) if clock else Counter(),
        )


@dataclass(frozen=True)
class Watched:
    """Counts of the visits that arrived while their trap was watching."""

    by_trap: Counter[str]
    by_name: dict[str, Counter[date | None]]
    """And then by night."""

    @classmethod
    def of(cls, reader: ReportReader, nights: Iterable[Effort]) -> Watched:
        by_trap = Counter[str]()
        by_night = defaultdict[date | None, Counter[str]](Counter)
        for effort in nights:
            if tally := reader.tallies.get((effort.trap, effort.night)):
                headings = tally.stays["heading"][effort.saw_arriving(tally.stays["arrival"])]
                by_trap[effort.trap] += len(headings)
                by_night[effort.night].update(headings.tolist())
        by_name = defaultdict[str, Counter[date | None]](Counter)
        for night, counts in by_night.items():
            for heading, count in counts.items():
                by_name[heading][night] = count
        return cls(by_trap, by_name)


def _nightly(reader: ReportReader) -> dict[str, _Nightly]:
    found = defaultdict[str, _Nightly](_Nightly)
    for (trap, night), tally in reader.tallies.items():
        for heading, count in tally.by_heading.items():
            own = found[heading]
            own.most_at_once = max(own.most_at_once, count.most_at_once)
            if night:
                own.nights.add(night)
            if reader.is_out_of_season(reader.taxa.get(heading), trap, night):
                own.out_of_season += count.visits
    return found


def _cards_for_each(counts: Sequence[int]) -> int:
    """Return the most cards that one name may have. Rare names keep all of theirs."""
    left = MOST_CARDS
    for place, count in enumerate(sorted(counts)):
        if count > (share := left // (len(counts) - place)):
            return max(1, share)
        left -= count
    return MOST_CARDS


def _spread(visits: NDArray[np.int64], most: int) -> list[int]:
    """Choose evenly among visits' numbers, and so over traps and nights."""
    chosen: list[int] = visits[np.arange(len(visits)) * most % len(visits) < most].tolist()
    return chosen


def _row(reader: ReportReader, name: str, stays: Stays, nightly: _Nightly) -> TaxonRow:
    surest = reader.visit(int(stays["visit"][stays["confidence"].argmax()]))
    return TaxonRow(
        rank=surest.rank,
        name=name,
        visits=len(stays),
        most_at_once=nightly.most_at_once,
        nights=len(nightly.nights),
        verified=int(is_verified(stays).sum()),
        out_of_season=nightly.out_of_season,
        portrait=thumbnail(reader.crop(surest), surest.crop_angle, _PORTRAIT_SIDE),
    )
