"""Converts an older format's decisions, which named visits, into ones that point at detections."""

from __future__ import annotations

import json
import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import combinations

from pstn.runtime.store import rows
from pstn.runtime.store.deciding import as_marks, mark_at
from pstn.runtime.store.decisions import Action, Decision, InAudit, Mark, Named, add_decision, decode_candidates
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.deriving.grouping import Pair, pairs_to_regroup
from pstn.runtime.store.deriving.loading import read_night
from pstn.runtime.store.deriving.nights import apply_decision, derive_due
from pstn.runtime.store.migration.old_tables import OldRow, old_rows
from pstn.runtime.store.migration.old_visits import OldVisits, is_stored, moves_of, name_in
from pstn.runtime.store.traps import OF_NIGHT, Night, select_nights

_NOBODY = ""
"""The person of a decision that only keeps visits as they were."""
_UID_BYTES = 16
_OLD_AND_NEW = f"""SELECT frame, number, old.visit AS old, links.visit AS new, track FROM night_frames
CROSS JOIN was_trap_detections AS old USING (frame) LEFT JOIN links USING (frame, number)
WHERE {OF_NIGHT} AND NOT night_frames.is_twin ORDER BY turn, frame, number"""
_LINK = """SELECT turn, frame, number, track FROM links JOIN night_frames USING (frame)
WHERE frame = ? AND number = ? AND NOT links.is_twin"""


def convert_decisions(db: sqlite3.Connection, decisions: Sequence[OldRow], visits: OldVisits) -> None:
    """Convert the old decisions, once the nights are derived without any. Each keeps its uid, as in any copy."""
    uids = {old["id"]: old["uid"] for old in decisions}
    converted = _namings(db, decisions, visits)
    pairs_of_split = _splits(db, decisions, visits)
    sequence = 0
    for old in decisions:
        if old["kind"] == "name":
            continue
        if old["kind"] == "undo":
            action = Action("undo", undoes=uids[old["undoes"]])
        elif old["kind"] == "audit":
            action = Action("audit", _audit_marks(db, old, visits))
        else:
            pairs = _joined(old, visits) if old["kind"] == "join" else pairs_of_split.get(old["id"], [])
            stored = [pair for pair in pairs if is_stored(db, pair.earlier) and is_stored(db, pair.later)]
            action = Action(old["kind"], as_marks(db, stored))
        sequence = max(sequence + 1, _sequence(old))
        converted.append(_decision_like(old, old["uid"], sequence, action))
    _add(db, converted)
    latest_sequence = max((decision.sequence for decision in converted), default=0)
    _keep_visits(db, visits, latest_sequence + 1)
    _keep_names(db, uids, visits)


def _decision_like(old: OldRow, uid: str, sequence: int, action: Action) -> Decision:
    """Make a decision with the person and the time of an old decision or identification."""
    return Decision(uid=uid, sequence=sequence, person=old["person"], time=old.get("time"), action=action)


def _make_uid(*values: object) -> str:
    return rows.digest(*values, size=_UID_BYTES).hex()


def _add(db: sqlite3.Connection, decisions: Sequence[Decision]) -> None:
    for decision in decisions:
        add_decision(db, decision)
    for decision in decisions:
        apply_decision(db, decision.uid)
    derive_due(db)


def _sequence(row: OldRow) -> int:
    """Make a sequence from an old row's time. Times were in whole seconds, within which the ids gave the order."""
    at_its_second = 0
    with suppress(TypeError, ValueError):
        at_its_second = rows.sequence_at(datetime.fromisoformat(row.get("time") or ""))
    return at_its_second + int(row["id"]) % 1_000_000


def _namings(db: sqlite3.Connection, decisions: Sequence[OldRow], visits: OldVisits) -> list[Decision]:
    """Make a decision of each naming, and of each name that was typed in by SQL."""
    uids = {old["id"]: old["uid"] for old in decisions}
    # By the new decision's uid: the old row that gives its person and time, and its marks.
    sources: dict[str, OldRow] = {old["uid"]: old for old in decisions if old["kind"] == "name"}
    marks: dict[str, dict[DetectionId, Mark]] = defaultdict(dict)
    to_undo: set[str] = set()
    namings_of_visit: dict[int | None, list[str]] = defaultdict(list)
    for row in old_rows(db, "identifications", "person NOT NULL ORDER BY id"):
        best = visits.named_at(row["visit"])
        if best is None or not is_stored(db, best):
            continue
        whole = visits.whole_of(row["visit"])
        uid = _uid_of(row, uids, visits)
        if row.get("decision") not in visits.undone and not _is_named_by_a_person(visits, whole):
            uid = _make_uid(uid, best)  # It is a part's name, which did not count for the whole.
            to_undo.add(uid)
        sources.setdefault(uid, row)
        replaces = [earlier for earlier in namings_of_visit[whole] if earlier != uid]
        marks[uid][best] = _name_mark(db, best, row, replaces)
        namings_of_visit[whole].append(uid)

    best_of_wholes = {visit.best for visit in visits.visits.values() if not visit.is_part}
    namings = []
    for uid, source in sources.items():
        # Of one decision's marks in a joined visit the last counts, and its crop is shown.
        wholes_last = sorted(marks[uid], key=lambda detection: detection in best_of_wholes)
        naming = Action("name", [marks[uid][detection] for detection in wholes_last])
        sequence = _sequence(source)
        namings.append(_decision_like(source, uid, sequence, naming))
        if uid in to_undo:
            undoing = Action("undo", undoes=uid)
            namings.append(Decision(uid=_make_uid(uid), sequence=sequence, person=_NOBODY, time=None, action=undoing))
    return namings


def _is_named_by_a_person(visits: OldVisits, visit: int | None) -> bool:
    return visit is not None and any(row["person"] for row in visits.identifications(visit))


def _uid_of(identification: OldRow, uids: dict[int, str], visits: OldVisits) -> str:
    """Return the uid of the decision that gave a name, or make one for a name that was typed in."""
    if uid := uids.get(identification.get("decision") or 0):
        return uid
    whole = visits.visits.get(identification["visit"])
    said = (identification["person"], identification.get("time"), identification["label"])
    return _make_uid(whole.uid if whole else None, identification["visit"], said)


def _name_mark(db: sqlite3.Connection, detection: DetectionId, identification: OldRow, replaces: Iterable[str]) -> Mark:
    claim = Named(
        name=name_in(identification),
        top=decode_candidates(identification["top"]),
        replaces=tuple(replaces),
        confidence=identification["confidence"],
    )
    return mark_at(db, detection, claim)


def _audit_marks(db: sqlite3.Connection, audit: OldRow, visits: OldVisits) -> list[Mark]:
    action = json.loads(audit["action"])
    models = tuple(action.get("models", ()))
    marks = []
    for uid, _, species in action["sample"]:
        best = visits.best_of(visits.by_uid.get(uid))
        if best and is_stored(db, best):
            marks.append(mark_at(db, best, InAudit(species=species, models=models)))
    return marks


def _joined(join: OldRow, visits: OldVisits) -> list[Pair]:
    """Pair the first detection of each visit that a join moved with that of the visit which took it in."""
    pairs = []
    for move in moves_of(join):
        whole = visits.own_or_whole(move.target)
        if whole and move.detections:
            pairs.append(Pair(whole.first, move.detections[0], is_same=True))
    return pairs


def _splits(db: sqlite3.Connection, decisions: Sequence[OldRow], visits: OldVisits) -> dict[int, list[Pair]]:
    """Find what each split that stands has decided, by its id. It may have parted what a join had put together."""
    pairs = {}
    cuts: set[DetectionId] = set()
    for split, wanted in sorted(visits.after_splits(decisions).items()):
        links: list[rows.Row] = []
        for detection in wanted:
            links += db.execute(_LINK, detection)
        links.sort(key=lambda link: (link["turn"], link["frame"], link["number"]))
        track_of = {(link["frame"], link["number"]): link["track"] for link in links}
        pairs[split] = pairs_to_regroup(track_of, cuts, wanted)
        cuts.update(pair.later for pair in pairs[split] if not pair.is_same)
    return pairs


def _keep_visits(db: sqlite3.Connection, visits: OldVisits, sequence: int) -> None:
    """Add a decision for each night whose visits would else be derived otherwise than they were stored."""
    for night in select_nights(db, "SELECT DISTINCT trap, night FROM night_frames"):
        if marks := as_marks(db, _pairs_to_keep(db, night, visits)):
            uid = _make_uid([(mark.frame, mark.number, mark.claim) for mark in marks])
            _add(db, [Decision(uid=uid, sequence=sequence, person=_NOBODY, time=None, action=Action("split", marks))])


def _pairs_to_keep(db: sqlite3.Connection, night: Night, visits: OldVisits) -> list[Pair]:
    """List what must be decided for a night's visits to be the stored ones, where deriving it gives others."""
    found = [row for row in db.execute(_OLD_AND_NEW, night) if visits.counts(row["old"])]
    new_visits_of = defaultdict(set)
    old_visits_of = defaultdict(set)
    for row in found:
        new_visits_of[row["old"]].add(row["new"])
        old_visits_of[row["new"]].add(row["old"])

    differing = set()
    for old, new_visits in new_visits_of.items():
        is_parted = None in new_visits or len(new_visits) > 1
        if is_parted or any(len(old_visits_of[new]) > 1 for new in new_visits):
            differing.add(old)
    if not differing:
        return []

    track_of = {}
    wanted = {}
    first_of: dict[int, DetectionId] = {}
    for row in found:
        if row["old"] in differing:
            detection = (row["frame"], row["number"])
            track_of[detection] = row["track"]
            wanted[detection] = row["old"]
            first_of.setdefault(row["old"], detection)

    wrongly_together: set[tuple[int, int]] = set()
    for new, old_visits in old_visits_of.items():
        if new:
            wrongly_together.update(combinations(sorted(old_visits), 2))
    apart = [Pair(first_of[first], first_of[second], is_same=False) for first, second in sorted(wrongly_together)]
    cuts = {mark.detection for mark in read_night(db, night).marks if mark.is_split}
    # Any mark keeps a detection without a track in a visit, so each is paired with itself.
    untracked = [Pair(detection, detection, is_same=True) for detection, track in track_of.items() if track is None]
    return apart + pairs_to_regroup(track_of, cuts, wanted) + untracked


def _keep_names(db: sqlite3.Connection, uids: dict[int, str], visits: OldVisits) -> None:
    """Say a name again where it counted before, and the name of a joined part would now overrule it."""
    for visit in db.execute("SELECT visit, uid, decision FROM night_visits WHERE person NOT NULL").fetchall():
        by_people = [row for row in visits.identifications(visit["visit"]) if row["person"]]
        if not by_people:
            continue
        counted = max(by_people, key=lambda row: (row.get("time") or "", row["id"]))
        uid = _uid_of(counted, uids, visits)
        best = visits.visits[visit["visit"]].best
        if visit["decision"] != uid:
            sequence = rows.value_of(db, "SELECT sequence + 1 FROM decisions WHERE uid = ?", visit["decision"])
            action = Action("name", [_name_mark(db, best, counted, [visit["decision"]])])
            new_uid = uuid.uuid5(uuid.NAMESPACE_OID, f"{uid} {visit['uid']}").hex
            _add(db, [_decision_like(counted, new_uid, sequence, action)])
