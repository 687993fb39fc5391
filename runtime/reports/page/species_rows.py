"""The rows of the species lists, as `reports/species.py` gives them, without reading every visit."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date

import numpy as np

from pstn.runtime.names.ranks import SPECIES_LEVEL
from pstn.runtime.reports.species import SpeciesLists, SpeciesRow
from pstn.runtime.sources.health import is_unset_clock
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.runtime.store.tallies import Stays, Tally, by_heading, is_verified, joined_stays


def species_rows(reader: ReportReader) -> list[SpeciesRow]:
    """Begin each row with the visits that may be its best, and then count all of them from the tallies."""
    of_trap = defaultdict[str, list[Tally]](list)
    for (trap, _), tally in reader.tallies.items():
        of_trap[trap].append(tally)
    lists = SpeciesLists(reader)
    people = {}
    for trap, tallies in of_trap.items():
        for heading, stays in by_heading(joined_stays(tallies)).items():
            if reader.ranks[heading] in SPECIES_LEVEL:
                people[trap, heading] = Counter(stays["person"][is_verified(stays)].tolist())
                for visit in _may_be_best(reader, stays):
                    lists.add(visit)
    rows = {(row.trap, row.taxon.name): row for row in lists.rows()}
    for key, row in rows.items():
        row.verified_by = people[key]
        row.visits = row.out_of_season_visits = row.undated_visits = 0
    for (trap, night), tally in reader.tallies.items():
        _count_night(reader, (rows[trap, name] for name in tally.by_heading if (trap, name) in rows), night, tally)
    return list(rows.values())


def _may_be_best(reader: ReportReader, stays: Stays) -> Iterator[StoredVisit]:
    """Yield the surest first, down to one whose crop is whole and those as sure. People's shut out the model's."""
    if (verified := is_verified(stays)).any():
        stays = stays[verified]
    least = 0.0
    for place in np.argsort(-stays["confidence"], kind="stable"):
        if stays["confidence"][place] < least:
            return
        visit = reader.visit(int(stays["visit"][place]))
        if visit.crop_worth >= 1:
            least = visit.confidence
        yield visit


def _count_night(reader: ReportReader, rows: Iterable[SpeciesRow], night: date | None, tally: Tally) -> None:
    for row in rows:
        visits = tally.by_heading[row.taxon.name].visits
        row.visits += visits
        if night is None or is_unset_clock(night):
            row.undated_visits += visits
            continue
        row.span.add(night)
        if row.taxon.name in tally.verified:
            row.verified_span.add(night)
        if reader.is_out_of_season(row.taxon, row.trap, night):
            row.out_of_season_visits += visits
