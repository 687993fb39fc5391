"""Lists the names that a visit has been given, by people and by models."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass

from pstn.runtime.store.decisions import STANDS, Name, Named, decode_claim
from pstn.runtime.store.deriving.loading import read_marks, read_readings
from pstn.runtime.store.deriving.mixtures import Namers
from pstn.runtime.store.deriving.naming import Pool, name_by_people
from pstn.runtime.store.models import read_models
from pstn.runtime.store.traps import Night

_MARKS = f"""SELECT claim, person, decisions.time, {STANDS} AS stands FROM links JOIN frame_facts ON id = links.frame
JOIN marks ON marks.frame = key AND marks.number = links.number JOIN decisions ON uid = decision
WHERE visit = ? AND decisions.kind = 'name' ORDER BY sequence DESC, uid DESC"""


@dataclass(frozen=True)
class NameGiven:
    name: str
    by: str
    by_person: bool
    time: str | None = None
    undone: bool = False


def names_given(db: sqlite3.Connection, visit: int) -> list[NameGiven]:
    """List each person's and then each model's, the latest first. A run without a model gives none."""
    given = []
    for row in db.execute(_MARKS, [visit]):
        if isinstance(claim := decode_claim(row["claim"]), Named):
            given.append(NameGiven(claim.name.heading, row["person"], True, row["time"], not row["stands"]))
    readings = read_readings(db, visit)
    night = Night(*db.execute("SELECT trap, night FROM night_visits WHERE visit = ?", [visit]).fetchone() or (0, ""))
    models = read_models(db)
    latest_first = sorted(readings, key=lambda reading: reading.sequence)[::-1]
    for model in dict.fromkeys(reading.model for reading in latest_first if models[reading.model].classes):
        pool = Pool.of([reading for reading in readings if reading.model == model], [], model)
        prediction = pool.prediction(Namers(db, night), night.date)
        name = Name(prediction.label, prediction.taxon, prediction.rank, prediction.is_moth)
        given.append(NameGiven(name.heading, models[model].name, by_person=False))
    return given


def describe_disagreements(db: sqlite3.Connection) -> list[str]:
    """Give a line for each visit that has two names, neither given in knowledge of the other."""
    lines = []
    for [visit] in db.execute("SELECT visit FROM night_visits WHERE is_disputed").fetchall():
        if counted := name_by_people(read_marks(db, visit)):
            said = (
                f"{mark.person} says {mark.claim.name.heading}"
                for mark in counted.rivals
                if isinstance(mark.claim, Named)
            )
            lines.append(
                f"Visit {visit}: {', '.join(said)}, and {counted.mark.person} says {counted.claim.name.heading}. "
                "The later name counts. Review shows it under Disputed."
            )
    return lines
