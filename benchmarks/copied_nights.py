"""Makes a large season of a small one, by copying its facts to other traps and nights."""

from __future__ import annotations

import sqlite3
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path
from typing import Any

from pstn.runtime.store import rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.database import open_for_run
from pstn.runtime.store.deriving.nights import derive_due
from pstn.runtime.store.frames import frame_key, place_frames, time_columns
from pstn.runtime.store.traps import add_trap, origin_of

_OF_A_FRAME = ("detection_facts", "crops", "readings")


def multiply(path: Path, traps: int, repeats: int, days_apart: int = 1) -> int:
    """Give each of the traps 0, 1 and so on all the database's frames, several times. Return the number of visits."""
    with open_for_run(path) as db:
        frames = [dict(frame) for frame in rows.select(db, "frame_facts", "1 ORDER BY id")]
        for trap, repeat in product(range(traps), range(repeats)):
            if trap == 0 and repeat == 0:  # Those are the frames themselves.
                continue
            with transaction(db):
                last_old_frame = rows.value_of(db, "SELECT max(id) FROM frame_facts")
                trap_id = add_trap(db, str(trap), is_named=True)
                origin = origin_of(db, trap_id, trap)
                for frame in frames:
                    _add_copy(db, frame, trap, origin, timedelta(days=repeat * days_apart))
                place_frames(db, "f.id > ?", last_old_frame)
                derive_due(db)
        return int(rows.value_of(db, "SELECT count(*) FROM night_visits"))


def _add_copy(db: sqlite3.Connection, frame: dict[str, Any], trap: int, origin: int, later: timedelta) -> None:
    """Add a frame and its facts again, as a later file of some trap."""
    time = datetime.fromisoformat(frame["time"]) + later
    name = f"{trap}/{time:%Y%m%d%H%M%S}.jpg"
    copy = frame | time_columns(time)
    copy.update(kind="image", source=name, content=name, copy=0, position=0, origin=origin)
    copy["key"] = frame_key(copy, [])
    rows.add(db, "frame_facts", **copy)
    for table in _OF_A_FRAME:
        facts = list(rows.select(db, table, "frame = ?", frame["key"]))
        rows.add_whole_rows(db, table, [rows.whole_row(table, dict(fact, frame=copy["key"])) for fact in facts])
