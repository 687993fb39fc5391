"""Making a person's decision in the database. The caller holds the transaction."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Iterable

import msgspec

from pstn.runtime.store import rows
from pstn.runtime.store.actions import STANDS, Action, Decision, Joining, Name, Naming, RefusedError, Splitting, Undoing
from pstn.runtime.store.regrouping import join, split, undo_moves
from pstn.runtime.store.visits import as_truth, counting_identification, followed, stated

logger = logging.getLogger(__name__)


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
        visits = [visit_with(db, uid) for uid in action.visits]
        names, row["moves"] = peoples_names(db, visits), _as_json(join(db, visits))
        if len(names) > 1:
            logger.warning(
                "%s joined visits that people called %s. The latest of those names counts.",
                *(decision.person, " and ".join(names)),
            )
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
    return followed(db, own_id(db, uid))


def own_id(db: sqlite3.Connection, uid: str) -> int:
    if (found := db.execute("SELECT id FROM trap_visits WHERE uid = ?", [uid]).fetchone()) is None:
        raise RefusedError("A visit of this decision is not in this database.")
    return int(found[0])


def peoples_names(db: sqlite3.Connection, visits: Iterable[int]) -> list[str]:
    """List the different names that count for these visits and are a person's."""
    found = (counting_identification(db, visit) for visit in visits)
    return sorted({name_in(named).heading for named in found if named and named["person"]})


def objection(db: sqlite3.Connection, visit: int, name: Name) -> str | None:
    """Say why a name from another database must not go to the visit that this one has since been joined to.

    It was given to a part, and would overrule what a person called the whole.
    """
    whole = followed(db, visit)
    named = counting_identification(db, whole)
    if whole == visit or not (named and named["person"]) or name_in(named).heading == name.heading:
        return None
    return (
        f"Visit {visit} was called {name.heading}, but is now a part of visit {whole}, "
        f"which {named['person']} called {name_in(named).heading}. Look at it again."
    )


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
