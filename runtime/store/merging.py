"""Adds to one database the facts that it lacks of another, and derives the nights that they touch.

This is all that `--merge`, `--import`, a parcel and a season's task do. Order and repetition cannot matter.
"""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import msgspec

from pstn.runtime.io.batching import batched
from pstn.runtime.store import progress, rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.facts import NightFacts
from pstn.runtime.store.deriving.loading import read_tracks
from pstn.runtime.store.deriving.nights import derive, derive_due, take_in_decision
from pstn.runtime.store.deriving.rules import Known
from pstn.runtime.store.deriving.visits import IS_UNREAD, read_model_names
from pstn.runtime.store.frames import find_two_times, mark_due, nights_with, nights_with_files, place_frames
from pstn.runtime.store.integrity import check_structure
from pstn.runtime.store.traps import OF_NIGHT, Night, add_trap, nights_of

logger = logging.getLogger(__name__)

_OF_FRAMES = ("corrections", "crops", "readings")
"""The facts that belong to a frame, and may come without it."""
_DECISIONS_PER_TRANSACTION = 200
_COUNTS = f"""SELECT (SELECT count(*) FROM night_frames WHERE {OF_NIGHT} AND NOT is_twin),
(SELECT count(*) FROM night_visits WHERE {OF_NIGHT})"""

_Key = tuple[Any, ...]


class TargetError(Exception):
    """SQLite cannot write the database that is merged into."""


@dataclass
class Outcome:
    """What merges have added, and what their user must be told."""

    frames: int = 0
    visits: int = 0
    decisions: int = 0
    known_decisions: int = 0
    warnings: list[str] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    _warned_of: set[str] = field(default_factory=set)

    def warn(self, warning: str, once_for: str = "") -> None:
        if (subject := once_for or warning) not in self._warned_of:
            self._warned_of.add(subject)
            self.warnings.append(warning)
            logger.warning("%s", warning)


class Merger:
    """Copies rows as they are. Another's are checked first, and its structure before anything is taken from it."""

    def __init__(
        self, source: sqlite3.Connection, target: sqlite3.Connection, outcome: Outcome, *, is_own: bool = False
    ) -> None:
        """A source that `is_own` has just been written by this run, or is open for it."""
        self._source = source
        self._target = target
        self._outcome = outcome
        self._is_own = is_own

    def traps(self) -> list[rows.Row]:
        """List the source's, with those that a parcel has only decisions of."""
        return self._source.execute(
            "SELECT * FROM traps WHERE id IN (SELECT trap FROM origins) ORDER BY name"
        ).fetchall()

    def merge_trap(self, theirs: rows.Row, name: str, *, is_chosen: bool = False) -> None:
        """Make a trap of the source's the target's trap of that name. One that `is_chosen` overrules an earlier."""
        origins = list(rows.select(self._source, "origins", "trap = ?", theirs["id"]))
        positions = [
            row for origin in origins for row in rows.select(self._source, "positions", "origin = ?", origin["key"])
        ]
        with self._writing():
            ours = add_trap(self._target, name, is_named=is_chosen or bool(theirs["is_named"]))
            for origin in origins:
                before = rows.value_of(self._target, "SELECT trap FROM origins WHERE key = ?", origin["key"])
                if before is None or (is_chosen and before != ours):
                    rows.put(self._target, "origins", key=origin["key"], name=origin["name"], trap=ours)
                if before is not None and is_chosen and before != ours:
                    place_frames(self._target, "f.id IN (SELECT frame FROM night_frames WHERE trap = ?)", before)
            rows.add_sealed(self._target, "positions", positions)
            derive_due(self._target)

    def merge_facts(self, traps: Iterable[rows.Row]) -> None:
        """Merge the nights of some traps that `merge_trap` has had, and all facts that are without their frames."""
        self.merge_decisions("1")
        self.merge_checklists("1")
        for trap in traps:
            for night in nights_of(self._source, trap["id"]):
                self.merge_night(night)
        for table in _OF_FRAMES:
            self.merge_loose(table, "frame NOT IN (SELECT key FROM frame_facts)")

    def merge_decisions(self, condition: str, *parameters: object) -> None:
        found = self._source.execute(f"SELECT uid FROM decisions WHERE {condition} ORDER BY sequence", parameters)
        keys = list(map(tuple, found))
        missing = self._missing("decisions", keys)
        self._outcome.known_decisions += len(keys) - len(missing)
        for batch in batched(missing, _DECISIONS_PER_TRANSACTION):
            decisions = list(self._read("decisions", batch))
            marks = [mark for [uid] in batch for mark in rows.select(self._source, "marks", "decision = ?", uid)]
            with self._writing():
                rows.add_sealed(self._target, "decisions", decisions)
                rows.add_sealed(self._target, "marks", marks)
                for [uid] in batch:
                    take_in_decision(self._target, uid)
                derive_due(self._target)
            self._outcome.decisions += len(batch)

    def merge_checklists(self, condition: str, *parameters: object) -> None:
        keys = self._source.execute(f"SELECT key FROM checklists WHERE {condition}", parameters)
        if checklists := list(self._read("checklists", self._missing("checklists", map(tuple, keys)))):
            with self._writing():
                rows.add_sealed(self._target, "checklists", checklists)

    def merge_loose(self, table: str, condition: str, *parameters: object) -> None:
        """Merge some facts of frames without those frames."""
        columns = ", ".join(rows.tables()[table].key)
        keys = self._source.execute(f"SELECT {columns} FROM {table} WHERE {condition}", parameters)
        if facts := list(self._read(table, self._missing(table, map(tuple, keys)))):
            definitions = self._definitions([], facts if table == "readings" else [])
            with self._writing():
                rows.add_sealed(self._target, "models", definitions["models"])
                self._add_of_frames(table, facts)
                derive_due(self._target)

    def merge_night(self, theirs: Night) -> None:
        """Merge one of the source's nights, in one transaction."""
        lacking = [table for table in ("frame_facts", *_OF_FRAMES) if self._lacks_any(table, theirs)]
        if not lacking:
            return
        new = {table: self._read_night(table, theirs) if table in lacking else [] for table in _OF_FRAMES}
        frames = self._read_night("frame_facts", theirs) if "frame_facts" in lacking else []
        detections = self._read_night("detection_facts", theirs) if frames else []
        origin = rows.value_of(self._source, "SELECT min(key) FROM origins WHERE trap = ?", theirs.trap)
        definitions = self._definitions(frames, new["readings"])
        with self._writing():
            ours = Night(rows.value_of(self._target, "SELECT trap FROM origins WHERE key = ?", origin), theirs.date)
            nights = {ours, *nights_with_files(self._target, ours.trap, frames)}
            frames_before, visits_before = self._count(nights)
            for table, facts in definitions.items():
                rows.add_sealed(self._target, table, facts)
            for table, facts in new.items():
                self._add_of_frames(table, facts)
            last = rows.value_of(self._target, "SELECT coalesce(max(id), 0) FROM frame_facts")
            rows.add_sealed(self._target, "frame_facts", frames)
            rows.add_sealed(self._target, "detection_facts", detections)
            place_frames(self._target, "f.id > ?", last)
            derive(self._target, ours, partial(self._borrow, theirs, ours))
            derive_due(self._target)
            frames_after, visits_after = self._count(nights)
            self._warn_of_doubles(ours, last)
            unseen = f"SELECT 1 FROM night_visits WHERE {OF_NIGHT} AND {IS_UNREAD} AND crop_frame IS NULL"
            if rows.value_of(self._target, unseen, *ours):
                self._outcome.warn(
                    "Some visits have no picture and no name, since frames of another database have parted them "
                    "from the rest. pstn-infer --reidentify names them, on a machine that has their files."
                )
        self._outcome.frames += max(0, frames_after - frames_before)
        self._outcome.visits += max(0, visits_after - visits_before)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with transaction(self._target):
                yield
        except sqlite3.DatabaseError as error:
            raise TargetError(str(error)) from error

    @cached_property
    def _checked_source(self) -> sqlite3.Connection:
        if not self._is_own:
            check_structure(self._source)
        return self._source

    def _count(self, nights: Iterable[Night]) -> tuple[int, int]:
        """Count the frames and the visits of some of the target's nights."""
        counts = [self._target.execute(_COUNTS, (*night, *night)).fetchone() for night in nights]
        return sum(frames for frames, _ in counts), sum(visits for _, visits in counts)

    def _lacks_any(self, table: str, night: Night) -> bool:
        columns = ", ".join(rows.tables()[table].key)
        keys = self._source.execute(f"SELECT {columns} FROM {table} WHERE {_in_night(table)}", night)
        query = f"SELECT 1 FROM {table} WHERE {_is_key(table)}"
        return not all(self._target.execute(query, key).fetchone() for key in keys)

    def _read_night(self, table: str, night: Night) -> list[rows.Row]:
        order = " ORDER BY id" if table == "frame_facts" else ""
        read = rows.unchecked if self._is_own else rows.select  # A row keeps its checksum, so damage still shows.
        return list(read(self._checked_source, table, _in_night(table) + order, *night))

    def _missing(self, table: str, keys: Iterable[_Key]) -> list[_Key]:
        query = f"SELECT 1 FROM {table} WHERE {_is_key(table)}"
        return [key for key in keys if not self._target.execute(query, key).fetchone()]

    def _read(self, table: str, keys: Iterable[_Key]) -> Iterator[rows.Row]:
        condition = _is_key(table)
        for key in keys:
            yield from rows.select(self._checked_source, table, condition, *key)

    def _definitions(self, frames: Iterable[rows.Row], readings: Iterable[rows.Row]) -> dict[str, list[rows.Row]]:
        """Read the settings and the models that these facts refer to, and that the target lacks."""
        settings = list(self._read("settings", dict.fromkeys((frame["settings"],) for frame in frames)))
        models = dict.fromkeys((row["model"],) for row in (*settings, *readings))
        return {"models": list(self._read("models", self._missing("models", models))), "settings": settings}

    def _add_of_frames(self, table: str, facts: Sequence[rows.Row]) -> None:
        rows.add_sealed(self._target, table, facts)
        frames = {fact["frame"] for fact in facts}
        if table == "corrections":
            for key in frames:
                place_frames(self._target, "f.key = ?", key)
        else:
            mark_due(self._target, nights_with(self._target, frames))

    def _borrow(self, theirs: Night, ours: Night, facts: NightFacts) -> Known:
        """Take what the source has derived from the very facts that the target now has, since it would come again."""
        found = self._source.execute(f"SELECT key, seconds, faults, id FROM placed_frames WHERE {OF_NIGHT}", theirs)
        their_ids = {frame[:3]: frame["id"] for frame in found}
        ids = {
            their_ids.get((frame["key"], frame["seconds"], frame["faults"]), 0): frame["id"] for frame in facts.frames
        }
        if 0 in ids or len(ids) != len(their_ids):
            return Known()
        if looks := progress.load(self._source, theirs, progress.LOOKS, msgspec.Raw):
            progress.save(self._target, ours, progress.LOOKS, looks)
        tracks = read_tracks(self._source, theirs, ids)
        for table, ours_now in (("readings", facts.readings), ("crops", facts.crops)):
            if rows.value_of(self._source, f"SELECT count(*) FROM {table} WHERE {_in_night(table)}", *theirs) != len(
                ours_now
            ):
                return Known(tracks)
        return Known(tracks, read_model_names(self._source, theirs, ids))

    def _warn_of_doubles(self, night: Night, last_old: int) -> None:
        """Warn of new frames that another trap has too, or that seem to be another camera's."""
        db = self._target
        trap = rows.value_of(db, "SELECT name FROM traps WHERE id = ?", night.trap)
        query = f"""SELECT name FROM (
            SELECT content, seconds FROM placed_frames
            WHERE {OF_NIGHT} AND id > ? AND error IS NULL AND health = '' LIMIT 1
        ) AS new JOIN placed_frames USING (content, seconds) JOIN traps ON traps.id = trap WHERE trap != ?"""
        if other := rows.value_of(db, query, *night, last_old, night.trap):
            self._outcome.warn(
                f"The traps {other} and {trap} have the very same frames, which count for both. "
                "If one is a copy of the other, leave it out and start again."
            )
        if frame := find_two_times(db, last_old):
            self._outcome.warn(
                f"The trap {trap} has files that were read with two different times. Each counts once, at one of "
                f"them: {frame['source']} at {frame['time']}. If that is the wrong one, or one reading has more "
                "files, run the card into this database with pstn-infer --correct.",
                once_for=f"two times {trap}",
            )
            return
        if rows.value_of(db, f"SELECT 1 FROM night_frames WHERE {OF_NIGHT} AND is_twin", *night):
            warning = f"The trap {trap} has frames that were read twice. Each counts once, with the most boxes found."
            self._outcome.warn(warning)
            return
        query = f"""SELECT min(seconds), max(seconds) FROM placed_frames WHERE {OF_NIGHT} AND seconds NOT NULL
                    AND error IS NULL GROUP BY origin ORDER BY 1"""
        spans = db.execute(query, night).fetchall()
        if any(later[0] <= earlier[1] for earlier, later in pairwise(spans)):
            self._outcome.warn(
                f"The trap {trap} has two series of frames from the same hours, as in the night of {night.date}. "
                "If they are two cameras', give each a name of its own and start again.",
                once_for=f"interleaved {trap}",
            )


def _in_night(table: str) -> str:
    if table == "frame_facts":
        return f"id IN (SELECT frame FROM night_frames WHERE {OF_NIGHT})"
    return f"frame IN (SELECT key FROM placed_frames WHERE {OF_NIGHT})"


def _is_key(table: str) -> str:
    return " AND ".join(f"{name} = ?" for name in rows.tables()[table].key)
