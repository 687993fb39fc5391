"""Gathers what nodes recorded into a season's database, and says where each trap stood."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.folders import walk_files
from pstn.runtime.season.traps import SeasonTrap
from pstn.runtime.store.season_store import SeasonStore
from pstn.runtime.store.traps import parse_night

logger = logging.getLogger(__name__)

_BESIDE_A_DATABASE = ("-wal", "-shm", "-journal", ".lock")


def merge_databases(store: SeasonStore, db: Path, traps: Iterable[SeasonTrap], others: Iterable[Path]) -> None:
    """Merge each table's `database`, and then `others`: files, or folders of them.

    A file that cannot be read is noted as a failure. `db` is the season's own file.
    """
    by_path = defaultdict(list)
    for trap in traps:
        if trap.database:
            by_path[Path(trap.database)].append(trap)
    for path, sharing in by_path.items():
        _merge_for_traps(store, db, path, sharing)
    for trap in chain.from_iterable(by_path.values()):
        nights = store.nights(trap.name)
        if not nights:
            store.outcome.warn(
                f"{trap.table.where('database')}: nothing there is of the trap {trap.name}. "
                "If its node has sent something, give the node that --trap, or this table the node's name."
            )
        place_trap(store, trap, nights)
    for path in others:
        _merge_path(store, db, path)


def place_trap(store: SeasonStore, trap: SeasonTrap, nights: Sequence[str]) -> None:
    """Store a table's position for those of the nights that it describes. Only a table with dates replaces one."""
    if trap.position is None:
        return
    described = [night for night in nights if trap.stay.has(parse_night(night))]
    store.add_positions(trap.name, described, trap.position, corrects=trap.stay.is_dated)
    stored = store.positions(trap.name)
    if elsewhere := [night for night in described if stored[night] != trap.position]:
        logger.warning(
            "%s: %d nights of the trap %s, from %s on, keep the position that they are stored with. "
            "To correct that, say which nights this one is for, with `first_night` or `last_night`.",
            trap.table.where("latitude"),
            len(elsewhere),
            trap.name,
            elsewhere[0] or "its first",
        )


def _merge_for_traps(store: SeasonStore, db: Path, path: Path, traps: Iterable[SeasonTrap]) -> None:
    """Merge a path that one table names, or several. Only the one table of a file may rename a named trap."""
    by_name = {trap.name: trap for trap in traps}
    is_shared = len(by_name) > 1
    if path.is_dir() and is_shared:  # Nothing says whose each file is, so the nodes' own names hold.
        _merge_path(store, db, path)
        return
    for trap in by_name.values():
        _merge_path(store, db, path, trap, renames=not is_shared and not path.is_dir())


def _merge_path(
    store: SeasonStore, db: Path, path: Path, trap: SeasonTrap | None = None, *, renames: bool = False
) -> None:
    def fail(cause: object) -> None:
        store.outcome.failures.append(f"{trap.table.where('database')}: {cause}" if trap else str(cause))

    files = [path]
    if path.is_dir():
        files = [file for file in walk_files(path, fail) if _may_be_merged(file, db)]
        if not files:
            fail(f"The folder {path} holds no database or parcel. Check the path.")
    for file in files:
        before = store.outcome.frames
        try:
            if real_path(file) == real_path(db):
                raise PstnError(f"{file} is --db itself. Merge it into another.")
            store.merge_file(file, trap.name if trap else None, renames=renames)
        except (PstnError, OSError) as error:
            fail(error)
        else:
            logger.info("Merged %s: %d new frames.", file, store.outcome.frames - before)


def _may_be_merged(file: Path, db: Path) -> bool:
    return not file.name.endswith(_BESIDE_A_DATABASE) and real_path(file) != real_path(db)
