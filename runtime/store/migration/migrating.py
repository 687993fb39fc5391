"""Converts an older format's rows into facts. Frames and visits keep their numbers, and reports their answers."""

from __future__ import annotations

import math
import sqlite3
from collections import defaultdict
from typing import Any, NamedTuple

import msgspec

from pstn.runtime.bundle.taxonomy import Lineage, format_1_taxonomy
from pstn.runtime.classification.naming import Prediction
from pstn.runtime.settings import TrapSettings
from pstn.runtime.sources import health
from pstn.runtime.store import rows
from pstn.runtime.store.connection import create_tables
from pstn.runtime.store.decisions import decode_candidates
from pstn.runtime.store.deriving.nights import derive_due
from pstn.runtime.store.frames import add_frame, folder_column, frame_key, key_of_frame, next_turn, place_frames
from pstn.runtime.store.integrity import check_structure, warnings_of_removed_rows
from pstn.runtime.store.migration import format_1_files, old_tables
from pstn.runtime.store.migration.format_4 import migrate_format_4
from pstn.runtime.store.migration.old_decisions import convert_decisions
from pstn.runtime.store.migration.old_looks import convert_looks
from pstn.runtime.store.migration.old_tables import OldRow, old_rows
from pstn.runtime.store.migration.old_visits import OldVisits, is_stored, name_in
from pstn.runtime.store.models import Model, RunSettings, add_model, add_settings
from pstn.runtime.store.traps import Position, add_origin, add_positions, nights_of

_BOX_FILL = 0.7
"""An insect's size as a share of its box's, for the formats that did not store it."""
# Where old identifications' sequences begin. Any new reading comes after them, and a whole visit's after its parts'.
_SEQUENCE_OF_A_WHOLE = -(2**60)
_SEQUENCE_OF_A_PART = -(2**61)
_SEQUENCES_PER_DECISION = 2**32
_LAST_ANGLE = "SELECT angle FROM was_trap_detections WHERE visit = ? ORDER BY frame DESC"
_FIRST_FRAME = "SELECT key, seconds FROM was_trap_frames WHERE trap = ? ORDER BY id"


class _NewSettings(NamedTuple):
    key: int
    timezone: str


def migrate(db: sqlite3.Connection, version: int, *, skip_damaged: bool = False) -> list[str]:
    """Migrate within the caller's transaction, and return what a report must warn of."""
    check_structure(db)
    if version == 4:
        return migrate_format_4(db, skip_damaged=skip_damaged)
    old_tables.set_aside(db, version)
    skipped = old_tables.check(db, version, skip_damaged=skip_damaged)
    create_tables(db)
    decisions = list(old_rows(db, "decisions", "1 ORDER BY id")) if version > 2 else []
    visits = OldVisits(db, decisions)
    models, settings = _convert_settings(db)
    _convert_frames(db, settings, visits)
    _convert_visits(db, models, visits)
    place_frames(db, "1")
    derive_due(db)
    convert_decisions(db, decisions, visits)
    convert_looks(db, version)
    _convert_positions(db)
    if version > 1:
        db.execute("INSERT INTO heartbeat SELECT id, json FROM was_heartbeat")
        for clock in old_rows(db, "progress", "part = 'clock'"):
            rows.put(db, "progress", **clock)
    old_tables.clear_away(db, version)
    return warnings_of_removed_rows(skipped)


def _convert_settings(db: sqlite3.Connection) -> tuple[dict[int, int], dict[int, _NewSettings]]:
    """Return the key of each model, and the key and the zone of each set of settings, by their old ids."""
    models = {row["id"]: _model(row) for row in old_rows(db, "models", "1 ORDER BY id")}
    keys = {number: add_model(db, model) for number, model in models.items()}
    settings = {}
    for row in old_rows(db, "settings", "1 ORDER BY id"):
        trap = TrapSettings(
            timezone=row["timezone"],
            region=(row["region_x"], row["region_y"], row["region_width"], row["region_height"]),
            min_size=row["min_size"],
            sheet_width_mm=row.get("sheet_width_mm"),
            time_from=row["time_from"],
            video_clock=row.get("video_clock", "auto"),
        )
        key = add_settings(db, RunSettings(model=models[row["model"]], trap=trap, detector=row.get("detector")))
        settings[row["id"]] = _NewSettings(key=key, timezone=row["timezone"])
    return keys, settings


def _model(row: OldRow) -> Model:
    """Convert a model. Its species list was not kept, so the classes that the list allowed stand for it."""
    classes = msgspec.json.decode(row["classes"], type=tuple[str, ...])
    taxonomy = msgspec.json.decode(row.get("taxonomy") or "[]", type=tuple[Lineage, ...])
    species = msgspec.json.decode(row["species"] or "null", type=tuple[str, ...] | None)
    return Model(
        digest=row["digest"],
        name=row["name"],
        classes=classes,
        species=species,
        taxonomy=taxonomy or format_1_taxonomy(classes),
        species_list="\n".join(species) if species else None,
    )


def _convert_traps(db: sqlite3.Connection) -> dict[int, int]:
    """Return each trap's origin, which is the same in an older copy, even if the trap was renamed since."""
    origins = {}
    for trap in old_rows(db, "traps"):
        db.execute("INSERT INTO traps VALUES (:id, :name, :is_named)", trap)
        first_uid = rows.value_of(db, "SELECT uid FROM was_trap_visits WHERE trap = ? ORDER BY id", trap["id"])
        if first_uid:
            key = rows.key_of(first_uid)
        else:
            first_frame = db.execute(_FIRST_FRAME, [trap["id"]]).fetchone() or ()
            key = rows.key_of((trap["name"], tuple(first_frame)))
        origins[trap["id"]] = add_origin(db, key, trap["name"], trap["id"])
    return origins


def _convert_positions(db: sqlite3.Connection) -> None:
    """Give each of a trap's nights the one position that an older format had for the trap."""
    for trap in old_rows(db, "traps"):
        if trap.get("latitude") is not None:
            nights = [night.date for night in nights_of(db, trap["id"])]
            add_positions(db, trap["id"], nights, Position(trap["latitude"], trap["longitude"]), corrects=False)


def _convert_frames(db: sqlite3.Connection, settings: dict[int, _NewSettings], visits: OldVisits) -> None:
    """Add each frame with its detections, under the id that it had."""
    origins = _convert_traps(db)
    uids = {visit.first: visit.uid for visit in visits.visits.values() if not visit.is_part}
    last_turn: dict[tuple[int, str], float] = defaultdict(float)
    for old in old_rows(db, "trap_frames", "1 ORDER BY id"):
        night = old["night"] or ""
        frame = old | _file_columns(old)
        frame["origin"] = origins[old["trap"]]
        frame["night"] = night
        frame["settings"] = settings[old["settings"]].key
        frame["timezone"] = settings[old["settings"]].timezone
        frame["faults"] = " ".join(flag for flag in old["health"].split() if not _follows_from_order(flag, frame))
        frame["turn"] = next_turn(old["kind"], old["seconds"], last_turn[old["trap"], night])
        last_turn[old["trap"], night] = frame["turn"]
        detections = list(old_rows(db, "trap_detections", "frame = ? ORDER BY number", old["id"]))
        for detection in detections:
            detection["is_counted"] = visits.counts(detection["visit"])
            detection["uid"] = uids.get((old["id"], detection["number"]))
            if detection.get("size") is None:
                area = detection["width"] * detection["height"] * old["height"] / old["width"]
                detection["size"] = _BOX_FILL * math.sqrt(area)
        _add_with_id(db, frame, detections, old["id"])


def _add_with_id(db: sqlite3.Connection, frame: OldRow, detections: list[OldRow], frame_id: int) -> None:
    """Add a frame under a given id. If an equal frame has its key already, it gets another key."""
    frame["key"] = frame_key(frame, detections)
    added_id = add_frame(db, frame, detections)
    while added_id is None:
        frame["key"] = rows.digest(frame["key"], size=len(frame["key"]))
        added_id = add_frame(db, frame, detections)
    if added_id != frame_id:
        db.execute("UPDATE frame_facts SET id = ? WHERE id = ?", (frame_id, added_id))


def _file_columns(frame: OldRow) -> dict[str, Any]:
    """Take apart a key, which was `digest~copy#position`, and in format 1 had no copy."""
    columns = {"file_key": frame["key"], "content": None, "copy": None, "fingerprint": frame.get("fingerprint")}
    if frame["key"]:
        file, _, _position = frame["key"].partition("#")
        content, _, copy = file.partition("~")
        columns |= {"content": content, "copy": int(copy or format_1_files.COPY)}
    if "folder" not in frame:
        columns["folder"] = folder_column(frame["kind"], frame["source"])
    return columns


def _follows_from_order(flag: str, frame: OldRow) -> bool:
    """Say whether deriving gives a health flag anew, from the frames before. Such a flag is no fact of the frame."""
    if flag == health.FROZEN:
        return frame["fingerprint"] is not None
    return flag == health.GAP or (flag == health.RESIZED and frame["kind"] != "camera")


def _convert_visits(db: sqlite3.Connection, models: dict[int, int], visits: OldVisits) -> None:
    """Keep each visit's number and crops, and each name that a model gave it as a reading of its best crop."""
    wholes_first = sorted(visits.visits, key=lambda number: visits.visits[number].is_part)
    for number in wholes_first:
        visit = visits.visits[number]
        if not is_stored(db, visit.best):
            continue
        db.execute("INSERT INTO visit_numbers (visit, frame, number) VALUES (?, ?, ?)", (number, *visit.first))
        readings = _readings_of(db, number, models, visits)
        if not readings:
            continue
        for reading in readings[:-1]:
            rows.add(db, "readings", **reading)
        _convert_crops(db, number, readings[-1])


def _readings_of(db: sqlite3.Connection, number: int, models: dict[int, int], visits: OldVisits) -> list[OldRow]:
    """Make a reading of a visit's best crop from each name that a model gave the visit, the latest last."""
    visit = visits.visits[number]
    best_frame, best_number = visit.best
    first_sequence = _SEQUENCE_OF_A_PART if visit.is_part else _SEQUENCE_OF_A_WHOLE
    angle = rows.value_of(db, _LAST_ANGLE, number) or 0.0
    readings = []
    for identification in visits.identifications(number):
        if identification["model"]:
            reading = {
                "frame": key_of_frame(db, best_frame),
                "number": best_number,
                "sequence": first_sequence + identification["id"],
                "model": models[identification["model"]],
                "angle": 0,
                "name": _as_json(identification, angle),
            }
            readings.append(reading)
    if readings and not visit.is_part:
        # The latest overrules what an earlier copy of this database said of the visits that this one was.
        readings[-1]["sequence"] += visits.last_moved.get(number, 0) * _SEQUENCES_PER_DECISION
    return readings


def _convert_crops(db: sqlite3.Connection, visit: int, latest: OldRow) -> None:
    """Add a visit's crops, each with a reading like `latest`. Only that of the best crop carries the name."""
    best = {"frame": latest["frame"], "number": latest["number"]}
    for crop in old_rows(db, "crops", "visit = ? AND frame IN (SELECT id FROM frame_facts) ORDER BY place", visit):
        detection = best
        if crop["place"] != 0:
            detection = {"frame": key_of_frame(db, crop["frame"]), "number": crop["number"]}
        crop_columns = crop | detection
        rows.add(db, "crops", **crop_columns)
        reading = latest | crop_columns
        reading["name"] = latest["name"] if detection == best else None
        rows.add(db, "readings", **reading)
    rows.add(db, "readings", **latest)  # This adds nothing, unless the best crop is lost.


def _as_json(identification: OldRow, angle: float) -> str:
    name = name_in(identification)
    prediction = Prediction(
        label=name.label,
        confidence=identification["confidence"],
        top=decode_candidates(identification["top"]),
        angle=angle,
        taxon=name.taxon,
        rank=name.rank,
        is_moth=name.is_moth,
    )
    return rows.as_json(prediction)
