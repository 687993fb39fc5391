"""Writes copies and parcels of a database, and merges such files into one."""

from __future__ import annotations

import sqlite3
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.store import rows
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.connection import explained, scratch_database
from pstn.runtime.store.database import open_for_reading, open_for_review
from pstn.runtime.store.merging import Merger, Outcome, TargetError
from pstn.runtime.store.names_given import describe_disagreements
from pstn.runtime.store.parcels import write_parcel
from pstn.runtime.store.traps import CAMERA_TRAP, OF_NIGHT, Night, find_trap, nights_of, read_traps
from pstn.runtime.store.vitals import add_vitals, read_vitals, remove_vitals

_NOT_IN_A_COPY = ("heartbeat", "preview")
_NOT_IN_A_PARCEL = (
    "night_frames",
    "links",
    "visit_marks",
    "night_visits",
    "visit_changes",
    "visit_numbers",
    "progress",
)
_IS_OF_NIGHTS_SINCE = """coalesce(undoes, uid) IN (
    SELECT decision FROM marks JOIN placed_frames ON key = marks.frame WHERE night >= ?
)"""
_IS_NEWLY_CUT = """(SELECT min(sequence) FROM readings WHERE frame = crops.frame AND number = crops.number) >= ?"""
_FIRST_READ = f"SELECT min(frame) FROM night_frames WHERE {OF_NIGHT}"
_WITH_LATE_FRAMES = """SELECT DISTINCT night FROM (
    SELECT night, turn, max(turn) OVER (ORDER BY frame) AS newest FROM night_frames
    WHERE +trap = ? AND frame >= ? AND night != ''
) WHERE turn < newest"""
_SPANS = "SELECT night, min(seconds), max(seconds) FROM night_frames WHERE trap = ? AND seconds NOT NULL GROUP BY night"
_SOME_SOUND_FRAMES = """SELECT content FROM placed_frames
WHERE trap = ? AND error IS NULL AND health = '' AND content NOT NULL GROUP BY night"""


def write_copy(path: Path, copy: Path, since: date | None = None, *, with_positions: bool = False) -> None:
    """Write one whole file, even while a run writes. With `since`, it is a parcel of what is new from that night on."""
    if copy.exists():
        raise PstnError(f"{copy} exists, and may hold someone's decisions. Choose another name.")
    private = _NOT_IN_A_COPY if with_positions else (*_NOT_IN_A_COPY, "positions")
    with open_for_reading(path) as (db, _), replacing_file(copy) as draft:
        mode = stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR
        draft.touch(0o600)
        if since:
            with closing(_new_since(db, since)) as parcel:
                _clear(parcel, [*private, *_NOT_IN_A_PARCEL])
                for name, trap in read_traps(db).items():
                    add_vitals(parcel, name, read_vitals(db, trap.id)[-1:])
                write_parcel(parcel, draft)
        else:
            with closing(sqlite3.connect(draft, isolation_level=None)) as whole:
                db.backup(whole)
                whole.execute("PRAGMA journal_mode = DELETE")
                remove_vitals(whole)
                _clear(whole, private)
        draft.chmod(mode)


def merge_file(
    path: Path,
    target: sqlite3.Connection,
    outcome: Outcome,
    name: str | None = None,
    *,
    renames: bool = True,
    skip_damaged: bool = False,
) -> None:
    """Merge a database or a parcel. With `name`, its only trap is given that name, or else one must have it.

    Unless it `renames`, a trap that a person has named keeps that name.
    """
    with open_for_reading(path, skip_damaged=skip_damaged) as (source, warnings):
        for warning in warnings:
            outcome.warn(f"{path}: {warning}")
        named = {trap for [trap] in source.execute("SELECT name FROM traps WHERE is_named")}
        is_anothers = named and not renames and name not in read_traps(source)
        _merge(source, path, target, outcome, None if is_anothers else name)


def bring_in(path: Path, copy: Path) -> Outcome:
    """Merge an expert's copy, beside any run."""
    outcome = Outcome()
    with open_for_review(path) as db, as_target():
        with open_for_reading(copy) as (source, warnings):
            for warning in warnings:
                outcome.warn(warning)
            origins = [key for [key] in source.execute("SELECT key FROM origins")]
            if not any(rows.value_of(db, "SELECT 1 FROM origins WHERE key = ?", key) for key in origins):
                raise PstnError(f"{copy} has no visit in common with {path}. Name a copy of this database.")
            _merge(source, copy, db, outcome, None)
        checkpoint(db)
        outcome.disagreements = describe_disagreements(db)
    return outcome


@contextmanager
def open_merged(paths: Sequence[Path], *, skip_damaged: bool) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
    """Merge databases into a temporary one, and say what a reader of its report must be warned of."""
    with closing(scratch_database()) as db:
        outcome = Outcome()
        try:
            for path in paths:
                merge_file(path, db, outcome, skip_damaged=skip_damaged)
        except TargetError as error:
            raise PstnError(f"Merging needs room in the folder for temporary files: {error}. Set TMPDIR.") from None
        with explained(paths[0]):
            yield db, outcome.warnings


@contextmanager
def as_target() -> Iterator[None]:
    """Raise the target's errors as SQLite's again, once they have passed the source's explanation."""
    try:
        yield
    except TargetError as error:
        raise sqlite3.OperationalError(str(error)) from None


def _merge(
    source: sqlite3.Connection, path: Path, target: sqlite3.Connection, outcome: Outcome, name: str | None
) -> None:
    merger = Merger(source, target, outcome)
    traps = merger.traps()
    names = {}
    if name is None:
        for trap in traps:
            names[trap["id"]] = _name_in_target(source, trap, path, target, outcome)
            merger.merge_trap(trap, names[trap["id"]])
    else:
        with_frames = read_traps(source)
        if name not in with_frames and len(with_frames) > 1:
            raise PstnError(f"{path} has the traps {', '.join(with_frames)}, and none is {name}. Name one of them.")
        wanted = [name] if name in with_frames else list(with_frames)
        traps = [trap for trap in traps if trap["name"] in wanted]
        for trap in traps:
            merger.merge_trap(trap, name, is_chosen=True)
            names[trap["id"]] = name
    merger.merge_facts(traps)
    for theirs, ours in names.items():
        if received := read_vitals(source, theirs):
            try:
                add_vitals(target, ours, received)
            except sqlite3.OperationalError as error:
                raise TargetError(error) from None


def _name_in_target(
    source: sqlite3.Connection, trap: rows.Row, path: Path, target: sqlite3.Connection, outcome: Outcome
) -> str:
    """A trap is known again by its origins, and else by its name, unless nobody chose that and it is another's."""
    name: str = trap["name"]
    for [origin] in source.execute("SELECT key FROM origins WHERE trap = ? ORDER BY key", [trap["id"]]):
        query = "SELECT traps.name FROM origins JOIN traps ON id = trap WHERE key = ?"
        if (known := rows.value_of(target, query, origin)) is not None:
            return str(known)
    namesake = find_trap(target, name)
    if namesake is None or trap["is_named"] or not _is_another(source, trap, target, namesake):
        return name
    apart = printable(f"{name} ({path.with_suffix('')})")
    outcome.warn(
        f"The trap {name} of {path} is kept apart from another of that name, as {apart}. "
        "To name it, see `database` in season.toml."
    )
    return apart


def _is_another(source: sqlite3.Connection, trap: rows.Row, target: sqlite3.Connection, namesake: int) -> bool:
    """Say whether two unnamed traps are two cameras: live ones, or with other pictures from the same hours."""
    query = "SELECT 1 FROM placed_frames WHERE content = ? AND +trap = ?"
    if any(
        rows.value_of(target, query, *frame, namesake) for frame in source.execute(_SOME_SOUND_FRAMES, [trap["id"]])
    ):
        return False
    if trap["name"] == CAMERA_TRAP:
        return bool(rows.value_of(target, "SELECT 1 FROM origins WHERE trap = ?", namesake))
    ours = {night: (start, end) for night, start, end in target.execute(_SPANS, [namesake])}
    theirs = source.execute(_SPANS, [trap["id"]])
    return any(start <= ours[night][1] and ours[night][0] <= end for night, start, end in theirs if night in ours)


def _new_since(db: sqlite3.Connection, since: date) -> sqlite3.Connection:
    """Gather the nights that are new or got late frames from a date on, and all else that was added since then."""
    parcel = scratch_database()
    merger = Merger(db, parcel, Outcome(), is_own=True)
    traps = merger.traps()
    with as_target():
        for trap in traps:
            merger.merge_trap(trap, trap["name"])
        for trap in traps:
            for night in _nights_to_send(db, trap["id"], since.isoformat()):
                merger.merge_night(night)
        # A day earlier, so that no time zone leaves one out.
        sequence = round(datetime.combine(since - timedelta(days=1), time()).timestamp() * 1e6)
        merger.merge_decisions(f"sequence >= ? OR {_IS_OF_NIGHTS_SINCE}", sequence, since.isoformat())
        merger.merge_checklists("sequence >= ?", sequence)
        merger.merge_loose("corrections", "sequence >= ?", sequence)
        merger.merge_loose("crops", _IS_NEWLY_CUT, sequence)
        merger.merge_loose("readings", "sequence >= ?", sequence)
    return parcel


def _nights_to_send(db: sqlite3.Connection, trap: int, since: str) -> list[Night]:
    """List a trap's nights from a date on, and the earlier ones that may have got frames since the last parcel.

    A frame has no date of reading, but its id gives the order. The last parcel was made after the night before
    `since` had begun, so it had every frame that was read before that night's first.
    """
    nights = [night for night in nights_of(db, trap) if night.date]
    earlier = [night for night in nights if night.date < since]
    new = nights[len(earlier) :]
    if not earlier:
        return new
    first_read = min(rows.value_of(db, _FIRST_READ, *night) for night in (earlier[-1], *new[:1]))
    late = {night for [night] in db.execute(_WITH_LATE_FRAMES, [trap, first_read])}
    return [night for night in earlier if night.date in late] + new


def _clear(db: sqlite3.Connection, tables: Sequence[str]) -> None:
    """Empty some tables, and leave no trace of their rows in the file."""
    for table in tables:
        db.execute(f"DELETE FROM {table}")
    db.execute("VACUUM")
