"""Writes and reads a derived visit's row, its number and its uid."""

from __future__ import annotations

import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from pstn.runtime.classification.kept_crops import MOST_CROPS, KeptCrop
from pstn.runtime.store import rows
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.deriving.facts import Place, StandingMark
from pstn.runtime.store.deriving.loading import read_links, read_marks, read_pool
from pstn.runtime.store.deriving.mixtures import Namers
from pstn.runtime.store.deriving.naming import ModelName, name_by_people
from pstn.runtime.store.readings import read_crop
from pstn.runtime.store.traps import OF_NIGHT, Night

IS_UNREAD = "top = '[]' AND person IS NULL"
"""The condition on `night_visits` that neither a model nor a person has named one."""
_VISIT_IDS = uuid.UUID("5d0c1f0e-6f0b-4c55-9a51-7073746e0002")
_FIRST_SEEN = """SELECT origins.name, seconds, coalesce(file_key, nullif(fingerprint, 0), source),
x, y, d.width, d.height
FROM frame_facts AS f LEFT JOIN origins ON origins.key = origin JOIN detection_facts AS d ON d.frame = f.key
WHERE f.id = ? AND number = ?"""
_CROP_ANGLE = """SELECT coalesce((
    SELECT angle FROM readings WHERE frame = f.key AND number = crops.number ORDER BY sequence DESC, model DESC
), angle) FROM frame_facts AS f JOIN crops ON frame = f.key WHERE f.id = ? AND number = ?"""
decode_model_name = msgspec.msgpack.Decoder(ModelName).decode


def new_number(db: sqlite3.Connection, first: Place) -> int:
    number: int = rows.value_of(db, "SELECT coalesce(max(visit), 0) + 1 FROM visit_numbers")
    db.execute("INSERT INTO visit_numbers (visit, frame, number) VALUES (?, ?, ?)", (number, *first))
    return number


def uid_from(db: sqlite3.Connection, first: Place) -> str:
    """Make a visit's uid from where and when it was first seen, so that reading a card again gives the same."""
    trap, seconds, picture, *box = db.execute(_FIRST_SEEN, first).fetchone()
    sides = ",".join(f"{side:.2f}" for side in box)
    return str(uuid.uuid5(_VISIT_IDS, f"{trap}|{seconds} {picture} {first[1]}|{sides}"))


def write_visit(
    db: sqlite3.Connection, visit: int, uid: str, night: Night, by_model: ModelName, marks: Iterable[StandingMark]
) -> None:
    """Write a visit under the name that counts. With a person's name goes the crop that they were shown."""
    prediction = by_model.prediction
    name = Name(prediction.label, prediction.taxon, prediction.rank, prediction.is_moth)
    columns = {"confidence": prediction.confidence, "top": rows.as_json(prediction.top), "is_disputed": False}
    pictures = list(by_model.crops[:1])
    if by_person := name_by_people(marks):
        name = by_person.claim.name
        pictures.insert(0, by_person.mark.place)
        columns = {
            "confidence": by_person.claim.confidence,
            "top": rows.as_json(by_person.claim.top),
            "person": by_person.mark.person,
            "decision": by_person.mark.decision,
            "named_at": by_person.mark.time,
            "is_disputed": bool(by_person.rivals),
        }
    columns |= {"visit": visit, "uid": uid, "trap": night.trap, "night": night.date, "crop_angle": 0.0}
    columns |= msgspec.structs.asdict(name)
    columns |= {
        "model": by_model.model,
        "model_species": prediction.taxon if prediction.rank == "species" else None,
        "by_model": msgspec.msgpack.encode(by_model),
        "length_mm": by_model.length_mm,
    }
    for place in pictures:
        if (angle := rows.value_of(db, _CROP_ANGLE, *place)) is not None:
            columns |= {"crop_frame": place[0], "crop_number": place[1], "crop_angle": angle}
            break
    rows.put(db, "night_visits", **columns)
    note_changes(db, [visit])


def rename_visit(db: sqlite3.Connection, visit: int, by_model: ModelName | None = None) -> None:
    """Write a visit again in place, after a new naming or with what the model now says."""
    row = rows.one(db, "night_visits", "visit = ?", visit)
    by_model = by_model or decode_model_name(row["by_model"])
    write_visit(db, visit, row["uid"], Night(row["trap"], row["night"]), by_model, read_marks(db, visit))


def pool_again(db: sqlite3.Connection, visit: int) -> None:
    """Write a visit again in place, after new readings or crops."""
    row = rows.one(db, "night_visits", "visit = ?", visit)
    pool = read_pool(db, visit, row["model"])
    namers = Namers(db, Night(row["trap"], row["night"]))
    rename_visit(db, visit, pool.name(pool.prediction(namers, row["night"])))


def note_changes(db: sqlite3.Connection, visits: Iterable[int]) -> None:
    db.executemany("REPLACE INTO visit_changes (visit) VALUES (?)", [(visit,) for visit in visits])


def last_change(db: sqlite3.Connection) -> int:
    return int(rows.value_of(db, "SELECT coalesce(max(id), 0) FROM visit_changes"))


def model_name_of(db: sqlite3.Connection, visit: int) -> ModelName | None:
    """Return None if there is no such visit."""
    row = rows.first(db, "night_visits", "visit = ?", visit)
    return decode_model_name(row["by_model"]) if row else None


def read_model_names(db: sqlite3.Connection, night: Night, ids: Mapping[int, int]) -> dict[frozenset[Place], ModelName]:
    """Return what models say of a night's visits, by their detections. `ids` gives each frame another id."""
    places = defaultdict(list)
    for frame, number, _, visit, _ in read_links(db, night):
        places[visit].append((ids[frame], number))
    names = {}
    for row in rows.select(db, "night_visits", OF_NIGHT, *night):
        name = decode_model_name(row["by_model"])
        crops = tuple((ids[frame], number) for frame, number in name.crops)
        names[frozenset(places[row["visit"]])] = msgspec.structs.replace(name, crops=crops)
    return names


def visit_at(db: sqlite3.Connection, place: Place) -> int | None:
    visit: int | None = rows.value_of(db, "SELECT visit FROM links WHERE frame = ? AND number = ?", *place)
    return visit


def name_in(visit: rows.Row) -> Name:
    """Read a row of `night_visits`."""
    is_moth = None if visit["is_moth"] is None else bool(visit["is_moth"])
    return Name(visit["label"], visit["taxon"], visit["rank"], is_moth, bool(visit["is_insect"]))


def read_crops(db: sqlite3.Connection, visit: int) -> list[KeptCrop]:
    """Return a visit's chosen crops, the best first."""
    row = rows.first(db, "night_visits", "visit = ? AND crop_frame NOT NULL", visit)
    if row is None:
        return []
    places = dict.fromkeys([(row["crop_frame"], row["crop_number"]), *decode_model_name(row["by_model"]).crops])
    return [crop for place in list(places)[:MOST_CROPS] if (crop := read_crop(db, *place))]
