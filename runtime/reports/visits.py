"""A database's visits as flat rows: for Python, and as the CSV report."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pstn.runtime.bundle.taxonomy import Rank
from pstn.runtime.names.checklist import Checklist, SpeciesList
from pstn.runtime.output.records import csv_text, rounded
from pstn.runtime.reports.coordinates import degrees
from pstn.runtime.reports.deployment import Deployments
from pstn.runtime.reports.effort import efforts
from pstn.runtime.reports.times import timestamp
from pstn.runtime.store.audits import Precision
from pstn.runtime.store.report_reader import ReportReader, open_reader

BYTE_ORDER_MARK = "\ufeff"
"""Without it, Excel reads UTF-8 as the local code page."""
NOT_A_MOTH = "not a moth"


@dataclass(frozen=True, slots=True)
class Visit:
    """One insect's stay. Its attributes are the CSV's columns, which docs/reports.md explains."""

    visit: int
    species: str
    label: str | None
    confidence: float
    night: date | None
    local_time: datetime | None
    first_seen: datetime | None
    last_seen: datetime | None
    duration_seconds: int | None
    time_source: str | None
    frames: int
    candidate_1: str | None
    probability_1: float | None
    candidate_2: str | None
    probability_2: float | None
    source: str
    frame: int
    angle: float
    model: str
    trap: str
    uid: str
    watched_seconds: int | None
    taxon: str | None
    rank: Rank | None
    length_mm: float | None
    is_moth: bool | None
    verified: bool = False
    verified_at: str | None = None
    audit_checked: int | None = None
    audit_precision: float | None = None
    audit_low: float | None = None
    audit_high: float | None = None
    most_at_once: int | None = None
    out_of_season: bool = False
    taxon_probability: float | None = None


_COLUMNS = tuple(field.name for field in fields(Visit))
_PLACE = ("deployment", "latitude", "longitude")
# The place's columns follow `model`. Add new columns only at the end.
_BEFORE_PLACE = _COLUMNS.index("model") + 1
HEADERS = frozenset(
    ",".join(_COLUMNS[:_BEFORE_PLACE] + place + _COLUMNS[_BEFORE_PLACE:end])
    for place in ((), _PLACE)
    for end in (_BEFORE_PLACE, *map(_COLUMNS.index, ("verified", "out_of_season", "taxon_probability")), None)
)
"""Every first line that a CSV report has had."""


def read_visits(database: str | os.PathLike[str], *, species: SpeciesList | None = None) -> list[Visit]:
    """Read every visit of a database, which may still be written. `pandas.DataFrame` takes the list as it is.

    `species` is a checklist for names and flight months, which goes before any that the database has.
    """
    checklist = None if species is None else Checklist.of(species)
    with open_reader(Path(database), uses_checklists=True, checklist=checklist) as reader:
        return list(_visits(reader))


def visits_csv(reader: ReportReader, deployments: Deployments) -> Iterator[str]:
    def row(cells: list[object], place: tuple[object, ...]) -> str:
        return csv_text([[*cells[:_BEFORE_PLACE], *place, *cells[_BEFORE_PLACE:]]])

    yield BYTE_ORDER_MARK + row(list(_COLUMNS), _PLACE if deployments else ())
    for visit in _visits(reader):
        cells = {name: getattr(visit, name) for name in _COLUMNS}
        cells |= {"first_seen": timestamp(visit.first_seen), "last_seen": timestamp(visit.last_seen)}
        where = deployments.at(visit.trap, visit.night) if deployments else None
        yield row(list(cells.values()), (where.id, degrees(where.latitude), degrees(where.longitude)) if where else ())


def _audited(found: Precision | None) -> tuple[Any, Any, Any, Any]:
    if found is None or found.share is None:
        return None, None, None, None
    share, low, high = (round(share, 3) for share in (found.share, *found.interval))
    return found.checked, share, low, high


def _visits(reader: ReportReader) -> Iterator[Visit]:
    watched = {(effort.trap, effort.night): round(effort.watched_seconds) for effort in efforts(reader)}
    for visit in reader.visits():
        top = [(candidate.label, round(candidate.probability, 4)) for candidate in visit.top[:2]]
        first, second, *_ = [*top, (None, None), (None, None)]
        yield Visit(
            visit.id,
            visit.species_or_aggregate or (NOT_A_MOTH if visit.is_moth is False else "unknown"),
            visit.label,
            round(visit.confidence, 4),
            visit.night,
            # A spreadsheet takes a time with an offset for text, and can neither plot nor subtract it.
            visit.first.replace(tzinfo=None, microsecond=0) if visit.first else None,
            visit.first,
            visit.last,
            None if visit.seconds is None else round(visit.seconds),
            visit.time_source,
            visit.frames,
            *first,
            *second,
            visit.crop_source,
            visit.crop_position,
            round(visit.crop_angle, 1),
            visit.named_by,
            visit.trap,
            visit.uid,
            watched.get((visit.trap, visit.night)) if visit.night else None,
            visit.taxon,
            visit.rank,
            visit.length_mm,
            visit.is_moth,
            bool(visit.by_person),
            visit.named_at,
            *_audited(reader.precision.get((visit.trap, visit.species or ""))),
            reader.most_at_once(visit),
            visit.out_of_season,
            rounded(visit.taxon_probability),
        )
