"""Opening night.sqlite for a run or for a report, and explaining what goes wrong with it."""

from __future__ import annotations

import logging
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from pstn.runtime.errors import PstnError, refuse_newer_format
from pstn.runtime.io.files import real_path
from pstn.runtime.store.checkpoints import LOG_BYTES, checkpoint, checkpoint_if_long
from pstn.runtime.store.integrity import REPORTED, check_rows, check_structure, remove_damaged_rows
from pstn.runtime.store.migration import migrate_format_1
from pstn.runtime.store.network_folders import network_file_system, refuse_writing_over_network
from pstn.runtime.store.rows import DamagedRowsError
from pstn.runtime.store.schema import APPLICATION_ID, FORMAT
from pstn.runtime.store.tables import check_columns, create_tables, upgrade

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 60
_ROOM_TO_MIGRATE = 4
"""Times the file's size: the new tables and their copy in the log."""


def connect(path: Path, options: str = "mode=rwc", *, patience: float = _PATIENCE_SECONDS) -> sqlite3.Connection:
    uri = f"{real_path(path).as_uri()}?{options}"
    db = sqlite3.connect(uri, patience, isolation_level=None, check_same_thread=False, uri=True)
    db.text_factory = _text
    db.execute("PRAGMA wal_autocheckpoint = 0")  # checkpoints.py says why.
    db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
    return db


def scratch_database(path: Path | str) -> sqlite3.Connection:
    """Open a database that need not survive a crash, with tables if it is new. An empty path is a temporary file."""
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    db.text_factory = _text
    db.execute("PRAGMA synchronous = OFF")
    db.execute("PRAGMA journal_mode = MEMORY")
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        with transaction(db):
            create_tables(db)
    return db


def _text(stored: bytes) -> str:
    """Decode leniently, so that damaged text is named by its row's checksum and not by a decoding error."""
    return stored.decode(errors="replace")


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
    checkpoint_if_long(db)


@contextmanager
def open_for_run(path: Path) -> Iterator[sqlite3.Connection]:
    """Create the database or bring it up to date, as its only writer."""
    refuse_writing_over_network(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as resources:
        resources.enter_context(_only_writer(path))
        with explained(path):
            db = resources.enter_context(closing(connect(path, patience=2)))
            db.execute("PRAGMA synchronous = FULL")
            is_new = not db.execute("SELECT 1 FROM sqlite_master").fetchone()
            version = FORMAT if is_new else _format_of(db, path)
            _switch_to_wal(db, path)
            if version < FORMAT:
                _announce_migration(path, _ROOM_TO_MIGRATE if version == 1 else 0)
            if is_new or version < FORMAT:
                with transaction(db):
                    (create_tables if is_new else migrate_format_1 if version == 1 else upgrade)(db)
                checkpoint(db)
        yield db


@contextmanager
def open_for_review(path: Path) -> Iterator[sqlite3.Connection]:
    """Open it to write beside a run, after bringing it up to date if need be."""
    refuse_writing_over_network(path)
    with open_as_it_is(path) as (_, version):
        pass
    if version < FORMAT:
        with open_for_run(path):
            pass
    with explained(path), closing(connect(path, "mode=rw")) as db:
        db.execute("PRAGMA synchronous = FULL")
        _switch_to_wal(db, path)
        yield db


def _announce_migration(path: Path, room: int) -> None:
    needed, free = room * path.stat().st_size, shutil.disk_usage(path).free
    if needed > free:
        raise PstnError(
            f"Bringing {path} to format {FORMAT} needs {needed / 1e9:.2f} GB for a while, and {free / 1e9:.2f} are "
            "free. It is unchanged. Free some space, or start a new --db."
        )
    logger.info(
        "Bringing %s to format %d, which an older pstn cannot open.%s",
        path,
        FORMAT,
        " A season takes minutes." * bool(room),
    )


def _switch_to_wal(db: sqlite3.Connection, path: Path) -> None:
    """The database stays in WAL mode for good, in which no reader can hold up a writer."""
    try:
        db.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        if "locked" not in str(error):
            raise
        logger.warning("Waiting for another program to finish reading %s, which is of format 1.", path)
    db.execute(f"PRAGMA busy_timeout = {1000 * _PATIENCE_SECONDS}")
    db.execute("PRAGMA journal_mode = WAL")


@contextmanager
def open_as_it_is(path: Path) -> Iterator[tuple[sqlite3.Connection, int]]:
    """One consistent view and its format, even while a run writes. The file is never changed."""
    if not path.is_file():
        raise PstnError(f"There is no database {path}. Name the file that pstn-infer --db wrote.")
    with explained(path), closing(connect(path, _reading_options(path))) as db:
        db.execute("PRAGMA query_only = ON")
        db.execute("BEGIN")
        yield db, _format_of(db, path)


def _reading_options(path: Path) -> str:
    real = real_path(path)
    has_journal = Path(f"{real}-journal").exists()
    if kind := network_file_system(path):
        if has_journal or has_log(path):
            raise PstnError(
                f"{path} is in a network folder ({kind}), and a run has it open or was killed. SQLite cannot read "
                "that safely from here. Run `pstn-review --copy-to` on the machine that holds it, or copy it to "
                "this machine's own disk with the files beside it."
            )
        return "immutable=1"  # It takes no lock and makes no file, so it cannot harm another machine's run.
    if has_journal:
        return "mode=rw"  # It must undo a transaction that was cut short.
    if has_log(path):
        return "mode=ro"
    # Only a connection that may write clears away the two files that reading in WAL mode makes.
    return "mode=rw" if os.access(real, os.W_OK) and os.access(real.parent, os.W_OK) else "immutable=1"


@contextmanager
def open_for_report(
    path: Path, tables: tuple[str, ...] = REPORTED, *, skip_damaged: bool = False
) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
    """Give a view in the present format, with those tables checked, and what a report must warn of.

    An older or a damaged file is worked on in a temporary copy.
    """
    with ExitStack() as resources, explained(path):
        lacks_log, warnings = not has_log(path), []
        original = resources.enter_context(ExitStack())
        db, version = original.enter_context(open_as_it_is(path))
        check_structure(db, tables if version == FORMAT and not skip_damaged else REPORTED)
        # Format 1 left WAL mode at the end of each run.
        was_open = _was_being_written(db) if version > 1 else db.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
        if version < FORMAT or skip_damaged:
            copy = resources.enter_context(closing(sqlite3.connect("", isolation_level=None)))
            copy.text_factory = _text
            db.backup(copy)
            original.close()
            db = copy
            with transaction(db):
                if version == 1:
                    warnings += migrate_format_1(db, skip_damaged=skip_damaged)
                elif version < FORMAT:
                    upgrade(db)
                if version > 1 and skip_damaged:
                    warnings += remove_damaged_rows(db)
        if version > 1 and not skip_damaged:
            check_rows(db, tables)
        if lacks_log and was_open:
            warnings.append(
                f"{path.name} may be incomplete: a run had it open, and its -wal file is not beside it. Unless "
                "sqlite3's .backup made it, its last frames are missing. Copy it again, with that or with both files."
            )
        yield db, warnings


def _was_being_written(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM heartbeat WHERE json LIKE '%\"ended\":null%'").fetchone())


def has_log(path: Path) -> bool:
    log = Path(f"{real_path(path)}-wal")
    return log.exists() and log.stat().st_size > 0


def _format_of(db: sqlite3.Connection, path: Path) -> int:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise PstnError(f"{path} is empty. If it is a copy, copy it again, with any -wal file beside it.")
        raise PstnError(f"{path} is not a pstn database. Name another file.")
    version = int(db.execute("PRAGMA user_version").fetchone()[0])
    refuse_newer_format(f"Database {path}", version, FORMAT)
    if version > 1:
        check_columns(db, version)
    return version


def _lock_of(path: Path) -> FileLock:
    return FileLock(f"{real_path(path)}.lock", thread_local=False)


@contextmanager
def _only_writer(path: Path) -> Iterator[None]:
    try:
        held = _lock_of(path).acquire(timeout=0.5)  # pstn-doctor takes it for a moment.
    except Timeout:
        raise PstnError(
            f"Another pstn-infer or pstn-season is writing {path}. Stop it, or choose another --db."
        ) from None
    with held:
        yield


def has_writer(path: Path) -> bool | None:
    """Whether a run has the database now. None if this user may not ask."""
    try:
        with _lock_of(path).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:
        return None


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into a cause and a remedy."""
    try:
        yield
    except (sqlite3.Error, msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error)
        if "disk is full" in cause or "disk I/O" in cause:
            remedy = "Every frame before this one is kept. Free some space, and run the same command again."
        elif "locked" in cause:
            remedy = "Another program, such as a database browser or an older pstn-report, has it open. Close that."
        elif any(words in cause for words in ("not a database", "unable to open", "readonly", "read-only")):
            remedy = "Check that it is a pstn database, in a folder that you may write to."
        else:
            remedy = "Copy it again, with any -wal file beside it, or run its frames into a new --db."
            if isinstance(error, DamagedRowsError):
                remedy += " `pstn-report --skip-damaged` reports the rest."
            raise PstnError(f"Database {path} is damaged: {cause}. {remedy}") from None
        raise PstnError(f"Database {path}: {cause}. {remedy}") from None
