"""Writes a Camtrap DP 1.0.2 package: https://camtrap-dp.tdwg.org"""

from __future__ import annotations

import json
import logging
import mimetypes
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from importlib.metadata import version
from os.path import commonprefix
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from pstn.runtime.output.tables import csv_line, round_probability
from pstn.runtime.reports.coordinates import degrees
from pstn.runtime.reports.deployment import Deployment, Deployments
from pstn.runtime.reports.effort import Effort
from pstn.runtime.reports.publishing import Publication
from pstn.runtime.reports.scientific import ScientificName
from pstn.runtime.reports.times import timestamp
from pstn.runtime.sources import health
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredFrame, StoredVisit

logger = logging.getLogger(__name__)

Row = dict[str, Any]

_STANDARD_URL = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
_FRAME_ID_NAMESPACE = uuid.UUID("5d0c1f0e-6f0b-4c55-9a51-7073746e0003")
_DESCRIPTOR_FILE = "datapackage.json"
# Validation wants every column, used or not, in this order.
_COLUMNS = {
    "deployments": """deploymentID locationID locationName latitude longitude coordinateUncertainty deploymentStart
        deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight cameraDepth cameraTilt cameraHeading
        detectionDistance timestampIssues baitUse featureType habitat deploymentGroups deploymentTags
        deploymentComments""",
    "media": """mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype exifData
        favorite mediaComments""",
    "observations": """observationID deploymentID mediaID eventID eventStart eventEnd observationLevel observationType
        cameraSetupType scientificName count lifeStage sex behavior individualID individualPositionRadius
        individualPositionAngle individualSpeed bboxX bboxY bboxWidth bboxHeight classificationMethod classifiedBy
        classificationTimestamp classificationProbability observationTags observationComments""",
}
FILES = (_DESCRIPTOR_FILE, "deployments.csv", "media.csv", "observations.csv")
_MEDIA_TYPES = mimetypes.MimeTypes().types_map[True]
"""Python's own table of the standard types, since the system's differs between machines."""
_NOT_ALLOWED_IN_PATH = re.compile(r"(?<=\.)\.|[\r\n]")
"""The schema allows no line break, and no two dots in a row even within a name."""


def write_package(reader: ReportReader, deployments: Deployments, folder: Path) -> None:
    """Write the three tables and their descriptor into an empty folder."""
    publication = Publication(reader, "Camtrap DP")
    efforts_by_deployment = defaultdict(list)
    for effort in publication.efforts:
        efforts_by_deployment[deployments.at(effort.trap, effort.night)].append(effort)
    reader.warn_of_shared_paths()
    deployment_rows = [_deployment_row(deployment, efforts) for deployment, efforts in efforts_by_deployment.items()]
    _write_table(folder, "deployments", deployment_rows)
    _write_table(folder, "media", _media_rows(publication, deployments))
    _write_table(folder, "observations", _observation_rows(publication, deployments))
    descriptor = _descriptor(publication, list(efforts_by_deployment))
    text = json.dumps(descriptor, indent=2, ensure_ascii=False)
    (folder / _DESCRIPTOR_FILE).write_text(text + "\n", encoding="utf-8")


def is_pstn_package(folder: Path) -> bool:
    """Say whether `write_package` wrote the package in this folder."""
    try:
        descriptor = msgspec.json.decode((folder / _DESCRIPTOR_FILE).read_bytes())
        return bool(descriptor["sources"][0]["title"] == "pstn")
    except (FileNotFoundError, msgspec.DecodeError, LookupError, TypeError):
        return False


def _write_table(folder: Path, table: str, rows: Iterable[Row]) -> None:
    columns = _COLUMNS[table].split()
    with (folder / f"{table}.csv").open("w", encoding="utf-8", newline="") as file:
        file.write(csv_line(columns))
        for row in rows:
            file.write(csv_line(map(row.get, columns)))


def _time_range(efforts: list[Effort]) -> tuple[datetime, datetime]:
    """Return the times of the first and the last readable frame."""
    start = min(effort.first for effort in efforts if effort.first)
    end = max(effort.last for effort in efforts if effort.last)
    return start, end


def _deployment_row(deployment: Deployment, efforts: list[Effort]) -> Row:
    start, end = _time_range(efforts)
    hours = sum(effort.watched_seconds for effort in efforts) / 3600
    return {
        "deploymentID": deployment.id,
        "timestampIssues": "true" if any(effort.flagged[health.CLOCK] for effort in efforts) else None,
        "locationName": deployment.location,
        "latitude": degrees(deployment.latitude),
        "longitude": degrees(deployment.longitude),
        "coordinateUncertainty": deployment.coordinate_uncertainty,
        "deploymentStart": timestamp(start),
        "deploymentEnd": timestamp(end),
        "cameraModel": deployment.camera_model,
        "baitUse": "true",
        "habitat": deployment.habitat,
        "deploymentTags": f"bait:light | trap:{efforts[0].trap} | nights:{len(efforts)} | hoursWatched:{hours:.3f}",
        "deploymentComments": deployment.comments,
    }


def _published_files(publication: Publication) -> Iterator[list[StoredFrame]]:
    """Yield the readable and published frames of each image or video that has any."""
    for frames in publication.reader.files():
        published = [frame for frame in frames if publication.includes(frame.trap, frame.night) and not frame.error]
        if published:
            yield published


def _media_rows(publication: Publication, deployments: Deployments) -> Iterator[Row]:
    common_folders = _count_common_folders(publication)
    for frames in _published_files(publication):
        first = frames[0]
        path = PurePosixPath("media", *_path_parts(first)[common_folders:])
        yield {
            "mediaID": _frame_id(first),
            "deploymentID": deployments.at(first.trap, first.night).id,
            "captureMethod": "timeLapse",
            "timestamp": timestamp(first.time),
            "filePath": _NOT_ALLOWED_IN_PATH.sub(_percent_encode, str(path)),
            "filePublic": "false",
            "fileName": path.name,
            "fileMediatype": _media_type(first, path),
            "mediaComments": _media_comments(frames),
        }


def _count_common_folders(publication: Publication) -> int:
    """Count the leading folders that the paths of all files share."""
    common: list[str] | None = None
    for frames in _published_files(publication):
        folders = _path_parts(frames[0])[:-1]
        if common is None:
            common = folders
        common = list(commonprefix([common, folders]))  # noqa: RUF071 - of lists, so of whole folders
    return len(common or ())


def _path_parts(frame: StoredFrame) -> list[str]:
    return [part for part in re.split(r"[/\\]", frame.file) if part not in ("", ".", "..")]


def _percent_encode(character: re.Match[str]) -> str:
    return f"%{ord(character.group()):02X}"


def _media_type(frame: StoredFrame, path: PurePosixPath) -> str:
    kind = "video" if frame.kind == "video" else "image"
    suffix = path.suffix.lower()
    media_type = _MEDIA_TYPES.get(suffix, "")
    return media_type if media_type.startswith(kind) else f"{kind}/{suffix.removeprefix('.')}"


def _media_comments(frames: list[StoredFrame]) -> str:
    first = frames[0]
    flags = {flag for frame in frames for flag in frame.health}
    comments = sorted(flags - {health.GAP})
    if health.GAP in first.health:
        comments.append("follows a gap")
    if first.kind == "camera" and not first.kept:
        comments.append("live frame, not kept")
    return "; ".join(comments)


def _frame_id(frame: StoredFrame) -> str:
    """Return an id that is the same in any database that has this trap's frame."""
    return str(uuid.uuid5(_FRAME_ID_NAMESPACE, f"{frame.trap}|{frame.time}|{frame.position}|{frame.content}"))


def _observation_rows(publication: Publication, deployments: Deployments) -> Iterator[Row]:
    """Yield an event-level row for each visit, and then a media-level row for each of their boxes."""
    for visit in publication.visits():
        tags = [f"mostAtOnce:{publication.reader.most_at_once(visit)}"]
        if visit.out_of_season:
            tags.append("outOfSeason")
        yield _visit_columns(publication, deployments, visit) | {
            "observationID": visit.uid,
            "observationTags": " | ".join(tags),
            "observationLevel": "event",
            "eventStart": timestamp(visit.first),
            "eventEnd": timestamp(visit.last),
        }
    for frames in _published_files(publication):
        media_id = _frame_id(frames[0])
        for frame in frames:
            yield from _box_rows(publication, deployments, frame, media_id)


def _box_rows(publication: Publication, deployments: Deployments, frame: StoredFrame, media_id: str) -> Iterator[Row]:
    time = timestamp(frame.time)
    frame_id = _frame_id(frame)
    boxes_by_visit = Counter[int]()  # A visit that a person has joined may have several in one frame.
    for detection in publication.reader.detections(frame):
        visit = detection.visit
        boxes_by_visit[visit.id] += 1
        observation_id = f"{visit.uid}:{frame_id}"
        if boxes_by_visit[visit.id] > 1:
            observation_id += f"-{boxes_by_visit[visit.id]}"
        yield _visit_columns(publication, deployments, visit) | {
            "observationID": observation_id,
            "observationLevel": "media",
            "mediaID": media_id,
            "eventStart": time,
            "eventEnd": time,
            "bboxX": detection.box.x,
            "bboxY": detection.box.y,
            "bboxWidth": detection.box.width,
            "bboxHeight": detection.box.height,
            "observationTags": f"frame:{frame.position}" if frame.kind == "video" else None,
        }


def _visit_columns(publication: Publication, deployments: Deployments, visit: StoredVisit) -> Row:
    """Return the columns that all observations of one visit share."""
    name = publication.names.of(visit)
    return {
        "deploymentID": deployments.at(visit.trap, visit.night).id,
        "eventID": visit.uid,
        "observationType": "animal",
        "scientificName": name.name,
        "observationComments": name.remark,
        "count": 1,
        "classificationMethod": "human" if visit.by_person else "machine",
        "classifiedBy": visit.named_by,
        "classificationTimestamp": visit.named_at,
        # camtrapdp's write_dwc marks a record as verified only if a human classified it with a probability of 1.
        "classificationProbability": 1 if visit.by_person else round_probability(visit.taxon_probability),
    }


def _descriptor(publication: Publication, deployments: list[Deployment]) -> Row:
    """Make datapackage.json. Call it after the observations are written, since it lists their taxa."""
    start, end = _time_range(publication.efforts)
    first = deployments[0]  # The project's fields are the same in each.
    title = first.project
    if len(deployments) == 1:
        title += f": {first.location or first.id}"
    sentences = ["Visits to a light trap. Names that a machine gave are not verified.", *publication.notes]
    descriptor = {
        "profile": f"{_STANDARD_URL}/camtrap-dp-profile.json",
        "id": first.package_id or _default_package_id(deployments),
        # Not the clock's time, so that one database always gives the same package.
        "created": timestamp(end),
        "title": title,
        "description": " ".join(sentences),
        "contributors": _contributors(first),
        "sources": [{"title": "pstn", "version": version("pstn")}],
        "licenses": _licenses(first),
        "project": {
            "title": first.project,
            "samplingDesign": first.sampling_design,
            "captureMethod": ["timeLapse"],
            "individualAnimals": False,
            "observationLevel": ["event", "media"],
        },
        "spatial": _geojson(deployments),
        "temporal": {"start": start.date().isoformat(), "end": end.date().isoformat()},
        "coordinatePrecision": max(deployment.coarsen_degrees or 0 for deployment in deployments) or None,
        "taxonomic": [_taxon(name) for name in publication.names.stated()],
        "resources": [_resource(table) for table in _COLUMNS],
    }
    return {key: value for key, value in descriptor.items() if value is not None}


def _default_package_id(deployments: list[Deployment]) -> str:
    places = sorted(f"{deployment.id}|{deployment.latitude}|{deployment.longitude}" for deployment in deployments)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, "|".join([deployments[0].project, *places])))


def _contributors(deployment: Deployment) -> list[Row]:
    contact = {"title": deployment.contact, "role": "contact"}
    if deployment.email:
        contact["email"] = deployment.email
    if deployment.organization:
        contact["organization"] = deployment.organization
    return [contact, {"title": deployment.holder, "role": "rightsHolder"}]


def _licenses(deployment: Deployment) -> list[Row] | None:
    if not deployment.data_license:
        logger.warning("GBIF takes no package without licences. Set data_license and media_license in --deployment.")
        return None
    return [{"name": deployment.data_license, "scope": "data"}, {"name": deployment.media_license, "scope": "media"}]


def _geojson(deployments: list[Deployment]) -> Row:
    points = [[deployment.longitude, deployment.latitude] for deployment in deployments]
    if len(points) == 1:
        return {"type": "Point", "coordinates": points[0]}
    return {"type": "MultiPoint", "coordinates": points}


def _taxon(name: ScientificName) -> Row:
    taxon = {"scientificName": name.name, "taxonRank": name.rank}
    if name.url:
        taxon["taxonID"] = name.url
    return taxon


def _resource(table: str) -> Row:
    return {
        "name": table,
        "path": f"{table}.csv",
        "profile": "tabular-data-resource",
        "format": "csv",
        "mediatype": "text/csv",
        "encoding": "utf-8",
        "schema": f"{_STANDARD_URL}/{table}-table-schema.json",
    }
