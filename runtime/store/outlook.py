"""Sums what a model itself expects of its names, and how familiar it found a trap's pictures."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from pstn.runtime.store import rows
from pstn.runtime.store.deriving.visits import decode_model_name

_MOST_READ = 50_000
"""Of a larger season, so many evenly spaced visits are read, and all of the species that were audited."""
_FEWEST_FOR_A_WARNING = 20
_VISITS = """SELECT name AS trap, by_model, visit % :step = 0 AS is_sampled FROM night_visits JOIN traps ON id = trap
WHERE visit % :step = 0 OR model_species IN (SELECT value FROM json_each(:audited))"""


@dataclass
class Mean:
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
class Outlook:
    """Of the model's own names, whatever people have said since."""

    right: Mean = field(default_factory=Mean)
    """The share of them that it expects to be right."""
    right_by_species: dict[tuple[str, str], Mean] = field(default_factory=lambda: defaultdict(Mean))
    """The same by trap and species."""
    strange: dict[str, Mean] = field(default_factory=lambda: defaultdict(Mean))
    """By trap, the share of its moths whose pictures are unlike 95% of those that calibrated the model."""

    def renamed(self, name_of: Callable[[str], str]) -> Outlook:
        """Give its species other names, under which two may become one."""
        by_species = defaultdict[tuple[str, str], Mean](Mean)
        for (trap, species), own in self.right_by_species.items():
            by_species[trap, name_of(species)].join(own)
        return replace(self, right_by_species=by_species)

    def right_at_all_traps(self) -> dict[str, Mean]:
        """By species."""
        joined = defaultdict[str, Mean](Mean)
        for (_, species), own in self.right_by_species.items():
            joined[species].join(own)
        return joined

    def unfamiliar_traps(self) -> list[str]:
        """List the traps at which most moths are strange."""
        return sorted(
            trap
            for trap, share in self.strange.items()
            if share.count >= _FEWEST_FOR_A_WARNING and 2 * share.total > share.count
        )


def read_outlook(db: sqlite3.Connection, audited_species: Collection[str]) -> Outlook:
    step = 1 + rows.value_of(db, "SELECT coalesce(max(visit), 0) FROM night_visits") // _MOST_READ
    outlook = Outlook()
    for row in db.execute(_VISITS, {"step": step, "audited": rows.as_json(sorted(audited_species))}):
        name = decode_model_name(row["by_model"]).prediction
        if name.taxon_probability is not None and name.taxon and name.rank == "species":
            outlook.right_by_species[row["trap"], name.taxon].add(name.taxon_probability)
        if row["is_sampled"] and name.taxon_probability is not None:
            outlook.right.add(name.taxon_probability)
        if row["is_sampled"] and name.grounds and name.is_moth:
            outlook.strange[row["trap"]].add(name.grounds.is_strange)
    return outlook
