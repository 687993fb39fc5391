"""Linking a night again from its stored detections, after frames arrived late.

So the visits are those of one run in the order of time, in whatever instalments the frames came.
"""

from __future__ import annotations

import logging
import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.detection.base import Box
from pstn.runtime.sources import health
from pstn.runtime.store import rows
from pstn.runtime.store.database import transaction
from pstn.runtime.store.decisions import name_in
from pstn.runtime.store.progress import Looks, Night
from pstn.runtime.store.recutting import box_of, cut_again
from pstn.runtime.store.regrouping import Place, regrouped_visits
from pstn.runtime.store.reidentifying import name_from_crops
from pstn.runtime.store.visits import add_visit, copy_identification, counting_identification, followed, read_crops
from pstn.runtime.tracking.appearance import Appearance
from pstn.runtime.tracking.linking import Track
from pstn.runtime.tracking.state import FrameFacts, TrackerState, advance

logger = logging.getLogger(__name__)

_Groups = dict[int | None, dict[Place, int | None]]
"""For each group, its detections with the visits that they had."""
_BOX_FILL = 0.7


def relink(db: sqlite3.Connection, night: Night, classifier: Classifier, model: int) -> None:
    """A visit keeps its number and uid where it can. One that gains or loses a part is named again from its crops."""
    with transaction(db):
        state, groups = _replay(db, night)
        groups, ends = _as_people_decided(groups, regrouped_visits(db))
        numbers = _Renumbering(db, groups).apply(classifier, model)
        before, looks = night.load(db)
        tracks: dict[int, Track] = {}
        for group, track in state.tracks.items():
            if (end := ends.get(group)) in numbers:
                # The tracker knows the parts of a joined or split visit by the numbers that it gave them.
                known = [
                    old for old in before.tracks if end < 0 and followed(db, old, past_splits=True) == numbers[end]
                ]
                apart = {old: math.dist(before.tracks[old].box, track.box) for old in known if old not in tracks}
                tracks[min(apart, key=apart.__getitem__, default=numbers[end])] = track
        last = {visit: look for visit, look in looks.last.items() if visit in tracks}
        night.save(db, replace(state, tracks=tracks), Looks(model, last, background=looks.background))
        night.mark_linked(db)


def _replay(db: sqlite3.Connection, night: Night) -> tuple[TrackerState, _Groups]:
    """Return the last state, and for each new group its detections with the visits that they had."""
    state, next_group = TrackerState(), 1
    groups: _Groups = defaultdict(dict)
    for frame in _frames_by_time(db, night):
        if frame["error"]:
            state = replace(state, camera_lost=state.camera_lost or frame["kind"] == "camera")
            continue
        detections = list(rows.select(db, "trap_detections", "frame = ? ORDER BY x, y", frame["id"]))
        state, linked, flags = advance(state, _facts(frame, detections), next_group)
        next_group = max([next_group - 1, *linked.tracks]) + 1
        for group, found in zip(linked.visits, detections, strict=True):
            groups[group][found["frame"], found["number"]] = found["visit"]
        if set(flags) != set(frame["health"].split()):
            rows.update(db, "trap_frames", frame, health=" ".join(flags))
    return state, groups


def _as_people_decided(groups: _Groups, decided: set[int]) -> tuple[_Groups, dict[int | None, Any]]:
    """Keep each visit that a person has joined or split as a group, under the negative of its id.

    Other detections go with the one before them. Also return the new group in which each old one ends.
    """
    regrouped: _Groups = defaultdict(dict)
    ends = {}
    for group, members in groups.items():
        current = next((-old for old in members.values() if group and old and old in decided), group)
        for place, old in members.items():
            current = -old if old and old in decided else current if group else None
            regrouped[current][place] = old
        ends[group] = current
    return regrouped, ends


def _frames_by_time(db: sqlite3.Connection, night: Night) -> Iterator[rows.Row]:
    query = "SELECT id FROM trap_frames WHERE trap = ? AND night = ? ORDER BY seconds, source, position"
    for [number] in db.execute(query, (night.trap, night.date)).fetchall():
        yield from list(rows.select(db, "trap_frames", "id = ?", number))


def _facts(frame: rows.Row, detections: list[rows.Row]) -> FrameFacts:
    by_order = {health.GAP, health.RESIZED} | ({health.FROZEN} if frame["fingerprint"] is not None else set())
    aspect = frame["height"] / frame["width"]

    def appearance(found: rows.Row) -> Appearance:
        if found["size"] is None:  # Format 1 did not store it.
            return Appearance(_BOX_FILL * math.sqrt(found["width"] * found["height"] * aspect), (math.nan,) * 3)
        return Appearance(found["size"], (found["red"], found["green"], found["blue"]))

    return FrameFacts(
        frame["seconds"],
        (frame["width"], frame["height"]),
        frame["fingerprint"],
        frame["frame_rate"],
        tuple(flag for flag in frame["health"].split() if flag not in by_order),
        [box_of(found) for found in detections],
        [appearance(found) for found in detections],
        msgspec.json.decode(frame["unchanged"] or "[]", type=list[Box]),
    )


class _Renumbering:
    """Moves detections, crops and people's identifications from the old visits to the new groups."""

    def __init__(self, db: sqlite3.Connection, groups: _Groups) -> None:
        self._db, self._groups = db, groups
        self._shares: dict[int, Counter[int | None]] = defaultdict(Counter)
        for group, members in groups.items():
            for old in filter(None, members.values()):
                self._shares[old][group] += 1
        self._heirs = {old: shares.most_common(1)[0][0] for old, shares in self._shares.items()}
        self._joined: list[int] = []

    def apply(self, classifier: Classifier, model: int) -> dict[int, int]:
        """Return each group's visit."""
        numbers: dict[int, int] = {}
        renamed = {}
        for group, members in self._groups.items():
            olds = sorted(set(filter(None, members.values())))
            is_whole = len(olds) == 1 and len(self._shares[olds[0]]) == 1
            crops = self._crops(olds, members, classifier.input_size) if group and not is_whole else []
            visit: int | None = None
            if group and (is_whole or crops):
                inherited = sorted((old for old in olds if self._heirs[old] == group), key=lambda old: old != -group)
                visit = numbers[group] = inherited[0] if inherited else self._new_visit(next(iter(members)))
                for old in inherited[1:]:
                    self._join(old, visit)
                if crops:
                    renamed[visit] = crops
            for place, before in members.items():
                if before != visit:
                    [row] = rows.select(self._db, "trap_detections", "frame = ? AND number = ?", *place)
                    rows.update(self._db, "trap_detections", row, visit=visit)
        for old, heir in self._heirs.items():
            if heir not in numbers:  # It was seen only in a frame that starts no visit.
                self._join(old, old)
        for visit, crops in renamed.items():
            name_from_crops(self._db, visit, crops, classifier, model)
        self._db.executemany("DELETE FROM crops WHERE visit = ?", ([old] for old in self._joined))
        return numbers

    def _crops(self, olds: list[int], members: dict[Place, int | None], input_size: int) -> list[KeptCrop]:
        """Those cut from its own detections. A part that has none is cut from its file again."""
        crops = [crop for old in olds for crop in read_crops(self._db, old)]
        if (own := [crop for crop in crops if (crop.frame, crop.number) in members]) or not olds:
            return own
        return [cut_again(self._db, list(members)[len(members) // 2], input_size)]

    def _new_visit(self, first: Place) -> int:
        visit = rows.next_id(self._db, "trap_visits")
        [frame] = rows.select(self._db, "trap_frames", "id = ?", first[0])
        [found] = rows.select(self._db, "trap_detections", "frame = ? AND number = ?", *first)
        add_visit(self._db, visit, frame, first[1], box_of(found))
        return visit

    def _join(self, old: int, visit: int) -> None:
        [row] = rows.select(self._db, "trap_visits", "id = ?", old)
        rows.update(self._db, "trap_visits", row, joined_to=visit)
        self._joined.append(old)
        named, own = (counting_identification(self._db, one) for one in (old, visit))
        if not named or named["person"] is None:
            return
        if old == visit:
            logger.warning("Late frames show that visit %d is no arrival, though %s named it.", old, named["person"])
            return
        rival = own if own and own["person"] is not None else None
        if rival and name_in(rival) != name_in(named):
            logger.warning(
                "Late frames show that visits %d and %d are one. The later of their names counts.", visit, old
            )
        if not rival or (rival["time"] or "", rival["id"]) < (named["time"] or "", named["id"]):
            copy_identification(self._db, named, visit)
