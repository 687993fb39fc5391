"""Withdraws a join in place while a night is recorded, which gives what deriving the night afresh would give."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from pstn.runtime.store import rows
from pstn.runtime.store.deriving.loading import read_marks
from pstn.runtime.store.deriving.mixtures import NamersByNight
from pstn.runtime.store.deriving.nights import derive
from pstn.runtime.store.deriving.visits import (
    add_visit_marks,
    begin_visit,
    pool_again,
    visit_at,
)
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
    part = (visit, rows.as_json(tracks))  # The parameters of `_OF_TRACKS`.
    has_history = rows.exists(db, _HAS_NUMBER, *part) or rows.exists(db, _HAS_TWINS, visit)
    if has_history or rows.exists(db, _HAS_PAIRS, *night):
        derive(db, night)
        return
    first = db.execute(_FIRST, part).fetchone()
    model = rows.value_of(db, "SELECT model FROM night_visits WHERE visit = ?", visit)
    new_visit = begin_visit(db, night, (first["frame"], first["number"]), model)
    db.execute(f"UPDATE links SET visit = ? WHERE {_OF_TRACKS}", (new_visit, *part))
    moved = [mark for mark in read_marks(db, visit) if visit_at(db, mark.detection) == new_visit]
    add_visit_marks(db, new_visit, moved)
    namers = NamersByNight(db)
    pool_again(db, visit, namers)
    pool_again(db, new_visit, namers)
