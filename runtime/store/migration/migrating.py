"""Converts an older format's rows into facts. Frames and visits keep their numbers, and reports their answers."""

from __future__ import annotations

import math
import os
import sqlite3
from collections import defaultdict
from pathlib import PurePath
from typing import Any

import msgspec

from pstn.runtime.bundle.taxonomy import Lineage, format_1_taxonomy
from pstn.runtime.classification.naming import Candidate, Prediction
from pstn.runtime.settings import TrapSettings
from pstn.runtime.sources import health
from pstn.runtime.store import rows
from pstn.runtime.store.connection import create_tables
from pstn.runtime.store.deriving.nights import derive_due
from pstn.runtime.store.frames import add_frame, frame_key, key_of_frame, place_frames
from pstn.runtime.store.integrity import check_structure, left_out
from pstn.runtime.store.migration import format_1_files, old_tables
from pstn.runtime.store.migration.format_4 import migrate_format_4
from pstn.runtime.store.migration.old_decisions import convert_decisions
from pstn.runtime.store.migration.old_looks import convert_looks
from pstn.runtime.store.migration.old_tables import OldRow, old_rows
from pstn.runtime.store.migration.old_visits import OldVisits, name_in
from pstn.runtime.store.models import Model, RunSettings, add_model, add_settings
from pstn.runtime.store.traps import Position, add_positions, nights_of

_BOX_FILL = 0.7
_SEQUENCE_OF_A_WHOLE, _SEQUENCE_OF_A_PART = -(2**60), -(2**61)
"""Where old identifications' sequences begin. Any new reading comes after them."""
_SEQUENCES_PER_DECISION = 2**32
_LAST_ANGLE = "SELECT angle FROM was_trap_detections WHERE visit = ? ORDER BY frame DESC"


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
    for trap in old_rows(db, "traps"):
        if trap.get("latitude") is not None:
            nights = [night.date for night in nights_of(db, trap["id"])]
            add_positions(db, trap["id"], nights, Position(trap["latitude"], trap["longitude"]), corrects=False)
    if version > 1:
        db.execute("INSERT INTO heartbeat SELECT id, json FROM was_heartbeat")
        for clock in old_rows(db, "progress", "part = 'clock'"):
            rows.put(db, "progress", **clock)
    old_tables.clear_away(db, version)
    return left_out(skipped)


def _convert_settings(db: sqlite3.Connection) -> tuple[dict[int, int], dict[int, tuple[int, str]]]:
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
        key = add_settings(db, RunSettings(models[row["model"]], trap, row.get("detector")))
        settings[row["id"]] = (key, row["timezone"])
    return keys, settings


def _model(row: OldRow) -> Model:
    """Its species list was not kept, so the classes that it allowed stand for it."""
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
    """Return each trap's origin. It is the same in an older copy, even if the trap was renamed since."""
    origins = {}
    for trap in old_rows(db, "traps"):
        db.execute("INSERT INTO traps VALUES (:id, :name, :is_named)", trap)
        uid = rows.value_of(db, "SELECT uid FROM was_trap_visits WHERE trap = ? ORDER BY id", trap["id"])
        frame = db.execute(
            "SELECT key, seconds FROM was_trap_frames WHERE trap = ? ORDER BY id", [trap["id"]]
        ).fetchone()
        origin = rows.key_of(uid or (trap["name"], tuple(frame or ())))
        while rows.add(db, "origins", key=origin, name=trap["name"], trap=trap["id"]) is None:
            origin = rows.key_of(origin)
        origins[trap["id"]] = origin
    return origins


def _convert_frames(db: sqlite3.Connection, settings: dict[int, tuple[int, str]], visits: OldVisits) -> None:
    origins = _convert_traps(db)
    uids = {visit.first: visit.uid for visit in visits.visits.values() if not visit.is_part}
    last_turn: dict[tuple[int, str], float] = defaultdict(float)
    for old in old_rows(db, "trap_frames", "1 ORDER BY id"):
        frame: OldRow = old | _file_columns(old) | {"origin": origins[old["trap"]], "night": old["night"] or ""}
        frame["settings"], frame["timezone"] = settings[old["settings"]]
        frame["faults"] = " ".join(flag for flag in old["health"].split() if not _follows_from_order(flag, frame))
        frame["turn"] = _turn_of(frame, last_turn[old["trap"], frame["night"]])
        last_turn[old["trap"], frame["night"]] = frame["turn"]
        detections = list(old_rows(db, "trap_detections", "frame = ? ORDER BY number", old["id"]))
        for detection in detections:
            detection["is_counted"] = visits.counts(detection["visit"])
            detection["uid"] = uids.get((old["id"], detection["number"]))
            if detection.get("size") is None:
                area = detection["width"] * detection["height"] * old["height"] / old["width"]
                detection["size"] = _BOX_FILL * math.sqrt(area)
        frame["key"] = frame_key(frame, detections)
        while (added := add_frame(db, frame, detections)) is None:
            frame["key"] = rows.digest(frame["key"], size=len(frame["key"]))
        if added != old["id"]:
            db.execute("UPDATE frame_facts SET id = ? WHERE id = ?", (old["id"], added))


def _file_columns(frame: OldRow) -> dict[str, Any]:
    """Take apart a key, which was `digest~copy#position`, and in format 1 had no copy."""
    columns = {"file_key": frame["key"], "content": None, "copy": None, "fingerprint": frame.get("fingerprint")}
    if frame["key"]:
        content, _, copy = frame["key"].partition("#")[0].partition("~")
        columns |= {"content": content, "copy": int(copy or format_1_files.COPY)}
    if "folder" not in frame:
        is_live = frame["kind"] == "camera"
        columns["folder"] = frame["source"] if is_live else os.path.abspath(PurePath(frame["source"]).parent)  # noqa: PTH100
    return columns


def _follows_from_order(flag: str, frame: OldRow) -> bool:
    if flag == health.FROZEN:
        return frame["fingerprint"] is not None
    return flag == health.GAP or (flag == health.RESIZED and frame["kind"] != "camera")


def _turn_of(frame: OldRow, last: float) -> float:
    if frame["seconds"] is None:
        return last + 1
    went_back = frame["kind"] == "camera" and frame["seconds"] <= last
    return last + 1e-3 if went_back else float(frame["seconds"])


def _convert_visits(db: sqlite3.Connection, models: dict[int, int], visits: OldVisits) -> None:
    """Keep each visit's number and crops, and each name that a model gave it as a reading of its best crop."""
    for number, visit in sorted(visits.visits.items(), key=lambda pair: pair[1].is_part):
        if rows.value_of(db, "SELECT 1 FROM frame_facts WHERE id = ?", visit.best[0]) is None:
            continue
        db.execute("INSERT INTO visit_numbers (visit, frame, number) VALUES (?, ?, ?)", (number, *visit.first))
        offset = _SEQUENCE_OF_A_PART if visit.is_part else _SEQUENCE_OF_A_WHOLE
        best = {"frame": key_of_frame(db, visit.best[0]), "number": visit.best[1]}
        angle = rows.value_of(db, _LAST_ANGLE, number) or 0.0
        readings: list[OldRow] = [
            best
            | {"sequence": offset + row["id"], "model": models[row["model"]], "angle": 0, "name": _as_json(row, angle)}
            for row in visits.identifications(number)
            if row["model"]
        ]
        if not readings:
            continue
        *earlier, latest = readings
        if not visit.is_part:  # It overrules what an earlier copy of this database said of the visits that it was.
            latest["sequence"] += visits.last_moved.get(number, 0) * _SEQUENCES_PER_DECISION
        for reading in earlier:
            rows.add(db, "readings", **reading)
        for crop in old_rows(db, "crops", "visit = ? AND frame IN (SELECT id FROM frame_facts) ORDER BY place", number):
            own = best if crop["place"] == 0 else {"frame": key_of_frame(db, crop["frame"]), "number": crop["number"]}
            rows.add(db, "crops", **crop | own)
            rows.add(db, "readings", **latest | crop | own | {"name": latest["name"] if own == best else None})
        rows.add(db, "readings", **latest)  # If its crop is lost.


def _as_json(identification: OldRow, angle: float) -> str:
    name = name_in(identification)
    prediction = Prediction(
        label=name.label,
        confidence=identification["confidence"],
        top=msgspec.json.decode(identification["top"], type=tuple[Candidate, ...]),
        angle=angle,
        taxon=name.taxon,
        rank=name.rank,
        is_moth=name.is_moth,
    )
    return rows.as_json(prediction)
