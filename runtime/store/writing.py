"""Writing a run to its database, one transaction per frame, and reading back where it stopped."""

from __future__ import annotations

import sqlite3

import msgspec

from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.output.records import printable
from pstn.runtime.sources.timestamps import night_of
from pstn.runtime.tracking.linking import Track
from pstn.runtime.watch import Memory, Observation, Progress


class Store:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def known_frames(self) -> dict[str, int]:
        """For each file's key, how many of its frames are stored."""
        rows = self._db.execute("SELECT key, position FROM frames WHERE key NOT NULL AND error IS NULL ORDER BY id")
        return {key.partition("#")[0]: position + 1 for key, position in rows}

    def memory(self) -> Memory:
        memory = Memory()
        for kind, visit, state in self._db.execute("SELECT kind, visit, state FROM progress ORDER BY visit"):
            if kind == "watch":
                memory.progress = msgspec.msgpack.decode(state, type=Progress)
            elif kind == "track":
                memory.tracks[visit] = msgspec.msgpack.decode(state, type=Track)
            else:
                memory.evidence[visit] = msgspec.msgpack.decode(state, type=Evidence)
        return memory

    def add(self, seen: Observation, memory: Memory) -> None:
        if seen.frame.key is None and seen.frame.kind != "camera":
            return  # A mistyped path is no part of the night.
        with self._db:
            frame_id = self._add_frame(seen)
            if frame_id is not None:
                self._add_sightings(frame_id, seen)
                self._remember(seen, memory)

    def _add_frame(self, seen: Observation) -> int | None:
        """None for an unreadable file that an earlier run has recorded."""
        frame = seen.frame
        height, width = (None, None) if frame.pixels is None else frame.pixels.shape[:2]
        time = frame.time
        cursor = self._db.execute(
            "INSERT INTO frames VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key) DO NOTHING",
            (
                frame.key and f"{frame.key}#{'error' if frame.error else frame.index}",
                *(frame.kind, printable(frame.source), frame.index, frame.frame_rate),
                *(time and time.isoformat(), time and time.timestamp(), frame.time_source),
                time and night_of(time).isoformat(),
                *(width, height, " ".join(seen.health), frame.error and printable(frame.error)),
            ),
        )
        return cursor.lastrowid if cursor.rowcount else None

    def _add_sightings(self, frame_id: int, seen: Observation) -> None:
        for sighting in seen.sightings:
            visit, prediction = sighting.visit, sighting.prediction
            name = (prediction.label, prediction.confidence, msgspec.json.encode(prediction.top).decode())
            if visit in seen.best_crops:
                row = (visit, *name, frame_id, prediction.angle, seen.best_crops[visit])
                self._db.execute("INSERT OR REPLACE INTO visits VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            elif visit in seen.classified:
                self._db.execute("UPDATE visits SET label = ?, confidence = ?, top = ? WHERE id = ?", (*name, visit))
            detection = (frame_id, visit, *sighting.box, sighting.score, prediction.angle)
            self._db.execute("INSERT INTO detections VALUES (?, ?, ?, ?, ?, ?, ?, ?)", detection)

    def _remember(self, seen: Observation, memory: Memory) -> None:
        states: list[tuple[str, int, object]] = [("watch", 0, memory.progress)]
        states += [("track", visit, track) for visit, track in memory.tracks.items()]
        # Evidence has a number per class, so it is written only when it changes.
        states += [("evidence", visit, memory.evidence[visit]) for visit in seen.classified]
        self._db.execute("DELETE FROM progress WHERE kind = 'track'")
        rows = [(kind, visit, msgspec.msgpack.encode(state)) for kind, visit, state in states]
        self._db.executemany("INSERT OR REPLACE INTO progress VALUES (?, ?, ?)", rows)
        self._db.execute(
            "DELETE FROM progress WHERE kind = 'evidence'"
            " AND visit NOT IN (SELECT visit FROM progress WHERE kind = 'track')"
        )
