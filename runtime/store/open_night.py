"""Extends a derived night in place by its next frame, which gives what deriving it afresh would give."""

from __future__ import annotations

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import choose_crops
from pstn.runtime.classification.naming import Prediction
from pstn.runtime.store import progress, rows
from pstn.runtime.store.deriving.facts import DetectionId, LastFrame, Linking
from pstn.runtime.store.deriving.joining import RUN_SEQUENCE
from pstn.runtime.store.deriving.loading import read_joiner, read_marks, read_reading_pool
from pstn.runtime.store.deriving.mixtures import Namers
from pstn.runtime.store.deriving.naming import UNNAMED, ReadingPool, best_label
from pstn.runtime.store.deriving.parting import part_visit
from pstn.runtime.store.deriving.visits import (
    begin_visit,
    last_change_id,
    model_name_of,
    visit_at,
    write_visit,
)
from pstn.runtime.store.entries import crop_of, with_jpeg
from pstn.runtime.store.frames import key_of_frame
from pstn.runtime.store.readings import add_crop, add_reading, encode_view
from pstn.runtime.store.series import Entry, Recorded, VisitDetection
from pstn.runtime.store.traps import OF_NIGHT, Night
from pstn.runtime.tracking.looks import Look
from pstn.runtime.tracking.tracker import Tracked, Tracker

_LAST_DETECTIONS = f"""SELECT track, frame, number, max(turn) FROM night_frames CROSS JOIN links USING (frame)
WHERE {OF_NIGHT} AND track NOT NULL GROUP BY track"""
_TRACK_AT = "SELECT track FROM frame_facts JOIN links ON frame = id WHERE key = ? AND number = ?"
_ANGLE_AT = "SELECT angle FROM frame_facts JOIN detection_facts ON frame = key WHERE id = ? AND number = ?"
_ADD_LINK = "INSERT INTO links (frame, number, track, visit, is_twin) VALUES (?, ?, ?, ?, 0)"


class StoredLook(NamedTuple):
    """A track's last look. A detection stands for the track, since deriving again may number tracks otherwise."""

    frame: bytes
    number: int
    look: Look


@dataclass(frozen=True)
class Looks:
    """What the tracker remembers of pictures. It is large and changes seldom, so it is stored on its own."""

    last: list[StoredLook] = field(default_factory=list)
    background: bytes = b""


class OpenNight:
    """A night that a run is recording, with the state that deriving its next frame needs."""

    def __init__(self, db: sqlite3.Connection, night: Night, model: int, classifier: Classifier) -> None:
        self._db = db
        self._night = night
        self._classifier = classifier
        self._namers = Namers(db, night)
        self.model = model
        self._checksum = progress.checksum_of(db, night, progress.TRACKS)
        self.linking = progress.load(db, night, progress.TRACKS, Linking) or Linking()
        self._looks = progress.load(db, night, progress.LOOKS, Looks) or Looks()
        self._saved_looks: dict[int, Look] = {}
        self._joiner = read_joiner(db, night)
        self._last_detections: dict[int, DetectionId] = {}
        """Of each open track."""
        for row in db.execute(_LAST_DETECTIONS, night):
            if row["track"] in self.linking.state.tracks:
                self._last_detections[row["track"]] = (row["frame"], row["number"])
        # Caches: each open track's visit, and each open visit's name and pool. They hold until another changes a visit.
        self._last_change: int | None = None
        self._visits: dict[int, int] = {}
        self._names: dict[int, Prediction] = {}
        self._pools: dict[int, ReadingPool] = {}

    def tracker(self, last: Tracked | None) -> Tracker:
        """Return the tracker as the night's last frame left it."""
        looks = {}
        for stored in self._looks.last:
            track = rows.value_of(self._db, _TRACK_AT, stored.frame, stored.number)
            if track in self.linking.state.tracks:
                looks[track] = stored.look
        self._saved_looks = looks
        return Tracker(state=self.linking.state, last_looks=looks, background=self._looks.background, last=last)

    def angles(self) -> dict[int, float]:
        """Return the angle of each open track's last detection."""
        return {track: rows.value_of(self._db, _ANGLE_AT, *last) for track, last in self._last_detections.items()}

    def visit_of(self, track: int) -> int | None:
        """Return the visit in which a track now ends. A person may have joined or split it."""
        return visit_at(self._db, self._last_detections[track]) if track in self._last_detections else None

    def name_of_track(self, track: int) -> Prediction:
        """Return the model's present name for the visit in which a track now ends."""
        visit = self.visit_of(track)
        name = model_name_of(self._db, visit) if visit else None
        return name.prediction if name else UNNAMED

    def has_changed(self) -> bool:
        """Say whether another program has added frames to the night."""
        is_due = rows.exists(self._db, f"SELECT 1 FROM due_nights WHERE {OF_NIGHT}", *self._night)
        return is_due or progress.checksum_of(self._db, self._night, progress.TRACKS) != self._checksum

    def extend(self, frame_id: int, frame: Mapping[str, Any], entry: Entry) -> Recorded:
        """Derive a frame that has just been added, within the same transaction."""
        health = entry.tracked.health if entry.tracked else ()
        placed = {"frame": frame_id, "trap": self._night.trap, "health": " ".join(health), "is_twin": False}
        rows.put(self._db, "night_frames", **frame, **placed)
        if last_change_id(self._db) != self._last_change:
            self._forget_visits()
            self._namers.clear()  # An earlier night may have changed, and the mixture with it.
        parted = []
        if entry.tracked:
            parted = entry.advance(self._joiner)
            self._link(frame_id, frame["key"], entry, entry.tracked)
        if entry.tracker:
            self._forget_ended_tracks(entry.tracker)
            self._save_linking(frame, entry.tracker)
            if entry.tracker.last_looks != self._saved_looks or entry.tracker.background != self._looks.background:
                self._save_looks(entry.tracker)
        for tracks in parted:
            self._part(tracks)
        self._last_change = last_change_id(self._db)
        sightings = self._sightings(entry.tracked) if entry.tracked else []
        return Recorded(entry.frame, sightings, health)

    def _part(self, tracks: Sequence[int]) -> None:
        """Take tracks out of the visit that they were joined to. One of them is in this frame, and so still open."""
        visits = (self.visit_of(track) for track in tracks)
        visit = next(visit for visit in visits if visit)
        part_visit(self._db, self._night, visit, tracks)
        self._forget_visits()

    def _forget_visits(self) -> None:
        self._visits.clear()
        self._names.clear()
        self._pools.clear()

    def _link(self, frame_id: int, key: bytes, entry: Entry, tracked: Tracked) -> None:
        """Put each of a frame's detections in its track's visit, in that of the track it joins, or in a new one."""
        for number, track in enumerate(tracked.visits):
            if track is None:
                continue
            detection = (frame_id, number)
            is_new = track not in self._last_detections
            if is_new and track in self._joiner.joins:
                visit = self._known_visit(self._joiner.joins[track].earlier)
            else:
                visit = self._known_visit(track)
            if visit is None:
                visit = self._begin_visit(detection)
            self._db.execute(_ADD_LINK, (frame_id, number, track, visit))
            self._visits[track] = visit
            self._last_detections[track] = detection
            if track in entry.views:
                self._add_view(visit, frame_id, key, entry, track, is_first=is_new)

    def _known_visit(self, track: int) -> int | None:
        return self._visits.get(track) or self.visit_of(track)

    def _sightings(self, tracked: Tracked) -> list[VisitDetection]:
        sightings = []
        for detection, track in zip(tracked.detections, tracked.visits, strict=True):
            if track is None:
                continue
            if visit := self._known_visit(track):
                sightings.append(VisitDetection(box=detection.box, visit=visit, name=self._name_of(visit)))
        return sightings

    def _begin_visit(self, first: DetectionId) -> int:
        visit = begin_visit(self._db, self._night, first, self.model)
        self._pools[visit] = ReadingPool(self.model)
        return visit

    def _add_view(self, visit: int, frame_id: int, key: bytes, entry: Entry, track: int, *, is_first: bool) -> None:
        """Add a reading, and its crop if that is among the visit's best so far.

        A track's first crop is kept anyway, since the track may be parted from its visit.
        """
        view = entry.views[track]
        crop = crop_of(entry, track, frame_id, self._classifier)
        pool = self._pools.get(visit) or read_reading_pool(self._db, visit, self.model)
        pool.sequence = max(RUN_SEQUENCE, pool.sequence)
        is_pool_of_this_model = pool.model == self.model
        if is_pool_of_this_model:
            pool.add_evidence(encode_view(view), crop.angle)  # As it is stored, so that deriving gives the same.
        prediction = pool.prediction(self._namers, self._night.date)
        if is_first or crop in choose_crops([*pool.crops, crop], best_label(prediction)):
            pool.crops.append(crop)
            crop = with_jpeg(crop, entry, track, self._classifier)
            add_crop(self._db, key, crop)
        add_reading(self._db, key, crop, view, self.model, RUN_SEQUENCE)
        if pool.sequence > RUN_SEQUENCE:  # The visit has been read again, and only a reading as late can overrule that.
            add_reading(self._db, key, crop, view, self.model, pool.sequence)
        if not is_pool_of_this_model:
            pool = read_reading_pool(self._db, visit, self.model)
            prediction = pool.prediction(self._namers, self._night.date)
        uid = rows.value_of(self._db, "SELECT uid FROM night_visits WHERE visit = ?", visit)
        write_visit(self._db, visit, uid, self._night, pool.name(prediction), read_marks(self._db, visit))
        self._pools[visit] = pool
        self._names[visit] = prediction

    def _name_of(self, visit: int) -> Prediction:
        if visit not in self._names:
            stored = model_name_of(self._db, visit)
            self._names[visit] = stored.prediction if stored else UNNAMED
        return self._names[visit]

    def _forget_ended_tracks(self, tracker: Tracker) -> None:
        for track in self._last_detections.keys() - tracker.state.tracks.keys():
            del self._last_detections[track]
            visit = self._visits.pop(track, None)
            if visit is not None and visit not in self._visits.values():
                self._names.pop(visit, None)
                self._pools.pop(visit, None)

    def _save_linking(self, frame: Mapping[str, Any], tracker: Tracker) -> None:
        newest_track = max(tracker.state.tracks, default=0)
        self.linking = Linking(
            state=tracker.state,
            next_track=max(self.linking.next_track, newest_track + 1),
            frames=self.linking.frames + 1,
            last=LastFrame.of(frame),
        )
        progress.save(self._db, self._night, progress.TRACKS, self.linking)
        self._checksum = progress.checksum_of(self._db, self._night, progress.TRACKS)

    def _save_looks(self, tracker: Tracker) -> None:
        looks = []
        for track, look in tracker.last_looks.items():
            if track in self._last_detections:
                frame_id, number = self._last_detections[track]
                looks.append(StoredLook(frame=key_of_frame(self._db, frame_id), number=number, look=look))
        self._looks = Looks(last=looks, background=tracker.background)
        self._saved_looks = tracker.last_looks
        progress.save(self._db, self._night, progress.LOOKS, self._looks)
