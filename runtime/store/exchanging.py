"""Sending a copy of a database to an expert, and bringing their decisions back."""

from __future__ import annotations

import logging
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import msgspec

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import replacing_file
from pstn.runtime.store import rows
from pstn.runtime.store.actions import Decision, Naming, RefusedError
from pstn.runtime.store.database import has_writer, open_as_it_is, open_for_report, open_for_review, transaction
from pstn.runtime.store.decisions import decide, is_made, name_in, objection, own_id, read_decision, visit_with
from pstn.runtime.store.visits import copy_identification, followed

logger = logging.getLogger(__name__)

_IS_THERE = "SELECT 1 FROM identifications WHERE visit = ? AND person = ? AND time IS ? AND label IS ?"


def write_copy(path: Path, copy: Path) -> None:
    """Write one whole file, even while a run writes."""
    if copy.exists():
        raise PstnError(f"{copy} exists, and may hold someone's decisions. Choose another name.")
    with open_as_it_is(path) as (db, version), replacing_file(copy) as draft, closing(sqlite3.connect(draft)) as new:
        db.backup(new)
        if version > 1:  # No run has the copy open.
            new.execute("DELETE FROM heartbeat")
            new.commit()
        new.execute("PRAGMA journal_mode = DELETE")


def bring_in(path: Path, copy: Path) -> Counter[str]:
    """Make the copy's decisions here, with their persons and times. Count the `new`, the `known` and the `refused`.

    Where two people named one visit, the later counts and both are kept.
    """
    counts: Counter[str] = Counter()
    with open_for_report(copy) as (theirs, warnings):
        decisions = [read_decision(row) for row in rows.select(theirs, "decisions", "1 ORDER BY id")]
        uids = dict(theirs.execute("SELECT id, uid FROM trap_visits"))
        typed_in = list(rows.select(theirs, "identifications", "person NOT NULL AND decision IS NULL ORDER BY id"))
    for warning in warnings:
        logger.warning("%s", warning)
    with open_for_review(path) as db:
        if not any(db.execute("SELECT 1 FROM trap_visits WHERE uid = ?", [uid]).fetchone() for uid in uids.values()):
            raise PstnError(f"{copy} has no visit in common with {path}. Name a copy of this database.")
        for decision in decisions:
            try:
                with transaction(db):
                    if not (is_known := is_made(db, decision.uid)):
                        fitting = _as_far_as_it_fits(db, decision, counts)
                        decide(db, fitting, beside_a_run=has_writer(path) is not False)
                counts["known" if is_known else "new"] += 1
            except RefusedError as error:
                logger.warning("%s's decision of %s is left out. %s", decision.person, decision.time, error)
                counts["refused"] += 1
        for named in typed_in:
            try:
                with transaction(db):
                    visit = visit_with(db, uids[named["visit"]])
                    is_known = db.execute(_IS_THERE, [visit, named["person"], named["time"], named["label"]]).fetchone()
                    if not is_known:
                        if reason := objection(db, own_id(db, uids[named["visit"]]), name_in(named)):
                            raise RefusedError(reason)
                        copy_identification(db, named, visit)
                counts["known" if is_known else "new"] += 1
            except RefusedError as error:
                logger.warning("%s's name for visit %d is left out. %s", named["person"], named["visit"], error)
                counts["refused"] += 1
    return counts


def _as_far_as_it_fits(db: sqlite3.Connection, decision: Decision, counts: Counter[str]) -> Decision:
    """Take from a naming the visits that `objection` speaks against, and count them, so that the others are named."""
    if not isinstance(decision.action, Naming):
        return decision
    names, reasons = [], list[str]()
    for name, uids in decision.action.names:
        visits = {uid: own_id(db, uid) for uid in uids}
        renamed = set(visits.values())
        against = {uid: objection(db, own, name) for uid, own in visits.items() if followed(db, own) not in renamed}
        reasons += filter(None, against.values())
        if fitting := [uid for uid in uids if not against.get(uid)]:
            names.append((name, fitting))
    if not names:
        raise RefusedError(" ".join(reasons))
    for reason in reasons:
        logger.warning("A part of %s's decision of %s is left out. %s", decision.person, decision.time, reason)
    counts["refused"] += len(reasons)
    return msgspec.structs.replace(decision, action=Naming(names))
