"""Extends a derived night in place by its next frame, which gives what deriving it afresh would give."""

from __future__ import annotations

import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import choose_crops
from pstn.runtime.classification.naming import Prediction
from pstn.runtime.store import progress, rows
from pstn.runtime.store.deriving.facts import Linking, Place, StoredReading
from pstn.runtime.store.deriving.joining import RUN_SEQUENCE
from pstn.runtime.store.deriving.loading import read_joiner, read_marks, read_pool
from pstn.runtime.store.deriving.mixtures import Namers
from pstn.runtime.store.deriving.naming import UNNAMED, ModelName, Pool
from pstn.runtime.store.deriving.parting import part_visit
from pstn.runtime.store.deriving.visits import last_change, model_name_of, new_number, uid_from, visit_at, write_visit
from pstn.runtime.store.entries import as_kept, crop_of
from pstn.runtime.store.frames import key_of_frame
from pstn.runtime.store.readings import add_crop, add_reading, encode_view
from pstn.runtime.store.series import Entry, Recorded, Sighting
from pstn.runtime.store.traps import OF_NIGHT, Night
from pstn.runtime.tracking.tracker import Look, Tracked, Tracker

_ENDS = f"""SELECT track, frame, number, max(turn) FROM night_frames CROSS JOIN links USING (frame)
WHERE {OF_NIGHT} AND track NOT NULL GROUP BY track"""
_TRACK_AT = "SELECT track FROM frame_facts JOIN links ON frame = id WHERE key = ? AND number = ?"
_ANGLE_AT = "SELECT angle FROM frame_facts JOIN detection_facts ON frame = key WHERE id = ? AND number = ?"


@dataclass(frozen=True)
class Looks:
    """What the tracker remembers of pictures. It is large and changes seldom, so it is stored on its own."""

    last: list[tuple[bytes, int, Look]] = field(default_factory=list)
    """Each with a detection of its track, since deriving the night again may number the tracks otherwise."""
    background: bytes = b""


class OpenNight:
    def __init__(self, db: sqlite3.Connection, night: Night, model: int, classifier: Classifier) -> None:
        self._db = db
        self._night = night
        self._classifier = classifier
        self._namers = Namers(db, night)
        self.model = model
        self._checksum = progress.checksum_of(db, night, progress.TRACKS)
        self.linking = progress.load(db, night, progress.TRACKS, Linking) or Linking()
        self._looks = progress.load(db, night, progress.LOOKS, Looks) or Looks()
        self._joiner = read_joiner(db, night)
        ends = (row for row in db.execute(_ENDS, night) if row["track"] in self.linking.state.tracks)
        self._ends: dict[int, Place] = {row["track"]: (row["frame"], row["number"]) for row in ends}
        # What is known of open visits holds until someone else changes a visit.
        self._last_change = -1
        self._visits: dict[int, int | None] = {}
        self._names: dict[int, Prediction] = {}
        self._pools: dict[int, Pool] = {}

    def tracker(self, last: Tracked | None) -> Tracker:
        """Return the tracker as the night's last frame left it."""
        looks = {rows.value_of(self._db, _TRACK_AT, frame, number): look for frame, number, look in self._looks.last}
        still_open = {track: look for track, look in looks.items() if track in self.linking.state.tracks}
        return Tracker(self.linking.state, still_open, self._looks.background, last)

    def angles(self) -> dict[int, float]:
        return {track: rows.value_of(self._db, _ANGLE_AT, *place) for track, place in self._ends.items()}

    def visit_of(self, track: int) -> int | None:
        """Return the visit in which a track now ends. A person may have joined or split it."""
        return visit_at(self._db, self._ends[track]) if track in self._ends else None

    def has_changed(self) -> bool:
        """Say whether another program has added frames to the night."""
        is_due = rows.value_of(self._db, f"SELECT 1 FROM due_nights WHERE {OF_NIGHT}", *self._night)
        return bool(is_due) or progress.checksum_of(self._db, self._night, progress.TRACKS) != self._checksum

    def extend(self, frame_id: int, frame: Mapping[str, Any], entry: Entry) -> Recorded:
        """Derive a frame that has just been added, within the same transaction."""
        health = entry.tracked.health if entry.tracked else ()
        placed = {"frame": frame_id, "trap": self._night.trap, "health": " ".join(health), "is_twin": False}
        rows.put(self._db, "night_frames", **frame, **placed)
        if last_change(self._db) != self._last_change:
            self._forget_visits()
            self._namers.clear()  # An earlier night may have changed, and the mixture with it.
        parted = []
        if entry.tracked:
            parted = entry.advance(self._joiner)
            self._link(frame_id, frame["key"], entry, entry.tracked)
        if entry.tracker:
            self._save(frame, entry, entry.tracker)
        for tracks in parted:
            visit = next(filter(None, map(self.visit_of, tracks)))  # One of them is in this frame.
            part_visit(self._db, self._night, visit, tracks)
            self._forget_visits()
        self._last_change = last_change(self._db)
        return Recorded(entry.frame, self._sightings(entry.tracked) if entry.tracked else [], health)

    def _forget_visits(self) -> None:
        self._visits.clear()
        self._names.clear()
        self._pools.clear()

    def _link(self, frame_id: int, key: bytes, entry: Entry, tracked: Tracked) -> None:
        for number, track in enumerate(tracked.visits):
            if track is None:
                continue
            place = (frame_id, number)
            is_new = track not in self._ends
            join = self._joiner.joins.get(track) if is_new else None
            visit = self._known_visit(join.earlier if join else track) or self._begin_visit(place)
            self._db.execute("INSERT INTO links VALUES (?, ?, ?, ?, 0)", (*place, track, visit))
            self._visits[track] = visit
            self._ends[track] = place
            if track in entry.views:
                self._add_view(visit, frame_id, key, entry, track, is_first=is_new)

    def _known_visit(self, track: int) -> int | None:
        return self._visits.get(track) or self.visit_of(track)

    def _sightings(self, tracked: Tracked) -> list[Sighting]:
        sightings = []
        for detection, track in zip(tracked.detections, tracked.visits, strict=True):
            if track is not None and (visit := self._known_visit(track)):
                sightings.append(Sighting(detection.box, visit, self._name_of(visit)))
        return sightings

    def _begin_visit(self, first: Place) -> int:
        visit = new_number(self._db, first)
        write_visit(self._db, visit, uid_from(self._db, first), self._night, ModelName(self.model), [])
        self._pools[visit] = Pool(self.model)
        return visit

    def _add_view(self, visit: int, frame_id: int, key: bytes, entry: Entry, track: int, *, is_first: bool) -> None:
        """Add a reading, and its crop if that is among the visit's best so far.

        A track's first crop is kept anyway, since the track may be parted from its visit.
        """
        view = entry.views[track]
        crop = crop_of(entry, track, frame_id, self._classifier)
        pool = self._pools.get(visit) or read_pool(self._db, visit, self.model)
        pool.sequence = sequence = max(RUN_SEQUENCE, pool.sequence)
        if is_its_model := pool.model == self.model:
            place = (frame_id, crop.number)
            pool.add(StoredReading(place, sequence, self.model, crop.angle, crop.label, encode_view(view), None))
        prediction = pool.prediction(self._namers, self._night.date)
        best_candidate = prediction.top[0].label if prediction.top else ""
        if is_first or crop in choose_crops([*pool.crops, crop], best_candidate):
            pool.crops.append(crop)
            crop = as_kept(crop, entry, track, self._classifier)
            add_crop(self._db, key, crop)
        add_reading(self._db, key, crop, view, self.model, RUN_SEQUENCE)
        if sequence > RUN_SEQUENCE:  # The visit has been read again, and only a reading as late can overrule that.
            add_reading(self._db, key, crop, view, self.model, sequence)
        if not is_its_model:
            pool = read_pool(self._db, visit, self.model)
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

    def _save(self, frame: Mapping[str, Any], entry: Entry, tracker: Tracker) -> None:
        for track in self._ends.keys() - tracker.state.tracks.keys():
            del self._ends[track]
            visit = self._visits.pop(track, None) or 0
            if visit not in self._visits.values():
                self._names.pop(visit, None)
                self._pools.pop(visit, None)
        self.linking = Linking(
            state=tracker.state,
            next_track=max([self.linking.next_track, *(track + 1 for track in tracker.state.tracks)]),
            frames=self.linking.frames + 1,
            last=(frame["turn"], frame["source"], frame["position"]),
        )
        progress.save(self._db, self._night, progress.TRACKS, self.linking)
        self._checksum = progress.checksum_of(self._db, self._night, progress.TRACKS)
        if entry.views or tracker.background != self._looks.background:
            ends = {track: self._ends[track] for track in tracker.last_looks if track in self._ends}
            last = [(key_of_frame(self._db, end[0]), end[1], tracker.last_looks[track]) for track, end in ends.items()]
            self._looks = replace(self._looks, last=last, background=tracker.background)
            progress.save(self._db, self._night, progress.LOOKS, self._looks)
