"""Finds the rows of a checklist that may be a species under another genus or spelling."""

from __future__ import annotations

import difflib
from collections import defaultdict
from typing import NamedTuple

from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.entries import Entry
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.ranks import SPECIES_LEVEL
from pstn.runtime.names.spelling import epithet_stem

_MISSPELLING_SIMILARITY = 0.87
"""The least similarity, by difflib, at which two words may be one: about one letter in eight."""


class Lookalike(NamedTuple):
    """A row whose name is so like a class's that they may be one species."""

    label: str
    name: str
    """The class's species, or a member of its aggregate."""
    entry: Entry
    is_certain: bool


class _Binomial(NamedTuple):
    """One of a row's species names, in lower case."""

    genus: str
    epithet: str
    entry: Entry


class LookalikeFinder:
    """Searches the species of a checklist that no class has by name."""

    def __init__(self, checklist: Checklist, model_lineages: list[Lineage], matched_keys: set[str]) -> None:
        """`matched_keys` are those of the rows that classes have by name."""
        checklist_lineages = [entry.lineage for entry in checklist.entries]
        self._family_by_genus = {
            lineage.genus: lineage.family
            for lineage in model_lineages + checklist_lineages
            if lineage.genus and lineage.family
        }
        self._model_families = {lineage.family for lineage in model_lineages}
        self._model_genera = {lineage.genus for lineage in model_lineages}
        self._checklist_families = {lineage.family for lineage in checklist_lineages}
        self._checklist_genera = {lineage.genus for lineage in checklist_lineages}
        self._by_stem: dict[str, list[_Binomial]] = defaultdict(list)
        self._by_genus: dict[str, list[_Binomial]] = defaultdict(list)
        self._by_gbif_match: dict[str, list[Entry]] = defaultdict(list)
        for entry in checklist.entries:
            parsed = parse_name(entry.name)
            if parsed.rank in SPECIES_LEVEL and parsed.key not in matched_keys:
                self._index(entry, species_names=parsed.members or (parsed.name,))

    def find(self, label: str, species_names: list[str], lineage: Lineage) -> list[Lookalike]:
        """List a class's lookalikes, one for each taxon. `species_names` are its own, or its members'."""
        by_taxon: dict[str, Lookalike] = {}
        for name in species_names:
            for lookalike in self._find_for_name(label, name, lineage):
                earlier = by_taxon.get(lookalike.entry.name)
                if earlier is None or (lookalike.is_certain and not earlier.is_certain):
                    by_taxon[lookalike.entry.name] = lookalike
        return list(by_taxon.values())

    def _index(self, entry: Entry, species_names: tuple[str, ...]) -> None:
        if entry.gbif_match:
            self._by_gbif_match[name_key(entry.gbif_match)].append(entry)
        for name in species_names + entry.synonyms:
            genus, epithet = _genus_and_epithet(name)
            binomial = _Binomial(genus=genus, epithet=epithet, entry=entry)
            self._by_stem[epithet_stem(epithet)].append(binomial)
            self._by_genus[genus].append(binomial)

    def _find_for_name(self, label: str, name: str, lineage: Lineage) -> list[Lookalike]:
        def lookalike(entry: Entry, *, is_certain: bool) -> Lookalike:
            return Lookalike(label=label, name=name, entry=entry, is_certain=is_certain)

        genus, epithet = _genus_and_epithet(name)
        with_same_stem = self._by_stem.get(epithet_stem(epithet), [])
        in_same_genus = [other for other in with_same_stem if _are_spelt_alike(genus, other.genus)]
        if in_same_genus:
            return [lookalike(other.entry, is_certain=True) for other in in_same_genus]

        found = []
        for other in self._by_genus.get(genus, []):
            if _are_spelt_alike(epithet, other.epithet):
                found.append(lookalike(other.entry, is_certain=False))
        for entry in self._by_gbif_match.get(name_key(name), []):
            found.append(lookalike(entry, is_certain=False))

        model_family = self._family_of(lineage)
        for other in with_same_stem:
            checklist_family = self._family_of(other.entry.lineage)
            if model_family and model_family == checklist_family:
                # Where both sides keep both genera apart, the epithet may have been given twice.
                both_have_both = (
                    lineage.genus in self._checklist_genera and other.entry.lineage.genus in self._model_genera
                )
                found.append(lookalike(other.entry, is_certain=not both_have_both))
            elif self._may_be_one_family(model_family, checklist_family):
                found.append(lookalike(other.entry, is_certain=False))
        return found

    def _family_of(self, lineage: Lineage) -> str | None:
        return lineage.family or self._family_by_genus.get(lineage.genus or "")

    def _may_be_one_family(self, model_family: str | None, checklist_family: str | None) -> bool:
        """Say whether a family is unknown, or neither side has the other's, as with Erebidae and Arctiidae."""
        if not model_family or not checklist_family:
            return True
        return model_family not in self._checklist_families and checklist_family not in self._model_families


def _genus_and_epithet(species: str) -> tuple[str, str]:
    genus, _, rest = species.lower().partition(" ")
    return genus, rest.partition(" ")[0]


def _are_spelt_alike(word: str, other: str) -> bool:
    matcher = difflib.SequenceMatcher(None, word, other)
    if matcher.real_quick_ratio() < _MISSPELLING_SIMILARITY:  # An upper bound, which is far quicker.
        return False
    return matcher.ratio() >= _MISSPELLING_SIMILARITY
