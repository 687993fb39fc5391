"""Computes the page's table of traps side by side."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pstn.runtime.reports.effort import Effort
from pstn.runtime.reports.page.summary import species_headings
from pstn.runtime.store.report_reader import ReportReader


@dataclass(frozen=True)
class TrapRow:
    """One trap's totals over all its nights."""

    name: str
    nights: int
    watched_seconds: float
    visits: int
    per_hour: float | None
    """Counts only the visits that arrived while the trap was watching."""
    most_at_once: int
    verified_species: int
    unverified_species: int
    only_here: int
    """The verified species that no other trap has."""
    commonest: str | None


@dataclass
class _Totals:
    """What is summed over one trap's tallies."""

    visits_by_heading: Counter[str] = field(default_factory=Counter)
    verified_headings: set[str] = field(default_factory=set)
    most_at_once: int = 0


def trap_rows(reader: ReportReader, efforts: Iterable[Effort], watched_arrivals: Counter[str]) -> list[TrapRow]:
    """Make a row for each trap that has an effort. `watched_arrivals` are by trap."""
    efforts_by_trap = defaultdict(list)
    for effort in efforts:
        efforts_by_trap[effort.trap].append(effort)
    totals_by_trap = _sum_tallies(reader)
    traps_by_heading = Counter[str]()
    for totals in totals_by_trap.values():
        traps_by_heading.update(totals.visits_by_heading.keys())
    all_species = species_headings(reader)

    rows = []
    for trap, trap_efforts in efforts_by_trap.items():
        totals = totals_by_trap[trap]
        visits = totals.visits_by_heading
        timed = [effort for effort in trap_efforts if effort.first]
        seconds = sum(effort.watched_seconds for effort in timed)
        species = sorted(all_species.intersection(visits))
        verified = all_species & totals.verified_headings
        row = TrapRow(
            name=trap,
            nights=len(timed),
            watched_seconds=seconds,
            visits=visits.total(),
            per_hour=3600 * watched_arrivals[trap] / seconds if seconds else None,
            most_at_once=totals.most_at_once,
            verified_species=len(verified),
            unverified_species=len(species) - len(verified),
            only_here=sum(traps_by_heading[name] == 1 for name in verified),
            commonest=max(species, key=lambda name: visits[name], default=None),
        )
        rows.append(row)
    return rows


def _sum_tallies(reader: ReportReader) -> defaultdict[str, _Totals]:
    totals_by_trap = defaultdict[str, _Totals](_Totals)
    for (trap, _), tally in reader.tallies.items():
        totals = totals_by_trap[trap]
        totals.verified_headings |= tally.verified
        totals.most_at_once = max(totals.most_at_once, tally.total.most_at_once)
        for heading, count in tally.by_heading.items():
            totals.visits_by_heading[heading] += count.visits
    return totals_by_trap
