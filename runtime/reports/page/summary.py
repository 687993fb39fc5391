"""What the page needs of the visits, from one pass over them. A season's visits do not fit in memory."""

from __future__ import annotations

import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from pstn.runtime.bundle.taxonomy import Rank, rank_order
from pstn.runtime.reports.effort import Effort, by_trap_and_night
from pstn.runtime.reports.page.charts import Clock
from pstn.runtime.reports.page.thumbnails import thumbnail
from pstn.runtime.reports.species import SpeciesLists, SpeciesRow
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit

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
    median_confidence: float
    """Of the model's names, where any are."""
    verified: int
    out_of_season: int
    portrait: str


@dataclass
class _Taxon:
    visits: int = 0
    most_at_once: int = 0
    nights: set[date] = field(default_factory=set)
    passed: int = 0
    out_of_season: int = 0
    surest: StoredVisit | None = None
    confidences: array[float] = field(default_factory=lambda: array("d"))


@dataclass
class Summary:
    taxa: list[TaxonRow] = field(default_factory=list)
    """By rank, the finest first, and then the commonest first. Those without a name come last."""
    species_rows: list[SpeciesRow] = field(default_factory=list)
    shown: list[StoredVisit] = field(default_factory=list)
    """Those of the gallery, by arrival."""
    reviewers: Counter[str] = field(default_factory=Counter)
    by_hour: Counter[int] = field(default_factory=Counter)
    spans: Counter[range] = field(default_factory=Counter)
    """The clock's bars during which visits stayed."""
    watched_by_trap: Counter[str] = field(default_factory=Counter)
    watched_by_name: dict[str, Counter[date | None]] = field(default_factory=lambda: defaultdict(Counter))
    """These two count the visits that arrived while their trap was watching, the second by night."""

    @classmethod
    def of(cls, reader: ReportReader, nights: Sequence[Effort], clock: Clock | None) -> Summary:
        summary, taxa = cls(), defaultdict[str, _Taxon](_Taxon)
        for (_, night), tally in reader.tallies.items():
            for heading, count in tally.by_heading.items():
                taxon = taxa[heading]
                taxon.visits += count.visits
                taxon.most_at_once = max(taxon.most_at_once, count.most_at_once)
                taxon.nights.update(filter(None, [night]))
        each = _cards_for_each([taxon.visits for taxon in taxa.values()])
        lists = SpeciesLists(reader)
        efforts = by_trap_and_night(nights)
        for visit in reader.visits():
            lists.add(visit)
            taxon = taxa[visit.heading]
            if taxon.passed * each % taxon.visits < each:  # Evenly spread, and so over traps and nights.
                summary.shown.append(visit)
            taxon.passed += 1
            taxon.out_of_season += visit.out_of_season
            if taxon.surest is None or visit.confidence > taxon.surest.confidence:
                taxon.surest = visit
            if visit.by_person:
                summary.reviewers[visit.named_by] += 1
            else:
                taxon.confidences.append(visit.confidence)
            if clock and visit.first and visit.last:
                summary.by_hour[visit.first.hour] += 1
                summary.spans[clock.span(visit.first, visit.last)] += 1
                if efforts[visit.trap][visit.night].saw_arriving(visit.first):
                    summary.watched_by_trap[visit.trap] += 1
                    summary.watched_by_name[visit.heading][visit.night] += 1
        summary.shown.sort(key=lambda visit: (visit.first is None, visit.first and visit.first.timestamp(), visit.id))
        summary.species_rows = lists.rows()
        summary.taxa = sorted(
            (_row(reader, name, taxon, taxon.surest) for name, taxon in taxa.items() if taxon.surest),
            key=lambda row: (rank_order(row.rank), -row.visits, -row.median_confidence, row.name),
        )
        return summary


def _cards_for_each(counts: list[int]) -> int:
    """Return the most cards that one name may have. Rare names keep all of theirs."""
    left = MOST_CARDS
    for place, count in enumerate(sorted(counts)):
        if count > (share := left // (len(counts) - place)):
            return max(1, share)
        left -= count
    return MOST_CARDS


def _row(reader: ReportReader, name: str, taxon: _Taxon, surest: StoredVisit) -> TaxonRow:
    return TaxonRow(
        *(surest.rank, name, taxon.visits, taxon.most_at_once, len(taxon.nights)),
        statistics.median(taxon.confidences or [1.0]),
        taxon.visits - len(taxon.confidences),
        taxon.out_of_season,
        thumbnail(reader.crop(surest), surest.crop_angle, _PORTRAIT_SIDE),
    )
