"""Opens a database for a run, for review or for reading, in the present format and with its nights derived."""

from __future__ import annotations

import logging
import os
import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pstn.runtime.errors import PstnError, refuse_newer_format
from pstn.runtime.io.files import real_path
from pstn.runtime.store import rows
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.connection import (
    PATIENCE_SECONDS,
    connect,
    create_tables,
    explained,
    is_disk_full,
    read_leniently,
    scratch_database,
    transaction,
)
from pstn.runtime.store.deriving.nights import catch_up, is_up_to_date
from pstn.runtime.store.integrity import check_rows, check_schema, check_structure, remove_damaged_rows
from pstn.runtime.store.migration.migrating import migrate
from pstn.runtime.store.network_folders import network_file_system, refuse_writing_over_network
from pstn.runtime.store.parcels import is_parcel, open_parcel
from pstn.runtime.store.schema import APPLICATION_ID, FORMAT

logger = logging.getLogger(__name__)

_ROOM_TO_MIGRATE = 4
"""The free disk that a migration needs, in times the file's size: for the new tables, and their copy in the log."""
_OPENING_PATIENCE_SECONDS = 2
"""After this long, a run says that it is waiting for another program."""
_LOCK_PATIENCE_SECONDS = 0.5
"""Long enough for pstn-doctor, which takes a run's lock for a moment."""


@contextmanager
def open_for_run(path: Path) -> Iterator[sqlite3.Connection]:
    """Create the database or bring it up to date, as the only run that writes it."""
    refuse_writing_over_network(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _only_writer(path), ExitStack() as resources:
        with explained(path):
            db = resources.enter_context(closing(connect(path, patience=_OPENING_PATIENCE_SECONDS)))
            is_new = _is_empty(db)
            version = FORMAT if is_new else _format_of(db, path)
            _prepare_writing(db, path)
            if is_new:
                with transaction(db):
                    create_tables(db)
            elif version < FORMAT:
                _announce_migration(path)
                with transaction(db):
                    migrate(db, version)
            catch_up(db)
            checkpoint(db)
        yield db


@contextmanager
def open_for_review(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a database for writing decisions, which may be done while a run writes it too."""
    refuse_writing_over_network(path)
    with open_as_it_is(path) as (_, version):
        needs_migration = version < FORMAT
    if is_parcel(path):
        raise PstnError(f"{path} is a parcel. Add it to a database with `pstn-season --merge`, and review that.")
    if needs_migration:
        with open_for_run(path):
            pass
    with explained(path), closing(connect(path, "mode=rw")) as db:
        _prepare_writing(db, path)
        catch_up(db)
        yield db


@contextmanager
def open_as_it_is(path: Path) -> Iterator[tuple[sqlite3.Connection, int]]:
    """Yield one consistent view of a database and its format, even while a run writes. The file is never changed."""
    if not path.is_file():
        raise PstnError(f"There is no database {path}. Name the file that pstn-infer --db wrote.")
    with explained(path), closing(_connect_to_read(path)) as db:
        db.execute("PRAGMA query_only = ON")
        db.execute("BEGIN")
        yield db, _format_of(db, path)


@contextmanager
def open_for_reading(path: Path, *, skip_damaged: bool = False) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
    """Yield a view of a database in the present format, and the warnings for its reader.

    A file that is older, damaged or not fully derived is worked on in a temporary copy.
    """
    with ExitStack() as resources, explained(path):
        lacks_log = not has_log(path)
        db, version = resources.enter_context(open_as_it_is(path))
        warnings = []
        if lacks_log and _was_being_written(db):
            warnings.append(
                f"{path.name} may be incomplete: a run had it open, and its -wal file is not beside it. Unless "
                "sqlite3's .backup made it, its last frames are missing. Copy it again, with that or with both files."
            )
        if version < FORMAT or skip_damaged or not is_up_to_date(db):
            check_structure(db)
            db = scratch_database(copy_of=db)
            resources.close()  # The file itself is no longer needed.
            resources.callback(db.close)
            warnings += _update_copy(db, version, skip_damaged=skip_damaged)
        yield db, warnings


@contextmanager
def open_for_report(
    path: Path, *, unread: Collection[str] = (), skip_damaged: bool = False
) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
    """Open a database for reading, and check all but the `unread` tables for damage."""
    with open_for_reading(path, skip_damaged=skip_damaged) as (db, warnings):
        read_leniently(db)
        check_structure(db, but=unread)
        db.text_factory = str
        try:
            check_rows(db, but=unread)
        except sqlite3.OperationalError:  # Some text is not UTF-8. Lenient reading is slower, but names the row.
            read_leniently(db)
            check_rows(db, but=unread)
            raise
        yield db, warnings


def has_log(path: Path) -> bool:
    """Say whether a write-ahead log with any content lies beside a database."""
    log = Path(f"{real_path(path)}-wal")
    return log.exists() and log.stat().st_size > 0


def has_writer(path: Path) -> bool | None:
    """Say whether a run has the database now. None if this user may not ask."""
    try:
        with _lock_of(path).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:
        return None


def _has_journal(path: Path) -> bool:
    return Path(f"{real_path(path)}-journal").exists()


def _is_empty(db: sqlite3.Connection) -> bool:
    return not rows.exists(db, "SELECT 1 FROM sqlite_master")


def _update_copy(copy: sqlite3.Connection, version: int, *, skip_damaged: bool) -> list[str]:
    """Migrate, check and derive a temporary copy. Return the warnings for its reader."""
    warnings = []
    read_leniently(copy)
    with transaction(copy):
        if version < FORMAT:
            warnings = migrate(copy, version, skip_damaged=skip_damaged)
        elif skip_damaged:
            warnings = remove_damaged_rows(copy)
        else:
            check_rows(copy)
    catch_up(copy)
    return warnings


def _announce_migration(path: Path) -> None:
    """Say that a migration begins, or refuse it if the disk has no room for it."""
    needed = _ROOM_TO_MIGRATE * path.stat().st_size
    free = shutil.disk_usage(path).free
    if needed > free:
        raise PstnError(
            f"Bringing {path} to format {FORMAT} needs {needed / 1e9:.2f} GB for a while, and {free / 1e9:.2f} are "
            "free. It is unchanged. Free some space, or start a new --db."
        )
    logger.info("Bringing %s to format %d, which an older pstn cannot open. A season takes minutes.", path, FORMAT)


def _prepare_writing(db: sqlite3.Connection, path: Path) -> None:
    """Put the database in WAL mode for good, in which no reader can hold up a writer."""
    db.execute("PRAGMA synchronous = FULL")
    try:
        db.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        if "locked" not in str(error):
            raise
        logger.warning("Waiting for another program to finish reading %s.", path)
    db.execute(f"PRAGMA busy_timeout = {1000 * PATIENCE_SECONDS}")
    db.execute("PRAGMA journal_mode = WAL")


def _connect_to_read(path: Path) -> sqlite3.Connection:
    if is_parcel(path):
        return open_parcel(path)
    options = _reading_options(path)
    db = connect(path, options)
    try:
        db.execute("SELECT 1 FROM sqlite_master").fetchone()
    except sqlite3.Error as error:
        db.close()
        # Reading in WAL mode makes a file. Where the disk has no room for that, nobody can write either.
        if is_disk_full(error) and not has_log(path) and not _has_journal(path):
            return connect(path, "immutable=1")
        raise
    return db


def _reading_options(path: Path) -> str:
    """Choose the URI options with which a database can be read safely where it lies."""
    has_journal = _has_journal(path)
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
    real = real_path(path)
    is_writable = os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)
    return "mode=rw" if is_writable else "immutable=1"


def _was_being_written(db: sqlite3.Connection) -> bool:
    """Say whether a run had the database open when this file was last written."""
    if not rows.has_table(db, "heartbeat"):  # Format 1 has none.
        return bool(rows.value_of(db, "PRAGMA journal_mode") == "wal")
    return rows.exists(db, "SELECT 1 FROM heartbeat WHERE json LIKE '%\"ended\":null%'")


def _format_of(db: sqlite3.Connection, path: Path) -> int:
    """Return a database's format. Refuse a file that is not pstn's, is newer, or has a damaged schema."""
    if rows.value_of(db, "PRAGMA application_id") != APPLICATION_ID:
        if _is_empty(db):
            raise PstnError(f"{path} is empty. If it is a copy, copy it again, with any -wal file beside it.")
        raise PstnError(f"{path} is not a pstn database. Name another file.")
    version: int = rows.value_of(db, "PRAGMA user_version")
    refuse_newer_format(f"Database {path}", version, FORMAT)
    if version == FORMAT:
        check_schema(db)
    return version


def _lock_of(path: Path) -> FileLock:
    return FileLock(f"{real_path(path)}.lock", thread_local=False)


@contextmanager
def _only_writer(path: Path) -> Iterator[None]:
    try:
        held = _lock_of(path).acquire(timeout=_LOCK_PATIENCE_SECONDS)
    except Timeout:
        raise PstnError(
            f"Another pstn-infer or pstn-season is writing {path}. Stop it, or choose another --db."
        ) from None
    with held:
        yield
