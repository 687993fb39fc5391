"""Camtrap DP 1.0.2: https://camtrap-dp.tdwg.org"""

from __future__ import annotations

import json
import logging
import mimetypes
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from os.path import commonprefix
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from pstn.runtime.output.records import csv_text, rounded
from pstn.runtime.reports.coordinates import degrees
from pstn.runtime.reports.deployment import Deployment, Deployments
from pstn.runtime.reports.effort import Effort
from pstn.runtime.reports.publishing import Publication
from pstn.runtime.reports.scientific import ScientificNames
from pstn.runtime.reports.times import timestamp
from pstn.runtime.sources import health
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredFrame, StoredVisit

logger = logging.getLogger(__name__)

Row = dict[str, Any]

_STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
_FRAME_IDS = uuid.UUID("5d0c1f0e-6f0b-4c55-9a51-7073746e0003")
_DESCRIPTOR = "datapackage.json"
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
FILES = (_DESCRIPTOR, *(f"{table}.csv" for table in _COLUMNS))
_MEDIA_TYPES = mimetypes.MimeTypes().types_map[True]
"""Python's own table, since the system's differs between machines."""


@dataclass(frozen=True)
class _Coverage:
    """Of the frames that have a time."""

    start: datetime
    end: datetime
    nights: list[Effort]

    @classmethod
    def of(cls, nights: list[Effort]) -> _Coverage:
        times = [time for night in nights for time in (night.first, night.last) if time]
        return cls(min(times), max(times), nights)


def write_package(reader: ReportReader, deployments: Deployments, folder: Path) -> None:
    publication = Publication(reader, "Camtrap DP")
    nights_of = defaultdict(list)
    for night in publication.nights:
        nights_of[deployments.at(night.trap, night.night)].append(night)
    shared = _shared_folders(publication)
    reader.warn_of_shared_paths()
    tables = {
        "deployments": (_deployment(deployment, _Coverage.of(nights)) for deployment, nights in nights_of.items()),
        "media": (_medium(frames, shared) for frames in _media(publication)),
        "observations": _observations(publication),
    }
    for name, rows in tables.items():
        _write_table(folder / f"{name}.csv", _COLUMNS[name].split(), rows, deployments)
    descriptor = json.dumps(_descriptor(publication, list(nights_of)), indent=2, ensure_ascii=False)
    (folder / _DESCRIPTOR).write_text(descriptor + "\n", encoding="utf-8")


def is_ours(folder: Path) -> bool:
    try:
        return bool(msgspec.json.decode((folder / _DESCRIPTOR).read_bytes())["sources"][0]["title"] == "pstn")
    except (FileNotFoundError, msgspec.DecodeError, LookupError, TypeError):
        return False


def _write_table(path: Path, columns: list[str], rows: Iterable[Row], deployments: Deployments) -> None:
    """Each row has its trap and its night under `when`, which give its deploymentID."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_text([columns]))
        for row in rows:
            row["deploymentID"] = deployments.at(*row["when"]).id
            file.write(csv_text([map(row.get, columns)]))


def _shared_folders(publication: Publication) -> int:
    """How many leading folders all files have in common."""
    shared: Sequence[str] | None = None
    for first, *_ in _media(publication):
        folders = _parts(first)[:-1]
        shared = folders if shared is None else commonprefix([list(shared), folders])  # noqa: RUF071 - of lists
    return len(shared or ())


def _parts(frame: StoredFrame) -> list[str]:
    return [part for part in re.split(r"[/\\]", frame.file) if part not in ("", ".", "..")]


def _media(publication: Publication) -> Iterator[list[StoredFrame]]:
    for frames in publication.reader.files():
        if usable := [frame for frame in frames if publication.has(frame.trap, frame.night) and not frame.error]:
            yield usable


def _deployment(trap: Deployment, coverage: _Coverage) -> Row:
    name = coverage.nights[0].trap
    hours = sum(night.watched_seconds for night in coverage.nights) / 3600
    return {
        "when": (name, coverage.nights[0].night),
        "timestampIssues": "true" if any(night.flagged[health.CLOCK] for night in coverage.nights) else None,
        "locationName": trap.location,
        "latitude": degrees(trap.latitude),
        "longitude": degrees(trap.longitude),
        "coordinateUncertainty": trap.coordinate_uncertainty,
        "deploymentStart": timestamp(coverage.start),
        "deploymentEnd": timestamp(coverage.end),
        "cameraModel": trap.camera_model,
        "baitUse": "true",
        "habitat": trap.habitat,
        "deploymentTags": f"bait:light | trap:{name} | nights:{len(coverage.nights)} | hoursWatched:{hours:.3f}",
        "deploymentComments": trap.comments,
    }


def _medium(frames: list[StoredFrame], shared_folders: int) -> Row:
    first = frames[0]
    path = PurePosixPath("media", *_parts(first)[shared_folders:])
    family = "video" if first.kind == "video" else "image"
    media_type = _MEDIA_TYPES.get(path.suffix.lower(), "")
    notes = sorted({fault for frame in frames for fault in frame.health} - {health.GAP})
    notes += ["follows a gap"] * (health.GAP in first.health)
    notes += ["live frame, not kept"] * (first.kind == "camera" and not first.kept)
    return {
        "when": (first.trap, first.night),
        "mediaID": _frame_id(first),
        "captureMethod": "timeLapse",
        "timestamp": timestamp(first.time),
        # The schema allows no line break, and no two dots in a row even within a name.
        "filePath": re.sub(r"(?<=\.)\.|[\r\n]", lambda match: f"%{ord(match[0]):02X}", str(path)),
        "filePublic": "false",
        "fileName": path.name,
        "fileMediatype": media_type if media_type.startswith(family) else f"{family}/{path.suffix[1:].lower()}",
        "mediaComments": "; ".join(notes),
    }


def _frame_id(frame: StoredFrame) -> str:
    """The same in any database that has this trap's frame."""
    return str(uuid.uuid5(_FRAME_IDS, f"{frame.trap}|{frame.time}|{frame.position}|{frame.content}"))


def _observations(publication: Publication) -> Iterator[Row]:
    reader = publication.reader
    names = publication.names
    for visit in publication.visits():
        tags = [f"mostAtOnce:{reader.most_at_once(visit)}"]
        if visit.out_of_season:
            tags.append("outOfSeason")
        yield _naming(visit, names) | {
            "observationID": visit.uid,
            "observationTags": " | ".join(tags),
            "observationLevel": "event",
            "eventStart": timestamp(visit.first),
            "eventEnd": timestamp(visit.last),
        }
    for frames in _media(publication):
        medium = _frame_id(frames[0])
        for frame in frames:
            time, frame_id = timestamp(frame.time), _frame_id(frame)
            boxes = Counter[int]()  # A visit that a person has joined may have several in one frame.
            for found in reader.detections(frame):
                boxes[visit_id := found.visit.id] += 1
                further = f"-{boxes[visit_id]}" * (boxes[visit_id] > 1)
                yield _naming(found.visit, names) | {
                    "observationID": f"{found.visit.uid}:{frame_id}{further}",
                    "observationLevel": "media",
                    "mediaID": medium,
                    "eventStart": time,
                    "eventEnd": time,
                    **dict(zip(("bboxX", "bboxY", "bboxWidth", "bboxHeight"), found.box, strict=True)),
                    "observationTags": f"frame:{frame.position}" if frame.kind == "video" else None,
                }


def _naming(visit: StoredVisit, names: ScientificNames) -> Row:
    name = names.of(visit)
    return {
        "when": (visit.trap, visit.night),
        "eventID": visit.uid,
        "observationType": "animal",
        "scientificName": name.name,
        "observationComments": name.remark,
        "count": 1,
        "classificationMethod": "human" if visit.by_person else "machine",
        "classifiedBy": visit.named_by,
        "classificationTimestamp": visit.named_at,
        # camtrapdp's write_dwc marks a record as verified only if a human classified it with a probability of 1.
        "classificationProbability": 1 if visit.by_person else rounded(visit.taxon_probability),
    }


def _descriptor(publication: Publication, traps: list[Deployment]) -> Row:
    coverage = _Coverage.of(publication.nights)
    trap = traps[0]  # The project's fields are the same in each.
    if not trap.data_license:
        logger.warning("GBIF takes no package without licences. Set data_license and media_license in --deployment.")
    holder = {"title": trap.holder, "role": "rightsHolder"}
    identity = "|".join([trap.project, *sorted(f"{one.id}|{one.latitude}|{one.longitude}" for one in traps)])
    contact = {"title": trap.contact, "role": "contact", "email": trap.email, "organization": trap.organization}
    coarsest = max(one.coarsen_degrees or 0 for one in traps)
    licenses = [{"name": trap.data_license, "scope": "data"}, {"name": trap.media_license, "scope": "media"}]
    return {
        "profile": f"{_STANDARD}/camtrap-dp-profile.json",
        "id": trap.package_id or str(uuid.uuid5(uuid.NAMESPACE_OID, identity)),
        # Not the clock's time, so that one database always gives the same package.
        "created": timestamp(coverage.end),
        "title": f"{trap.project}: {trap.location or trap.id}" if len(traps) == 1 else trap.project,
        "description": " ".join(
            ["Visits to a light trap. Names that a machine gave are not verified.", *publication.notes]
        ),
        "contributors": [{key: value for key, value in contact.items() if value}, holder],
        "sources": [{"title": "pstn", "version": version("pstn")}],
        **({"licenses": licenses} if trap.data_license else {}),
        "project": {
            "title": trap.project,
            "samplingDesign": trap.sampling_design,
            "captureMethod": ["timeLapse"],
            "individualAnimals": False,
            "observationLevel": ["event", "media"],
        },
        "spatial": _spatial(traps),
        "temporal": {"start": coverage.start.date().isoformat(), "end": coverage.end.date().isoformat()},
        **({"coordinatePrecision": coarsest} if coarsest else {}),
        "taxonomic": [
            {"scientificName": name.name, "taxonRank": name.rank} | ({"taxonID": name.url} if name.url else {})
            for name in publication.names.stated()
        ],
        "resources": [
            {
                "name": table,
                "path": f"{table}.csv",
                "profile": "tabular-data-resource",
                "format": "csv",
                "mediatype": "text/csv",
                "encoding": "utf-8",
                "schema": f"{_STANDARD}/{table}-table-schema.json",
            }
            for table in _COLUMNS
        ],
    }


def _spatial(traps: list[Deployment]) -> Row:
    points = [[trap.longitude, trap.latitude] for trap in traps]
    return (
        {"type": "MultiPoint", "coordinates": points}
        if len(points) > 1
        else {"type": "Point", "coordinates": points[0]}
    )
