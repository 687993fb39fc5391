"""Merging a whole database into another, and deciding which of their traps are the same."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.store import setup
from pstn.runtime.store.database import explained, open_for_report, scratch_database, transaction
from pstn.runtime.store.merging.frames import Frames
from pstn.runtime.store.merging.nights import Merged, Merger
from pstn.runtime.store.progress import Night

logger = logging.getLogger(__name__)

_SOME_VISITS = 20


@dataclass
class Outcome:
    frames: int = 0
    visits: int = 0
    """Those that were new."""
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """Why a night was left out."""
    _warned_of: set[str] = field(default_factory=set)

    def add(self, merged: Merged, target: sqlite3.Connection, trap: str, night: str) -> None:
        self.frames, self.visits = self.frames + merged.frames, self.visits + merged.visits
        if merged.twin:
            [twin] = target.execute("SELECT name FROM traps WHERE id = ?", [merged.twin]).fetchone()
            self.warn(
                f"The traps {twin} and {trap} have the very same frames, which count for both. "
                "If one is a copy of the other, leave it out and start again."
            )
        if merged.is_interleaved:
            self.warn(
                f"The trap {trap} has two series of frames from the same hours, as in the night of {night}. "
                "If they are two cameras', give each a name of its own and start again.",
                once_for=f"interleaved {trap}",
            )
        for refusal in merged.refusals:
            self.warn(refusal)

    def warn(self, warning: str, once_for: str = "") -> None:
        if (subject := once_for or warning) not in self._warned_of:
            self._warned_of.add(subject)
            self.warnings.append(warning)
            logger.warning("%s", warning)


def nights_of(db: sqlite3.Connection, trap: int) -> list[Night]:
    """In the order of time, and frames without a time last."""
    query = "SELECT DISTINCT night FROM trap_frames WHERE trap = ? ORDER BY night IS NULL, night"
    return [Night(trap, night or "") for [night] in db.execute(query, [trap])]


def merge_database(
    path: Path, target: sqlite3.Connection, outcome: Outcome, name: str | None = None, *, skip_damaged: bool = False
) -> None:
    """Merge every trap, or with `name` the one that has it or is alone, under that name."""
    with open_for_report(path, skip_damaged=skip_damaged) as (source, warnings):
        for warning in warnings:
            outcome.warn(f"{path}: {warning}")
        traps, merger = setup.read_traps(source), Merger(source, target)
        if name is not None and name not in traps and len(traps) > 1:
            raise PstnError(f"{path} has the traps {', '.join(traps)}, and none is {name}. Name one of them.")
        for trap in [traps[name]] if name in traps and name else traps.values():
            own = name or _name_in_target(merger, trap, path, outcome)
            number = trap_for(target, own, trap.timezone, is_named=bool(name or trap.is_named))
            if (known := setup.read_traps(target).get(own)) is None or known.latitude is None:
                with transaction(target):
                    setup.place_trap(target, number, trap.latitude, trap.longitude)
            for night in nights_of(source, trap.id):
                try:
                    outcome.add(merger.night(night, number), target, own, night.date)
                except sqlite3.DatabaseError as error:  # The source is checked, so the fault is the target's.
                    raise TargetError(str(error)) from None
                except PstnError as error:
                    outcome.failures.append(f"{path}, trap {own}, night {night.date or 'without a date'}: {error}")
        merger.audits()


class TargetError(Exception):
    """SQLite cannot write the database that is merged into."""


def trap_for(db: sqlite3.Connection, name: str, timezone: str, *, is_named: bool) -> int:
    known = setup.read_traps(db).get(name)
    if known and known.timezone != timezone:
        raise PstnError(
            f"The trap {name} is stored in the time zone {known.timezone}, and now comes in {timezone}. "
            "Correct the zone, or give one of them another name."
        )
    with transaction(db):
        return setup.trap_id(db, name, timezone, is_named=is_named)


@contextmanager
def open_merged(paths: Sequence[Path], *, skip_damaged: bool) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
    """Merge databases into a temporary one, and say what a reader of its report must be warned of."""
    with closing(scratch_database("")) as db:
        outcome = Outcome()
        try:
            for path in paths:
                merge_database(path, db, outcome, skip_damaged=skip_damaged)
        except TargetError as error:
            raise PstnError(f"Merging needs room in the folder for temporary files: {error}. Set TMPDIR.") from None
        if outcome.failures:
            raise PstnError(outcome.failures[0])
        with explained(paths[0]):
            yield db, outcome.warnings


def _name_in_target(merger: Merger, trap: setup.Trap, path: Path, outcome: Outcome) -> str:
    """A trap is known again by its visits, and else by its name, unless nobody chose that and it is another's."""
    query = "SELECT name FROM trap_visits JOIN traps ON traps.id = trap WHERE uid = ?"
    uids = merger.source.execute("SELECT uid FROM trap_visits WHERE trap = ? LIMIT ?", (trap.id, _SOME_VISITS))
    for [uid] in uids.fetchall():
        if found := merger.target.execute(query, [uid]).fetchone():
            return str(found[0])
    known = setup.read_traps(merger.target).get(trap.name)
    if known is None or trap.is_named:
        return trap.name
    is_another = trap.name == setup.CAMERA_TRAP
    for night in nights_of(merger.source, trap.id):
        frames = Frames.match(merger.source, night, merger.target, Night(known.id, night.date))
        if any(not (theirs["error"] or theirs["health"]) for theirs, _ in frames.shared):
            return trap.name
        is_another |= frames.interleave
    if not is_another:
        return trap.name
    name = printable(f"{trap.name} ({path.with_suffix('')})")
    outcome.warn(
        f"The trap {trap.name} of {path} is kept apart from another of that name, as {name}. "
        "To name it, see `database` in season.toml."
    )
    return name
