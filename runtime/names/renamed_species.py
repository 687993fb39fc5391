"""Finds the species that two checklists have under different names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from pstn.runtime.names.checklist import Checklist, best_row
from pstn.runtime.names.entries import Entry
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.matching import match_classes
from pstn.runtime.names.parsing import name_key

_SAME_FAUNA_SHARE = 0.5
"""The share of the shorter list's species that the other must have, for a like name to mean the same species."""


class RenamedSpecies:
    """Pairs the species of several checklists by a synonym, by a GBIF key, or as a class is paired with a row."""

    def __init__(self, checklists: Sequence[Checklist], models: Iterable[Mapping[str, Lineage]]) -> None:
        """The latest checklist comes first."""
        self._checklists = checklists
        self._class_keys_by_model = [_class_keys(classes) for classes in models]
        self._counterparts: dict[tuple[Checklist, Checklist], dict[str, Entry]] = {}

    def rows(self, checklist: Checklist, species: str) -> list[Entry]:
        """Return a checklist's rows for a species that it lacks by name, and that another checklist has."""
        if name_key(species) in checklist.absent:
            return []
        for later, earlier in combinations(self._checklists, 2):
            if checklist not in (later, earlier):
                continue
            other = earlier if checklist is later else later
            row_in_other = other.find(species)
            if row_in_other is None:
                continue
            if counterpart := self._counterparts_between(later, earlier).get(row_in_other.name):
                return checklist.rows_for(counterpart.name)
        return []

    def _counterparts_between(self, later: Checklist, earlier: Checklist) -> dict[str, Entry]:
        """Map each renamed species to the other checklist's row. Long lists take a while, so the result is kept."""
        if (later, earlier) not in self._counterparts:
            counterparts = {}
            for old, new in _renamed_rows(earlier, later):
                if not self._are_kept_apart(old.name, new.name):
                    counterparts[old.name] = new
                    counterparts[new.name] = old
            self._counterparts[later, earlier] = counterparts
        return self._counterparts[later, earlier]

    def _are_kept_apart(self, name: str, other_name: str) -> bool:
        """Say whether a model or a checklist has both as species of their own, or a checklist has ruled one out."""
        keys = {name_key(name), name_key(other_name)}
        if any(keys <= class_keys for class_keys in self._class_keys_by_model):
            return True
        for checklist in self._checklists:
            row = checklist.find(name)
            other_row = checklist.find(other_name)
            if row and other_row and row.name != other_row.name:
                return True
            if keys & checklist.absent:
                return True
        return False


def _class_keys(classes: Mapping[str, Lineage]) -> set[str]:
    return {name_key(lineage.finest.name) for lineage in classes.values()}


def _renamed_rows(earlier: Checklist, later: Checklist) -> Iterator[tuple[Entry, Entry]]:
    """Yield the old and the new row of each species that a later checklist has under another name."""
    old_rows = _species_rows(earlier)
    new_rows = _species_rows(later)
    matches = match_classes(later, {name: row.lineage for name, row in old_rows.items()})
    # Among the moths of two continents, an epithet often stands twice in a family.
    shared_count = len(old_rows.keys() & new_rows.keys())
    is_same_fauna = shared_count >= _SAME_FAUNA_SHARE * min(len(old_rows), len(new_rows))
    matched_by_likeness = {pair.label for pair in matches.paired}
    for name, old_row in old_rows.items():
        if name in new_rows:
            continue
        candidates = []
        for synonym in old_row.synonyms:
            candidates += later.rows_for(synonym)
        if not candidates and (is_same_fauna or name not in matched_by_likeness):
            candidates = matches.same.get(name, [])
        new_row = best_row(candidates)
        if new_row and new_row.lineage.species:
            yield old_row, new_row


def _species_rows(checklist: Checklist) -> dict[str, Entry]:
    """Return the best row for each of a checklist's species, by name."""
    rows = {}
    for entry in checklist.entries:
        if not entry.lineage.species:
            continue
        if row := checklist.find(entry.name):
            rows[entry.name] = row
    return rows
