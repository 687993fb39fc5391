"""Divides each trap's species list for the page, into the verified and the unverified, and adds the best pictures."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from pstn.runtime.reports.page.thumbnails import thumbnail_url
from pstn.runtime.reports.species import SpeciesRow, count_in_words
from pstn.runtime.store.report_reader import ReportReader

MOST_ROWS = 2000
"""This keeps the page small enough to mail. A further trap's list is given only as its counts."""
_PICTURE_SIDE = 128


@dataclass(frozen=True)
class ListPart:
    """The verified rows of a trap, or the unverified."""

    count: str
    rows: Iterator[tuple[SpeciesRow, str]] | None
    """Each with its picture, which is made when it is wanted. None if there are no rows."""


@dataclass(frozen=True)
class TrapList:
    """One trap's species list."""

    trap: str
    verified: ListPart
    unverified: ListPart
    is_shown: bool
    """False if the page has no room for its rows. The first trap's are always shown."""


def trap_lists(reader: ReportReader, rows: Iterable[SpeciesRow]) -> list[TrapList]:
    lists: list[TrapList] = []
    rows_left = MOST_ROWS
    for trap, group in groupby(rows, attrgetter("trap")):
        trap_rows = list(group)
        rows_left -= len(trap_rows)
        verified = _part(reader, [row for row in trap_rows if row.is_verified])
        unverified = _part(reader, [row for row in trap_rows if not row.is_verified])
        is_shown = rows_left >= 0 or not lists
        lists.append(TrapList(trap=trap, verified=verified, unverified=unverified, is_shown=is_shown))
    return lists


def _part(reader: ReportReader, rows: list[SpeciesRow]) -> ListPart:
    pictured = ((row, thumbnail_url(reader.crop(row.best), row.best.crop_angle, _PICTURE_SIDE)) for row in rows)
    return ListPart(count=count_in_words(row.taxon for row in rows), rows=pictured if rows else None)
