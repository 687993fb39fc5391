"""Makes each trap's species list, with dates, evidence, flags and who verified it, for the page and as CSV.

The counts come from the nightly tallies. Only the few visits that may be a row's best are read whole.
"""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date

import numpy as np

from pstn.runtime.names.ranks import SPECIES_LEVEL, Taxon
from pstn.runtime.output.tables import BYTE_ORDER_MARK, csv_line, round_probability
from pstn.runtime.reports.wording import counted
from pstn.runtime.sources.health import is_unset_clock
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.runtime.store.tallies import Stays, Tally, by_heading, is_verified, joined_stays

logger = logging.getLogger(__name__)

_COLUMNS = """trap species first_night last_night visits verified rank family common_name nights verified_visits
    verified_by first_verified_night last_verified_night out_of_season_visits flags best_visit best_uid
    best_confidence best_source best_frame best_taxon_probability"""
COLUMNS = tuple(_COLUMNS.split())
"""Add new ones only at the end."""
_HEADINGS_WITHOUT_TAXON = {Name(is_moth=is_moth).heading for is_moth in (True, False, None)}
"""A class that is called `unknown` has one of these too. It is tallied with the unnamed visits, and is no species."""


@dataclass(slots=True)
class NightSpan:
    """The first and the last of some nights."""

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
    is_on_checklist: bool | None
    """None without a checklist."""
    best: StoredVisit
    """The visit that is the best evidence for it."""
    verified_by: Counter[str]
    """How many of its visits each person has named."""
    visits: int = 0
    nights: int = 0
    span: NightSpan = field(default_factory=NightSpan)
    verified_span: NightSpan = field(default_factory=NightSpan)
    out_of_season_visits: int = 0
    undated_visits: int = 0

    @property
    def is_verified(self) -> bool:
        return bool(self.verified_by)

    @property
    def flags(self) -> list[str]:
        """The things about this row that a recorder would question."""
        flags = {
            "out of season": self.out_of_season_visits > 0,
            "not on the checklist": self.is_on_checklist is False,
            "single visit": self.visits == 1,
            "undated visits": self.undated_visits > 0,
        }
        return [flag for flag, is_raised in flags.items() if is_raised]


def species_rows(reader: ReportReader) -> list[SpeciesRow]:
    """List the rows of all traps: by trap, the verified first, and then by family and name."""
    tallies_by_trap = defaultdict[str, dict[date | None, Tally]](dict)
    for (trap, night), tally in reader.tallies.items():
        tallies_by_trap[trap][night] = tally
    rows: list[SpeciesRow] = []
    for trap, tallies in tallies_by_trap.items():
        rows += _rows_of_trap(reader, trap, tallies)
    return sorted(rows, key=lambda row: (row.trap, not row.is_verified, not row.family, row.family, row.taxon))


def species_csv(reader: ReportReader) -> Iterator[str]:
    """Yield the lines of the species report."""
    rows = species_rows(reader)
    yield BYTE_ORDER_MARK + csv_line(COLUMNS)
    for row in rows:
        cells = _cells(row)
        yield csv_line(cells[column] for column in COLUMNS)
    verified = {row.taxon for row in rows if row.is_verified}
    unverified = {row.taxon for row in rows} - verified
    logger.info("Verified: %s. Unverified: %s.", count_in_words(verified), count_in_words(unverified))


def count_in_words(taxa: Iterable[Taxon]) -> str:
    """Count as in "3 species and 1 aggregate". They stay apart, since an aggregate may hold one of the species."""
    ranks = Counter(taxon.rank for taxon in taxa)
    words = f"{ranks['species']:,} species"
    if ranks["aggregate"]:
        words += f" and {counted(ranks['aggregate'], 'aggregate')}"
    return words


def _rows_of_trap(reader: ReportReader, trap: str, tallies: dict[date | None, Tally]) -> Iterable[SpeciesRow]:
    rows = {}
    for heading, stays in by_heading(joined_stays(tallies.values())).items():
        taxon = reader.taxa.get(heading)
        if taxon and taxon.rank in SPECIES_LEVEL and heading not in _HEADINGS_WITHOUT_TAXON:
            rows[heading] = _start_row(reader, trap, taxon, stays)
    for night, tally in tallies.items():
        for heading in tally.by_heading:
            if heading in rows:
                _count_night(reader, rows[heading], night, tally)
    return rows.values()


def _start_row(reader: ReportReader, trap: str, taxon: Taxon, stays: Stays) -> SpeciesRow:
    """Make a row whose nights are yet to be counted. `stays` are all of the taxon's at this trap."""
    lineage = reader.names.lineage(taxon)
    listing = reader.listing(trap, taxon)
    verified = stays[is_verified(stays)]
    return SpeciesRow(
        trap=trap,
        taxon=taxon,
        family=lineage.family if lineage else None,
        common_name=listing.common_name,
        is_on_checklist=listing.is_on_checklist,
        best=_best_visit(reader, verified if len(verified) else stays),
        verified_by=Counter(verified["person"].tolist()),
    )


def _count_night(reader: ReportReader, row: SpeciesRow, night: date | None, tally: Tally) -> None:
    visits = tally.by_heading[row.taxon.name].visits
    row.visits += visits
    if night:
        row.nights += 1
    if night is None or is_unset_clock(night):
        row.undated_visits += visits
        return
    row.span.add(night)
    if row.taxon.name in tally.verified:
        row.verified_span.add(night)
    if reader.is_out_of_season(row.taxon, row.trap, night):
        row.out_of_season_visits += visits


def _best_visit(reader: ReportReader, stays: Stays) -> StoredVisit:
    """Find the visit with the most `_evidence`. The surest are read first, and none below one whose crop is whole."""
    contenders = []
    min_confidence = 0.0
    for index in np.argsort(-stays["confidence"], kind="stable"):
        stay = stays[index]
        if stay["confidence"] < min_confidence:
            break
        visit = reader.visit(int(stay["visit"]))
        contenders.append(visit)
        if visit.crop_worth >= 1:
            min_confidence = visit.confidence
    return max(contenders, key=_evidence)


def _evidence(visit: StoredVisit) -> tuple[float, float, float, int]:
    """Order visits as evidence. A model may be surest of a moth that the frame's edge has cut, so a whole one is first.

    People are always sure, so among theirs the model says which picture is clearest.
    """
    model_probability = visit.top[0].probability if visit.top else 0.0
    return visit.crop_worth, visit.confidence, model_probability, visit.frames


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
        "best_taxon_probability": round_probability(row.best.taxon_probability),
    }
