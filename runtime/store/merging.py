"""Adds to one database the facts that it lacks of another, and derives the nights that they touch.

This is all that `--merge`, `--import`, a parcel and a season's task do. Order and repetition cannot matter.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import msgspec

from pstn.runtime.io.batching import batched
from pstn.runtime.store import progress, rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.facts import NightFacts
from pstn.runtime.store.deriving.loading import read_tracks
from pstn.runtime.store.deriving.mixtures import learns_mixtures
from pstn.runtime.store.deriving.nights import apply_decision, derive, derive_due
from pstn.runtime.store.deriving.rules import Precomputed
from pstn.runtime.store.deriving.visits import read_model_names
from pstn.runtime.store.frames import mark_due, nights_with, nights_with_files, place_frames
from pstn.runtime.store.integrity import check_structure
from pstn.runtime.store.merge_outcome import MergeOutcome, warn_of_merged_night
from pstn.runtime.store.traps import OF_NIGHT, Night, add_trap, nights_of

_OF_FRAMES = ("corrections", "crops", "readings")
"""The facts that belong to a frame, and may come without it."""
_DECISIONS_PER_TRANSACTION = 200
_COUNT_FRAMES = f"SELECT count(*) FROM night_frames WHERE {OF_NIGHT} AND NOT is_twin"
_COUNT_VISITS = f"SELECT count(*) FROM night_visits WHERE {OF_NIGHT}"
_TRAP_OF_ORIGIN = "SELECT trap FROM origins WHERE key = ?"

_Key = tuple[Any, ...]
"""The values of a table's key columns."""


class MergeTargetError(Exception):
    """SQLite cannot write the database that is merged into."""


@contextmanager
def raising_target_errors() -> Iterator[None]:
    """Turn a `MergeTargetError` back into SQLite's error, outside the block that explains the source's errors."""
    try:
        yield
    except MergeTargetError as error:
        raise sqlite3.OperationalError(str(error)) from None


class _Counts(NamedTuple):
    frames: int
    visits: int


class Merger:
    """Copies facts from a source database into a target, with their checksums, and derives what they change."""

    def __init__(
        self, source: sqlite3.Connection, target: sqlite3.Connection, outcome: MergeOutcome, *, is_own: bool = False
    ) -> None:
        """A source is checked for damage, unless it `is_own`: this run has just written it, or has it open."""
        self._source = source
        self._target = target
        self._outcome = outcome
        self._is_own = is_own

    def traps(self) -> list[rows.Row]:
        """List the source's traps, with those that a parcel has only decisions of."""
        query = "SELECT * FROM traps WHERE id IN (SELECT trap FROM origins) ORDER BY name"
        return self._source.execute(query).fetchall()

    def merge_trap(self, theirs: rows.Row, name: str, *, is_chosen: bool = False) -> None:
        """Make one of the source's traps the target's trap of that name.

        A trap that was merged before stays where it is, unless a person has now chosen its name.
        """
        origins = list(rows.select(self._source, "origins", "trap = ?", theirs["id"]))
        positions: list[rows.Row] = []
        for origin in origins:
            positions += rows.select(self._source, "positions", "origin = ?", origin["key"])
        with self._writing():
            ours = add_trap(self._target, name, is_named=is_chosen or bool(theirs["is_named"]))
            for origin in origins:
                before = rows.value_of(self._target, _TRAP_OF_ORIGIN, origin["key"])
                is_moved = is_chosen and before not in (None, ours)
                if before is None or is_moved:
                    rows.put(self._target, "origins", key=origin["key"], name=origin["name"], trap=ours)
                if is_moved:
                    place_frames(self._target, "f.id IN (SELECT frame FROM night_frames WHERE trap = ?)", before)
            rows.add_whole_rows(self._target, "positions", positions)
            derive_due(self._target)

    def merge_facts(self, traps: Iterable[rows.Row]) -> None:
        """Merge the nights of some traps that `merge_trap` has had, and all facts that are without their frames."""
        self.merge_decisions("1")
        self.merge_checklists("1")
        for trap in traps:
            for night in nights_of(self._source, trap["id"]):
                self.merge_night(night)
        for table in _OF_FRAMES:
            self.merge_without_frames(table, "frame NOT IN (SELECT key FROM frame_facts)")

    def merge_decisions(self, condition: str, *parameters: object) -> None:
        """Merge the decisions that meet an SQL condition, in the order in which they were made."""
        keys = self._source_keys("decisions", f"{condition} ORDER BY sequence", *parameters)
        missing = self._missing("decisions", keys)
        self._outcome.known_decisions += len(keys) - len(missing)
        for batch in batched(missing, _DECISIONS_PER_TRANSACTION):
            decisions = self._read("decisions", batch)
            marks: list[rows.Row] = []
            for decision in decisions:
                marks += rows.select(self._source, "marks", "decision = ?", decision["uid"])
            with self._writing():
                rows.add_whole_rows(self._target, "decisions", decisions)
                rows.add_whole_rows(self._target, "marks", marks)
                for decision in decisions:
                    apply_decision(self._target, decision["uid"])
                derive_due(self._target)
            self._outcome.decisions += len(batch)

    def merge_checklists(self, condition: str, *parameters: object) -> None:
        checklists = self._read_missing("checklists", self._source_keys("checklists", condition, *parameters))
        if checklists:
            with self._writing():
                rows.add_whole_rows(self._target, "checklists", checklists)

    def merge_without_frames(self, table: str, condition: str, *parameters: object) -> None:
        """Merge the corrections, crops or readings that meet an SQL condition, but not the frames that they are of."""
        facts = self._read_missing(table, self._source_keys(table, condition, *parameters))
        if not facts:
            return
        models = self._missing_models(facts) if table == "readings" else []
        with self._writing():
            rows.add_whole_rows(self._target, "models", models)
            self._add_of_frames(table, facts)
            derive_due(self._target)

    def merge_night(self, theirs: Night) -> None:
        """Merge one of the source's nights, in one transaction."""
        facts = self._read_lacking_tables(theirs)
        if not facts:
            return
        frames = facts.get("frame_facts", [])
        settings = self._read("settings", dict.fromkeys((frame["settings"],) for frame in frames))
        models = self._missing_models(settings + facts.get("readings", []))
        origin = rows.value_of(self._source, "SELECT min(key) FROM origins WHERE trap = ?", theirs.trap)
        target = self._target
        with self._writing():
            ours = Night(rows.value_of(target, _TRAP_OF_ORIGIN, origin), theirs.date)
            touched_nights = {ours} | nights_with_files(target, ours.trap, frames)
            before = self._count(touched_nights)
            last_old_frame = rows.value_of(target, "SELECT coalesce(max(id), 0) FROM frame_facts")

            rows.add_whole_rows(target, "models", models)
            rows.add_whole_rows(target, "settings", settings)
            for table in _OF_FRAMES:
                self._add_of_frames(table, facts.get(table, []))
            rows.add_whole_rows(target, "frame_facts", frames)
            rows.add_whole_rows(target, "detection_facts", facts.get("detection_facts", []))

            place_frames(target, "f.id > ?", last_old_frame)
            derive(target, ours, reuse=partial(self._reuse_derived, theirs, ours))
            derive_due(target)
            after = self._count(touched_nights)
            warn_of_merged_night(target, ours, last_old_frame, self._outcome)
        self._outcome.frames += max(0, after.frames - before.frames)
        self._outcome.visits += max(0, after.visits - before.visits)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Open a transaction of the target, whose errors must not be taken for the source's."""
        try:
            with transaction(self._target):
                yield
        except sqlite3.DatabaseError as error:
            raise MergeTargetError(str(error)) from error

    @cached_property
    def _checked_source(self) -> sqlite3.Connection:
        if not self._is_own:
            check_structure(self._source)
        return self._source

    def _count(self, nights: Collection[Night]) -> _Counts:
        """Count the frames and the visits of some of the target's nights."""
        return _Counts(
            frames=sum(rows.value_of(self._target, _COUNT_FRAMES, *night) for night in nights),
            visits=sum(rows.value_of(self._target, _COUNT_VISITS, *night) for night in nights),
        )

    def _read_lacking_tables(self, night: Night) -> dict[str, list[rows.Row]]:
        """Read a night's rows of each table of which the target lacks any."""
        lacking = [table for table in ("frame_facts", *_OF_FRAMES) if self._lacks_any(table, night)]
        if "frame_facts" in lacking:
            lacking.append("detection_facts")
        return {table: self._read_night(table, night) for table in lacking}

    def _lacks_any(self, table: str, night: Night) -> bool:
        query = f"SELECT 1 FROM {table} WHERE {_is_key(table)}"
        keys = self._source_keys(table, _in_night(table), *night)
        return not all(self._target.execute(query, key).fetchone() for key in keys)

    def _read_night(self, table: str, night: Night) -> list[rows.Row]:
        order = " ORDER BY id" if table == "frame_facts" else ""
        read = (
            rows.select_unchecked if self._is_own else rows.select
        )  # A row keeps its checksum, so damage still shows.
        return list(read(self._checked_source, table, _in_night(table) + order, *night))

    def _source_keys(self, table: str, condition: str, *parameters: object) -> list[_Key]:
        columns = ", ".join(rows.tables()[table].key)
        cursor = self._source.execute(f"SELECT {columns} FROM {table} WHERE {condition}", parameters)
        cursor.row_factory = None
        return cursor.fetchall()

    def _missing(self, table: str, keys: Iterable[_Key]) -> list[_Key]:
        """Return those of the keys that the target lacks."""
        query = f"SELECT 1 FROM {table} WHERE {_is_key(table)}"
        return [key for key in keys if not self._target.execute(query, key).fetchone()]

    def _read(self, table: str, keys: Iterable[_Key]) -> list[rows.Row]:
        condition = _is_key(table)
        found: list[rows.Row] = []
        for key in keys:
            found += rows.select(self._checked_source, table, condition, *key)
        return found

    def _read_missing(self, table: str, keys: Iterable[_Key]) -> list[rows.Row]:
        return self._read(table, self._missing(table, keys))

    def _missing_models(self, facts: Iterable[rows.Row]) -> list[rows.Row]:
        """Read the models that these settings or readings refer to, and that the target lacks."""
        keys = dict.fromkeys((fact["model"],) for fact in facts)
        return self._read_missing("models", keys)

    def _add_of_frames(self, table: str, facts: Sequence[rows.Row]) -> None:
        """Add corrections, crops or readings, and mark the nights of those whose frames the target has as due."""
        rows.add_whole_rows(self._target, table, facts)
        frames = {fact["frame"] for fact in facts}
        if table == "corrections":
            for key in frames:
                place_frames(self._target, "f.key = ?", key)
        else:
            mark_due(self._target, nights_with(self._target, frames))

    def _reuse_derived(self, theirs: Night, ours: Night, facts: NightFacts) -> Precomputed:
        """Take what the source has derived from the very facts that the target now has, since it would come again."""
        our_ids = self._match_frames(theirs, facts.frames)
        if our_ids is None:
            return Precomputed()
        if looks := progress.load(self._source, theirs, progress.LOOKS, msgspec.Raw):
            progress.save(self._target, ours, progress.LOOKS, looks)
        tracks = read_tracks(self._source, theirs, our_ids)
        if learns_mixtures(self._target):  # The source may have had other nights to learn from.
            return Precomputed(tracks)
        has_same_readings = self._count_in_source("readings", theirs) == len(facts.readings)
        has_same_crops = self._count_in_source("crops", theirs) == len(facts.crops)
        if not (has_same_readings and has_same_crops):
            return Precomputed(tracks)
        return Precomputed(tracks, names=read_model_names(self._source, theirs, our_ids))

    def _match_frames(self, theirs: Night, our_frames: Iterable[rows.Row]) -> dict[int, int] | None:
        """Map the source's frame ids to the target's, in the night's order. None if the nights' frames differ."""

        def identity(frame: rows.Row) -> tuple[object, ...]:
            return frame["key"], frame["seconds"], frame["faults"]

        found = self._source.execute(f"SELECT key, seconds, faults, id FROM placed_frames WHERE {OF_NIGHT}", theirs)
        their_ids = {identity(frame): frame["id"] for frame in found}
        our_ids = {identity(frame): frame["id"] for frame in our_frames}
        if their_ids.keys() != our_ids.keys():
            return None
        return {their_ids[frame]: our_id for frame, our_id in our_ids.items()}

    def _count_in_source(self, table: str, night: Night) -> int:
        return int(rows.value_of(self._source, f"SELECT count(*) FROM {table} WHERE {_in_night(table)}", *night))


def _in_night(table: str) -> str:
    """Return the condition that a row of a table of facts is of a night, which gives its parameters."""
    if table == "frame_facts":
        return f"id IN (SELECT frame FROM night_frames WHERE {OF_NIGHT})"
    return f"frame IN (SELECT key FROM placed_frames WHERE {OF_NIGHT})"


def _is_key(table: str) -> str:
    """Return the condition that a row has a key, which gives its parameters."""
    return " AND ".join(f"{name} = ?" for name in rows.tables()[table].key)
