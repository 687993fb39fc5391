"""Finds the class for a name that a person or a folder gave, and adds new classes to a model's."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import msgspec

from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.higher_taxa import MOTH_ORDER
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.matching import match_classes
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.ranks import Taxon
from pstn.runtime.names.resolver import NameResolver
from pstn.runtime.names.spelling import plain_text
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.split import Collection
from pstn.train.data.taxonomy import find_taxonomy
from pstn.train.stored_features import NOT_A_MOTH

_NOT_MOTH_NAMES = ("not a moth", "not an insect")
_UNKNOWN_NAMES = ("unknown", "unknown moth")


class Classes:
    """A model's classes, to which teaching adds new ones."""

    def __init__(self, checkpoint: Checkpoint, table: Checklist | None) -> None:
        self.names = list(checkpoint.classes)
        self.taxonomy = list(checkpoint.taxonomy)
        self.table = table
        # None marks a name that teaches nothing.
        self._by_name: dict[str, int | None] = dict.fromkeys(_UNKNOWN_NAMES)
        self._by_name |= dict.fromkeys(_NOT_MOTH_NAMES, NOT_A_MOTH)
        self._by_name |= {plain_text(name): label for label, name in enumerate(self.names)}
        self._by_taxon = {name_key(lineage.finest.name): label for label, lineage in enumerate(self.taxonomy)}
        if table:  # A person gives the checklist's name, which the model may have under another.
            same_taxon = match_classes(table, self.lineages()).same
            for label, name in enumerate(self.names):
                for row in same_taxon.get(name, ()):
                    self._by_taxon.setdefault(name_key(row.name), label)

    def lineages(self) -> dict[str, Lineage]:
        """Return each class's lineage, by the class's name."""
        return dict(zip(self.names, self.taxonomy, strict=True))

    def label(self, name: str, collection: Collection | None = None, listed: Lineage | None = None) -> int | None:
        """Return the index of a name's class, which is added if it is new. A taxon that holds classes gets None.

        `listed` is what a database's checklists say of the name. It counts where the table says nothing.
        """
        key = plain_text(name)
        if key not in self._by_name:
            self._by_name[key] = self._find_or_add(name, collection or Collection(Path(), {}), listed)
        return self._by_name[key]

    def _find_or_add(self, name: str, collection: Collection, listed: Lineage | None) -> int | None:
        is_aggregate = self.table and self.table.hidden_aggregate(name)
        if not is_aggregate and name_key(name) in self._by_taxon:
            return self._by_taxon[name_key(name)]
        lineage = find_taxonomy([name], collection, self.table, self.taxonomy)[0]
        if listed and listed.finest == lineage.finest:
            lineage = msgspec.structs.replace(
                lineage,
                family=lineage.family or listed.family,
                order=lineage.order or listed.order,
                gbif_key=lineage.gbif_key or listed.gbif_key,
            )
        label = self._class_of(lineage)
        if label is None and not self._holds_a_class(lineage):
            label = len(self.names)
            self._by_taxon[name_key(lineage.finest.name)] = label
            self.names.append(name)
            self.taxonomy.append(lineage)
        return label

    def _class_of(self, lineage: Lineage) -> int | None:
        """Find the class of that taxon, or of an aggregate that has all of its species."""
        taxon = parse_name(lineage.finest.name)
        if taxon.key in self._by_taxon:
            return self._by_taxon[taxon.key]
        species = set(taxon.members or [taxon.name])
        for label, known in enumerate(self.taxonomy):
            if species <= set(parse_name(known.finest.name).members):
                return label
        return None

    def _holds_a_class(self, lineage: Lineage) -> bool:
        taxon = lineage.finest
        if taxon.name == MOTH_ORDER:  # A model need not know that its moths are of that order.
            return True
        members = parse_name(taxon.name).members
        return any(known.at(taxon.rank) == taxon.name or known.species in members for known in self.taxonomy)


class ReviewedNames:
    """Finds the classes for the names that people gave in one database, by way of its checklists."""

    def __init__(self, reader: ReportReader, classes: Classes, insisted: Iterable[str]) -> None:
        self._classes = classes
        self._insisted = {name_key(name) for name in insisted}
        self._lineages = classes.lineages()
        checklists = list(reader.checklists)
        if classes.table:
            checklists.append(classes.table.text)
        models = [model.lineages for model in reader.models]
        self._resolver = NameResolver(checklists, [*models, self._lineages])
        self._has_checklist = any(text in self._resolver.checklists for text in reader.checklists)

    def may_be_typo(self, name: str) -> bool:
        """Say whether a name is on no checklist and in no model. Without a checklist, a scientific form is enough."""
        if name_key(name) in self._insisted or self._resolver.find(name):
            return False
        return self._has_checklist or not parse_name(name).looks_scientific

    def label(self, visit: StoredVisit) -> int | None:
        """Return the index of a visit's class, as `Classes.label` does."""
        if not (visit.taxon and visit.rank):
            return NOT_A_MOTH
        taxon = Taxon(visit.taxon, visit.rank)
        known = self._resolver.stored(taxon)
        if known is None:
            return self._classes.label(_class_name(taxon))
        # The label may be of another model that ran at the trap, to which it meant something else.
        if known.label in self._lineages and self._resolver.of_class[known.label] is known:
            return self._classes.label(known.label)
        return self._classes.label(_class_name(known.lineage.finest), listed=known.lineage)


def _class_name(taxon: Taxon) -> str:
    """Name a new class. A genus gets `sp.`, since its name alone would be read as a species."""
    if taxon.rank == "genus" and Lineage.from_name(taxon.name).species:
        return f"{taxon.name} sp."
    return taxon.name
