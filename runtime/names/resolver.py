"""Gives each taxon one name, from all of a database's checklists and models, for review, teaching and reports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations

from pstn.runtime.names.checklist import Checklist, Suggestion, best_row
from pstn.runtime.names.higher_taxa import ORDER_BY_GROUP, ORDERS
from pstn.runtime.names.known_taxa import ChecklistStatus, KnownTaxon, NameSources, lineages_at_each_rank
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.matching import Matches, aggregate_of_class, match_classes
from pstn.runtime.names.parsing import name_key, parse_name, split_aggregate
from pstn.runtime.names.ranks import Taxon
from pstn.runtime.names.spelling import epithet_stem, exact_text
from pstn.runtime.names.stored_lists import checklists_by_text

_Classes = Mapping[str, Lineage]
"""One model's lineages, by class."""


class NameResolver:
    """Finds a taxon by any of its names. A checklist's name for it counts before a model's, and a later list's first.

    The orders and the families of other insects that come to a light are known too, though no list of moths has them.
    """

    def __init__(self, checklists: Sequence[str], models: Sequence[_Classes], given: Checklist | None = None) -> None:
        """Take each stored list's text, and each model's lineages by class, the latest last. `given` is later still."""
        models = _without_repeats(models)
        self.checklists = checklists_by_text(checklists, models, given)
        """The checklists by their text, the latest first."""
        models = [self.corrected(classes) for classes in models]
        self.of_class: dict[str, KnownTaxon] = {}
        """Each class's taxon, by its label."""
        self.spellings: dict[str, KnownTaxon] = {}
        """Each class, each taxon that holds one, and the other insects, by the name that a model gives them."""
        self._sources = NameSources(list(self.checklists.values()), models)
        self._by_key: dict[str, KnownTaxon] = {}
        self._lookalikes: dict[str, list[Suggestion]] = defaultdict(list)

        # A report asks these about every visit, so their answers are cached.
        self.stated = cache(self._stated)
        self.stored = cache(self._stored)
        self.lineage = cache(self._lineage)
        self.listing = cache(self._listing)

        # Each step overrules the ones before it.
        self._add_other_insects()
        matches_by_model = [self._match(classes) for classes in models]
        for classes, matches in zip(models, matches_by_model, strict=True):
            self._add_higher_taxa(classes, matches)
        for classes, matches in zip(models, matches_by_model, strict=True):
            self._add_classes(classes, matches)
        self._by_text = {exact_text(label): taxon for label, taxon in self.of_class.items()}
        self._by_text |= {exact_text(name): taxon for name, taxon in self.spellings.items()}
        self._add_members_of_aggregates()

    def find(self, text: str) -> KnownTaxon | None:
        """Find a class, a scientific name, a synonym or a common name. Return None if it is unknown or ambiguous."""
        if taxon := self._by_text.get(exact_text(text)):
            return taxon
        parsed = parse_name(text)
        if parsed.is_doubtful or any(checklist.hidden_aggregate(text) for checklist in self.checklists.values()):
            return None
        if row := self._sources.find_row(text):
            return self._known_taxon(row.lineage)
        if taxon := self._by_key.get(parsed.key):
            return taxon
        if members := parsed.members or split_aggregate(text):
            return self._aggregate_of(members)
        if any(checklist.overlapping(text) for checklist in self.checklists.values()):  # It is in an aggregate.
            return self._known_taxon(Lineage.from_name(text))
        return None

    def accepted(self, taxon: Taxon) -> Taxon:
        """Return the accepted name for a stored one, which stays as it is if nothing has it."""
        known = self.stored(taxon)
        return known.lineage.finest if known else taxon

    def corrected(self, classes: _Classes) -> dict[str, Lineage]:
        """Make an aggregate of each class that its model took for the first of several species in its label."""
        return {label: self._hidden_aggregate(label, lineage) or lineage for label, lineage in classes.items()}

    def class_of(self, taxon: Taxon) -> str | None:
        """Return the label of the class that a stored name stands for, if there is one."""
        known = self.stored(taxon)
        return known.label if known else None

    def complete(self, typed: str, limit: int) -> Iterator[tuple[str, KnownTaxon]]:
        """Yield the checklists' taxa that the typed words begin, each with the name that matched."""
        for checklist in self.checklists.values():
            yield from self._with_known_taxa(checklist.complete(typed, limit))

    def near_matches(self, typed: str, limit: int) -> Iterator[tuple[str, KnownTaxon]]:
        """Yield the checklists' taxa that may be a class's, or are spelt most like the text."""
        yield from self._with_known_taxa(self._lookalikes.get(typed, ()))
        for checklist in self.checklists.values():
            yield from self._with_known_taxa(checklist.near_matches(typed, limit))

    def possible_synonyms(self, taxa: Iterable[Taxon]) -> list[tuple[str, str]]:
        """List the pairs of species that share an epithet and perhaps a family, and that no list or model has both of.

        They come from different lists, which may be of different regions, so they are not made one.
        """
        by_stem = defaultdict(list)
        for taxon in sorted(taxa):
            parsed = parse_name(taxon.name)
            if taxon.rank == "species" and parsed.rank == "species" and not parsed.is_interim:
                by_stem[epithet_stem(parsed.epithet)].append(self._stored_or_by_form(taxon))
        pairs = []
        for with_one_stem in by_stem.values():
            for first, second in combinations(with_one_stem, 2):
                if not _are_kept_apart(first, second):
                    pairs.append((first.name, second.name))
        return pairs

    def _stated(self, taxon: Taxon, label: str | None) -> Taxon:
        """Return what a model's name for a class stands for: itself, or the aggregate that the class's label names."""
        if not label or taxon.rank != "species":
            return taxon
        aggregate = self._hidden_aggregate(label, Lineage(species=taxon.name))
        return aggregate.finest if aggregate else taxon

    def _stored(self, taxon: Taxon) -> KnownTaxon | None:
        """Find a stored name. A single word that is no genus, such as Sallow, may be a common name."""
        return self.spellings.get(taxon.name) or self.find(taxon.written) or self.find(taxon.name)

    def _lineage(self, taxon: Taxon) -> Lineage | None:
        """Return a stored name's genus, family, order and key, or None if no checklist or taxonomy vouches for it."""
        known = self._stored_or_by_form(taxon)
        return known.lineage if known.is_vouched_for else None

    def _listing(self, taxon: Taxon, ignored: frozenset[str] = frozenset()) -> ChecklistStatus:
        """Return what the checklists say of a stored name. `ignored` has the texts of other regions' lists."""
        checklists = [checklist for text, checklist in self.checklists.items() if text not in ignored]
        return self._stored_or_by_form(taxon).listing(checklists)

    def _stored_or_by_form(self, taxon: Taxon) -> KnownTaxon:
        """Find a stored name, or else describe it by its form."""
        if known := self.stored(taxon):
            return known
        parsed = parse_name(taxon.name)
        by_form = Lineage.from_name(taxon.name)
        # An aggregate or an interim name is published as its genus, so a known part of it is enough to place it.
        if parsed.members or parsed.is_interim:
            return self._sources.describe(by_form)
        return KnownTaxon(by_form)

    def _hidden_aggregate(self, label: str, lineage: Lineage) -> Lineage | None:
        for checklist in self.checklists.values():
            if aggregate := aggregate_of_class(checklist, label, lineage):
                return aggregate
        return None

    def _with_known_taxa(self, suggestions: Iterable[Suggestion]) -> Iterator[tuple[str, KnownTaxon]]:
        for suggestion in suggestions:
            if taxon := self.stored(suggestion.entry.lineage.finest):
                yield suggestion.text, taxon

    def _known_taxon(self, lineage: Lineage) -> KnownTaxon:
        """Describe a lineage. If its accepted name is a class's, return that class's taxon."""
        taxon = self._sources.describe(lineage)
        return self._by_key.get(name_key(taxon.name), taxon)

    def _aggregate_of(self, names: Sequence[str]) -> KnownTaxon | None:
        """Make the aggregate of species that are all known, since few lists have rows for aggregates."""
        members = []
        for name in names:
            member = self.find(name)
            if member is None or not member.lineage.species:
                return None
            members.append(member)
        accepted_names = sorted({member.name for member in members})
        if len(accepted_names) > 1:
            lineage = Lineage.from_name("/".join(accepted_names))
        elif len(members) > 1:  # All are names of one species.
            return members[0]
        else:
            lineage = Lineage.from_name(f"{accepted_names[0]} agg.")
        if not lineage.aggregate:
            return None
        return self._known_taxon(lineage.filled_in(members[0].lineage))

    def _match(self, classes: _Classes) -> dict[Checklist, Matches]:
        return {checklist: match_classes(checklist, classes) for checklist in self.checklists.values()}

    def _add(self, name: str, taxon: KnownTaxon) -> None:
        self.spellings[name] = taxon
        self._by_key[name_key(name)] = taxon

    def _add_other_insects(self) -> None:
        families = [group for group in ORDER_BY_GROUP if parse_name(group).rank == "family"]
        for name in sorted(ORDERS) + families:
            self._add(name, self._sources.describe(Lineage.from_name(name)))

    def _add_higher_taxa(self, classes: _Classes, matches: Mapping[Checklist, Matches]) -> None:
        """Add the taxa above the classes. A genus that a list lacks follows its classes, if they are all in one."""
        moved_genera = {checklist: own.moved_genera(checklist, classes) for checklist, own in matches.items()}
        higher_taxa = []
        for lineage in classes.values():
            higher_taxa += lineages_at_each_rank(lineage)[1:]
        for lineage in dict.fromkeys(higher_taxa):
            name = lineage.finest.name
            matched = {checklist: [moved[name]] for checklist, moved in moved_genera.items() if name in moved}
            self._add(name, self._sources.describe(lineage, matched=matched))

    def _add_classes(self, classes: _Classes, matches: Mapping[Checklist, Matches]) -> None:
        for label, lineage in classes.items():
            matched = {checklist: own.same.get(label, []) for checklist, own in matches.items()}
            taxon = self._sources.describe(lineage, label, matched)
            self.of_class[label] = taxon
            self._by_key[name_key(taxon.name)] = taxon
            # What an earlier list calls the class is its name too, unless a later list has that name itself.
            for rows in matched.values():
                row = best_row(rows)
                if row and row.lineage.finest.rank == lineage.finest.rank and self._sources.find_row(row.name) is row:
                    self._by_key[name_key(row.name)] = taxon
        # Where a list makes one species of two classes, its name goes with the class that has it already.
        for label, lineage in classes.items():
            self._add(lineage.finest.name, self.of_class[label])
        for own in matches.values():
            for lookalike in own.doubtful:
                self._lookalikes[lookalike.name].append(Suggestion(lookalike.entry.name, lookalike.entry))

    def _add_members_of_aggregates(self) -> None:
        """Add the species that a class's aggregate names, since a person may be able to tell them apart."""
        for taxon in self.of_class.values():
            for member in parse_name(taxon.name).members:
                if self.find(member) is None:
                    self._add(member, self._sources.describe(Lineage.from_name(member)))


def _without_repeats(models: Sequence[_Classes]) -> list[_Classes]:
    """Keep only the last of the models that have the same classes and lineages."""
    by_content: dict[tuple[tuple[str, Lineage], ...], _Classes] = {}
    for classes in models:
        content = tuple(classes.items())
        by_content.pop(content, None)
        by_content[content] = classes
    return list(by_content.values())


def _are_kept_apart(first: KnownTaxon, second: KnownTaxon) -> bool:
    """Say whether two taxa are in different families, are both on one checklist, or are both classes."""
    families = {first.lineage.family, second.lineage.family} - {None}
    are_on_one_checklist = any(rows and second.rows.get(checklist) for checklist, rows in first.rows.items())
    are_both_classes = bool(first.label and second.label)
    return len(families) > 1 or are_on_one_checklist or are_both_classes
