"""Adding visits, their crops and their identifications."""

from __future__ import annotations

import sqlite3
from dataclasses import asdict, fields
from datetime import datetime, timezone

import msgspec

from pstn.runtime.bundle.taxonomy import Lineage, Rank
from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.classification.naming import Candidate, Prediction
from pstn.runtime.detection.base import Box
from pstn.runtime.store import rows
from pstn.runtime.store.schema import COUNTING_IDENTIFICATION, LATEST_OF_A_MODEL
from pstn.runtime.store.setup import visit_uid

LENGTH = "(SELECT round(avg(length_mm), 1) FROM crops WHERE visit = {visit})"


def add_visit(db: sqlite3.Connection, visit: int, frame: rows.Row, number: int, box: Box) -> None:
    """Add a visit whose first detection is that number in that row of `trap_frames`."""
    [trap] = db.execute("SELECT name FROM traps WHERE id = ?", [frame["trap"]]).fetchone()
    moment = f"{frame['seconds']} {frame['key'] or frame.get('fingerprint') or frame['source']} {number}"
    # Late frames can part a visit from its first detection, which then begins another.
    while db.execute("SELECT 1 FROM trap_visits WHERE uid = ?", [uid := visit_uid(trap, moment, box)]).fetchone():
        moment += " again"
    rows.insert(db, "trap_visits", {"id": visit, "uid": uid, "trap": frame["trap"]})


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def counting_identification(db: sqlite3.Connection, visit: int) -> rows.Row | None:
    return next(rows.select(db, "identifications", "id = " + COUNTING_IDENTIFICATION.format(visit="?"), visit), None)


def followed(db: sqlite3.Connection, visit: int, *, past_splits: bool = False) -> int:
    """Return the visit that this one has become a part of, or with `past_splits` the one that it goes on as."""
    query, seen = "SELECT joined_to, continued_as FROM trap_visits WHERE id = ?", set[int]()
    standing = visit
    # A part that was split off and joined again leads back to where it began.
    while visit and visit not in seen:
        seen.add(visit)
        joined_to, continued_as = db.execute(query, [visit]).fetchone() or (None, None)
        standing = standing if joined_to else visit
        visit = joined_to or (continued_as if past_splits else None) or 0
    return standing


def identify(db: sqlite3.Connection, visit: int, name: Prediction, model: int) -> None:
    row: rows.Row = {"visit": visit, "label": name.label, "taxon": name.taxon, "rank": name.rank}
    row |= {"is_moth": name.is_moth, "confidence": name.confidence, "model": model}
    rows.append(db, "identifications", row | {"top": msgspec.json.encode(name.top).decode(), "time": now()})


def copy_identification(db: sqlite3.Connection, named: rows.Row, visit: int, **changes: object) -> None:
    copy = {name: value for name, value in named.items() if name not in ("id", "checksum")}
    rows.append(db, "identifications", copy | changes | {"visit": visit})


def stated(label: str | None, taxon: str | None, rank: Rank | None) -> tuple[str | None, Rank | None]:
    """An identification's taxon and rank. One from format 1, or typed in by SQL, has only its label to go by."""
    return Lineage.from_name(label).finest if label and not taxon else (taxon, rank)


def as_truth(stored: int | None) -> bool | None:
    return None if stored is None else bool(stored)


def stored_names(db: sqlite3.Connection, frame: int) -> tuple[list[tuple[Box, int, Prediction]], tuple[str, ...]]:
    """A frame's boxes, each with its visit and the model's latest name for that; and the frame's health."""
    query = f"""SELECT x, y, width, height, d.visit, label, confidence, top, angle, taxon, rank, is_moth,
        {LENGTH.format(visit="d.visit")}
        FROM trap_detections AS d
        JOIN identifications ON id = {LATEST_OF_A_MODEL.format(visit="d.visit")}
        WHERE frame = ? ORDER BY number"""
    found = []
    for *box, visit, label, confidence, top, angle, taxon, rank, is_moth, length in db.execute(query, [frame]):
        candidates = msgspec.json.decode(top, type=tuple[Candidate, ...])
        name = Prediction(label, confidence, candidates, angle, *stated(label, taxon, rank), length, as_truth(is_moth))
        found.append((Box(*box), visit, name))
    return found, tuple(db.execute("SELECT health FROM trap_frames WHERE id = ?", [frame]).fetchone()[0].split())


def read_crops(db: sqlite3.Connection, visit: int) -> list[KeptCrop]:
    """The best first."""
    found = rows.select(db, "crops", "visit = ? ORDER BY place", visit)
    return [KeptCrop(*(row[field.name] for field in fields(KeptCrop))) for row in found]


def replace_crops(db: sqlite3.Connection, visit: int, crops: list[KeptCrop]) -> None:
    db.execute("DELETE FROM crops WHERE visit = ?", [visit])
    for place, crop in enumerate(crops):
        rows.insert(db, "crops", {"visit": visit, "place": place, **asdict(crop)})
