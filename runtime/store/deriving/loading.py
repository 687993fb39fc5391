"""Reads the facts of a night, or of one of its visits."""

from __future__ import annotations

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.store import progress, rows
from pstn.runtime.store.decisions import IS_NOT_UNDONE, decode_claim
from pstn.runtime.store.deriving.facts import (
    DetectionId,
    Linking,
    NightFacts,
    StandingMark,
    StoredReading,
    Tracks,
    order_in_night,
)
from pstn.runtime.store.deriving.joining import RUN_SEQUENCE, follow_tracks, glimpse_of, is_well_formed
from pstn.runtime.store.deriving.mixtures import Namers
from pstn.runtime.store.deriving.naming import ReadingPool
from pstn.runtime.store.frames import box_of
from pstn.runtime.store.models import read_models
from pstn.runtime.store.traps import OF_NIGHT, Night
from pstn.runtime.tracking.joining import Joiner
from pstn.runtime.tracking.likeness import Glimpse

_FRAMES = f"""SELECT f.id, f.key, model, kind, source, content, copy, position, frame_rate, width, height, fingerprint,
unchanged, error, seconds, turn, faults, health, is_twin
FROM placed_frames AS f JOIN settings ON settings.key = f.settings WHERE {OF_NIGHT}"""
_DETECTIONS = """SELECT number, x, y, width, height, size, red, green, blue, is_counted FROM detection_facts
WHERE frame = ? ORDER BY number"""
_READINGS = "SELECT f.id, readings.number, sequence, model, angle, label, evidence, name"
_READINGS_OF_NIGHT = f"""{_READINGS} FROM placed_frames AS f CROSS JOIN readings ON readings.frame = f.key
WHERE {OF_NIGHT} ORDER BY readings.number, sequence, model"""
_READINGS_OF_VISIT = f"""{_READINGS} FROM links CROSS JOIN placed_frames AS f ON f.id = links.frame
CROSS JOIN readings ON readings.frame = f.key AND readings.number = links.number
WHERE visit = ? ORDER BY turn, source, position, f.key, readings.number, sequence, model"""
_GLIMPSES = f"""SELECT f.id, d.number, x, y, d.width, d.height, size, label, embedding FROM placed_frames AS f
CROSS JOIN readings ON readings.frame = f.key AND sequence = {RUN_SEQUENCE} AND embedding NOT NULL
CROSS JOIN detection_facts AS d ON d.frame = f.key AND d.number = readings.number WHERE {OF_NIGHT} ORDER BY model"""
_CROPS = "SELECT f.id, crops.number, picture, angle, worth, sharpness, length_mm"
_CROPS_OF_NIGHT = f"""{_CROPS} FROM placed_frames AS f CROSS JOIN crops ON crops.frame = f.key
WHERE {OF_NIGHT} ORDER BY crops.number"""
_CROPS_OF_VISIT = f"""{_CROPS} FROM links CROSS JOIN placed_frames AS f ON f.id = links.frame
CROSS JOIN crops ON crops.frame = f.key AND crops.number = links.number
WHERE visit = ? ORDER BY turn, source, position, f.key, crops.number"""
_MARKS = "SELECT f.id, marks.number, claim, uid, marks.place, sequence, person, decisions.time"
_WITH_DECISION = f"JOIN decisions ON uid = marks.decision AND {IS_NOT_UNDONE}"
_MARKS_OF_NIGHT = f"""{_MARKS} FROM placed_frames AS f CROSS JOIN marks ON marks.frame = f.key {_WITH_DECISION}
WHERE {OF_NIGHT}"""
_MARKS_OF_VISIT = f"""{_MARKS} FROM visit_marks CROSS JOIN marks USING (decision, place) {_WITH_DECISION}
JOIN frame_facts AS f ON f.key = marks.frame WHERE visit = ?"""
_LINKS = f"""SELECT frame, number, track, visit, links.is_twin FROM night_frames CROSS JOIN links USING (frame)
WHERE {OF_NIGHT}"""

Link = tuple[int, int, int | None, int, int]
"""A row of `links`: frame, number, track, visit and is_twin. It is a plain tuple, since a night has many."""


class _Detections(dict[int, Sequence[rows.Row]]):
    """Each frame's detections by its id, read when they are wanted. Only linking wants them all."""

    def __init__(self, db: sqlite3.Connection, frames: Iterable[rows.Row]) -> None:
        self._db = db
        self._keys = {frame["id"]: frame["key"] for frame in frames}

    def __missing__(self, frame: int) -> Sequence[rows.Row]:
        return self._db.execute(_DETECTIONS, [self._keys[frame]]).fetchall()


def read_frames(db: sqlite3.Connection, night: Night) -> list[rows.Row]:
    """Return a night's frames in its order."""
    frames = db.execute(_FRAMES, night).fetchall()
    turns = Counter(frame["turn"] for frame in frames)

    def order(frame: rows.Row) -> tuple[object, ...]:
        if turns[frame["turn"]] == 1:  # Comparing file names is slow, and only needed for a tie.
            return (frame["turn"],)
        return *order_in_night(frame["turn"], frame["source"], frame["position"]), frame["key"]

    return sorted(frames, key=order)


def read_night(db: sqlite3.Connection, night: Night) -> NightFacts:
    frames = read_frames(db, night)
    return NightFacts(
        date=night.date,
        frames=frames,
        no_models={key for key, model in read_models(db).items() if model.is_none},
        detections=_Detections(db, frames),
        readings=[_reading(row) for row in db.execute(_READINGS_OF_NIGHT, night)],
        glimpses=read_glimpses(db, night),
        crops=[_crop(row) for row in db.execute(_CROPS_OF_NIGHT, night)],
        marks=[_mark(row) for row in db.execute(_MARKS_OF_NIGHT, night)],
        namers=Namers(db, night),
    )


def read_links(db: sqlite3.Connection, night: Night) -> list[Link]:
    cursor = db.execute(_LINKS, night)
    cursor.row_factory = None
    return cursor.fetchall()


def read_tracks(db: sqlite3.Connection, night: Night, ids: Mapping[int, int]) -> Tracks | None:
    """Return the tracks that were derived last, or None if they are lost.

    `ids` has the night's frames in its order, each with the id that it is to have in the result.
    """
    linking = progress.load(db, night, progress.TRACKS, Linking)
    if linking is None:
        return None
    tracked = defaultdict(list)
    for frame, number, track, _visit, _is_twin in read_links(db, night):
        if track:
            tracked[frame].append((number, track))
    track_of = {}
    for frame, new_id in ids.items():
        for number, track in sorted(tracked[frame]):
            track_of[new_id, number] = track
    flagged = db.execute(f"SELECT frame, health FROM night_frames WHERE {OF_NIGHT} AND health != faults", night)
    health = {ids[row["frame"]]: row["health"] for row in flagged}
    return Tracks(track_of=track_of, health=health, linking=linking)


def read_own_tracks(db: sqlite3.Connection, night: Night, frames: Iterable[rows.Row]) -> Tracks | None:
    """Return the tracks that this database derived last, given the night's frames in its order."""
    return read_tracks(db, night, {frame["id"]: frame["id"] for frame in frames})


def read_joiner(db: sqlite3.Connection, night: Night) -> Joiner:
    """Return the joiner as a derived night's last frame left it."""
    frames = read_frames(db, night)
    tracks = read_own_tracks(db, night, frames)
    counted = [frame for frame in frames if not frame["is_twin"]]
    return follow_tracks(counted, tracks.track_of if tracks else {}, read_glimpses(db, night))


def read_readings(db: sqlite3.Connection, visit: int) -> list[StoredReading]:
    """List every model's readings of a visit, in the night's order."""
    return [_reading(row) for row in db.execute(_READINGS_OF_VISIT, [visit])]


def read_reading_pool(db: sqlite3.Connection, visit: int, first_model: int) -> ReadingPool:
    """Pool a visit's readings. A visit without any gets an empty pool of `first_model`."""
    crops = [_crop(row) for row in db.execute(_CROPS_OF_VISIT, [visit])]
    return ReadingPool.of(read_readings(db, visit), crops, first_model)


def read_marks(db: sqlite3.Connection, visit: int) -> list[StandingMark]:
    """List the marks on a visit's detections, of decisions that have not been undone."""
    return [_mark(row) for row in db.execute(_MARKS_OF_VISIT, [visit])]


def read_glimpses(db: sqlite3.Connection, night: Night, *, is_recounted: bool = False) -> dict[DetectionId, Glimpse]:
    """Return the glimpses by which a night's tracks are joined.

    Those of `--model none` are left out once the night is recounted, which shows in a detection that has both kinds.
    """
    by_models: dict[DetectionId, Glimpse] = {}
    without_model: dict[DetectionId, Glimpse] = {}
    for row in db.execute(_GLIMPSES, night):
        if is_well_formed(row["embedding"]):
            glimpses = without_model if row["label"] == "" else by_models  # `--model none` leaves the label blank.
            glimpses[row["id"], row["number"]] = glimpse_of(row["embedding"], box_of(row), row["size"])
    if is_recounted or not by_models.keys().isdisjoint(without_model):
        return by_models
    return without_model | by_models


def _reading(row: rows.Row) -> StoredReading:
    return StoredReading(
        detection=(row["id"], row["number"]),
        sequence=row["sequence"],
        model=row["model"],
        angle=row["angle"],
        label=row["label"],
        evidence=row["evidence"],
        name=row["name"],
    )


def _crop(row: rows.Row) -> KeptCrop:
    return KeptCrop(
        frame=row["id"],
        number=row["number"],
        jpeg=b"",
        picture=row["picture"],
        angle=row["angle"],
        label=None,
        worth=row["worth"],
        sharpness=row["sharpness"],
        length_mm=row["length_mm"],
    )


def _mark(row: rows.Row) -> StandingMark:
    return StandingMark(
        detection=(row["id"], row["number"]),
        claim=decode_claim(row["claim"]),
        decision=row["uid"],
        index=row["place"],
        sequence=row["sequence"],
        person=row["person"],
        time=row["time"],
    )
