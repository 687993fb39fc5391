"""Merging one trap's night into another database.

A source that has every frame of the target's night is the later word on it, and its visits are mirrored, except those
that people have joined or split in the target alone. Otherwise the target's visits keep their shape, and new frames
mark the night as one to be linked again.
"""

from __future__ import annotations

import sqlite3
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TypeVar

from pstn.runtime.detection.base import Box
from pstn.runtime.errors import PstnError
from pstn.runtime.store import rows, setup
from pstn.runtime.store.database import transaction
from pstn.runtime.store.merging.frames import Frames
from pstn.runtime.store.merging.people import DecisionCopier, Regrouping, copy_identifications, regroupings_by_visit
from pstn.runtime.store.progress import Looks, Night
from pstn.runtime.store.visits import followed

T = TypeVar("T")

_DETECTIONS = "frame IN (SELECT id FROM trap_frames WHERE trap = ? AND night IS ?)"
_VISITS = f"""id IN (
    WITH RECURSIVE own(id) AS (
        SELECT visit FROM trap_detections WHERE {_DETECTIONS}
        UNION SELECT trap_visits.id FROM own JOIN trap_visits ON joined_to = own.id
    ) SELECT id FROM own
)"""
_ROWS_OF_A_NIGHT = {"trap_frames": "trap = ? AND night IS ?", "trap_detections": _DETECTIONS, "trap_visits": _VISITS}
_ROWS_OF_A_NIGHT |= dict.fromkeys(("crops", "identifications"), _VISITS.replace("id", "visit", 1))
_FRAMES_OF_A_VISIT = """SELECT id, fingerprint, position FROM trap_detections JOIN trap_frames ON id = frame
WHERE visit = ? AND fingerprint NOT NULL"""
_SAME_BOX = 1e-3


@dataclass(frozen=True)
class Merged:
    frames: int
    visits: int
    """Those that were new."""
    twin: int = 0
    """Another trap of the target that has some of the same pictures, at the same times."""
    is_interleaved: bool = False
    refusals: tuple[str, ...] = ()
    """Why a join or a split was left out."""


class Merger:
    """Merges into a target of which the caller is the only writer."""

    def __init__(self, source: sqlite3.Connection, target: sqlite3.Connection, *, is_checked: bool = True) -> None:
        """Copies get new checksums, so rows that nobody has checked are checked here."""
        self.source, self.target, self._is_checked = source, target, is_checked

    def night(self, theirs: Night, trap: int) -> Merged:
        """Merge a night into that trap of the target, in one transaction."""
        for table, condition in () if self._is_checked else _ROWS_OF_A_NIGHT.items():
            deque(rows.select(self.source, table, condition, *theirs.columns), 0)
        with transaction(self.target):
            return _NightMerger(self, theirs, Night(trap, theirs.date)).merge()

    def audits(self) -> None:
        with transaction(self.target):
            copier = DecisionCopier(self.source, self.target)
            for [number] in self.source.execute("SELECT id FROM decisions WHERE kind = 'audit' ORDER BY id"):
                copier.id_of(number)

    @cached_property
    def regroupings(self) -> dict[int, list[Regrouping]]:
        return regroupings_by_visit(self.source)

    @cached_property
    def models(self) -> dict[int, setup.Model]:
        return setup.read_models(self.source)

    @cached_property
    def settings(self) -> dict[int, setup.Settings]:
        return setup.read_settings(self.source)


class _NightMerger:
    """`theirs` is of the source throughout, and `ours` of the target."""

    def __init__(self, merger: Merger, theirs: Night, ours: Night) -> None:
        self._merger, self._source, self._target = merger, merger.source, merger.target
        self._theirs, self._ours = theirs, ours
        self._model_of: Callable[[int], int] = cache(lambda own: setup.model_id(merger.target, merger.models[own]))
        self._frames = Frames.match(self._source, theirs, self._target, ours)
        self._is_ahead = not self._frames.lacking
        self._detections = list(rows.unchecked(self._source, "trap_detections", _DETECTIONS, *theirs.columns))
        self._our_visits = _by_id(rows.select(self._target, "trap_visits", _VISITS, *ours.columns))
        self._their_visits = self._visits_in_source()

    def merge(self) -> Merged:
        settings_of = cache(lambda own: setup.settings_id(self._target, self._merger.settings[own]))
        frames, twin = self._frames.copy(self._target, self._ours.trap, settings_of)
        stored = self._stored_detections(frames)
        visits = self._visits_by_uid()
        self._refuse_redated(visits)
        regroupings = _touching(self._merger.regroupings, self._their_visits)
        kept = set(self._our_visits).difference(visits.values() if self._is_ahead else ())
        kept = self._with_regrouped(kept, visits, regroupings)
        self._find_by_detections(visits, stored, kept)
        new = self._add_visits(visits, kept)
        changed = self._put_detections(frames, visits, stored, kept)
        decisions = DecisionCopier(self._source, self._target)
        for row, own in sorted(((row, one) for one in regroupings for row in one.decisions), key=lambda p: p[0]["id"]):
            if own.visits <= visits.keys() and kept.isdisjoint(visits[visit] for visit in own.visits):
                decisions.copy_regrouping(row, visits, frames)
            else:
                decisions.make_again(row)
        visits |= self._visits_by_uid() if regroupings else {}  # A split that was made again has added one.
        changed |= copy_identifications(self._source, self._target, visits, kept, self._model_of, decisions)
        for visit in sorted(changed | new):
            if visits[visit] not in kept and (visits[visit] in self._our_visits or visit in new):
                self._copy_crops(visit, visits[visit], frames)
        if self._is_ahead and (self._frames.new or changed or self._ours.is_late(self._target)):
            self._copy_progress(visits)
        elif not self._is_ahead and any(not row["error"] for row in self._frames.new):
            self._ours.mark_late(self._target)
        whole = sum(self._their_visits[visit]["joined_to"] is None for visit in new)
        return Merged(len(self._frames.new), whole, twin, self._frames.interleave, tuple(decisions.refusals))

    def _visits_in_source(self) -> dict[int, rows.Row]:
        """Those of the night, and those that the target has and the source has since found to be nothing."""
        found = list(rows.unchecked(self._source, "trap_visits", _VISITS, *self._theirs.columns))
        for uid in {row["uid"] for row in self._our_visits.values()} - {row["uid"] for row in found}:
            found += rows.unchecked(self._source, "trap_visits", "uid = ? AND joined_to = id", uid)
        return _by_id(found)

    def _stored_detections(self, frames: Mapping[int, int]) -> dict[tuple[int, int], rows.Row]:
        """Return the target's row for each detection in a shared frame, by the source's frame and number."""
        shared = {ours["id"]: theirs["id"] for theirs, ours in self._frames.shared}
        found = rows.select(self._target, "trap_detections", _DETECTIONS, *self._ours.columns) if shared else ()
        stored = {(shared[row["frame"]], row["number"]): row for row in found if row["frame"] in shared}
        theirs = [row for row in self._detections if frames[row["frame"]] in shared]
        pairs = ((row, stored.get((row["frame"], row["number"]))) for row in theirs)
        if len(theirs) != len(stored) or not all(ours and _is_same_box(row, ours) for row, ours in pairs):
            raise PstnError(
                "some of its frames are stored already, with other boxes, as after another detector or region. "
                "Leave one of the two out, or start a new --db."
            )
        return stored

    def _visits_by_uid(self) -> dict[int, int]:
        visits, seen = {}, Counter[str]()  # Format 2 could give two visits one uid.
        query = "SELECT id FROM trap_visits WHERE uid = ? AND trap = ? ORDER BY id LIMIT 1 OFFSET ?"
        for number, row in self._their_visits.items():
            if found := self._target.execute(query, (row["uid"], self._ours.trap, seen[row["uid"]])).fetchone():
                visits[number] = found[0]
            seen[row["uid"]] += 1
        return visits

    def _refuse_redated(self, visits: Mapping[int, int]) -> None:
        """Refuse live frames that the target has at other times, and would count twice. Their visits give them away."""
        new = {(row["fingerprint"], row["position"]) for row in self._frames.new if row["kind"] == "camera"}
        shared = {ours["id"] for _, ours in self._frames.shared}
        for visit in visits.values() if new else ():
            for frame, fingerprint, position in self._target.execute(_FRAMES_OF_A_VISIT, [visit]).fetchall():
                if frame not in shared and (fingerprint, position) in new:
                    raise PstnError(
                        "some of its frames are stored already at other times, since the node put its clock right "
                        "between two copies. Merge the newest copy into a new --db."
                    )

    def _find_by_detections(
        self, visits: dict[int, int], stored: Mapping[tuple[int, int], rows.Row], kept: set[int]
    ) -> None:
        """Find the visits that have no uid in common with the kept ones that hold their detections.

        Their trap had another name, or their night was read from a later frame on, or they are a part of a split.
        """
        for row in self._detections if stored else ():
            ours = stored.get((row["frame"], row["number"]))
            if row["visit"] and ours and ours["visit"] in kept:
                visits.setdefault(row["visit"], ours["visit"])

    def _with_regrouped(self, kept: set[int], visits: Mapping[int, int], theirs: list[Regrouping]) -> set[int]:
        """Add the visits that only the target has regrouped, and all that a join or a split ties to a kept one."""
        ours = _touching(regroupings_by_visit(self._target), self._our_visits) if self._our_visits else []
        kept = kept.union(*(one.visits for one in ours if not one.is_known_to(self._source)))
        ties = [one.visits for one in ours] + [{visits[v] for v in one.visits if v in visits} for one in theirs]
        while more := {visit for tie in ties if not kept.isdisjoint(tie) for visit in tie} - kept:
            kept |= more
        return kept

    def _add_visits(self, visits: dict[int, int], kept: set[int]) -> set[int]:
        """Add the visits that the target lacks, and mirror joins and splits. Return the source's ids of the new."""
        missing = (number for number in self._their_visits if number not in visits)
        new = {number: own for own, number in enumerate(missing, rows.next_id(self._target, "trap_visits"))}
        visits |= new
        copies = []
        for number, row in self._their_visits.items():
            links = {column: visits.get(row[column]) for column in ("joined_to", "continued_as")}
            if (ours := self._our_visits.get(visits[number])) is None:
                copies += [row | links | {"id": visits[number], "trap": self._ours.trap}] * (number in new)
            elif ours["id"] not in kept and ours | links != ours:
                rows.update(self._target, "trap_visits", ours, **links)
        rows.insert_copies(self._target, "trap_visits", copies)
        return set(new)

    def _put_detections(
        self,
        frames: Mapping[int, int],
        visits: Mapping[int, int],
        stored: Mapping[tuple[int, int], rows.Row],
        kept: set[int],
    ) -> set[int]:
        """Add the new, and move those that the source has moved. Return its visits that gained or lost any."""
        now = {
            theirs: followed(self._target, ours, past_splits=True) if ours in kept else ours
            for theirs, ours in visits.items()
        }
        in_source, copies, changed = {ours: theirs for theirs, ours in visits.items()}, [], set()
        for row in self._detections:
            visit = row["visit"]
            if (ours := stored.get((row["frame"], row["number"])) if stored else None) is None:
                row["frame"], row["visit"] = frames[row["frame"]], now.get(visit)
                copies.append(row)
                changed.add(visit)
            elif self._is_ahead and ours["visit"] not in kept and ours["visit"] != now.get(visit):
                rows.update(self._target, "trap_detections", ours, visit=now.get(visit))
                changed |= {visit, in_source.get(ours["visit"])}
        rows.insert_copies(self._target, "trap_detections", copies)
        return {visit for visit in changed if visit}

    def _copy_crops(self, theirs: int, ours: int, frames: Mapping[int, int]) -> None:
        self._target.execute("DELETE FROM crops WHERE visit = ?", [ours])
        found = rows.unchecked(self._source, "crops", "visit = ?", theirs)
        copies = [row | {"visit": ours, "frame": frames.get(row["frame"], 0)} for row in found]
        rows.insert_copies(self._target, "crops", copies)

    def _copy_progress(self, visits: Mapping[int, int]) -> None:
        """Copy what a run needs to continue the night, and the flags that linking it again may have changed."""
        state, looks = self._theirs.load(self._source)
        if state.seconds is not None:
            last, evidence = _renumbered(looks.last, visits), _renumbered(looks.evidence, visits)
            state = replace(state, tracks=_renumbered(state.tracks, visits))
            model = self._model_of(looks.model) if looks.model else 0
            self._ours.save(self._target, state, Looks(model, last, evidence, looks.background))
        (self._ours.mark_late if self._theirs.is_late(self._source) else self._ours.mark_linked)(self._target)
        for theirs, ours in self._frames.shared:
            if theirs["health"] != ours["health"]:
                rows.update(self._target, "trap_frames", ours, health=theirs["health"])


def _renumbered(by_visit: Mapping[int, T], visits: Mapping[int, int]) -> dict[int, T]:
    return {visits[visit]: value for visit, value in by_visit.items() if visit in visits}


def _by_id(found: Iterable[rows.Row]) -> dict[int, rows.Row]:
    return dict(sorted((row["id"], row) for row in found))


def _touching(regroupings: Mapping[int, list[Regrouping]], visits: Iterable[int]) -> list[Regrouping]:
    return list({one.decisions[0]["id"]: one for visit in visits for one in regroupings.get(visit, ())}.values())


def _is_same_box(first: rows.Row, second: rows.Row) -> bool:
    return all(abs(first[side] - second[side]) < _SAME_BOX for side in Box._fields)
