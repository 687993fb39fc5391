"""Each trap's species list, as a recorder wants it: with dates, evidence, flags, and whether a person verified it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date

from pstn.runtime.names.ranks import Taxon
from pstn.runtime.output.records import csv_text, rounded
from pstn.runtime.reports.deployment import Deployments
from pstn.runtime.reports.visits import BYTE_ORDER_MARK
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit

logger = logging.getLogger(__name__)

_COLUMNS = """trap species first_night last_night visits verified rank family common_name nights verified_visits
    verified_by first_verified_night last_verified_night out_of_season_visits flags best_visit best_uid
    best_confidence best_source best_frame best_taxon_probability"""
COLUMNS = tuple(_COLUMNS.split())
"""Add new ones only at the end."""


@dataclass(slots=True)
class NightSpan:
    first: date | None = None
    last: date | None = None

    def add(self, night: date) -> None:
        self.first = min(self.first or night, night)
        self.last = max(self.last or night, night)


@dataclass(slots=True)
class SpeciesRow:
    """One species or aggregate at one trap."""

    trap: str
    taxon: Taxon
    family: str | None
    common_name: str | None
    is_listed: bool | None
    """None without a checklist."""
    best: StoredVisit
    visits: int = 0
    nights: int = 0
    span: NightSpan = field(default_factory=NightSpan)
    verified_span: NightSpan = field(default_factory=NightSpan)
    verified_by: Counter[str] = field(default_factory=Counter)
    out_of_season_visits: int = 0
    undated_visits: int = 0

    @property
    def is_verified(self) -> bool:
        return bool(self.verified_by)

    @property
    def flags(self) -> list[str]:
        """What a recorder would ask about."""
        flags = {
            "out of season": self.out_of_season_visits > 0,
            "not on the checklist": self.is_listed is False,
            "single visit": self.visits == 1,
            "undated visits": self.undated_visits > 0,
        }
        return [flag for flag, is_raised in flags.items() if is_raised]

    def add(self, visit: StoredVisit) -> None:
        self.visits += 1
        self.out_of_season_visits += visit.out_of_season
        if visit.by_person:
            self.verified_by[visit.named_by] += 1
        if _evidence(visit) > _evidence(self.best):
            self.best = visit
        if visit.night is None or visit.has_unset_clock:
            self.undated_visits += 1
            return
        self.span.add(visit.night)
        if visit.by_person:
            self.verified_span.add(visit.night)


class SpeciesLists:
    """Gathers the rows from one pass over the visits, of which it keeps only each row's best."""

    def __init__(self, reader: ReportReader) -> None:
        self._reader = reader
        self._rows: dict[tuple[str, str], SpeciesRow] = {}

    def add(self, visit: StoredVisit) -> None:
        name = visit.species_or_aggregate
        if not (name and visit.rank):
            return
        key = visit.trap, name
        if key not in self._rows:
            self._rows[key] = self._new_row(visit, Taxon(name, visit.rank))
        self._rows[key].add(visit)

    def rows(self) -> list[SpeciesRow]:
        """List them by trap, the verified first, and then by family and name."""
        nights = Counter[tuple[str, str]]()
        for (trap, night), tally in self._reader.tallies.items():
            if night:
                nights.update((trap, heading) for heading in tally.by_heading)
        for key, row in self._rows.items():
            row.nights = nights[key]
        return sorted(
            self._rows.values(), key=lambda row: (row.trap, not row.is_verified, not row.family, row.family, row.taxon)
        )

    def _new_row(self, visit: StoredVisit, taxon: Taxon) -> SpeciesRow:
        lineage = self._reader.names.lineage(taxon)
        listing = self._reader.listing(visit.trap, taxon)
        return SpeciesRow(
            trap=visit.trap,
            taxon=taxon,
            family=lineage.family if lineage else None,
            common_name=listing.common_name,
            is_listed=listing.is_listed,
            best=visit,
        )


def species_csv(reader: ReportReader, _: Deployments) -> Iterator[str]:
    lists = SpeciesLists(reader)
    for visit in reader.visits():
        lists.add(visit)
    rows = lists.rows()
    yield BYTE_ORDER_MARK + csv_text([COLUMNS])
    for row in rows:
        cells = _cells(row)
        yield csv_text([[cells[column] for column in COLUMNS]])
    verified = {row.taxon for row in rows if row.is_verified}
    unverified = {row.taxon for row in rows} - verified
    logger.info("Verified: %s. Unverified: %s.", count_in_words(verified), count_in_words(unverified))


def count_in_words(taxa: Iterable[Taxon]) -> str:
    """Count aggregates apart from species, since one may hold a species that is listed too."""
    ranks = Counter(taxon.rank for taxon in taxa)
    words = f"{ranks['species']:,} species"
    if aggregates := ranks["aggregate"]:
        words += f" and {aggregates:,} {'aggregate' if aggregates == 1 else 'aggregates'}"
    return words


def _evidence(visit: StoredVisit) -> tuple[bool, float, float, float, int]:
    """Order visits as evidence. A model may be surest of a moth that the frame's edge has cut, so a whole one is first.

    People are always sure, so among theirs the model says which picture is clearest.
    """
    probability = visit.top[0].probability if visit.top else 0.0
    return visit.by_person, visit.crop_worth, visit.confidence, probability, visit.frames


def _cells(row: SpeciesRow) -> dict[str, object]:
    return {
        "trap": row.trap,
        "species": row.taxon.name,
        "first_night": row.span.first,
        "last_night": row.span.last,
        "visits": row.visits,
        "verified": row.is_verified,
        "rank": row.taxon.rank,
        "family": row.family,
        "common_name": row.common_name,
        "nights": row.nights,
        "verified_visits": row.verified_by.total(),
        "verified_by": "; ".join(sorted(row.verified_by)),
        "first_verified_night": row.verified_span.first,
        "last_verified_night": row.verified_span.last,
        "out_of_season_visits": row.out_of_season_visits,
        "flags": "; ".join(row.flags),
        "best_visit": row.best.id,
        "best_uid": row.best.uid,
        "best_confidence": round(row.best.confidence, 4),
        "best_source": row.best.crop_source,
        "best_frame": row.best.crop_position,
        "best_taxon_probability": rounded(row.best.taxon_probability),
    }
