"""night.sqlite: its tables, and opening it for a run or for a report."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from pstn.runtime.errors import PstnError, refuse_newer_format
from pstn.runtime.io.files import real_path

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"pstn", "big")
_PATIENCE_SECONDS = 60

_SCHEMA = """
CREATE TABLE setup (
    json TEXT NOT NULL
);
CREATE TABLE frames (
    id INTEGER PRIMARY KEY,     -- in the order of reading
    key TEXT UNIQUE,            -- by which a later run knows it; NULL from a camera
    kind TEXT NOT NULL,         -- image, video or camera
    source TEXT NOT NULL,       -- the path as it was given, or the camera without its password
    position INTEGER NOT NULL,  -- in its video, or in one run of its camera
    frame_rate REAL,            -- of a video
    time TEXT,                  -- ISO 8601 with the zone's offset
    seconds REAL,               -- the same since 1970, to sort and subtract by
    time_source TEXT,           -- exif, filename, video or clock
    night TEXT,                 -- the date of the noon before
    width INTEGER,
    height INTEGER,
    health TEXT NOT NULL,       -- space-separated: dark blown_out blurred frozen gap
    error TEXT                  -- why it could not be read, or why the camera was lost
);
CREATE TABLE visits (
    id INTEGER PRIMARY KEY,
    label TEXT,                 -- NULL for unknown
    confidence REAL NOT NULL,
    top TEXT NOT NULL,          -- JSON: [{"label", "probability"}], best first
    crop_frame INTEGER NOT NULL REFERENCES frames,
    crop_angle REAL NOT NULL,   -- degrees counter-clockwise from upright
    crop BLOB NOT NULL          -- a square JPEG, as the insect lay
);
CREATE TABLE detections (
    frame INTEGER NOT NULL REFERENCES frames,
    visit INTEGER NOT NULL REFERENCES visits,
    x REAL NOT NULL, y REAL NOT NULL, width REAL NOT NULL, height REAL NOT NULL,
    score REAL NOT NULL,        -- the detector's
    angle REAL NOT NULL,
    PRIMARY KEY (frame, visit)
) WITHOUT ROWID;
CREATE INDEX detections_by_visit ON detections (visit);
CREATE TABLE progress (         -- what a run needs in order to continue, as MessagePack
    kind TEXT NOT NULL,         -- watch; or track or evidence, of a visit that is still open
    visit INTEGER NOT NULL,
    state BLOB NOT NULL,
    PRIMARY KEY (kind, visit)
);
"""


class Setup(msgspec.Struct, frozen=True):
    """What must stay the same for a database's records to be comparable."""

    model: str
    """Names the weights and the noise, whatever the bundle's path or precision."""
    model_name: str
    """For people: the bundle's folder, method and backbone."""
    classes: tuple[str, ...]
    species: tuple[str, ...] | None
    """The classes that the species list allowed."""
    timezone: str
    flags: str
    """Those that decide what is found in a frame, and its time."""


@contextmanager
def open_for_report(path: Path) -> Iterator[tuple[sqlite3.Connection, Setup]]:
    """One consistent view, even while a run writes."""
    if not path.is_file():
        raise PstnError(f"There is no database {path}. Name the file that pstn-infer --db wrote.")
    uri = f"{path.resolve().as_uri()}?mode=rw"  # It may have to recover the log of a run that was killed.
    with _explained(path), closing(sqlite3.connect(uri, _PATIENCE_SECONDS, isolation_level=None, uri=True)) as db:
        db.execute("PRAGMA query_only = ON")
        db.execute("BEGIN")
        yield db, _read_setup(db, path)


@contextmanager
def open_for_run(path: Path, setup: Setup) -> Iterator[sqlite3.Connection]:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = msgspec.json.encode(setup).decode()
    with _only_writer(path), _explained(path), closing(sqlite3.connect(path, _PATIENCE_SECONDS)) as db:
        db.execute("PRAGMA synchronous = FULL")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            with db:
                marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
                db.executescript(f"BEGIN; {marks} {_SCHEMA}")
                db.execute("INSERT INTO setup VALUES (?)", [text])
        stored = _read_setup(db, path)
        if db.execute("SELECT 1 FROM frames").fetchone():
            _refuse_changes(stored, setup, path)
        else:  # A run that stored nothing binds no later one to its settings.
            with db:
                db.execute("UPDATE setup SET json = ?", [text])
        db.execute("PRAGMA journal_mode = WAL")
        try:
            yield db
        finally:
            # Back to one file that can be copied, or read from a read-only disk. An open report prevents it.
            with suppress(sqlite3.Error):
                db.execute("PRAGMA busy_timeout = 0")
                db.execute("PRAGMA journal_mode = DELETE")


def _read_setup(db: sqlite3.Connection, path: Path) -> Setup:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise PstnError(f"{path} is not a pstn database. Name another file.")
    refuse_newer_format(f"Database {path}", db.execute("PRAGMA user_version").fetchone()[0], FORMAT)
    try:
        return msgspec.json.decode(db.execute("SELECT json FROM setup").fetchone()[0], type=Setup)
    except (msgspec.DecodeError, TypeError) as error:
        raise sqlite3.DatabaseError(f"its setup is unreadable: {error}") from None


def _refuse_changes(stored: Setup, now: Setup, path: Path) -> None:
    if stored.model != now.model:
        cause, remedy = f"another model, {stored.model_name}", "Pass that --model"
    elif stored.species != now.species:
        cause, remedy = "another species list" if stored.species else "no species list", "Repeat its --species"
    elif stored.timezone != now.timezone:
        cause, remedy = "another time zone", f"Pass --timezone {stored.timezone}"
    elif stored.flags != now.flags:
        cause, remedy = "other settings", f"Pass {stored.flags}"
    else:
        return
    raise PstnError(f"{path} was begun with {cause}. {remedy}, or start a new --db.")


@contextmanager
def _only_writer(path: Path) -> Iterator[None]:
    try:
        held = FileLock(f"{real_path(path)}.lock").acquire(timeout=0)
    except Timeout:
        raise PstnError(f"Another pstn-infer is writing {path}. Stop it, or choose another --db.") from None
    with held:
        yield


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if "disk is full" in str(error) or "disk I/O" in str(error):
            remedy = "Every frame before this one is kept. Free some space, and run the same command again."
        elif "malformed" in str(error):
            remedy = "Copy it again, with any -wal file beside it, or run its frames into a new --db."
        else:
            remedy = "Check that it is a pstn database, in a folder that you may write to."
        raise PstnError(f"Database {path}: {error}. {remedy}") from None
