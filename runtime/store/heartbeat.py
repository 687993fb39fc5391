"""A run's heartbeat: what it last did, written to its database every few seconds."""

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
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.connection import connect
from pstn.runtime.store.database import open_as_it_is

BEAT_SECONDS = 5.0
_RECENT_FRAMES = 20


def _now() -> datetime:
    return datetime.now(timezone.utc)


class Heartbeat(msgspec.Struct, kw_only=True):
    """docs/unattended.md explains each field."""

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


class Pulse:
    """Holds a run's heartbeat. The run updates it, and other threads read it."""

    def __init__(self) -> None:
        self.beat = Heartbeat()
        self.is_ready = False
        self._frames_at: deque[float] = deque(maxlen=_RECENT_FRAMES)
        self._began = time.monotonic()
        self._busy_since: float | None = self._began

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark a wait for the camera, which may rightly be long. All other time is work, which must not be."""
        self._busy_since = None
        try:
            yield
        finally:
            self._busy_since = time.monotonic()

    def busy_seconds(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def count_frame(self, taken: datetime | None, health: tuple[str, ...], error: str | None) -> None:
        self._busy_since, self.beat.error = time.monotonic(), error and printable(error)
        if error is None:
            self._frames_at.append(self._busy_since)
            self.beat.frames, self.beat.last_frame, self.beat.health = self.beat.frames + 1, taken, health
            if (span := self._frames_at[-1] - self._frames_at[0]) > 0:
                self.beat.frames_per_minute = round(60 * (len(self._frames_at) - 1) / span, 2)

    def now(self) -> Heartbeat:
        waited = time.monotonic() - (self._frames_at[-1] if self._frames_at else self._began)
        timing = {"seconds_without_frame": round(waited, 1), "busy_seconds": round(self.busy_seconds(), 1)}
        return msgspec.structs.replace(self.beat, time=_now(), **timing)


@contextmanager
def beating(path: Path, pulse: Pulse) -> Iterator[None]:
    """Write the heartbeat on a thread, so that it goes on while the run waits for a camera or hangs in an engine."""
    stop, folder = threading.Event(), real_path(path).parent

    def write() -> None:
        # A beat that is missed shows by its age, and the run itself reports a full disk.
        with suppress(sqlite3.Error, OSError):
            pulse.beat.free_disk_gb = round(shutil.disk_usage(folder).free / 1e9, 3)
            db.execute("REPLACE INTO heartbeat VALUES (1, ?)", [msgspec.json.encode(pulse.now()).decode()])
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
    """Return None if no run has left one."""
    with open_as_it_is(path) as (db, _):
        has_table = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'heartbeat'").fetchone()
        row = db.execute("SELECT json FROM heartbeat").fetchone() if has_table else None
        return msgspec.json.decode(row[0], type=Heartbeat) if row else None
