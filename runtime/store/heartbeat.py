"""Writes a run's heartbeat, which says what it last did, to its database every few seconds."""

from __future__ import annotations

import shutil
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

import msgspec

from pstn.runtime.io.files import printable, real_path
from pstn.runtime.store import rows
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.connection import connect
from pstn.runtime.store.database import open_as_it_is

BEAT_SECONDS = 5.0
_RECENT_FRAMES = 20


def _now() -> datetime:
    return datetime.now(timezone.utc)


class Heartbeat(msgspec.Struct, kw_only=True):
    """The state of a run at one moment. docs/unattended.md explains each field."""

    time: datetime = msgspec.field(default_factory=_now)
    started: datetime = msgspec.field(default_factory=_now)
    ended: datetime | None = None
    failure: str | None = None
    trap: str | None = None
    camera: str | None = None
    interval: float = 0.0
    model: str | None = None
    backend: str | None = None
    precision: str | None = None
    frames: int = 0
    last_frame: datetime | None = None
    frames_per_minute: float | None = None
    seconds_without_frame: float = 0.0
    busy_seconds: float = 0.0
    health: tuple[str, ...] = ()
    error: str | None = None
    free_disk_gb: float | None = None
    lamp: float | None = None
    focus: float | None = None
    lost_lines: int = 0
    frames_not_kept: int = 0


class HeartbeatTracker:
    """Holds a run's heartbeat. The run updates it, and other threads read it."""

    def __init__(self) -> None:
        self.beat = Heartbeat()
        self.is_ready = False
        self._frames_at: deque[float] = deque(maxlen=_RECENT_FRAMES)
        self._began = time.monotonic()
        self._busy_since: float | None = self._began

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark a wait for the camera, which may rightly be long. Any other long pause counts as a hang."""
        self._busy_since = None
        try:
            yield
        finally:
            self._busy_since = time.monotonic()

    def busy_seconds(self) -> float:
        """Return how long the run has worked without finishing a frame or waiting."""
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def count_frame(self, taken: datetime | None, health: tuple[str, ...], error: str | None) -> None:
        """Note that the run has finished a frame, or met an error in its place."""
        now = time.monotonic()
        self._busy_since = now
        if error is not None:
            self.beat.error = printable(error)
            return
        self.beat.error = None
        self.beat.frames += 1
        self.beat.last_frame = taken
        self.beat.health = health
        self._frames_at.append(now)
        intervals = len(self._frames_at) - 1
        seconds = now - self._frames_at[0]
        if seconds > 0:
            self.beat.frames_per_minute = round(60 * intervals / seconds, 2)

    def now(self) -> Heartbeat:
        """Return a copy of the heartbeat, with its times brought up to the present."""
        last_frame_at = self._frames_at[-1] if self._frames_at else self._began
        return msgspec.structs.replace(
            self.beat,
            time=_now(),
            seconds_without_frame=round(time.monotonic() - last_frame_at, 1),
            busy_seconds=round(self.busy_seconds(), 1),
        )


@contextmanager
def writing_heartbeats(path: Path, pulse: HeartbeatTracker) -> Iterator[None]:
    """Write the heartbeat on a thread, so that it goes on while the run waits for a camera or hangs in an engine."""
    stop = threading.Event()
    folder = real_path(path).parent

    def write() -> None:
        # A beat that is missed shows by its age, and the run itself reports a full disk.
        with suppress(sqlite3.Error, OSError):
            pulse.beat.free_disk_gb = round(shutil.disk_usage(folder).free / 1e9, 3)
            db.execute("REPLACE INTO heartbeat VALUES (1, ?)", [rows.as_json(pulse.now())])
            checkpoint(db)

    def keep_writing() -> None:
        while not stop.wait(BEAT_SECONDS):
            write()

    with closing(connect(path, patience=BEAT_SECONDS)) as db:
        write()
        thread = threading.Thread(target=keep_writing, name="pstn-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            pulse.beat.ended = _now()
            write()


def read_heartbeat(path: Path) -> Heartbeat | None:
    """Read the heartbeat from a file of any format. Return None if no run has left one."""
    with open_as_it_is(path) as (db, _):
        return stored_heartbeat(db) if rows.has_table(db, "heartbeat") else None


def stored_heartbeat(db: sqlite3.Connection) -> Heartbeat | None:
    """Read the heartbeat from an open database. Return None if no run has left one."""
    stored = rows.value_of(db, "SELECT json FROM heartbeat")
    return None if stored is None else msgspec.json.decode(stored, type=Heartbeat)
