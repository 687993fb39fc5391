"""Making a person's decision in the database. The caller holds the transaction."""

from __future__ import annotations

import sqlite3

import msgspec

from pstn.runtime.store import rows
from pstn.runtime.store.actions import STANDS, Action, Decision, Joining, Name, Naming, RefusedError, Splitting, Undoing
from pstn.runtime.store.regrouping import join, split, undo_moves
from pstn.runtime.store.visits import as_truth, counting_identification, followed, stated


def is_made(db: sqlite3.Connection, uid: str) -> bool:
    return bool(db.execute("SELECT 1 FROM decisions WHERE uid = ?", [uid]).fetchone())


def decide(db: sqlite3.Connection, decision: Decision, *, beside_a_run: bool) -> None:
    action = decision.action
    row: rows.Row = {"id": rows.next_id(db, "decisions"), "uid": decision.uid, "person": decision.person}
    row |= {"time": decision.time, "kind": action.__struct_config__.tag, "action": _as_json(action)}
    if isinstance(action, Naming):
        for name, uids in action.names:
            for uid in uids:
                _identify(db, visit_with(db, uid), name, row)
    elif isinstance(action, Joining):
        row["moves"] = _as_json(join(db, [visit_with(db, uid) for uid in action.visits]))
    elif isinstance(action, Splitting):
        row["moves"] = _as_json(split(db, visit_with(db, action.visit), action.frame, row, beside_a_run=beside_a_run))
    elif isinstance(action, Undoing):
        undone = next(rows.select(db, "decisions", f"uid = ? AND kind != 'undo' AND {STANDS}", action.decision), None)
        if undone is None:
            raise RefusedError("That has been undone already.")
        if undone["moves"]:
            undo_moves(db, undone)
        row["undoes"] = undone["id"]
    rows.insert(db, "decisions", row)


def read_decision(row: rows.Row) -> Decision:
    return Decision(row["uid"], row["person"], row["time"], msgspec.json.decode(row["action"], type=Action))


def visit_with(db: sqlite3.Connection, uid: str) -> int:
    """Return the visit that has this uid, or that it has become a part of."""
    if (found := db.execute("SELECT id FROM trap_visits WHERE uid = ?", [uid]).fetchone()) is None:
        raise RefusedError("A visit of this decision is not in this database.")
    return followed(db, found[0])


def name_in(named: rows.Row) -> Name:
    """Read a row of `identifications`."""
    taxon = stated(named["label"], named["taxon"], named["rank"])
    return Name(named["label"], *taxon, as_truth(named["is_moth"]), named["is_insect"] != 0)


def _identify(db: sqlite3.Connection, visit: int, name: Name, decision: rows.Row) -> None:
    """The model's candidates stay with the visit, whatever a person calls it."""
    before = counting_identification(db, visit)
    row = {"visit": visit, **msgspec.structs.asdict(name), "confidence": 1.0, "top": before["top"] if before else "[]"}
    who = {"person": decision["person"], "time": decision["time"], "decision": decision["id"]}
    rows.append(db, "identifications", row | who)


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
