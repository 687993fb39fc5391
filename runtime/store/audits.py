"""Draws random samples of the model's names, and gives the precision that people's verdicts on them show."""

from __future__ import annotations

import math
import random
import sqlite3
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from pstn.runtime.classification.species import covers
from pstn.runtime.store import rows
from pstn.runtime.store.decisions import Action, InAudit, Mark, RefusedError, decode_claim
from pstn.runtime.store.models import read_models

_Z = 1.96
"""The normal quantile of a 95% interval."""
_WITH_A_SPECIES = """SELECT trap, model_species, model, key, crop_number FROM night_visits
JOIN frame_facts ON frame_facts.id = crop_frame JOIN traps ON traps.id = trap
WHERE model_species NOT NULL AND coalesce(name = ?, 1)"""
_AUDIT_MARKS = """SELECT decisions.uid, name AS trap, visit, claim, model, night_visits.person, label, taxon
FROM decisions JOIN marks ON marks.decision = decisions.uid JOIN visit_marks USING (decision, place)
JOIN night_visits USING (visit) JOIN traps ON traps.id = trap
WHERE kind = 'audit' ORDER BY sequence, decisions.uid, place"""
_MODELS_OF_TRAP = """SELECT DISTINCT model FROM night_visits
WHERE trap = (SELECT id FROM traps WHERE name = ?) AND model_species NOT NULL"""


class Audited(NamedTuple):
    """A visit in an audit's sample."""

    visit: int
    trap: str
    species: str
    """As the model had named it."""
    is_right: bool | None
    """None until a person has named it."""


@dataclass(frozen=True)
class Precision:
    """How often people confirmed the model's species in an audit's sample."""

    dealt: int
    """The size of the sample."""
    checked: int
    """The visits in it that a person has named."""
    right: int
    """A person who could give only a genus or a family has not confirmed the species."""

    @property
    def share(self) -> float | None:
        return self.right / self.checked if self.checked else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the share."""
        wrong = self.checked - self.right
        adjusted_count = self.checked + _Z**2
        adjusted_right = self.right + _Z**2 / 2
        margin = _Z * math.sqrt(self.right * wrong / max(1, self.checked) + _Z**2 / 4)
        low = (adjusted_right - margin) / adjusted_count
        high = (adjusted_right + margin) / adjusted_count
        return max(0.0, low), min(1.0, high)

    def plus(self, other: Precision) -> Precision:
        """Count two samples as one."""
        return Precision(
            dealt=self.dealt + other.dealt, checked=self.checked + other.checked, right=self.right + other.right
        )


def draw_audit(db: sqlite3.Connection, size: int, trap: str | None) -> Action:
    """Draw up to `size` visits of each species that the model named at each trap.

    Reviewed visits are drawn too. People review the doubtful first, so the rest would flatter the model.
    """
    by_species = defaultdict(list)
    for visit in db.execute(_WITH_A_SPECIES, [trap]):
        by_species[visit["trap"], visit["model_species"]].append(visit)
    if not by_species:
        raise RefusedError("The model has given no visit a species, so there is nothing to audit.")
    models = read_models(db)
    digests: set[str] = set()
    sample = []
    for visits in by_species.values():
        digests.update(models[visit["model"]].digest for visit in visits)
        sample += random.sample(visits, min(size, len(visits)))
    marks = []
    for visit in sample:
        claim = InAudit(species=visit["model_species"], models=tuple(sorted(digests)))
        marks.append(Mark(frame=visit["key"], number=visit["crop_number"], claim=claim))
    return Action("audit", marks)


def audited_visits(db: sqlite3.Connection) -> list[Audited]:
    """List the visits of each trap's latest audit, each once.

    An audit lapses once another model has named its visits or given a species at its trap. It says nothing of that one.
    """
    latest_audits = _marks_of_latest_audits(db)
    if not latest_audits:
        return []
    models = read_models(db)
    classes: set[tuple[str, str | None]] = set()
    for model in models.values():
        classes.update((label, lineage.species) for label, lineage in model.lineages.items())
    audited: list[Audited] = []
    for trap, marks in latest_audits.items():
        drawn_from = _claim_of(marks[-1]).models  # Empty in an audit of an older format.
        used = set(rows.column_of(db, _MODELS_OF_TRAP, trap)) | {mark["model"] for mark in marks}
        if drawn_from and any(models[key].digest not in drawn_from for key in used):
            continue
        sample: dict[int, Audited] = {}
        for mark in marks:
            sample.setdefault(mark["visit"], _verdict(mark, classes))
        audited += sample.values()
    return audited


def audited_precision(db: sqlite3.Connection) -> dict[tuple[str, str], Precision]:
    """Sum the latest audits' verdicts by trap and species."""
    by_species = defaultdict(list)
    for visit in audited_visits(db):
        by_species[visit.trap, visit.species].append(visit.is_right)
    precision = {}
    for key, verdicts in sorted(by_species.items()):
        checked = len(verdicts) - verdicts.count(None)
        precision[key] = Precision(dealt=len(verdicts), checked=checked, right=verdicts.count(True))
    return precision


def _marks_of_latest_audits(db: sqlite3.Connection) -> dict[str, list[rows.Row]]:
    """Return the marks of each trap's latest audit, with their visits' present names."""
    all_marks = db.execute(_AUDIT_MARKS).fetchall()
    latest_uid = {mark["trap"]: mark["uid"] for mark in all_marks}
    by_trap: dict[str, list[rows.Row]] = {trap: [] for trap in latest_uid}
    for mark in all_marks:
        if mark["uid"] == latest_uid[mark["trap"]]:
            by_trap[mark["trap"]].append(mark)
    return by_trap


def _claim_of(mark: rows.Row) -> InAudit:
    claim = decode_claim(mark["claim"])
    assert isinstance(claim, InAudit)
    return claim


def _verdict(mark: rows.Row, classes: Collection[tuple[str, str | None]]) -> Audited:
    """Compare a person's name with the model's. `classes` has each class of a stored model with its species."""
    species = _claim_of(mark).species
    is_right = None
    if mark["person"] is not None:
        # A person gives the checklist's name, with the class that the model has under another.
        is_right = (mark["label"], species) in classes or covers(species, mark["taxon"] or "")
    return Audited(visit=mark["visit"], trap=mark["trap"], species=species, is_right=is_right)
