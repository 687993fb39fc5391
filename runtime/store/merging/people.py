"""Copying what people decided, and the identifications, from one database into another."""

from __future__ import annotations

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import msgspec

from pstn.runtime.store import rows
from pstn.runtime.store.actions import RefusedError
from pstn.runtime.store.decisions import decide, is_made, name_in, objection, read_decision
from pstn.runtime.store.regrouping import Move, moves_of, uid_of_part
from pstn.runtime.store.visits import copy_identification, followed

_NAME = ("label", "taxon", "rank", "is_moth", "is_insect", "confidence", "model", "person", "time", "decision")


@dataclass(frozen=True)
class Regrouping:
    """A join or a split, and the decisions that undid it."""

    decisions: tuple[rows.Row, ...]
    visits: frozenset[int]

    def is_known_to(self, db: sqlite3.Connection) -> bool:
        return all(is_made(db, decision["uid"]) for decision in self.decisions)


def regroupings_by_visit(db: sqlite3.Connection) -> dict[int, list[Regrouping]]:
    found = defaultdict(list)
    for row in list(rows.select(db, "decisions", "kind IN ('join', 'split')")):
        visits = frozenset(visit for move in moves_of(row["moves"]) for visit in (move.source, move.target))
        regrouping = Regrouping((row, *rows.select(db, "decisions", "undoes = ?", row["id"])), visits)
        for visit in visits:
            found[visit].append(regrouping)
    return dict(found)


class DecisionCopier:
    def __init__(self, source: sqlite3.Connection, target: sqlite3.Connection) -> None:
        self._source, self._target = source, target
        self._ids: dict[int, int | None] = {}
        self.refusals: list[str] = []

    def id_of(self, number: int) -> int | None:
        """Return the target's id of a decision. A naming or an audit is copied, with any undoing of it.

        None for a join or a split that was left out.
        """
        if number not in self._ids:
            [row] = rows.unchecked(self._source, "decisions", "id = ?", number)
            self._ids[number] = self._known(row) if row["moves"] else self._copy(row)
            for undoing in () if row["moves"] else rows.unchecked(self._source, "decisions", "undoes = ?", number):
                self._copy(undoing, undoes=self._ids[number])
        return self._ids[number]

    def copy_regrouping(self, row: rows.Row, visits: Mapping[int, int], frames: Mapping[int, int]) -> None:
        """Record a join, a split or its undoing, whose effect has been copied with the detections."""
        if row["undoes"]:
            self._copy(row, undoes=self.id_of(row["undoes"]))
            return
        moves = [
            Move(visits[move.source], visits[move.target], [(frames[frame], number) for frame, number in move.places])
            for move in moves_of(row["moves"])
        ]
        self._copy(row, moves=msgspec.json.encode(moves).decode())

    def make_again(self, row: rows.Row) -> None:
        """Make a join, a split or its undoing on visits that the target has in another shape."""
        # The later part of a split may have come already, with new frames.
        part = self._target.execute("SELECT 1 FROM trap_visits WHERE uid = ?", [uid_of_part(row)]).fetchone()
        if self._known(row) or part:
            return
        self._target.execute("SAVEPOINT decision")
        try:
            decide(self._target, read_decision(row), beside_a_run=False)
        except RefusedError as error:
            self._target.execute("ROLLBACK TO decision")
            self.refusals.append(f"{row['person']}'s {row['kind']} of {row['time']} is left out. {error}")
        self._target.execute("RELEASE decision")

    def _known(self, row: rows.Row) -> int | None:
        found = self._target.execute("SELECT id FROM decisions WHERE uid = ?", [row["uid"]]).fetchone()
        return int(found[0]) if found else None

    def _copy(self, row: rows.Row, **changes: object) -> int:
        copy = {name: value for name, value in row.items() if name not in ("id", "checksum")}
        return self._known(row) or rows.append(self._target, "decisions", copy | changes)


def copy_identifications(
    source: sqlite3.Connection,
    target: sqlite3.Connection,
    visits: Mapping[int, int],
    kept: Collection[int],
    model_of: Callable[[int], int],
    decisions: DecisionCopier,
) -> set[int]:
    """Add the identifications that the target lacks, and return the source's visits that had new ones from a model.

    `kept` are the target's visits whose shape is its own. A name goes to the visit that such a one has become.
    """
    copies, of_parts, renamed = [], [], set()
    for theirs, ours in visits.items():
        by_person, by_model = (
            followed(target, ours, past_splits=past) if ours in kept else ours for past in (False, True)
        )
        query = f"SELECT {', '.join(_NAME)} FROM identifications WHERE visit IN (?, ?, ?)"
        known = Counter(target.execute(query, (ours, by_person, by_model)))
        for row in rows.unchecked(source, "identifications", "visit = ? ORDER BY id", theirs):
            decision = row["decision"] and decisions.id_of(row["decision"])
            if row["decision"] and decision is None and known:  # It is of a part of a split that was left out.
                continue
            row |= {"model": row["model"] and model_of(row["model"]), "decision": decision}
            known[name := tuple(row[column] for column in _NAME)] -= 1
            if known[name] < 0 and row["person"] is not None and by_person != ours:
                of_parts.append((row, ours))
            elif known[name] < 0:
                copies.append(row | {"visit": by_model if row["person"] is None else by_person})
                renamed |= {theirs} if row["person"] is None else set()
    copies.sort(key=lambda row: row["id"])
    first = rows.next_id(target, "identifications")
    rows.insert_copies(target, "identifications", [row | {"id": first + place} for place, row in enumerate(copies)])
    for row, part in sorted(of_parts, key=lambda pair: pair[0]["id"]):
        if reason := objection(target, part, name_in(row)):
            decisions.refusals.append(f"{row['person']}'s name of {row['time']} is kept, and does not count. {reason}")
        copy_identification(target, row, part if reason else followed(target, part))
    return renamed
