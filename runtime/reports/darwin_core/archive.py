"""Writes the archive: one ZIP file of four tables, their description, and each occurrence's picture."""

from __future__ import annotations

import logging
import re
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import cache
from pathlib import Path

from pstn.runtime.output.tables import csv_line
from pstn.runtime.reports.coordinates import bounding_box
from pstn.runtime.reports.darwin_core.records import (
    TABLES,
    Row,
    event_row,
    humboldt_row,
    license_url,
    multimedia_row,
    occurrence_row,
)
from pstn.runtime.reports.deployment import Deployment, Deployments
from pstn.runtime.reports.publishing import Publication
from pstn.runtime.reports.templates import templates_in
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.tallies import Tally

logger = logging.getLogger(__name__)

_READABLE_BY_ALL = 0o644 << 16
"""A ZIP file keeps the Unix mode in the upper half of a member's attributes."""
_ZIP_COMMENT = b"Written by pstn-report"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+")
"""XML cannot hold most of these, and many readers of archives take a line for a record."""


def write_archive(reader: ReportReader, deployments: Deployments, path: Path) -> None:
    """Write a Darwin Core Archive to `path`, and warn of what GBIF would refuse or not show."""
    publication = Publication(reader, "Darwin Core")
    efforts = publication.efforts
    places = list(dict.fromkeys(deployments.at(effort.trap, effort.night) for effort in efforts))
    project = places[0]  # The project's fields are the same in each.
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = _ZIP_COMMENT
        pictures, uncertain_nights = _add_occurrences(archive, publication, deployments)
        _add_events(archive, publication, deployments, uncertain_nights)
        _add_xml(
            archive,
            "eml.xml",
            project=project,
            box=bounding_box([(place.latitude, place.longitude) for place in places]),
            package_id=project.package_id or uuid.uuid5(uuid.NAMESPACE_OID, project.project),
            license=license_url(project.data_license),
            notes=publication.notes,
            models=reader.models,
            first=min(effort.first.date() for effort in efforts if effort.first),
            last=max(effort.last.date() for effort in efforts if effort.last),
        )
        _add_xml(archive, "meta.xml", tables=TABLES)
    if not license_url(project.data_license):
        logger.warning("GBIF needs data_license in --deployment to be CC0-1.0, CC-BY-4.0 or CC-BY-NC-4.0.")
    if pictures:
        _log_what_gbif_shows(pictures, project)


def is_pstn_archive(path: Path) -> bool:
    """Say whether `write_archive` wrote this file. A ZIP file ends with its comment."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_ZIP_COMMENT)))
        return file.read() == _ZIP_COMMENT


def _add_occurrences(
    archive: zipfile.ZipFile, publication: Publication, deployments: Deployments
) -> tuple[int, set[tuple[str, date | None]]]:
    """Add the visits with their pictures. Return the number of pictures, and the nights that may hide a species."""
    pictures = 0
    uncertain_nights = set()
    with _table_writer(archive, "occurrence") as add_occurrence, _table_writer(archive, "multimedia") as add_multimedia:
        for visit in publication.visits():
            deployment = deployments.at(visit.trap, visit.night)
            name = publication.names.of(visit)
            picture = None
            if jpeg := publication.reader.crop(visit):
                picture = f"media/{re.sub('[^0-9a-f-]', '_', visit.uid)}.jpg"
                archive.writestr(_zip_member(picture), jpeg)
                add_multimedia(multimedia_row(deployment, visit, name, picture))
                pictures += 1
            add_occurrence(occurrence_row(publication.reader, deployment, visit, name, picture))
            if publication.names.may_be_a_target(visit):
                uncertain_nights.add((visit.trap, visit.night))
    return pictures, uncertain_nights


def _add_events(
    archive: zipfile.ZipFile,
    publication: Publication,
    deployments: Deployments,
    uncertain_nights: set[tuple[str, date | None]],
) -> None:
    tallies = publication.reader.tallies
    targets = publication.reader.target_taxa()
    scope_of = cache(publication.names.scope)
    with _table_writer(archive, "event") as add_event, _table_writer(archive, "humboldt") as add_humboldt:
        for effort in publication.efforts:
            night = (effort.trap, effort.night)
            # GBIF reads an event without occurrences as absence, which a dead lamp is not.
            if not (effort.sound_frames or night in tallies):
                continue
            deployment = deployments.at(effort.trap, effort.night)
            tally = tallies.get(night) or Tally()
            is_fully_reported = not tally.left_out and night not in uncertain_nights
            add_event(event_row(deployment, effort, tally))
            scope = scope_of(targets[night])
            add_humboldt(humboldt_row(deployment, effort.night, scope, is_fully_reported=is_fully_reported))


def _log_what_gbif_shows(pictures: int, project: Deployment) -> None:
    if not project.media_url:
        logger.warning(
            "GBIF will show none of the %d pictures, since they have no address. "
            "Set media_url in --deployment to where you will put the archive's folder media/.",
            pictures,
        )
        return
    logger.info(
        "GBIF will show %d pictures, %s, once the archive's folder media/ is at %s/media/.",
        pictures,
        f"under {project.media_license}" if project.media_license else "without a licence",
        project.media_url.rstrip("/"),
    )


def _zip_member(name: str, compression: int = zipfile.ZIP_STORED) -> zipfile.ZipInfo:
    """Describe a file of the archive. It gets no date, so that one database always gives the same bytes."""
    member = zipfile.ZipInfo(name)
    member.compress_type = compression
    member.external_attr = _READABLE_BY_ALL
    return member


@contextmanager
def _table_writer(archive: zipfile.ZipFile, table: str) -> Iterator[Callable[[Row], None]]:
    """Yield a function that adds a row. The rows wait in a temporary file, since a ZIP takes one member at a time."""
    columns = list(TABLES[table].terms)
    with tempfile.TemporaryFile(dir=Path(str(archive.filename)).parent) as spool:

        def add(row: Row) -> None:
            spool.write(csv_line(_on_one_line(row[column]) for column in columns).encode())

        spool.write(csv_line(columns).encode())
        yield add
        member = _zip_member(f"{table}.csv", zipfile.ZIP_DEFLATED)
        member.file_size = spool.tell()
        spool.seek(0)
        with archive.open(member, "w") as file:
            shutil.copyfileobj(spool, file)


def _add_xml(archive: zipfile.ZipFile, name: str, **values: object) -> None:
    lines = templates_in("darwin_core").get_template(name).render(values).split("\n")
    text = "".join(f"{_on_one_line(line)}\n" for line in lines)
    archive.writestr(_zip_member(name, zipfile.ZIP_DEFLATED), text)


def _on_one_line(cell: object) -> object:
    if isinstance(cell, str) and not cell.isprintable():
        return _CONTROL_CHARACTERS.sub(" ", cell)
    return cell
