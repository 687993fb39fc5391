"""Camtrap DP 1.0.2: https://camtrap-dp.tdwg.org"""

from __future__ import annotations

import json
import logging
import mimetypes
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from os.path import commonprefix
from pathlib import Path, PurePosixPath

import msgspec

from pstn.runtime.errors import PstnError
from pstn.runtime.output.records import csv_text
from pstn.runtime.reports.deployment import Deployment
from pstn.runtime.reports.reading import StoredFrame, Survey, Visit, species_name, timestamp

logger = logging.getLogger(__name__)

Row = dict[str, object]

_STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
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
    start: datetime
    end: datetime
    shared_folders: int
    """How many leading folders all files have in common."""


def write_package(survey: Survey, folder: Path) -> None:
    trap = survey.deployment
    if trap is None:
        raise PstnError("Camtrap DP needs to know where the trap stood. Pass --deployment.")
    coverage = _coverage(survey)
    tables = {
        "deployments": [_deployment(trap, coverage)],
        "media": (_medium(frames, coverage) for frames in _media(survey)),
        "observations": _observations(survey),
    }
    for name, rows in tables.items():
        _write_table(folder / f"{name}.csv", _COLUMNS[name].split(), rows, trap)
    descriptor = json.dumps(_descriptor(survey, trap, coverage), indent=2, ensure_ascii=False)
    (folder / _DESCRIPTOR).write_text(descriptor + "\n", encoding="utf-8")


def is_ours(folder: Path) -> bool:
    try:
        return bool(msgspec.json.decode((folder / _DESCRIPTOR).read_bytes())["sources"][0]["title"] == "pstn")
    except (FileNotFoundError, msgspec.DecodeError, LookupError, TypeError):
        return False


def _write_table(path: Path, columns: list[str], rows: Iterable[Row], trap: Deployment) -> None:
    blank: Row = dict.fromkeys(columns) | {"deploymentID": trap.id}
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_text([columns]))
        file.writelines(csv_text([(blank | row).values()]) for row in rows)


def _coverage(survey: Survey) -> _Coverage:
    start = end = None
    shared: Sequence[str] | None = None
    untimed = 0
    for frame in survey.frames_by_time():
        if frame.error:
            continue
        if not frame.time:
            untimed += 1
            continue
        start, end = start or frame.time, frame.time
        folders = _parts(frame)[:-1]
        shared = folders if shared is None else commonprefix([list(shared), folders])  # noqa: RUF071 - of lists
    remedy = "Put the time in each file's name, as in 20240831-231500.jpg, and run pstn-infer with a new --db."
    if not start or not end:
        if untimed:
            raise PstnError(f"Camtrap DP needs times, and no frame has one. {remedy}")
        raise PstnError("The database has no readable frame, and Camtrap DP needs one. Run pstn-infer --db first.")
    if untimed:
        logger.warning("Left out %d frames that have no time, and their visits. %s", untimed, remedy)
    return _Coverage(start, end, len(shared or ()))


def _parts(frame: StoredFrame) -> list[str]:
    return [part for part in re.split(r"[/\\]", frame.file) if part not in ("", ".", "..")]


def _media(survey: Survey) -> Iterator[list[StoredFrame]]:
    for frames in survey.files():
        if usable := [frame for frame in frames if frame.time and not frame.error]:
            yield usable


def _deployment(trap: Deployment, coverage: _Coverage) -> Row:
    return {
        "locationName": trap.location,
        "latitude": trap.latitude,
        "longitude": trap.longitude,
        "coordinateUncertainty": trap.coordinate_uncertainty,
        "deploymentStart": timestamp(coverage.start),
        "deploymentEnd": timestamp(coverage.end),
        "cameraModel": trap.camera_model,
        "baitUse": "true",
        "habitat": trap.habitat,
        "deploymentTags": "bait:light",
        "deploymentComments": trap.comments,
    }


def _medium(frames: list[StoredFrame], coverage: _Coverage) -> Row:
    first = frames[0]
    path = PurePosixPath("media", *_parts(first)[coverage.shared_folders :])
    family = "video" if first.kind == "video" else "image"
    media_type = _MEDIA_TYPES.get(path.suffix.lower(), "")
    notes = sorted({fault for frame in frames for fault in frame.faults})
    notes += ["follows a gap"] * first.follows_gap + ["live frame, not kept"] * (first.kind == "camera")
    return {
        "mediaID": _media_id(first),
        "captureMethod": "timeLapse",
        "timestamp": timestamp(first.time),
        # The schema allows no line break, and no two dots in a row even within a name.
        "filePath": re.sub(r"(?<=\.)\.|[\r\n]", lambda match: f"%{ord(match[0]):02X}", str(path)),
        "filePublic": "false",
        "fileName": path.name,
        "fileMediatype": media_type if media_type.startswith(family) else f"{family}/{path.suffix[1:].lower()}",
        "mediaComments": "; ".join(notes),
    }


def _media_id(first: StoredFrame) -> str:
    return f"media-{first.id}"


def _observations(survey: Survey) -> Iterator[Row]:
    for visit in survey.visits.values():
        if visit.first:
            yield _naming(survey, visit) | {
                "observationID": f"visit-{visit.id}",
                "observationLevel": "event",
                "eventStart": timestamp(visit.first),
                "eventEnd": timestamp(visit.last),
            }
    for frames in _media(survey):
        for frame in frames:
            time = timestamp(frame.time)
            for found in survey.detections(frame):
                yield _naming(survey, found.visit) | {
                    "observationID": f"visit-{found.visit.id}-frame-{frame.id}",
                    "observationLevel": "media",
                    "mediaID": _media_id(frames[0]),
                    "eventStart": time,
                    "eventEnd": time,
                    **dict(zip(("bboxX", "bboxY", "bboxWidth", "bboxHeight"), found.box, strict=True)),
                    "observationTags": f"frame:{frame.position}" if frame.kind == "video" else None,
                }


def _naming(survey: Survey, visit: Visit) -> Row:
    return {
        "eventID": f"visit-{visit.id}",
        "observationType": "animal" if visit.label else "unknown",
        "scientificName": visit.label and species_name(visit.label),
        "count": 1,
        "classificationMethod": "machine",
        "classifiedBy": survey.setup.model_name,
        "classificationProbability": round(visit.confidence, 4) if visit.label else None,
    }


def _descriptor(survey: Survey, trap: Deployment, coverage: _Coverage) -> Row:
    contact = {"title": trap.contact, "role": "contact", "email": trap.email, "organization": trap.organization}
    names = {species_name(visit.label) for visit in survey.visits.values() if visit.label and visit.first}
    licenses = [{"name": trap.data_license, "scope": "data"}, {"name": trap.media_license, "scope": "media"}]
    return {
        "profile": f"{_STANDARD}/camtrap-dp-profile.json",
        # Not the clock's time, so that one database always gives the same package.
        "created": timestamp(coverage.end),
        "title": f"{trap.project}: {trap.location or trap.id}",
        "description": "Visits to a light trap. The names are a model's, and have not been verified.",
        "contributors": [{key: value for key, value in contact.items() if value}],
        "sources": [{"title": "pstn", "version": version("pstn")}],
        **({"licenses": licenses} if trap.data_license else {}),
        "project": {
            "title": trap.project,
            "samplingDesign": trap.sampling_design,
            "captureMethod": ["timeLapse"],
            "individualAnimals": False,
            "observationLevel": ["event", "media"],
        },
        "spatial": {"type": "Point", "coordinates": [trap.longitude, trap.latitude]},
        "temporal": {"start": coverage.start.date().isoformat(), "end": coverage.end.date().isoformat()},
        "taxonomic": [{"scientificName": name} for name in sorted(names)],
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
