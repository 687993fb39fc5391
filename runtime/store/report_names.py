"""Gives stored names as a report states them: under the checklists' accepted names."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from functools import cached_property

from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.known_taxa import ChecklistStatus
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import SPECIES_LEVEL, Taxon
from pstn.runtime.names.resolver import NameResolver
from pstn.runtime.names.traits import Traits
from pstn.runtime.sources.health import is_unset_clock
from pstn.runtime.store import rows
from pstn.runtime.store.models import Model, read_checklists
from pstn.runtime.store.selection import Stated

_MODELS_OF_TRAPS = "SELECT DISTINCT name AS trap, model FROM night_visits JOIN traps ON id = trap"


class ReportNames:
    """Looks a database's names up in the checklists.

    `checklist` goes before those that are stored. Without it and without `uses_stored`, names stay as they are.
    """

    def __init__(
        self, db: sqlite3.Connection, models: Mapping[int, Model], checklist: Checklist | None, *, uses_stored: bool
    ) -> None:
        self._db = db
        self._models = models
        self._checklist = checklist
        self._uses_stored = uses_stored
        self._traits: dict[tuple[str, Taxon], Traits] = {}
        self.renamed: dict[str, str] = {}
        """The checklist's name for each stored name met so far that has another."""

    @cached_property
    def lineages(self) -> dict[int, dict[str, Lineage]]:
        """Each class's lineage, by its model's key and its label."""
        return {key: model.lineages for key, model in self._models.items()}

    @cached_property
    def authority(self) -> NameResolver:
        stored = read_checklists(self._db) if self._uses_stored else []
        return NameResolver(stored, list(self.lineages.values()), self._checklist)

    @cached_property
    def renamed_classes(self) -> dict[str, str]:
        """The checklist's name for each class that has another, by label."""
        renamed = {}
        for lineages in self.lineages.values():
            for label, lineage in lineages.items():
                accepted = self.authority.accepted(self.authority.stated(lineage.finest, label))
                if accepted.name != lineage.finest.name:
                    renamed[label] = accepted.name
        return renamed

    def accepted_species(self, species: str) -> str:
        return self.authority.accepted(Taxon(species, "species")).name

    def as_accepted(self, name: Stated, *, is_persons: bool) -> Stated:
        """Give a name as the checklist has it. Its label stays a model's class, which a person's name may have too."""
        has_checklists = self._uses_stored or self._checklist
        if not (name.taxon and name.rank and has_checklists):
            return name
        stored = Taxon(name.taxon, name.rank)
        stated = stored if is_persons else self.authority.stated(stored, name.label)
        is_hidden_aggregate = stated != stored  # The class is of several species, and its model took it for the first.
        accepted = self.authority.accepted(stated)

        if name.label and is_hidden_aggregate:
            self.renamed[name.label] = accepted.name
        elif accepted.name != name.taxon:
            self.renamed[name.taxon] = accepted.name

        label = name.label
        if accepted.rank not in SPECIES_LEVEL or is_hidden_aggregate:
            label = None
        elif is_persons and accepted.rank == "species" and label in (None, name.taxon):
            own_label = accepted.name if label else None
            label = self.authority.class_of(accepted) or own_label
        return name._replace(label=label, taxon=accepted.name, rank=accepted.rank)

    def is_moth(self, taxon: Taxon | None, stored: int | None) -> bool | None:
        """Return the column `is_moth`, unless the taxon is known to be of another order."""
        lineage = self.authority.lineage(taxon) if taxon else None
        if lineage and lineage.is_moth is False:
            return False
        return rows.optional_bool(stored)

    def listing(self, trap: str, taxon: Taxon) -> ChecklistStatus:
        """Say what the checklists have for a reported name at a trap."""
        return self.authority.listing(taxon, self._foreign_lists.get(trap, frozenset()))

    def is_out_of_season(self, taxon: Taxon | None, trap: str, night: date | None) -> bool:
        """Say whether a trap's checklist has a taxon as not flying in a night's month."""
        if not (taxon and night) or is_unset_clock(night):
            return False
        traits = self._traits.get((trap, taxon))
        if traits is None:
            traits = self.listing(trap, taxon).traits
            self._traits[trap, taxon] = traits
        return not traits.flies_in(night.month)

    @cached_property
    def _foreign_lists(self) -> dict[str, frozenset[str]]:
        """By trap, the species lists that only other traps ran with, and that may so be of another region."""
        of_models = frozenset(model.species_list for model in self._models.values() if model.species_list)
        if self._checklist:
            of_models -= {self._checklist.text}
        if len(of_models) < 2:
            return {}
        of_trap = defaultdict(set)
        for row in self._db.execute(_MODELS_OF_TRAPS):
            if text := self._models[row["model"]].species_list:
                of_trap[row["trap"]].add(text)
        return {trap: of_models - texts for trap, texts in of_trap.items()}
