"""Finds the detections that stand for each visit of an older format, since facts point at those."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from pstn.runtime.bundle.taxonomy import format_1_taxonomy
from pstn.runtime.store import rows
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.migration.old_tables import OldRow, old_rows

_DETECTIONS = """SELECT frame, number FROM was_trap_detections JOIN was_trap_frames ON id = frame WHERE visit = ?
ORDER BY seconds, frame, number"""


class Move(msgspec.Struct, frozen=True, array_like=True):
    """The detections that a join or a split moved from one visit to another."""

    source: int
    target: int
    detections: list[DetectionId]


@dataclass(frozen=True, slots=True)
class OldVisit:
    """A visit of an older format, by the two detections that stand for it."""

    first: DetectionId
    """Its own first detection, which carries its number and its uid."""
    best: DetectionId
    """The detection of its best crop, which carries its names."""
    uid: str | None
    is_part: bool
    """True if a person has joined it to another."""


class OldVisits:
    """An older format's visits, and what joins and splits had done to them."""

    def __init__(self, db: sqlite3.Connection, decisions: list[OldRow]) -> None:
        self._db = db
        self.undone = {decision["undoes"] for decision in decisions if decision["undoes"]}
        """The ids of the decisions that were undone."""
        named = list(old_rows(db, "trap_visits", "id IN (SELECT visit FROM was_identifications) ORDER BY id"))
        self._joined_to = {row["id"]: row["joined_to"] for row in named}
        self.by_uid = {row["uid"]: row["id"] for row in reversed(named)}
        self.last_moved = _last_moved(decisions)
        """For each visit, the id of the latest join, split or undo that changed its detections."""
        self.visits = self._read_visits(named, decisions)
        """By number."""

    def whole_of(self, visit: int) -> int | None:
        """Return the visit that this one has become a part of, or itself. None if that counts nowhere."""
        seen = set()
        while self._joined_to.get(visit) and visit not in seen:
            seen.add(visit)
            visit = self._joined_to[visit]
        return visit if self.counts(visit) else None

    def counts(self, visit: int | None) -> bool:
        """Say whether a visit is one that reports counted, and no part of another."""
        return visit in self.visits and not self.visits[visit].is_part

    def own_or_whole(self, visit: int | None) -> OldVisit | None:
        """Return a visit, or, if it has no detections of its own, the one that it became a part of."""
        if visit is None:
            return None
        if visit in self.visits:
            return self.visits[visit]
        whole = self.whole_of(visit)
        return None if whole is None else self.visits[whole]

    def best_of(self, visit: int | None) -> DetectionId | None:
        found = self.own_or_whole(visit)
        return found.best if found else None

    def named_at(self, visit: int) -> DetectionId | None:
        """Return where a visit's names go. Those of a part counted for its whole, even if it was split off again."""
        best = self.best_of(visit)
        whole = self.whole_of(visit)
        query = "SELECT visit FROM was_trap_detections WHERE frame = ? AND number = ?"
        if best and whole and rows.value_of(self._db, query, *best) != whole:
            return self.best_of(whole)
        return best

    def after_splits(self, decisions: Sequence[OldRow]) -> dict[int, dict[DetectionId, int]]:
        """Give for each split that stands, by its id, the detections of its two visits right after it."""
        members: dict[int, set[DetectionId]] = {}
        after = {}
        for old in reversed(decisions):  # From the present back, taking each move back on the way.
            if old["kind"] not in ("join", "split") or old["id"] in self.undone:
                continue
            for move in moves_of(old):
                both = (move.source, move.target)
                for visit in set(both) - members.keys():
                    members[visit] = set(self._detections_of(visit))
                if old["kind"] == "split":
                    after[old["id"]] = dict.fromkeys(members[move.source], move.source)
                    after[old["id"]] |= dict.fromkeys(members[move.target], move.target)
                members[move.target].difference_update(move.detections)
                members[move.source].update(move.detections)
        return after

    def identifications(self, visit: int) -> list[OldRow]:
        """List a visit's identifications that were not undone, the latest last."""
        found = old_rows(self._db, "identifications", "visit = ? ORDER BY id", visit)
        return [row for row in found if row.get("decision") not in self.undone]

    def _read_visits(self, named: Sequence[OldRow], decisions: Sequence[OldRow]) -> dict[int, OldVisit]:
        # What the joins that stand have moved out of each visit, and into each.
        moved_out = {}
        moved_in = defaultdict(set)
        for decision in decisions:
            if decision["kind"] == "join" and decision["id"] not in self.undone:
                for move in moves_of(decision):
                    moved_out[move.source] = move.detections
                    moved_in[move.target].update(move.detections)

        visits = {}
        seen_uids = set()
        for row in named:
            number = row["id"]
            uid = row["uid"]
            if uid and uid in seen_uids:  # Format 2 could give two visits one uid.
                uid = f"{uid}-{number}"
            seen_uids.add(row["uid"])
            is_part = row["joined_to"] is not None
            detections = moved_out.get(number, []) if is_part else self._detections_of(number)
            if not detections:
                continue
            own = [detection for detection in detections if detection not in moved_in[number]]
            first = own[0] if own else detections[0]
            best = self._best_crop_of(number)
            if best is None or best not in detections:
                best = first
            visits[number] = OldVisit(first=first, best=best, uid=uid, is_part=is_part)
        return visits

    def _detections_of(self, visit: int) -> list[DetectionId]:
        return [(row["frame"], row["number"]) for row in self._db.execute(_DETECTIONS, [visit])]

    def _best_crop_of(self, visit: int) -> DetectionId | None:
        crop = self._db.execute("SELECT frame, number FROM was_crops WHERE visit = ? AND place = 0", [visit]).fetchone()
        return (crop["frame"], crop["number"]) if crop else None


def _last_moved(decisions: Sequence[OldRow]) -> dict[int, int]:
    by_id = {decision["id"]: decision for decision in decisions}
    last_moved = {}
    for decision in decisions:
        subject = by_id.get(decision["undoes"], decision)
        if subject["kind"] in ("join", "split"):
            for move in moves_of(subject):
                last_moved[move.source] = decision["id"]
                last_moved[move.target] = decision["id"]
    return last_moved


def is_stored(db: sqlite3.Connection, detection: DetectionId) -> bool:
    """Say whether a detection's frame was converted. A report may have left it out as damaged."""
    frame, _ = detection
    return rows.exists(db, "SELECT 1 FROM frame_facts WHERE id = ?", frame)


def moves_of(decision: OldRow) -> list[Move]:
    return msgspec.json.decode(decision["moves"], type=list[Move])


def name_in(identification: OldRow) -> Name:
    """Read an identification's name. One from format 1, or typed in by SQL, has only its label to go by."""
    label = identification.get("label")
    taxon = identification.get("taxon")
    rank = identification.get("rank")
    if label and not taxon:
        taxon, rank = format_1_taxonomy([label])[0].finest
    return Name(
        label=label,
        taxon=taxon,
        rank=rank,
        is_moth=rows.optional_bool(identification.get("is_moth")),
        is_insect=identification.get("is_insect") != 0,
    )
