"""Turns what a reviewer types into the name that is stored, and suggests the names that they can give."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

import msgspec

from pstn.runtime.names.higher_taxa import ORDER_BY_COMMON_NAME
from pstn.runtime.names.known_taxa import KnownTaxon
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.ranks import Taxon, rank_order
from pstn.runtime.names.resolver import NameResolver
from pstn.runtime.names.spelling import exact_text, plain_text
from pstn.runtime.sources.health import month_of
from pstn.runtime.store.decisions import Name, RefusedError
from pstn.runtime.store.models import Model

LONGEST_TEXT = 200
WITHOUT_TAXON = (Name(is_moth=True), Name(), Name(is_moth=False), Name(is_moth=False, is_insect=False))
"""Unknown moth, Unknown, Not a moth and Not an insect."""
_NO_NAME = re.compile(r"(micro|macro|unknown|unidentified|not?|other)\b", re.I)
_MOST_SUGGESTIONS = 9
_MOST_NEAR_MATCHES = 5
_LEAST_SIMILARITY = 0.8
"""The least similarity, by difflib, of a near match."""


class NameSuggestion(NamedTuple):
    """A name that may be what the reviewer means."""

    name: Name
    matched: str | None = None
    """The common name or synonym by which it was found."""

    def __str__(self) -> str:
        return f"{self.name.heading} ({self.matched})" if self.matched else self.name.heading


class UnknownNameError(RefusedError):
    """A name is on no checklist and in no model, and the person has not insisted on it."""

    def __init__(self, name: Name, near_matches: list[NameSuggestion], remedy: str) -> None:
        self.name = name
        self.near_matches = near_matches
        self.looks_scientific = looks_scientific(name)
        sentences = [f"{name.taxon} is on no checklist and in no model, and would be stored at the rank {name.rank}."]
        if not self.looks_scientific:
            sentences.append("It does not look like a scientific name.")
        if near_matches:
            sentences.append(f"Did you mean {' or '.join(map(str, near_matches))}?")
        sentences.append(remedy)
        super().__init__(" ".join(sentences))


class Vocabulary:
    """The names of a database's checklists and models. One that only a person gave may be a typo, and is not known."""

    def __init__(self, models: Sequence[Model], checklists: Sequence[str]) -> None:
        self._resolver = NameResolver(checklists, [model.lineages for model in models])
        self.has_checklist = bool(self._resolver.checklists)
        self.name_of_class = {label: _name_of(taxon) for label, taxon in self._resolver.of_class.items()}
        self._without_taxon = {exact_text(name.heading): name for name in WITHOUT_TAXON}
        spellings = self._resolver.spellings
        suggestions = [NameSuggestion(name) for name in WITHOUT_TAXON]
        suggestions += [_suggestion(taxon.name, taxon) for taxon in spellings.values()]
        suggestions += [_suggestion(text, taxon) for text, taxon in spellings.items()]
        suggestions += [_suggestion(text, spellings[order]) for text, order in ORDER_BY_COMMON_NAME.items()]
        self._suggestions = _by_spelling(suggestions)
        """The models' names and the common names of orders, by spelling. The authority searches the checklists."""

    def find(self, text: str) -> Name | None:
        """Find a name that is on a checklist or in a model, in any case and spacing."""
        if name := self._without_taxon.get(exact_text(text)):
            return name
        taxon = self._resolver.find(text)
        return _name_of(taxon) if taxon else None

    def name(self, text: str) -> Name:
        """Return what would be stored for a text: a known name, or else a new one at the rank that its form shows."""
        if known := self.find(text):
            return known
        return self._new_name(clean_text(text.replace("_", " "), "name"))

    def knows(self, name: Name) -> bool:
        """Say whether a name is on a checklist or in a model, at its rank. One without a taxon always is."""
        return name.taxon is None or self._known_taxon(name) is not None

    def unknown_name_error(self, name: Name, remedy: str) -> UnknownNameError:
        """Make the error that says what an unknown name would be stored as, and what may have been meant."""
        text = name.taxon or ""
        spelling = f" {name_key(text)}"
        near = [_suggestion(match, taxon) for match, taxon in self._resolver.near_matches(text, _MOST_NEAR_MATCHES)]
        close_spellings = difflib.get_close_matches(spelling, self._suggestions, _MOST_NEAR_MATCHES, _LEAST_SIMILARITY)
        near += [self._suggestions[close] for close in close_spellings]

        def similarity(suggestion: NameSuggestion) -> float:
            return difflib.SequenceMatcher(None, _spelling(suggestion), spelling).ratio()

        near.sort(key=similarity, reverse=True)
        near += self._in_other_genera(name)
        return UnknownNameError(name, _distinct(near)[:_MOST_NEAR_MATCHES], remedy)

    def accepted(self, name: Name) -> Name:
        """Return a stored name as the checklists have it, so that one species is one heading."""
        taxon = self._known_taxon(name)
        if taxon is None or taxon.lineage.finest == (name.taxon, name.rank):
            return name
        return _name_of(taxon)

    def accepted_from_model(self, name: Name) -> Name:
        """Return a model's name as the checklists have it. They may show its class to be an aggregate."""
        if not (name.taxon and name.rank):
            return name
        stated = self._resolver.stated(Taxon(name.taxon, name.rank), name.label)
        if stated.rank != name.rank:
            name = Name(taxon=stated.name, rank=stated.rank, is_moth=name.is_moth)
        return self.accepted(name)

    def months(self, name: Name) -> tuple[int, ...]:
        """Return a name's flight months. They are empty where no checklist has any."""
        if not (name.taxon and name.rank):
            return ()
        return self._resolver.listing(Taxon(name.taxon, name.rank)).traits.months

    def is_out_of_season(self, name: Name, night: str | None) -> bool:
        """Say whether a night, given as an ISO date, is outside a name's flight months."""
        months = self.months(name)
        month = month_of(date.fromisoformat(night)) if months and night else None
        return month is not None and month not in months

    def complete(self, typed: str, in_use: Iterable[Name] = ()) -> list[NameSuggestion]:
        """Suggest the name that was typed, and then those of which each typed word begins a word, as in `noc pro`.

        The names that visits now have come first, with their genera. Of the rest, moths and species come first.
        """
        word_starts = [f" {word}" for word in plain_text(typed).split()]
        first_start = word_starts[0] if word_starts else ""

        def order(suggestion: NameSuggestion) -> tuple[bool, bool, int]:
            begins_as_typed = _spelling(suggestion).startswith(first_start)
            return not begins_as_typed, suggestion.name.is_moth is False, rank_order(suggestion.name.rank)

        used = _matching(_by_spelling(map(NameSuggestion, self._with_new_genera(in_use))), word_starts)
        if known := self.find(typed):
            is_other_spelling = name_key(typed) != name_key(known.taxon or known.heading)
            exact = [NameSuggestion(known, matched=typed.strip() if is_other_spelling else None)]
        else:
            exact = [suggestion for suggestion in used if is_spelt_as(suggestion.name, typed)]
        others = _matching(self._suggestions, word_starts)
        others += [_suggestion(match, taxon) for match, taxon in self._resolver.complete(typed, _MOST_SUGGESTIONS)]
        others.sort(key=order)
        return _distinct(exact + used + others)[:_MOST_SUGGESTIONS]

    def _with_new_genera(self, in_use: Iterable[Name]) -> list[Name]:
        """Add the genus of each name that is on no list."""
        names = list(in_use)
        genera = [parse_name(name.taxon or "").genus for name in names if not self.knows(name)]
        for genus in dict.fromkeys(genera):
            if genus:
                names.append(self.find(genus) or Name(taxon=genus, rank="genus"))
        return names

    def _new_name(self, typed: str) -> Name:
        """Make the name for a text that no list has as it stands. Refuse one that would count as a false species."""
        parsed = parse_name(typed)
        if parsed.is_doubtful or "?" in typed or _NO_NAME.match(typed):
            raise RefusedError(
                f"{typed} would count as another species. Give the genus or family that you are sure of."
            )
        if parsed.other_rank:
            raise RefusedError(
                f"{parsed.name} is of the rank {parsed.other_rank}. "
                "Give a species, aggregate, genus, family or order, or “Not a moth”."
            )
        lineage = Lineage.from_parsed(parsed) or Lineage(species=parsed.name.capitalize())
        if genus := self._resolver.find(lineage.genus or ""):
            lineage = msgspec.structs.replace(lineage, order=genus.lineage.order)
        if known := self.find(typed):
            return known
        # What its form leaves of `Snout sp.` is a species' common name, and would be read as that from now on.
        if taken_for := self._resolver.stored(lineage.finest):
            raise RefusedError(
                f"{typed} would count as {taken_for.name}. Give that name alone, an aggregate such as "
                "Acronicta psi/tridens, or the genus or family that you are sure of."
            )
        return _name_of(KnownTaxon(lineage))

    def _in_other_genera(self, name: Name) -> list[NameSuggestion]:
        """List the species with a name's epithet, since a checklist may have it under another genus."""
        epithet = (name.taxon or "").split()[1:]
        if name.rank != "species" or len(epithet) != 1:
            return []
        return [
            suggestion for suggestion in self.complete(epithet[0]) if suggestion.name.heading.split()[1:] == epithet
        ]

    def _known_taxon(self, name: Name) -> KnownTaxon | None:
        return self._resolver.stored(Taxon(name.taxon, name.rank)) if name.taxon and name.rank else None


def looks_scientific(name: Name) -> bool:
    return parse_name(name.taxon or "").looks_scientific


def is_spelt_as(name: Name, typed: str) -> bool:
    return exact_text(typed) in (exact_text(name.heading), exact_text(name.taxon or name.heading))


def clean_text(text: str, what: str) -> str:
    """Tidy what someone typed or pasted: drop invisible characters and extra spaces. `what` is for the error."""
    visible = "".join(filter(_is_visible_or_space, unicodedata.normalize("NFC", text)))
    tidy = " ".join(visible.split())
    if not 0 < len(tidy) <= LONGEST_TEXT:
        raise RefusedError(f"Give a {what} of 1 to {LONGEST_TEXT} characters.")
    return tidy


def _is_visible_or_space(character: str) -> bool:
    is_control = unicodedata.category(character).startswith("C")
    return character.isspace() or not is_control


def _name_of(taxon: KnownTaxon) -> Name:
    name, rank = taxon.lineage.finest
    label = (taxon.label or name) if rank == "species" else None
    is_moth = False if taxon.lineage.is_moth is False else None
    return Name(label=label, taxon=name, rank=rank, is_moth=is_moth)


def _suggestion(text: str, taxon: KnownTaxon) -> NameSuggestion:
    return NameSuggestion(_name_of(taxon), matched=None if text == taxon.name else text)


def _spelling(suggestion: NameSuggestion) -> str:
    """Return the plain text by which a suggestion is found, with a space in front so that every word has one."""
    return f" {plain_text(suggestion.matched or suggestion.name.taxon or suggestion.name.heading)}"


def _by_spelling(suggestions: Iterable[NameSuggestion]) -> dict[str, NameSuggestion]:
    return {_spelling(suggestion): suggestion for suggestion in suggestions}


def _matching(by_spelling: dict[str, NameSuggestion], word_starts: list[str]) -> list[NameSuggestion]:
    return [by_spelling[spelling] for spelling in by_spelling if all(start in spelling for start in word_starts)]


def _distinct(suggestions: Iterable[NameSuggestion]) -> list[NameSuggestion]:
    by_heading: dict[str, NameSuggestion] = {}
    for suggestion in suggestions:
        by_heading.setdefault(suggestion.name.heading, suggestion)
    return list(by_heading.values())
