"""The page's account of each trap's nights: which were lost, which had trouble, and what interrupted them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby
from operator import attrgetter

from pstn.runtime.reports.effort import OUTAGE, UNREADABLE, Effort
from pstn.runtime.reports.page.season import species_in
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.tallies import Tally

MOST_ROWS = 600
"""A longer table leaves out the good nights, so that the page can be mailed."""
_BRIEF_SECONDS = 3600


@dataclass(frozen=True)
class NightRow:
    first: date
    last: date
    """Nights on end without a frame share one row."""
    effort: Effort
    visits: int = 0
    most_at_once: int = 0
    verified_species: int = 0
    unverified_species: int = 0

    @property
    def is_brief(self) -> bool:
        effort = self.effort
        return bool(effort.frames) and effort.watched_seconds + effort.lost_seconds < _BRIEF_SECONDS

    @property
    def is_good(self) -> bool:
        return bool(self.effort.frames) and not (self.effort.flagged or self.is_brief)


@dataclass(frozen=True)
class LostNights:
    """Those of one trap that have no sound frame."""

    trap: str
    spans: list[tuple[date, date]]
    stopped_after: date | None
    """Its last night with a frame, if other traps went on."""


@dataclass
class Incident:
    """One interruption, or a run of unreadable files."""

    effort: Effort
    state: str
    start: datetime | None
    end: datetime | None
    frames: int
    note: str
    files: int = 1

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds() if self.start and self.end else 0.0

    @property
    def is_final_outage(self) -> bool:
        last = self.effort.last
        return self.state == OUTAGE and not (last and self.start and self.start < last)


def night_rows(reader: ReportReader, nights: Iterable[Effort]) -> list[NightRow]:
    """`nights` have dates, and include the missed ones."""
    species = species_in(reader)
    rows: list[NightRow] = []
    for effort in nights:
        night = effort.night
        assert night is not None
        before = rows[-1] if rows else None
        if before and before.effort.is_missed and effort.is_missed and before.effort.trap == effort.trap:
            rows[-1] = NightRow(before.first, night, before.effort)
            continue
        tally = reader.tallies.get((effort.trap, night)) or Tally()
        seen = species.intersection(tally.by_heading)
        row = NightRow(
            first=night,
            last=night,
            effort=effort,
            visits=tally.total.visits,
            most_at_once=tally.total.most_at_once,
            verified_species=len(seen & tally.verified),
            unverified_species=len(seen - tally.verified),
        )
        rows.append(row)
    return rows


def shown_rows(rows: list[NightRow]) -> list[NightRow]:
    return rows if len(rows) <= MOST_ROWS else [row for row in rows if not row.is_good]


def lost_nights(nights: Iterable[Effort]) -> list[LostNights]:
    """List them for each trap that has any. `nights` are by trap, and include the missed ones."""
    found = []
    for trap, of_trap in groupby(nights, attrgetter("trap")):
        own = list(of_trap)
        lost = [effort.night for effort in own if effort.night and not effort.sound_frames]
        stopped_after = None
        if own[-1].is_missed:
            stopped_after = next(effort.night for effort in reversed(own) if not effort.is_missed)
        if lost:
            found.append(LostNights(trap, _spans(lost), stopped_after))
    return found


def incidents_in(nights: Iterable[Effort]) -> Iterator[Incident]:
    for effort in nights:
        own: list[Incident] = []
        for stretch in effort.interruptions():
            if own and own[-1].state == stretch.state == UNREADABLE and own[-1].end == stretch.start:
                own[-1].end = stretch.end
                own[-1].files += 1
            else:
                own.append(Incident(effort, stretch.state, stretch.start, stretch.end, stretch.frames, stretch.note))
        yield from own


def _spans(dates: Sequence[date]) -> list[tuple[date, date]]:
    spans: list[tuple[date, date]] = []
    for day in dates:
        if spans and spans[-1][1] + timedelta(days=1) == day:
            spans[-1] = (spans[-1][0], day)
        else:
            spans.append((day, day))
    return spans
