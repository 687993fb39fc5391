"""Counts a night again when a model first reads the crops that `--model none` kept.

Colour and outline alone recognize few returning insects. So the model's readings stand as those of the run, and
the night's tracks are joined by them. That is possible because each track's first crop is kept.
"""

from __future__ import annotations

import logging
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import KeptCrop, ReadCrop, with_reading
from pstn.runtime.io.batching import batched
from pstn.runtime.store import rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.deriving.joining import RUN_SEQUENCE, follow_tracks, glimpse_of
from pstn.runtime.store.deriving.loading import read_frames, read_glimpses, read_own_tracks
from pstn.runtime.store.deriving.nights import derive_due
from pstn.runtime.store.deriving.visits import name_in, visit_at
from pstn.runtime.store.frames import box_of, key_of_frame, mark_due
from pstn.runtime.store.models import Model, add_model
from pstn.runtime.store.readings import add_reading, read_crop
from pstn.runtime.store.traps import OF_NIGHT, Night, select_nights
from pstn.runtime.tracking.joining import Join
from pstn.runtime.tracking.likeness import Glimpse

logger = logging.getLogger(__name__)

_CROPS_PER_BATCH = 64
_UNREAD_CROPS = f"""FROM placed_frames AS f CROSS JOIN crops ON crops.frame = f.key
WHERE +settings IN (SELECT key FROM settings WHERE model = ?) AND NOT is_twin AND worth AND NOT EXISTS (
    SELECT 1 FROM readings WHERE frame = f.key AND number = crops.number AND sequence = {RUN_SEQUENCE} AND label != ''
)"""
_LATEST_SEQUENCE = f"SELECT max(sequence) FROM placed_frames CROSS JOIN readings ON frame = key WHERE {OF_NIGHT}"
_DETECTION = """SELECT x, y, d.width, d.height, size FROM frame_facts JOIN detection_facts AS d ON frame = key
WHERE id = ? AND number = ?"""


def recount_nights(db: sqlite3.Connection, no_model: int, classifier: Classifier, model: Model) -> set[int]:
    """Read and derive each night that was recorded under the model key `no_model`. Return the visits that were read."""
    visits: set[int] = set()
    for night in select_nights(db, f"SELECT DISTINCT trap, night {_UNREAD_CROPS} ORDER BY trap, night", no_model):
        query = f"SELECT f.id, crops.number {_UNREAD_CROPS} AND {OF_NIGHT}"
        unread = [(frame, number) for frame, number in db.execute(query, (no_model, *night))]
        read = _read(db, unread, classifier)  # Outside the transaction, which would hold up a reviewer.
        if not read:
            continue
        with transaction(db):
            before = _derive_and_count(db, night)
            _add_readings(db, night, read, add_model(db, model))
            after = _derive_and_count(db, night)
            visits.update(visit for crop, _ in read if (visit := visit_at(db, (crop.frame, crop.number))))
        trap = rows.value_of(db, "SELECT name FROM traps WHERE id = ?", night.trap)
        logger.info(
            "Trap %s, %s: %d visits, where there were %d without a model.", trap, night.date or "undated", after, before
        )
    return visits


def _read(db: sqlite3.Connection, detections: Iterable[DetectionId], classifier: Classifier) -> list[ReadCrop]:
    """Read the detections' crops. They are returned without their JPEGs, since a night has thousands."""
    read = []
    for batch in batched(_decoded(db, detections), _CROPS_PER_BATCH):
        readings = classifier.read((pixels for _, pixels in batch), (crop.side for crop, _ in batch))
        for (crop, _), reading in zip(batch, readings, strict=True):
            read.append(with_reading(replace(crop, jpeg=b""), reading, classifier))
    return read


def _decoded(db: sqlite3.Connection, detections: Iterable[DetectionId]) -> Iterator[tuple[KeptCrop, Pixels]]:
    for frame, number in detections:
        try:
            crop = read_crop(db, frame, number)
            if crop:
                yield crop, crop.pixels()
        except (OSError, rows.DamagedError) as error:
            logger.warning("A crop of visit %s is damaged, and is left out: %s.", visit_at(db, (frame, number)), error)


def _derive_and_count(db: sqlite3.Connection, night: Night) -> int:
    mark_due(db, [night])
    derive_due(db)
    return int(rows.value_of(db, f"SELECT count(*) FROM night_visits WHERE {OF_NIGHT}", *night))


def _add_readings(db: sqlite3.Connection, night: Night, read: Sequence[ReadCrop], model: int) -> None:
    """Add each reading twice: as the run's, which joins tracks, and as the latest, which names the visit."""
    kept_apart = _tracks_to_keep_apart(db, night, read)
    sequence = rows.next_sequence(rows.value_of(db, _LATEST_SEQUENCE, *night))
    for crop, view in read:
        key = key_of_frame(db, crop.frame)
        # A track is joined by its first embedding, so one without it begins a visit.
        embedding = None if (crop.frame, crop.number) in kept_apart else crop.embedding
        add_reading(db, key, replace(crop, embedding=embedding), view, model, RUN_SEQUENCE)
        add_reading(db, key, crop, view, model, sequence)


def _tracks_to_keep_apart(db: sqlite3.Connection, night: Night, read: Sequence[ReadCrop]) -> set[DetectionId]:
    """Find the first detections of the tracks whose joins would unite visits that people have named differently."""
    frames = read_frames(db, night)
    tracks = read_own_tracks(db, night, frames)
    assert tracks is not None  # The night has just been derived.
    counted = [frame for frame in frames if not frame["is_twin"]]
    first_detections: dict[int, DetectionId] = {}
    for detection, track in tracks.track_of.items():
        first_detections.setdefault(track, detection)
    names = _names_by_people(db, night)
    glimpses = read_glimpses(db, night, is_recounted=True) | _glimpses_of(db, read)
    kept_apart = set()
    # Leaving out some joins may bring about others.
    while conflicts := _conflicts(follow_tracks(counted, tracks.track_of, glimpses).joins, names):
        for track in conflicts:
            kept_apart.add(first_detections[track])
            del glimpses[first_detections[track]]
    return kept_apart


def _glimpses_of(db: sqlite3.Connection, read: Iterable[ReadCrop]) -> dict[DetectionId, Glimpse]:
    glimpses = {}
    for crop, _ in read:
        if crop.embedding:
            detection = db.execute(_DETECTION, (crop.frame, crop.number)).fetchone()
            glimpses[crop.frame, crop.number] = glimpse_of(crop.embedding, box_of(detection), detection["size"])
    return glimpses


def _names_by_people(db: sqlite3.Connection, night: Night) -> dict[int, set[str]]:
    """Return the names that people gave each track's visits. A track that was split may have several."""
    names = defaultdict(set)
    for visit in rows.select(db, "night_visits", f"{OF_NIGHT} AND person NOT NULL", *night):
        for track in rows.column_of(db, "SELECT DISTINCT track FROM links WHERE visit = ?", visit["visit"]):
            names[track].add(name_in(visit).heading)
    return names


def _conflicts(joins: Mapping[int, Join], names: Mapping[int, set[str]]) -> list[int]:
    """List the tracks that are joined to a visit with another name than their own. `joins` are in the night's order."""
    first_tracks: dict[int, int] = {}
    names_of_visits = {track: set(own) for track, own in names.items()}
    conflicts = []
    for track, join in joins.items():
        first = first_tracks.get(join.earlier, join.earlier)
        own = names.get(track, set())
        of_visit = names_of_visits.setdefault(first, set())
        if own and of_visit and own != of_visit:
            conflicts.append(track)
        else:
            first_tracks[track] = first
            of_visit.update(own)
    return conflicts
