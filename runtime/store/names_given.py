"""Lists the names that a visit has been given, by people and by models."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass

from pstn.runtime.store import rows
from pstn.runtime.store.decisions import IS_NOT_UNDONE, Name, Named, decode_claim
from pstn.runtime.store.deriving.loading import read_marks, read_readings
from pstn.runtime.store.deriving.mixtures import Namers
from pstn.runtime.store.deriving.naming import ReadingPool, name_by_people
from pstn.runtime.store.models import read_models
from pstn.runtime.store.traps import Night

_MARKS = f"""SELECT claim, person, decisions.time, {IS_NOT_UNDONE} AS stands
FROM links JOIN frame_facts ON id = links.frame
JOIN marks ON marks.frame = key AND marks.number = links.number JOIN decisions ON uid = decision
WHERE visit = ? AND decisions.kind = 'name' ORDER BY sequence DESC, uid DESC"""


@dataclass(frozen=True)
class NameGiven:
    """One identification of a visit, as review lists it."""

    name: str
    by: str
    by_person: bool
    time: str | None = None
    undone: bool = False


def names_given(db: sqlite3.Connection, visit: int) -> list[NameGiven]:
    """List people's names for a visit and then each model's, the latest first. A run without a model gives none."""
    return _names_by_people(db, visit) + _names_by_models(db, visit)


def describe_disagreements(db: sqlite3.Connection) -> list[str]:
    """Return a line for each visit that has two names, neither given in knowledge of the other."""
    lines = []
    for visit in rows.column_of(db, "SELECT visit FROM night_visits WHERE is_disputed"):
        counted = name_by_people(read_marks(db, visit))
        if counted is None:
            continue
        rivals = []
        for mark in counted.rivals:
            assert isinstance(mark.claim, Named)
            rivals.append(f"{mark.person} says {mark.claim.name.heading}")
        lines.append(
            f"Visit {visit}: {', '.join(rivals)}, and {counted.mark.person} says {counted.claim.name.heading}. "
            "The later name counts. Review shows it under Disputed."
        )
    return lines


def _names_by_people(db: sqlite3.Connection, visit: int) -> list[NameGiven]:
    given = []
    for row in db.execute(_MARKS, [visit]):
        claim = decode_claim(row["claim"])
        if isinstance(claim, Named):
            heading = claim.name.heading
            given.append(
                NameGiven(heading, by=row["person"], by_person=True, time=row["time"], undone=not row["stands"])
            )
    return given


def _names_by_models(db: sqlite3.Connection, visit: int) -> list[NameGiven]:
    row = db.execute("SELECT trap, night FROM night_visits WHERE visit = ?", [visit]).fetchone()
    if row is None:
        return []
    night = Night(row["trap"], row["night"])
    namers = Namers(db, night)
    models = read_models(db)
    readings = read_readings(db, visit)
    in_sequence = sorted(readings, key=lambda reading: reading.sequence)
    latest_models_first = dict.fromkeys(reading.model for reading in reversed(in_sequence))
    given = []
    for key in latest_models_first:
        if models[key].is_none:
            continue
        of_model = [reading for reading in readings if reading.model == key]
        prediction = ReadingPool.of(of_model, crops=[], first_model=key).prediction(namers, night.date)
        given.append(NameGiven(Name.of_prediction(prediction).heading, by=models[key].name, by_person=False))
    return given
