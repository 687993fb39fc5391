"""Writes and reads a derived visit's row, its number and its uid."""

from __future__ import annotations

import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from pstn.runtime.classification.kept_crops import MOST_CROPS, KeptCrop
from pstn.runtime.classification.naming import Prediction
from pstn.runtime.store import rows
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.deriving.facts import DetectionId, StandingMark
from pstn.runtime.store.deriving.loading import read_links, read_marks, read_reading_pool
from pstn.runtime.store.deriving.mixtures import NamersByNight
from pstn.runtime.store.deriving.naming import ModelName, PersonName, name_by_people
from pstn.runtime.store.frames import box_of
from pstn.runtime.store.readings import read_crop
from pstn.runtime.store.traps import OF_NIGHT, Night

IS_UNREAD = "top = '[]' AND person IS NULL"
"""The condition on `night_visits` that neither a model nor a person has named one."""
_UID_NAMESPACE = uuid.UUID("5d0c1f0e-6f0b-4c55-9a51-7073746e0002")
_FIRST_SEEN = """SELECT origins.name AS trap, seconds, coalesce(file_key, nullif(fingerprint, 0), source) AS picture,
x, y, d.width, d.height
FROM frame_facts AS f LEFT JOIN origins ON origins.key = origin JOIN detection_facts AS d ON d.frame = f.key
WHERE f.id = ? AND number = ?"""
_CROP_ANGLE = """SELECT coalesce((
    SELECT angle FROM readings WHERE frame = f.key AND number = crops.number ORDER BY sequence DESC, model DESC
), angle) FROM frame_facts AS f JOIN crops ON frame = f.key WHERE f.id = ? AND number = ?"""
decode_model_name = msgspec.msgpack.Decoder(ModelName).decode


def new_visit_number(db: sqlite3.Connection, first: DetectionId) -> int:
    """Give the next free number to the visit that begins with this detection."""
    number: int = rows.value_of(db, "SELECT coalesce(max(visit), 0) + 1 FROM visit_numbers")
    db.execute("INSERT INTO visit_numbers (visit, frame, number) VALUES (?, ?, ?)", (number, *first))
    return number


def visit_uid_from(db: sqlite3.Connection, first: DetectionId) -> str:
    """Make a visit's uid from where and when it was first seen, so that reading a card again gives the same."""
    _, number = first
    seen = db.execute(_FIRST_SEEN, first).fetchone()
    box = ",".join(f"{side:.2f}" for side in box_of(seen))
    return str(uuid.uuid5(_UID_NAMESPACE, f"{seen['trap']}|{seen['seconds']} {seen['picture']} {number}|{box}"))


def begin_visit(db: sqlite3.Connection, night: Night, first: DetectionId, model: int) -> int:
    """Write a visit that has no name yet, and return its number."""
    visit = new_visit_number(db, first)
    write_visit(db, visit, visit_uid_from(db, first), night, ModelName(model), marks=[])
    return visit


def write_visit(
    db: sqlite3.Connection, visit: int, uid: str, night: Night, by_model: ModelName, marks: Iterable[StandingMark]
) -> None:
    """Write a visit under the name that counts. With a person's name goes the crop that they were shown."""
    prediction = by_model.prediction
    shown = list(by_model.crops[:1])
    if by_person := name_by_people(marks):
        name_columns = _columns_of_persons_name(by_person)
        shown.insert(0, by_person.mark.detection)
    else:
        name_columns = _columns_of_models_name(prediction)
    rows.put(
        db,
        "night_visits",
        visit=visit,
        uid=uid,
        trap=night.trap,
        night=night.date,
        model=by_model.model,
        model_species=prediction.taxon if prediction.rank == "species" else None,
        by_model=msgspec.msgpack.encode(by_model),
        length_mm=by_model.length_mm,
        **name_columns,
        **_columns_of_first_crop(db, shown),
    )
    note_changes(db, [visit])


def _columns_of_models_name(prediction: Prediction) -> dict[str, Any]:
    return {
        **msgspec.structs.asdict(Name.of_prediction(prediction)),
        "confidence": prediction.confidence,
        "top": rows.as_json(prediction.top),
        "is_disputed": False,
    }


def _columns_of_persons_name(by_person: PersonName) -> dict[str, Any]:
    return {
        **msgspec.structs.asdict(by_person.claim.name),
        "confidence": by_person.claim.confidence,
        "top": rows.as_json(by_person.claim.top),
        "person": by_person.mark.person,
        "decision": by_person.mark.decision,
        "named_at": by_person.mark.time,
        "is_disputed": bool(by_person.rivals),
    }


def _columns_of_first_crop(db: sqlite3.Connection, detections: Iterable[DetectionId]) -> dict[str, Any]:
    """Point a visit at the first of these detections that has a crop."""
    for frame, number in detections:
        angle = rows.value_of(db, _CROP_ANGLE, frame, number)
        if angle is not None:
            return {"crop_frame": frame, "crop_number": number, "crop_angle": angle}
    return {"crop_angle": 0.0}


def add_visit_marks(db: sqlite3.Connection, visit: int, marks: Iterable[StandingMark]) -> None:
    """Record that these marks are now on a visit."""
    statement = "REPLACE INTO visit_marks (decision, place, visit) VALUES (?, ?, ?)"
    db.executemany(statement, [(mark.decision, mark.index, visit) for mark in marks])


def rename_visit(db: sqlite3.Connection, visit: int, by_model: ModelName | None = None) -> None:
    """Write a visit again in place, after a new naming or with what the model now says."""
    row = rows.one(db, "night_visits", "visit = ?", visit)
    by_model = by_model or decode_model_name(row["by_model"])
    write_visit(db, visit, row["uid"], Night(row["trap"], row["night"]), by_model, read_marks(db, visit))


def pool_again(db: sqlite3.Connection, visit: int, namers: NamersByNight) -> None:
    """Write a visit again in place, after new readings or crops."""
    row = rows.one(db, "night_visits", "visit = ?", visit)
    night = Night(row["trap"], row["night"])
    pool = read_reading_pool(db, visit, row["model"])
    prediction = pool.prediction(namers[night], night.date)
    rename_visit(db, visit, pool.name(prediction))


def note_changes(db: sqlite3.Connection, visits: Iterable[int]) -> None:
    """Record that these visits have changed or are gone, for whoever holds visits in memory."""
    db.executemany("REPLACE INTO visit_changes (visit) VALUES (?)", [(visit,) for visit in visits])


def last_change_id(db: sqlite3.Connection) -> int:
    """Return a number that grows whenever any visit changes."""
    return int(rows.value_of(db, "SELECT coalesce(max(id), 0) FROM visit_changes"))


def model_name_of(db: sqlite3.Connection, visit: int) -> ModelName | None:
    """Return what the latest model says of a visit, or None if there is no such visit."""
    row = rows.first(db, "night_visits", "visit = ?", visit)
    return decode_model_name(row["by_model"]) if row else None


def read_model_names(
    db: sqlite3.Connection, night: Night, ids: Mapping[int, int]
) -> dict[frozenset[DetectionId], ModelName]:
    """Return what models say of a night's visits, by their detections. `ids` gives each frame another id."""
    detections = defaultdict(list)
    for frame, number, _track, visit, _is_twin in read_links(db, night):
        detections[visit].append((ids[frame], number))
    names = {}
    for row in rows.select(db, "night_visits", OF_NIGHT, *night):
        name = decode_model_name(row["by_model"])
        crops = tuple((ids[frame], number) for frame, number in name.crops)
        names[frozenset(detections[row["visit"]])] = msgspec.structs.replace(name, crops=crops)
    return names


def visit_at(db: sqlite3.Connection, detection: DetectionId) -> int | None:
    """Return the visit that a detection is now in, if any."""
    visit: int | None = rows.value_of(db, "SELECT visit FROM links WHERE frame = ? AND number = ?", *detection)
    return visit


def name_in(visit: rows.Row) -> Name:
    """Return the name that a row of `night_visits` has."""
    return Name(
        label=visit["label"],
        taxon=visit["taxon"],
        rank=visit["rank"],
        is_moth=rows.optional_bool(visit["is_moth"]),
        is_insect=bool(visit["is_insect"]),
    )


def read_crops(db: sqlite3.Connection, visit: int) -> list[KeptCrop]:
    """Return a visit's chosen crops, the best first."""
    row = rows.first(db, "night_visits", "visit = ? AND crop_frame NOT NULL", visit)
    if row is None:
        return []
    shown = (row["crop_frame"], row["crop_number"])
    others = [detection for detection in decode_model_name(row["by_model"]).crops if detection != shown]
    crops = []
    for frame, number in [shown, *others][:MOST_CROPS]:
        if crop := read_crop(db, frame, number):
            crops.append(crop)
    return crops
