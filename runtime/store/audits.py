"""Random samples of the model's names, and the precision that people's verdicts on them show."""

from __future__ import annotations

import math
import random
import sqlite3
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from pstn.runtime.classification.species import covers
from pstn.runtime.store.actions import STANDS, Auditing, RefusedError
from pstn.runtime.store.decisions import name_in, visit_with
from pstn.runtime.store.rows import Row
from pstn.runtime.store.schema import LATEST_OF_A_MODEL
from pstn.runtime.store.visits import counting_identification, stated

_Z = 1.96
_AS_A_MODEL_NAMED = f"""
SELECT v.uid, traps.name, digest, label, taxon, rank FROM trap_visits AS v JOIN traps ON traps.id = v.trap
JOIN identifications AS i ON i.id = {LATEST_OF_A_MODEL.format(visit="v.id")} LEFT JOIN models ON models.id = i.model
WHERE joined_to IS NULL AND
"""


@dataclass(frozen=True)
class Precision:
    dealt: int
    checked: int
    right: int
    """A person who could give only a genus or a family has not confirmed the species."""

    @property
    def share(self) -> float | None:
        return self.right / self.checked if self.checked else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        count, right = self.checked + _Z**2, self.right + _Z**2 / 2
        half = _Z * math.sqrt(self.right * (self.checked - self.right) / max(1, self.checked) + _Z**2 / 4)
        return max(0.0, (right - half) / count), min(1.0, (right + half) / count)


def deal(db: sqlite3.Connection, size: int, trap: str | None) -> Auditing:
    """Draw up to `size` visits of each species that the model named at each trap.

    Reviewed visits are drawn too. People review the doubtful first, so the rest would flatter the model.
    """
    named, models = defaultdict(list), set()
    for uid, place, digest, *name in db.execute(f"{_AS_A_MODEL_NAMED} coalesce(traps.name = ?, 1)", [trap]):
        taxon, rank = stated(*name)
        if taxon and rank == "species":
            named[place, taxon].append((uid, place, taxon))
            models.add(digest)
    if not named:
        raise RefusedError("The model has given no visit a species, so there is nothing to audit.")
    sample = [one for visits in named.values() for one in random.sample(visits, min(size, len(visits)))]
    return Auditing(sample, sorted(models))


def audited_visits(db: sqlite3.Connection) -> list[tuple[int, str, str]]:
    """List each visit of each trap's latest audit, with its trap and the model's species.

    An audit lapses once another model has named its visits or given a species at its trap. It says nothing of that one.
    """
    by_trap: dict[str, list[tuple[int, str, str]]] = {}
    for [action] in db.execute(f"SELECT action FROM decisions WHERE kind = 'audit' AND {STANDS} ORDER BY time, id"):
        audit, dealt, lapsed = msgspec.json.decode(action, type=Auditing), defaultdict(list), set()
        for uid, _, species in audit.sample:  # The trap may have been renamed, or merged under another name.
            with suppress(RefusedError):  # A report has left it out as damaged.
                visit = visit_with(db, uid)
                for _, trap, digest, *_ in db.execute(f"{_AS_A_MODEL_NAMED} v.id = ?", [visit]).fetchall():
                    dealt[trap].append((visit, trap, species))
                    if audit.models and digest not in audit.models:
                        lapsed.add(trap)
        lapsed |= _traps_with_other_models(db, audit.models) if audit.models else set()
        by_trap |= {trap: [] if trap in lapsed else sample for trap, sample in dealt.items()}
    return [one for sample in by_trap.values() for one in sample]


def _traps_with_other_models(db: sqlite3.Connection, digests: list[str]) -> set[str]:
    others = [model for model, digest in db.execute("SELECT id, digest FROM models") if digest not in digests]
    query = f"{_AS_A_MODEL_NAMED} i.model IN ({', '.join('?' * len(others))}) AND label NOT NULL"
    return {trap for _, trap, *_ in db.execute(query, others)} if others else set()


def audited_precision(db: sqlite3.Connection) -> dict[tuple[str, str], Precision]:
    verdicts: dict[tuple[str, str], list[bool | None]] = defaultdict(list)
    for visit, trap, species in audited_visits(db):
        named = counting_identification(db, visit)
        verdicts[trap, species].append(_agrees(named, species) if named and named["person"] else None)
    return {
        key: Precision(len(own), len(own) - own.count(None), own.count(True)) for key, own in sorted(verdicts.items())
    }


def _agrees(named: Row, species: str) -> bool:
    return covers(species, name_in(named).taxon or "")
