"""Withdraws a join in place while a night is recorded, which gives what deriving the night afresh would give."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from pstn.runtime.store import rows
from pstn.runtime.store.deriving.loading import read_marks
from pstn.runtime.store.deriving.naming import ModelName
from pstn.runtime.store.deriving.nights import derive
from pstn.runtime.store.deriving.visits import new_number, pool_again, uid_from, visit_at, write_visit
from pstn.runtime.store.traps import OF_NIGHT, Night

_OF_TRACKS = "visit = ? AND track IN (SELECT value FROM json_each(?))"
_FIRST = f"""SELECT frame, number FROM links JOIN night_frames USING (frame) WHERE {_OF_TRACKS}
ORDER BY turn, frame LIMIT 1"""
_HAS_NUMBER = f"SELECT 1 FROM links CROSS JOIN visit_numbers AS given USING (frame, number) WHERE links.{_OF_TRACKS}"
_HAS_PAIRS = f"""SELECT 1 FROM night_visits CROSS JOIN visit_marks USING (visit)
CROSS JOIN decisions ON decisions.uid = visit_marks.decision WHERE {OF_NIGHT} AND kind IN ('join', 'split')"""
_HAS_TWINS = "SELECT 1 FROM links WHERE visit = ? AND is_twin"


def part_visit(db: sqlite3.Connection, night: Night, visit: int, tracks: Sequence[int]) -> None:
    """Make some of a visit's tracks a visit of their own.

    The whole night is derived only where more may follow from that: people have joined or split its visits, it has
    frames that were read twice, or these tracks have been a visit before.
    """
    part = (visit, rows.as_json(tracks))
    has_history = rows.value_of(db, _HAS_NUMBER, *part) or rows.value_of(db, _HAS_TWINS, visit)
    if has_history or rows.value_of(db, _HAS_PAIRS, *night):
        derive(db, night)
        return
    frame, number = db.execute(_FIRST, part).fetchone()
    new = new_number(db, (frame, number))
    model = rows.value_of(db, "SELECT model FROM night_visits WHERE visit = ?", visit)
    write_visit(db, new, uid_from(db, (frame, number)), night, ModelName(model), [])
    db.execute(f"UPDATE links SET visit = ? WHERE {_OF_TRACKS}", (new, *part))
    moved = [(mark.decision, mark.index, new) for mark in read_marks(db, visit) if visit_at(db, mark.place) == new]
    db.executemany("REPLACE INTO visit_marks VALUES (?, ?, ?)", moved)
    pool_again(db, visit)
    pool_again(db, new)
