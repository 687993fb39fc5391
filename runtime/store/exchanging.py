"""Merges databases and parcels into one, and decides which of its traps each of theirs is."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.store import rows
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.connection import explained, scratch_database
from pstn.runtime.store.database import open_for_reading, open_for_review
from pstn.runtime.store.merge_outcome import MergeOutcome
from pstn.runtime.store.merging import Merger, MergeTargetError, raising_target_errors
from pstn.runtime.store.names_given import describe_disagreements
from pstn.runtime.store.traps import CAMERA_TRAP, find_trap, read_traps
from pstn.runtime.store.vitals import add_vitals, read_vitals

_SPANS = """SELECT night, min(seconds) AS start, max(seconds) AS ending FROM night_frames
WHERE trap = ? AND seconds NOT NULL GROUP BY night"""
_TRAP_OF_ORIGIN = "SELECT traps.name FROM origins JOIN traps ON id = trap WHERE key = ?"
_SOME_SOUND_FRAMES = """SELECT content FROM placed_frames
WHERE trap = ? AND error IS NULL AND health = '' AND content NOT NULL GROUP BY night"""


def merge_file(
    path: Path,
    target: sqlite3.Connection,
    outcome: MergeOutcome,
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
        has_named_trap = rows.exists(source, "SELECT 1 FROM traps WHERE is_named")
        if has_named_trap and not renames and name not in read_traps(source):
            name = None
        _merge(source, path, target, outcome, name)


def import_copy(path: Path, copy: Path) -> MergeOutcome:
    """Merge an expert's copy into the database that it was made of, which a run may be writing."""
    outcome = MergeOutcome()
    with open_for_review(path) as db, raising_target_errors():
        with open_for_reading(copy) as (source, warnings):
            for warning in warnings:
                outcome.warn(warning)
            origins = rows.column_of(source, "SELECT key FROM origins")
            if not any(rows.exists(db, "SELECT 1 FROM origins WHERE key = ?", key) for key in origins):
                raise PstnError(f"{copy} has no visit in common with {path}. Name a copy of this database.")
            _merge(source, copy, db, outcome, None)
        checkpoint(db)
        outcome.disagreements = describe_disagreements(db)
    return outcome


@contextmanager
def open_merged(paths: Sequence[Path], *, skip_damaged: bool) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
    """Merge databases into a temporary one, and say what a reader of its report must be warned of."""
    with closing(scratch_database()) as db:
        outcome = MergeOutcome()
        try:
            for path in paths:
                merge_file(path, db, outcome, skip_damaged=skip_damaged)
        except MergeTargetError as error:
            raise PstnError(f"Merging needs room in the folder for temporary files: {error}. Set TMPDIR.") from None
        with explained(paths[0]):
            yield db, outcome.warnings


def _merge(
    source: sqlite3.Connection, path: Path, target: sqlite3.Connection, outcome: MergeOutcome, name: str | None
) -> None:
    """Merge all of the source's traps, or with `name` the one that has or is to get that name."""
    merger = Merger(source, target, outcome)
    traps = merger.traps()
    if name is not None:
        wanted = _traps_to_be_called(source, path, name)
        traps = [trap for trap in traps if trap["name"] in wanted]
    names = {}
    for trap in traps:
        names[trap["id"]] = name or _name_in_target(source, trap, path, target, outcome)
        merger.merge_trap(trap, names[trap["id"]], is_chosen=name is not None)
    merger.merge_facts(traps)
    for theirs, ours in names.items():
        if received := read_vitals(source, theirs):
            try:
                add_vitals(target, ours, received)
            except sqlite3.OperationalError as error:
                raise MergeTargetError(error) from None


def _traps_to_be_called(source: sqlite3.Connection, path: Path, name: str) -> list[str]:
    """Return the source's trap of that name, or else its only trap. The list is empty if no trap has frames."""
    with_frames = list(read_traps(source))
    if name in with_frames:
        return [name]
    if len(with_frames) > 1:
        raise PstnError(f"{path} has the traps {', '.join(with_frames)}, and none is {name}. Name one of them.")
    return with_frames


def _name_in_target(
    source: sqlite3.Connection, trap: rows.Row, path: Path, target: sqlite3.Connection, outcome: MergeOutcome
) -> str:
    """Choose the name that one of the source's traps has in the target.

    A trap is known again by its origins. A new one keeps its name, unless nobody chose that and another camera has it.
    """
    name: str = trap["name"]
    for origin in rows.column_of(source, "SELECT key FROM origins WHERE trap = ? ORDER BY key", trap["id"]):
        known = rows.value_of(target, _TRAP_OF_ORIGIN, origin)
        if known is not None:
            return str(known)
    namesake = find_trap(target, name)
    if namesake is None or trap["is_named"] or not _is_other_camera(source, trap, target, namesake):
        return name
    apart = printable(f"{name} ({path.with_suffix('')})")
    outcome.warn(
        f"The trap {name} of {path} is kept apart from another of that name, as {apart}. "
        "To name it, see `database` in season.toml."
    )
    return apart


def _is_other_camera(source: sqlite3.Connection, trap: rows.Row, target: sqlite3.Connection, namesake: int) -> bool:
    """Say whether two unnamed traps are two cameras: live ones, or with other pictures from the same hours."""
    for content in rows.column_of(source, _SOME_SOUND_FRAMES, trap["id"]):
        if rows.exists(target, "SELECT 1 FROM placed_frames WHERE content = ? AND +trap = ?", content, namesake):
            return False
    if trap["name"] == CAMERA_TRAP:
        return rows.exists(target, "SELECT 1 FROM origins WHERE trap = ?", namesake)
    our_spans = {span["night"]: span for span in target.execute(_SPANS, [namesake])}
    for theirs in source.execute(_SPANS, [trap["id"]]).fetchall():
        ours = our_spans.get(theirs["night"])
        if ours and theirs["start"] <= ours["ending"] and ours["start"] <= theirs["ending"]:
            return True
    return False
