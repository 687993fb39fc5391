"""Reads the facts of a night, or of one of its visits."""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.store import progress, rows
from pstn.runtime.store.decisions import STANDS, decode_claim
from pstn.runtime.store.deriving.facts import (
    Linking,
    NightFacts,
    Place,
    StandingMark,
    StoredReading,
    Tracks,
    order_in_night,
)
from pstn.runtime.store.deriving.joining import RUN_SEQUENCE, follow_tracks, glimpse_of, is_well_formed
from pstn.runtime.store.deriving.mixtures import Namers
from pstn.runtime.store.deriving.naming import Pool
from pstn.runtime.store.frames import box_of
from pstn.runtime.store.traps import OF_NIGHT, Night
from pstn.runtime.tracking.joining import Joiner
from pstn.runtime.tracking.likeness import Glimpse

_FRAMES = f"""SELECT f.id, f.key, model, kind, source, content, copy, position, frame_rate, width, height, fingerprint,
unchanged, error, seconds, turn, faults, health, is_twin
FROM placed_frames AS f JOIN settings ON settings.key = f.settings WHERE {OF_NIGHT}"""
_DETECTIONS = """SELECT number, x, y, width, height, size, red, green, blue, is_counted FROM detection_facts
WHERE frame = ? ORDER BY number"""
_IN_NIGHT = f"FROM placed_frames AS f CROSS JOIN {{table}} ON {{table}}.frame = f.key {{more}} WHERE {OF_NIGHT}"
_IN_VISIT = """FROM links CROSS JOIN placed_frames AS f ON f.id = links.frame
CROSS JOIN {table} ON {table}.frame = f.key AND {table}.number = links.number WHERE visit = ?
ORDER BY turn, source, position, f.key, 2"""
_READINGS = "SELECT f.id, readings.number, sequence, model, angle, label, evidence, name"
_GLIMPSES = f"""SELECT f.id, d.number, x, y, d.width, d.height, size, embedding FROM placed_frames AS f
CROSS JOIN readings ON readings.frame = f.key AND sequence = {RUN_SEQUENCE} AND embedding NOT NULL
CROSS JOIN detection_facts AS d ON d.frame = f.key AND d.number = readings.number WHERE {OF_NIGHT} ORDER BY model"""
_CROPS = "SELECT f.id, crops.number, picture, angle, worth, sharpness, length_mm"
_MARKS = "SELECT f.id, marks.number, claim, uid, marks.place, sequence, person, decisions.time"
_WITH_DECISION = f"JOIN decisions ON uid = marks.decision AND {STANDS}"
_MARKS_OF_VISIT = f"""{_MARKS} FROM visit_marks CROSS JOIN marks USING (decision, place) {_WITH_DECISION}
JOIN frame_facts AS f ON f.key = marks.frame WHERE visit = ?"""
_LINKS = f"""SELECT frame, number, track, visit, links.is_twin FROM night_frames CROSS JOIN links USING (frame)
WHERE {OF_NIGHT}"""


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
        if turns[frame["turn"]] == 1:
            return (frame["turn"],)
        return *order_in_night(frame["turn"], frame["source"], frame["position"]), frame["key"]

    return sorted(frames, key=order)


def read_night(db: sqlite3.Connection, night: Night) -> NightFacts:
    frames = read_frames(db, night)
    readings = db.execute(f"{_READINGS} {_IN_NIGHT.format(table='readings', more='')} ORDER BY 2, 3, 4", night)
    crops = db.execute(f"{_CROPS} {_IN_NIGHT.format(table='crops', more='')} ORDER BY 2", night)
    marks = db.execute(f"{_MARKS} {_IN_NIGHT.format(table='marks', more=_WITH_DECISION)}", night)
    return NightFacts(
        date=night.date,
        frames=frames,
        detections=_Detections(db, frames),
        readings=list(map(_reading, readings)),
        glimpses=_read_glimpses(db, night),
        crops=list(map(_crop, crops)),
        marks=list(map(_mark, marks)),
        namers=Namers(db, night),
    )


def read_links(db: sqlite3.Connection, night: Night) -> list[tuple[int, int, int | None, int, int]]:
    """List each link's frame, number, track and visit, and whether it is a twin's."""
    cursor = db.execute(_LINKS, night)
    cursor.row_factory = None
    return cursor.fetchall()


def read_tracks(db: sqlite3.Connection, night: Night, ids: Mapping[int, int]) -> Tracks | None:
    """Return the tracks that were derived last, or None if they are lost.

    `ids` has the night's frames in its order, each with the id that it is to have.
    """
    if (linking := progress.load(db, night, progress.TRACKS, Linking)) is None:
        return None
    turn_of = {frame: turn for turn, frame in enumerate(ids)}
    links = [(turn_of[frame], number, frame, track) for frame, number, track, _, _ in read_links(db, night) if track]
    track_of = {(ids[frame], number): track for _, number, frame, track in sorted(links)}
    flagged = db.execute(f"SELECT frame, health FROM night_frames WHERE {OF_NIGHT} AND health != faults", night)
    return Tracks(track_of, {ids[frame]: health for frame, health in flagged}, linking)


def read_joiner(db: sqlite3.Connection, night: Night) -> Joiner:
    """Return the joiner as a derived night's last frame left it."""
    frames = read_frames(db, night)
    tracks = read_tracks(db, night, {frame["id"]: frame["id"] for frame in frames})
    counted = [frame for frame in frames if not frame["is_twin"]]
    return follow_tracks(counted, tracks.track_of if tracks else {}, _read_glimpses(db, night))


def read_readings(db: sqlite3.Connection, visit: int) -> list[StoredReading]:
    return list(map(_reading, db.execute(f"{_READINGS} {_IN_VISIT.format(table='readings')}, 3, 4", [visit])))


def read_pool(db: sqlite3.Connection, visit: int, first_model: int) -> Pool:
    crops = db.execute(f"{_CROPS} {_IN_VISIT.format(table='crops')}", [visit])
    return Pool.of(read_readings(db, visit), map(_crop, crops), first_model)


def read_marks(db: sqlite3.Connection, visit: int) -> list[StandingMark]:
    return list(map(_mark, db.execute(_MARKS_OF_VISIT, [visit])))


def _read_glimpses(db: sqlite3.Connection, night: Night) -> dict[Place, Glimpse]:
    found = (row for row in db.execute(_GLIMPSES, night) if is_well_formed(row["embedding"]))
    return {(row["id"], row["number"]): glimpse_of(row["embedding"], box_of(row), row["size"]) for row in found}


def _reading(row: rows.Row) -> StoredReading:
    return StoredReading(
        place=(row["id"], row["number"]),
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
        place=(row["id"], row["number"]),
        claim=decode_claim(row["claim"]),
        decision=row["uid"],
        index=row["place"],
        sequence=row["sequence"],
        person=row["person"],
        time=row["time"],
    )
