"""Computes the page's account of each trap's nights: which were lost, and what interrupted the others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import groupby
from operator import attrgetter

from pstn.runtime.reports.effort import OUTAGE, UNREADABLE, Effort
from pstn.runtime.reports.page.summary import species_headings
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.tallies import Tally

MOST_ROWS = 600
"""A longer table leaves out the good nights, so that the page can be mailed."""
_MOST_INCIDENTS = 300
_BRIEF_NIGHT_SECONDS = 3600


@dataclass(frozen=True)
class NightRow:
    """One row of the table "Night by night": one trap's night, or a run of its nights without a frame."""

    first: date
    last: date
    effort: Effort
    visits: int = 0
    most_at_once: int = 0
    verified_species: int = 0
    unverified_species: int = 0

    @property
    def is_brief(self) -> bool:
        effort = self.effort
        return bool(effort.frames) and effort.watched_seconds + effort.lost_seconds < _BRIEF_NIGHT_SECONDS

    @property
    def is_good(self) -> bool:
        return bool(self.effort.frames) and not (self.effort.flagged or self.is_brief)


@dataclass(frozen=True)
class LostNights:
    """The nights of one trap that have no sound frame."""

    trap: str
    spans: list[tuple[date, date]]
    """The first and the last night of each run of them."""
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
        """True for an outage from which the camera did not come back in that night."""
        last_frame = self.effort.last
        has_later_frame = last_frame and self.start and self.start < last_frame
        return self.state == OUTAGE and not has_later_frame


def night_rows(reader: ReportReader, efforts: Iterable[Effort]) -> list[NightRow]:
    """Make the table's rows. `efforts` have dates, and include the missed nights."""
    species = species_headings(reader)
    rows: list[NightRow] = []
    for effort in efforts:
        night = effort.night
        assert night is not None
        before = rows[-1] if rows else None
        if before and before.effort.is_missed and effort.is_missed and before.effort.trap == effort.trap:
            rows[-1] = replace(before, last=night)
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


def lost_nights(efforts: Iterable[Effort]) -> list[LostNights]:
    """List the lost nights of each trap that has any. `efforts` are by trap, and include the missed nights."""
    all_lost = []
    for trap, group in groupby(efforts, attrgetter("trap")):
        trap_efforts = list(group)
        nights = [effort.night for effort in trap_efforts if effort.night and not effort.sound_frames]
        stopped_after = None
        if trap_efforts[-1].is_missed:
            stopped_after = next(effort.night for effort in reversed(trap_efforts) if not effort.is_missed)
        if nights:
            all_lost.append(LostNights(trap=trap, spans=_consecutive_spans(nights), stopped_after=stopped_after))
    return all_lost


def find_incidents(efforts: Iterable[Effort]) -> list[Incident]:
    """List each night's interruptions. Unreadable files that follow each other are one incident."""
    incidents = []
    for effort in efforts:
        previous: Incident | None = None
        for period in effort.interruptions():
            if previous and previous.state == period.state == UNREADABLE and previous.end == period.start:
                previous.end = period.end
                previous.files += 1
                continue
            previous = Incident(
                effort=effort,
                state=period.state,
                start=period.start,
                end=period.end,
                frames=period.frames,
                note=period.note,
            )
            incidents.append(previous)
    return incidents


def longest_incidents(incidents: Sequence[Incident]) -> list[Incident]:
    """Keep as many of the longest as the page has room for, in their given order."""
    indices = sorted(range(len(incidents)), key=lambda index: -incidents[index].seconds)
    return [incidents[index] for index in sorted(indices[:_MOST_INCIDENTS])]


def _consecutive_spans(nights: Sequence[date]) -> list[tuple[date, date]]:
    """Group sorted nights into runs without a break, and return the first and last of each."""
    runs: list[list[date]] = []
    previous = None
    for night in nights:
        if previous is None or night - previous > timedelta(days=1):
            runs.append([])
        runs[-1].append(night)
        previous = night
    return [(run[0], run[-1]) for run in runs]
