"""Reads a database's visits as flat rows: for Python, and as the CSV report."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from datetime import date, datetime
from pathlib import Path

from pstn.runtime.bundle.taxonomy import Rank
from pstn.runtime.names.checklist import Checklist, SpeciesList
from pstn.runtime.output.tables import BYTE_ORDER_MARK, csv_line, round_probability
from pstn.runtime.reports.coordinates import degrees
from pstn.runtime.reports.deployment import Deployments
from pstn.runtime.reports.measuring_effort import read_efforts
from pstn.runtime.reports.times import timestamp
from pstn.runtime.store.report_reader import ReportReader, open_reader
from pstn.runtime.store.report_rows import StoredVisit

NOT_A_MOTH = "not a moth"


@dataclass(frozen=True, slots=True)
class Visit:
    """One insect's stay. Its attributes are the CSV's columns, which docs/reports.md explains. Add new ones last."""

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


_VISIT_FIELDS = tuple(field.name for field in fields(Visit))
_DEPLOYMENT_COLUMNS = ("deployment", "latitude", "longitude")
_AUDIT_DIGITS = 3


def read_visits(database: str | os.PathLike[str], *, species: SpeciesList | None = None) -> list[Visit]:
    """Read every visit of a database, which may still be written. `pandas.DataFrame` takes the list as it is.

    `species` is a checklist for names and flight months, which goes before any that the database has.
    """
    checklist = None if species is None else Checklist.of(species)
    with open_reader(Path(database), uses_checklists=True, checklist=checklist) as reader:
        return list(_flat_visits(reader))


def csv_columns(*, with_deployment: bool) -> list[str]:
    """List the CSV's columns. Those of the deployment follow `model`."""
    columns = []
    for name in _VISIT_FIELDS:
        columns.append(name)
        if name == "model" and with_deployment:
            columns += _DEPLOYMENT_COLUMNS
    return columns


def visits_csv(reader: ReportReader, deployments: Deployments) -> Iterator[str]:
    """Yield the lines of the CSV report, which has a row for each visit."""
    columns = csv_columns(with_deployment=bool(deployments))
    yield BYTE_ORDER_MARK + csv_line(columns)
    for visit in _flat_visits(reader):
        cells = {name: getattr(visit, name) for name in _VISIT_FIELDS}
        cells["first_seen"] = timestamp(visit.first_seen)
        cells["last_seen"] = timestamp(visit.last_seen)
        if deployments:
            deployment = deployments.at(visit.trap, visit.night)
            cells["deployment"] = deployment.id
            cells["latitude"] = degrees(deployment.latitude)
            cells["longitude"] = degrees(deployment.longitude)
        yield csv_line(cells[column] for column in columns)


def _flat_visits(reader: ReportReader) -> Iterator[Visit]:
    watched_seconds = {(effort.trap, effort.night): round(effort.watched_seconds) for effort in read_efforts(reader)}
    for visit in reader.visits():
        watched = watched_seconds.get((visit.trap, visit.night)) if visit.night else None
        yield _flatten(reader, visit, watched)


def _flatten(reader: ReportReader, visit: StoredVisit, watched_seconds: int | None) -> Visit:
    best = visit.top[0] if visit.top else None
    second = visit.top[1] if len(visit.top) > 1 else None
    flat = Visit(
        visit=visit.id,
        species=_species_text(visit),
        label=visit.label,
        confidence=round(visit.confidence, 4),
        night=visit.night,
        # A spreadsheet takes a time with an offset for text, and can neither plot nor subtract it.
        local_time=visit.first.replace(tzinfo=None, microsecond=0) if visit.first else None,
        first_seen=visit.first,
        last_seen=visit.last,
        duration_seconds=None if visit.seconds is None else round(visit.seconds),
        time_source=visit.time_source,
        frames=visit.frames,
        candidate_1=best.label if best else None,
        probability_1=round_probability(best.probability) if best else None,
        candidate_2=second.label if second else None,
        probability_2=round_probability(second.probability) if second else None,
        source=visit.crop_source,
        frame=visit.crop_position,
        angle=round(visit.crop_angle, 1),
        model=visit.named_by,
        trap=visit.trap,
        uid=visit.uid,
        watched_seconds=watched_seconds,
        taxon=visit.taxon,
        rank=visit.rank,
        length_mm=visit.length_mm,
        is_moth=visit.is_moth,
        verified=visit.by_person,
        verified_at=visit.named_at,
        most_at_once=reader.most_at_once(visit),
        out_of_season=visit.out_of_season,
        taxon_probability=round_probability(visit.taxon_probability),
    )
    audit = reader.precision.get((visit.trap, visit.species or ""))
    if audit is None or audit.share is None:
        return flat
    low, high = audit.interval
    return replace(
        flat,
        audit_checked=audit.checked,
        audit_precision=round(audit.share, _AUDIT_DIGITS),
        audit_low=round(low, _AUDIT_DIGITS),
        audit_high=round(high, _AUDIT_DIGITS),
    )


def _species_text(visit: StoredVisit) -> str:
    if visit.species_or_aggregate:
        return visit.species_or_aggregate
    return NOT_A_MOTH if visit.is_moth is False else "unknown"
