"""Reads visits for review, and writes decisions."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from pstn.runtime.classification.kept_crops import KeptCrop, missing_crop
from pstn.runtime.classification.naming import Candidate
from pstn.runtime.store import audits, deciding, preview, rows, sightings
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.connection import snapshot, transaction
from pstn.runtime.store.database import open_for_review
from pstn.runtime.store.decisions import (
    IS_NOT_UNDONE,
    Action,
    Decision,
    Name,
    RefusedError,
    add_decision,
    read_decisions,
)
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.deriving.mixtures import NamersByNight
from pstn.runtime.store.deriving.nights import apply_decision, derive_due
from pstn.runtime.store.deriving.visits import (
    decode_model_name,
    last_change_id,
    name_in,
    pool_again,
    read_crops,
    visit_at,
)
from pstn.runtime.store.frames import key_of_frame
from pstn.runtime.store.heartbeat import Heartbeat, stored_heartbeat
from pstn.runtime.store.models import Model, add_checklist, read_checklists, read_models
from pstn.runtime.store.names_given import NameGiven, names_given
from pstn.runtime.store.readings import add_crop, read_crop
from pstn.runtime.store.recutting import cut_again
from pstn.runtime.store.rows import Row
from pstn.runtime.store.sightings import Arrival, Sighting
from pstn.runtime.store.traps import read_traps

_CROP_SIDE = 224
_TILES = """
SELECT visit, traps.name AS trap, v.night, crop_angle, crop_frame, crop_number, decision, person, is_disputed,
       by_model, confidence, json_extract(top, '$[0].label') AS candidate, label, taxon, rank, is_moth, is_insect, (
           SELECT embedding FROM readings WHERE frame = f.key AND number = crop_number ORDER BY sequence DESC
       ) AS embedding, (SELECT worth FROM crops WHERE frame = f.key AND number = crop_number) AS crop_worth
FROM night_visits AS v JOIN traps ON traps.id = v.trap
LEFT JOIN frame_facts AS f ON f.id = crop_frame
"""


@dataclass(frozen=True, slots=True)
class VisitTile:
    """A visit as the grid shows it."""

    id: int
    trap: str
    night: str | None
    shown: DetectionId
    """The detection of its best crop. The angle, the embedding and the worth are that crop's."""
    angle: float
    embedding: bytes | None
    crop_worth: float
    """1 for a whole insect, alone, in a sound frame. 0 without a picture."""
    name: Name
    decision: str | None
    person: str | None
    is_disputed: bool
    confidence: float
    """The probability that a model's species is right. For any other name, that of the best candidate."""
    candidate: str | None
    change: int
    """Larger for a visit that changed later."""


class ReviewStore:
    """Reads visits for review, and writes decisions. Use it from one thread at a time."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        self.path = path
        self._read_until: int | None = None
        self._names: dict[Name, Name] = {}

    def changes(self, *, from_start: bool = False) -> dict[int, VisitTile | None]:
        """Return the visits that have changed since the last call, at first all. One that is gone has None."""
        if from_start:
            self._read_until = None
        with snapshot(self._db):
            query = "SELECT visit, id FROM visit_changes WHERE id > ?"
            changes = {row["visit"]: row["id"] for row in self._db.execute(query, [self._read_until or 0])}
            if self._read_until is None:
                found = self._db.execute(_TILES)
            else:
                changed = "visit IN (SELECT visit FROM visit_changes WHERE id > ?)"
                found = self._db.execute(f"{_TILES} WHERE {changed}", [self._read_until])
            tiles = {row["visit"]: self._tile(row, changes.get(row["visit"], 0)) for row in found}
            self._read_until = last_change_id(self._db)
        return dict.fromkeys(changes) | tiles

    def tile(self, visit: int) -> VisitTile:
        deciding.visit_row(self._db, visit)  # Refuses a visit that is gone.
        row = self._db.execute(f"{_TILES} WHERE visit = ?", [visit]).fetchone()
        return self._tile(row, change=0)

    def tile_at(self, detection: DetectionId) -> VisitTile | None:
        """Return the visit that a detection is now in."""
        visit = visit_at(self._db, detection)
        return None if visit is None else self.tile(visit)

    def decide(
        self, uid: str, person: str, plan: Callable[[], Action], check: Callable[[], None] | None = None
    ) -> Action:
        """Make the decision that `plan` gives within the transaction. One that is sent twice is made once.

        `check` sees the database as the decision would leave it, and can still stop it by raising an error.
        """
        db = self._db
        with transaction(db):
            if made := self.decision(uid):
                return made.action
            action = plan()
            sequence = rows.next_sequence(rows.value_of(db, "SELECT max(sequence) FROM decisions"))
            now = datetime.now(timezone.utc).isoformat(timespec="seconds")
            add_decision(db, Decision(uid=uid, sequence=sequence, person=person, time=now, action=action))
            apply_decision(db, uid)
            derive_due(db)
            if check:
                check()
        if action.kind == "split":
            self._give_crops(deciding.visits_paired_by(db, uid))
        self._save_in_file()
        return action

    # The next five plan an action for `decide`, and change nothing.

    def naming(self, names: Iterable[tuple[DetectionId, Name]]) -> Action:
        return deciding.naming(self._db, names)

    def joining(self, visits: Iterable[int]) -> Action:
        return deciding.joining(self._db, visits)

    def splitting(self, visit: int, frame: int) -> Action:
        return deciding.splitting(self._db, visit, frame)

    def undoing(self, uid: str) -> Action:
        return deciding.undoing(self._db, uid)

    def auditing(self, size: int, trap: str | None) -> Action:
        return audits.draw_audit(self._db, size, trap)

    def decisions(self, count: int, person: str | None = None) -> list[Decision]:
        """List the latest decisions that can still be undone, of one person or of everyone."""
        condition = (
            f"kind != 'undo' AND coalesce(person = ?, person != '') AND {IS_NOT_UNDONE} ORDER BY sequence DESC LIMIT ?"
        )
        return read_decisions(self._db, condition, person, count)

    def latest_decision(self, person: str) -> Decision:
        latest = self.decisions(1, person)
        if not latest:
            raise RefusedError(f"{person} has made no decision that is left to undo.")
        return latest[0]

    def decision(self, uid: str) -> Decision | None:
        found = read_decisions(self._db, "uid = ?", uid)
        return found[0] if found else None

    def decided_visits(self, uid: str) -> list[int]:
        """List the visits that a decision bears on, or did until it was undone."""
        return deciding.visits_decided_by(self._db, uid)

    def audited_visits(self) -> list[audits.Audited]:
        return audits.audited_visits(self._db)

    def precision(self) -> dict[tuple[str, str], audits.Precision]:
        return audits.audited_precision(self._db)

    def models(self) -> list[Model]:
        return list(read_models(self._db).values())

    def add_checklist(self, text: str) -> None:
        with transaction(self._db):
            add_checklist(self._db, text)
        self._save_in_file()

    def checklists(self) -> list[str]:
        """Return each list's text, the latest last."""
        return read_checklists(self._db)

    def count_models_and_checklists(self) -> tuple[int, int]:
        """Count the models and the checklists. Both are only ever added, so the counts tell of any change."""
        models = rows.value_of(self._db, "SELECT count(*) FROM models")
        checklists = rows.value_of(self._db, "SELECT count(*) FROM checklists")
        return models, checklists

    def crops(self, visit: int) -> list[KeptCrop]:
        """Return a visit's crops, the best first. A visit of which no picture is left has a grey square."""
        return read_crops(self._db, visit) or [missing_crop(0, 0, _CROP_SIDE)]

    def crop(self, detection: DetectionId) -> KeptCrop | None:
        return read_crop(self._db, *detection)

    def candidates(self, visit: int) -> tuple[Candidate, ...]:
        """Return the latest model's candidates for a visit, the best first."""
        row = deciding.visit_row(self._db, visit)
        return decode_model_name(row["by_model"]).prediction.top

    def length_mm(self, visit: int) -> float | None:
        query = "SELECT round(length_mm, 1) FROM night_visits WHERE visit = ?"
        length: float | None = rows.value_of(self._db, query, visit)
        return length

    def names_given(self, visit: int) -> list[NameGiven]:
        return names_given(self._db, visit)

    def sightings(self, visit: int) -> list[Sighting]:
        return sightings.sightings_of(self._db, visit)

    def sighting_at(self, detection: DetectionId) -> Sighting | None:
        return sightings.sighting_at(self._db, detection)

    def arrival(self, visit: int) -> Arrival:
        return sightings.arrival_of(self._db, visit)

    def count_shared_frames(self, visits: Collection[int]) -> int:
        return sightings.count_shared_frames(self._db, visits)

    def mm_per_pixel(self, frame: int) -> float | None:
        return sightings.mm_per_pixel(self._db, frame)

    def frame(self, frame: int) -> rows.Row | None:
        return rows.first(self._db, "frame_facts", "id = ?", frame)

    def live(self) -> tuple[preview.Preview | None, Heartbeat | None]:
        """Return a camera's newest frame, and the heartbeat."""
        return preview.watch(self._db), stored_heartbeat(self._db)

    def timezone(self, trap: str | None) -> str:
        """Return a trap's zone. One that has no frame yet is in that of the latest settings."""
        if known := read_traps(self._db).get(trap or ""):
            return known.timezone
        return rows.value_of(self._db, "SELECT json_extract(json, '$.timezone') FROM setup") or "UTC"

    def preview_jpeg(self, *, detail: bool) -> bytes:
        return preview.preview_jpeg(self._db, detail=detail)

    def _save_in_file(self) -> None:
        """Copy the log into the file, so that the file alone can be sent. If that fails, the log still has it all."""
        with suppress(sqlite3.OperationalError):
            checkpoint(self._db)

    def _give_crops(self, visits: Iterable[int]) -> None:
        """Cut a crop for each part of a split that has none, if its file is still there."""
        for visit in visits:
            if read_crops(self._db, visit):
                continue
            cut = cut_again(self._db, visit, _CROP_SIDE)
            if cut is None:
                continue
            crop = cut.crop
            with transaction(self._db):
                add_crop(self._db, key_of_frame(self._db, crop.frame), crop)
                visit_now = visit_at(self._db, (crop.frame, crop.number)) or visit
                pool_again(self._db, visit_now, NamersByNight(self._db))

    def _tile(self, row: rows.Row, change: int) -> VisitTile:
        name = name_in(row)
        return VisitTile(
            id=row["visit"],
            trap=row["trap"],
            night=row["night"] or None,
            shown=deciding.shown_detection(self._db, row),
            angle=row["crop_angle"],
            embedding=row["embedding"],
            crop_worth=row["crop_worth"] or 0.0,
            name=self._names.setdefault(name, name),  # One object for all visits of a name.
            decision=row["decision"],
            person=row["person"],
            is_disputed=bool(row["is_disputed"]),
            confidence=_confidence(row),
            candidate=row["candidate"],
            change=change,
        )


def _confidence(row: Row) -> float:
    if row["rank"] == "species" and row["person"] is None:
        probability = decode_model_name(row["by_model"]).prediction.taxon_probability
        if probability is not None:
            return probability
    return float(row["confidence"])


@contextmanager
def open_review(path: Path) -> Iterator[ReviewStore]:
    with open_for_review(path) as db:
        yield ReviewStore(db, path)
