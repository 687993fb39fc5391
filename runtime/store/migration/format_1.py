"""Checks a database of format 1, and gives it the shape of format 2 in temporary tables."""

from __future__ import annotations

import logging
import os
import re
import sqlite3
from collections import Counter
from datetime import datetime
from pathlib import PurePath
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from pstn.runtime.classification.naming import Candidate
from pstn.runtime.sources import health
from pstn.runtime.store import rows
from pstn.runtime.store.frames import time_columns
from pstn.runtime.store.rows import DamagedError, DamagedRowsError
from pstn.runtime.store.traps import CAMERA_TRAP

logger = logging.getLogger(__name__)

TABLES = {"setup": 1, "frames": 14, "visits": 7, "detections": 8, "progress": 3}
"""Format 1's tables, with their numbers of columns."""
_IS_CORRECTED = """(label NOT NULL AND label != json_extract(top, '$[0].label')
OR abs(confidence - json_extract(top, '$[0].probability')) > 1e-6)"""
# A frame had one detection for each visit, which so numbers them.
_AS_FORMAT_2 = {
    "traps": "SELECT 1 AS id, :trap AS name, :timezone AS timezone, 0 AS is_named",
    "models": "SELECT 1 AS id, :model AS digest, :model_name AS name, :classes AS classes, :species AS species",
    "settings": """SELECT 1 AS id, 1 AS model, :timezone AS timezone, :x AS region_x, :y AS region_y,
        :width AS region_width, :height AS region_height, :min_size AS min_size, :time_from AS time_from""",
    "trap_frames": """SELECT id, key, kind, source, position, frame_rate, time, seconds, time_source, night, width,
        height, health, error, 1 AS trap, 1 AS settings FROM was_frames""",
    "trap_detections": "SELECT frame, visit AS number, visit, x, y, width, height, score, angle FROM was_detections",
    "trap_visits": "SELECT id, NULL AS uid, 1 AS trap, NULL AS joined_to FROM was_visits",
    "crops": """SELECT id AS visit, 0 AS place, crop_frame AS frame, id AS number, x'' AS picture, crop_angle AS angle,
        json_extract(top, '$[0].label') AS label, 1.0 AS worth, 0.0 AS sharpness, crop AS jpeg FROM was_visits""",
    "identifications": f"""
        SELECT 2 * id AS id, id AS visit, iif({_IS_CORRECTED}, json_extract(top, '$[0].label'), label) AS label,
               iif({_IS_CORRECTED}, json_extract(top, '$[0].probability'), confidence) AS confidence, top, 1 AS model,
               NULL AS person FROM was_visits
        UNION ALL SELECT 2 * id + 1, id, label, confidence, top, NULL, 'SQL' FROM was_visits WHERE {_IS_CORRECTED}""",
}
_LOST_VISITS = "SELECT DISTINCT visit FROM was_detections WHERE visit NOT IN (SELECT id FROM was_visits)"
_NUMBER = r"\d[\d.e-]*"
_FLAGS = re.compile(
    rf"--region (?P<x>{_NUMBER}),(?P<y>{_NUMBER}),(?P<width>{_NUMBER}),(?P<height>{_NUMBER}) "
    rf"--min-size (?P<min_size>{_NUMBER}) --time-from (?P<time_from>\w+)"
)
_Fraction = Annotated[float, Meta(ge=-0.001, le=1.001)]
_Degrees = Annotated[float, Meta(ge=-360, le=360)]


# Format 1 has no checksums. What can be checked is that each row is of its type, and agrees with itself.
class _Setup(msgspec.Struct):
    model: str
    model_name: str
    classes: tuple[str, ...]
    species: tuple[str, ...] | None
    timezone: str
    flags: str


class _Frame(msgspec.Struct):
    id: int
    key: str | None
    kind: Literal["image", "video", "camera"]
    source: str
    position: int
    frame_rate: float | None
    time: str | None
    seconds: float | None
    time_source: Literal["exif", "filename", "video", "clock"] | None
    night: str | None
    width: int | None
    height: int | None
    health: str
    error: str | None

    def __post_init__(self) -> None:
        expected = time_columns(datetime.fromisoformat(self.time)) if self.time else {}
        if self.seconds != expected.get("seconds") or self.night != expected.get("night"):
            raise ValueError("its times disagree")
        known_flags = {health.FROZEN, health.GAP, *health.BLINDING}
        if not known_flags.issuperset(self.health.split()) or "\N{REPLACEMENT CHARACTER}" in self.source:
            raise ValueError("its text is garbled")


class _Visit(msgspec.Struct):
    id: int
    label: str | None
    confidence: _Fraction
    top: str
    crop_frame: int
    crop_angle: _Degrees
    crop: bytes


class _Detection(msgspec.Struct):
    frame: int
    visit: int
    x: _Fraction
    y: _Fraction
    width: _Fraction
    height: _Fraction
    score: _Fraction
    angle: _Degrees


def reshape(db: sqlite3.Connection, *, skip_damaged: bool) -> Counter[str]:
    """Check format 1's rows, and make format 2's tables of them. Return how many damaged rows were left out."""
    stored_setup = rows.value_of(db, "SELECT max(json) FROM was_setup")
    setup = msgspec.json.decode(str(stored_setup), type=_Setup)
    flags = _parse_flags(setup.flags)
    skipped = _check_rows(db, setup, skip_damaged=skip_damaged)
    parameters = msgspec.structs.asdict(setup) | flags
    parameters["classes"] = rows.as_json(setup.classes)
    parameters["species"] = rows.as_json(setup.species) if setup.species else None
    parameters["trap"] = _trap_name(db)
    for table, query in _AS_FORMAT_2.items():
        db.execute(f"CREATE TEMP TABLE was_{table} AS {query}", parameters)
    if corrected := rows.value_of(db, "SELECT count(person) FROM was_identifications"):
        logger.warning("%d visits have a name that the model did not give. Taking them as a person's.", corrected)
    lost = rows.column_of(db, _LOST_VISITS)
    if lost and not skipped:
        logger.warning("%d visits have detections, and were deleted or lost, such as %d.", len(lost), lost[0])
    return skipped


def _parse_flags(text: str) -> dict[str, object]:
    """Read the region, the least size and the source of times, which format 1 kept as a command line."""
    match = _FLAGS.fullmatch(text)
    if not match:
        raise DamagedError("its settings are unreadable")
    flags: dict[str, object] = {"time_from": match["time_from"]}
    for name in ("x", "y", "width", "height", "min_size"):
        flags[name] = msgspec.convert(match[name], float, strict=False)
    return flags


def _check_rows(db: sqlite3.Connection, setup: _Setup, *, skip_damaged: bool) -> Counter[str]:
    skipped: Counter[str] = Counter()
    kinds: dict[str, type[msgspec.Struct]] = {"frames": _Frame, "detections": _Detection, "visits": _Visit}
    for table, kind in kinds.items():
        key = ("frame", "visit") if table == "detections" else ("id",)
        unsound = []
        for row in db.execute(f"SELECT {', '.join(kind.__struct_fields__)} FROM was_{table}"):
            try:
                checked = msgspec.convert(dict(row), kind)
                if isinstance(checked, _Visit):
                    _check_candidates(checked, setup)
            except (msgspec.DecodeError, ValueError) as error:
                if not skip_damaged:
                    which = f"{key[0]} {row[key[0]]}"
                    raise DamagedRowsError(f"the row of {table} with {which} is unsound ({error})") from None
                unsound.append([row[name] for name in key])
        if unsound:
            rows.delete_by_key(db, f"was_{table}", key, unsound)
            skipped[table] = len(unsound)
    return skipped


def _check_candidates(visit: _Visit, setup: _Setup) -> None:
    top = msgspec.json.decode(visit.top, type=Annotated[tuple[Candidate, ...], Meta(min_length=1)])
    if not {candidate.label for candidate in top}.issubset(setup.classes):
        raise ValueError("a candidate is no class of the model")


def _trap_name(db: sqlite3.Connection) -> str:
    """Name format 1's only trap after the folder that holds all its files."""
    sources = db.execute("SELECT min(source), max(source) FROM was_frames WHERE kind != 'camera'").fetchone()
    folders = [list(PurePath(str(source)).parts[:-1]) for source in sources if source]
    if not folders:
        return CAMERA_TRAP
    shared = os.path.commonprefix(folders)  # noqa: RUF071 - of lists
    return shared[-1] if shared and shared[-1].strip("./") else "trap"
