"""Sums what a model itself expects of its names, and how familiar it found a trap's pictures."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from pstn.runtime.store import rows
from pstn.runtime.store.deriving.visits import decode_model_name

_MOST_READ = 50_000
"""The most visits that are read, evenly spaced. All visits of the species that were audited are read too."""
_FEWEST_FOR_A_WARNING = 20
"""The fewest moths from which a trap can be called unfamiliar."""
_VISITS = """SELECT name AS trap, by_model, visit % :step = 0 AS is_sampled FROM night_visits JOIN traps ON id = trap
WHERE visit % :step = 0 OR model_species IN (SELECT value FROM json_each(:audited))"""


@dataclass
class Mean:
    """A running mean."""

    total: float = 0.0
    count: int = 0

    def add(self, value: float) -> None:
        self.total += value
        self.count += 1

    def join(self, other: Mean) -> None:
        self.total += other.total
        self.count += other.count

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


@dataclass
class ModelExpectations:
    """What a model expects of its own names, whatever people have said since."""

    right: Mean = field(default_factory=Mean)
    """The share of its names that it expects to be right."""
    right_by_species: dict[tuple[str, str], Mean] = field(default_factory=lambda: defaultdict(Mean))
    """The same by trap and species."""
    strange: dict[str, Mean] = field(default_factory=lambda: defaultdict(Mean))
    """By trap, the share of its moths whose pictures are unlike 95% of those that calibrated the model."""

    def renamed(self, name_of: Callable[[str], str]) -> ModelExpectations:
        """Return a copy whose species have other names, under which two may become one."""
        by_species = defaultdict[tuple[str, str], Mean](Mean)
        for (trap, species), mean in self.right_by_species.items():
            by_species[trap, name_of(species)].join(mean)
        return replace(self, right_by_species=by_species)

    def right_at_all_traps(self) -> dict[str, Mean]:
        """Return the share that is expected to be right for each species, over all traps."""
        joined = defaultdict[str, Mean](Mean)
        for (_, species), mean in self.right_by_species.items():
            joined[species].join(mean)
        return joined

    def unfamiliar_traps(self) -> list[str]:
        """List the traps at which most moths are strange."""
        unfamiliar = []
        for trap, share in self.strange.items():
            if share.count >= _FEWEST_FOR_A_WARNING and share.total > share.count / 2:
                unfamiliar.append(trap)
        return sorted(unfamiliar)


def read_expectations(db: sqlite3.Connection, audited_species: Collection[str]) -> ModelExpectations:
    last_visit = rows.value_of(db, "SELECT coalesce(max(visit), 0) FROM night_visits")
    step = 1 + last_visit // _MOST_READ
    expectations = ModelExpectations()
    for row in db.execute(_VISITS, {"step": step, "audited": rows.as_json(sorted(audited_species))}):
        name = decode_model_name(row["by_model"]).prediction
        if name.taxon_probability is not None and name.taxon and name.rank == "species":
            expectations.right_by_species[row["trap"], name.taxon].add(name.taxon_probability)
        if row["is_sampled"] and name.taxon_probability is not None:
            expectations.right.add(name.taxon_probability)
        if row["is_sampled"] and name.grounds and name.is_moth:
            expectations.strange[row["trap"]].add(name.grounds.is_strange)
    return expectations
