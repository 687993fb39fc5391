"""Finds a model's classes on a checklist, also where it has them under another genus or spelling."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pstn.runtime.names.checklist import Checklist, best_row
from pstn.runtime.names.entries import Entry
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.lookalikes import Lookalike, LookalikeFinder
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.ranks import SPECIES_LEVEL
from pstn.runtime.names.spelling import plain_text

logger = logging.getLogger(__name__)

_MAX_QUESTIONS = 200
_Words = tuple[str, ...]


@dataclass(frozen=True)
class Matches:
    """The rows that one checklist has for a model's classes, by each class's label."""

    same: dict[str, list[Entry]] = field(default_factory=dict)
    """The rows of the class's own taxon."""
    overlapping: dict[str, list[Entry]] = field(default_factory=dict)
    """The rows of an aggregate's members, of a species' aggregate, and of lines that mention a class."""
    paired: list[Lookalike] = field(default_factory=list)
    """The lookalikes that were accepted. Their rows are among the above."""
    doubtful: list[Lookalike] = field(default_factory=list)
    """The lookalikes that the user must settle."""
    aggregates: dict[str, Lineage] = field(default_factory=dict)
    """The classes that were taken for one species, and whose labels name several. `same` has each as that aggregate."""

    def rows(self, label: str) -> list[Entry]:
        """Return a class's own rows, or else those that overlap it."""
        return self.same.get(label) or self.overlapping.get(label, [])

    def moved_genera(self, checklist: Checklist, classes: Mapping[str, Lineage]) -> dict[str, Entry]:
        """For each of the model's genera that the checklist lacks, return the one in which it has all its classes."""
        checklist_genera = defaultdict(set)
        for label, rows in self.same.items():
            genus = classes[label].genus
            row = best_row(rows)
            if genus and row and not checklist.find(f"{genus} sp."):
                checklist_genera[genus].add(row.lineage.genus)
        moved = {}
        for genus, new_genera in checklist_genera.items():
            if len(new_genera) != 1:
                continue
            if row := checklist.find(f"{new_genera.pop()} sp."):
                moved[genus] = row
        return moved

    def log_pairs(self, origin: str) -> None:
        """Tell the user of each class that was matched under another name, and how to undo that."""
        for label, aggregate in self.aggregates.items():
            logger.warning(
                "The class %s counts as the aggregate %s, since %s has its words as different species. If it is a "
                "subspecies, give it a row with its label in a column `class`.",
                label,
                aggregate.finest.name,
                origin,
            )
        if self.paired:
            logger.warning(
                "%s has %d classes under another name: %s. If one is another species, add a line such as `not %s`.",
                origin,
                len(self.paired),
                "; ".join(f"{pair.name} as {pair.entry.name}" for pair in self.paired),
                self.paired[0].name,
            )

    def question(self, origin: str) -> str:
        """Return a message that asks about the doubtful classes, with the lines that would settle each."""
        answers_by_name = defaultdict(list)
        for lookalike in self.doubtful:
            entry = lookalike.entry
            answers_by_name[lookalike.name].append(f"`{lookalike.name} = {entry.name}` (see line {entry.line})")
        lines = [f"  {' or '.join(answers)} or `not {name}`" for name, answers in answers_by_name.items()]
        shown = lines[:_MAX_QUESTIONS]
        if len(lines) > len(shown):
            shown.append(f"  and {len(lines) - len(shown)} more")
        return (
            f"{origin} may have {len(lines)} of the model's species under another name. For each, add one of these "
            "lines at its end: the first if they are one species, and the last if the list does not have it.\n"
        ) + "\n".join(shown)


def match_classes(checklist: Checklist, classes: Mapping[str, Lineage], relatives: Iterable[Lineage] = ()) -> Matches:
    """Find each class's rows. `relatives` are other taxa whose families help to place a genus."""
    matches = Matches()
    unmatched = _match_by_name(matches, checklist, classes)
    if not unmatched:
        return matches
    matched_keys: set[str] = set()
    for label in classes:
        matched_keys.update(name_key(row.name) for row in matches.rows(label))
    finder = LookalikeFinder(checklist, [*classes.values(), *relatives], matched_keys)
    lookalikes = {label: finder.find(label, names, classes[label]) for label, names in unmatched.items()}
    _match_lookalikes(matches, checklist, classes, lookalikes)
    return matches


def aggregate_of_class(checklist: Checklist, label: str, lineage: Lineage) -> Lineage | None:
    """Return the aggregate that a class is, if it was taken for the first of several species in its label."""
    if not lineage.species or name_key(lineage.species) != name_key(label):
        return None
    aggregate = checklist.hidden_aggregate(label)
    if aggregate is None or not aggregate.aggregate:
        return None
    return aggregate.filled_in(lineage)


def _match_by_name(matches: Matches, checklist: Checklist, classes: Mapping[str, Lineage]) -> dict[str, list[str]]:
    """Add the classes that the checklist has by a name or a GBIF key. Return the species' names of the others."""
    by_gbif_key = defaultdict(list)
    for entry in checklist.entries:
        if entry.lineage.gbif_key:
            by_gbif_key[entry.lineage.gbif_key].append(entry)
    mentions = _mentions(checklist, classes)
    unmatched = {}
    for label, lineage in classes.items():
        name = lineage.finest.name
        if aggregate := aggregate_of_class(checklist, label, lineage):
            matches.aggregates[label] = aggregate
            matches.same[label] = checklist.rows_for(aggregate.finest.name) or [Entry(lineage=aggregate, line=0)]
            continue
        if name_key(label) in checklist.absent or name_key(name) in checklist.absent:
            continue
        same = _own_rows(checklist, label, name)
        if not same and lineage.gbif_key:
            same = by_gbif_key.get(lineage.gbif_key, [])
        if same:
            matches.same[label] = same
            continue
        species_names = [one for one in _species_names(label, lineage) if name_key(one) not in checklist.absent]
        overlapping = []
        for species in species_names:
            overlapping += checklist.rows_for(species)
            overlapping += checklist.overlapping(species)
        if overlapping:
            matches.overlapping[label] = overlapping
        elif label in mentions:
            matches.overlapping[label] = mentions[label]
        else:
            unmatched[label] = species_names
    return unmatched


def _match_lookalikes(
    matches: Matches, checklist: Checklist, classes: Mapping[str, Lineage], lookalikes: dict[str, list[Lookalike]]
) -> None:
    """Accept a class's lookalike if it is certain, is the only such one, and is no other class's."""
    claims: Counter[Entry] = Counter()
    for found in lookalikes.values():
        claims.update(lookalike.entry for lookalike in found if lookalike.is_certain)
    for label, found in lookalikes.items():
        certain = [lookalike for lookalike in found if lookalike.is_certain]
        is_one_for_each_name = len({lookalike.name for lookalike in certain}) == len(certain)
        is_contested = any(claims[lookalike.entry] > 1 for lookalike in certain)
        if not certain or not is_one_for_each_name or is_contested:
            matches.doubtful.extend(found)
            continue
        matches.paired.extend(certain)
        rows = []
        for lookalike in certain:
            rows += checklist.rows_for(lookalike.entry.name)
        ranks = {classes[label].finest.rank, certain[0].entry.lineage.finest.rank}
        if len(certain) == 1 and ranks == {"species"}:
            matches.same[label] = rows
        else:
            matches.overlapping[label] = rows


def _own_rows(checklist: Checklist, label: str, name: str) -> list[Entry]:
    """Look up a class by its label and by its taxon's name. A row that is for that very class comes first."""
    by_label = checklist.rows_for(label)
    if any(row.label for row in by_label):
        return by_label
    by_name = checklist.rows_for(name)
    if parse_name(label).name in parse_name(name).members:  # By its form, the label is only the first member.
        return by_name
    return by_name or by_label


def _species_names(label: str, lineage: Lineage) -> list[str]:
    """List the names of a class's species, or of its aggregate's members."""
    taxon = lineage.finest
    if taxon.rank not in SPECIES_LEVEL:
        return []
    names: list[str] = []
    for parsed in (parse_name(taxon.name), parse_name(label)):
        if parsed.rank in SPECIES_LEVEL:
            names += parsed.members or [parsed.name]
    return list(dict.fromkeys(names))


def _mentions(checklist: Checklist, classes: Mapping[str, Lineage]) -> dict[str, list[Entry]]:
    """Find classes by their words anywhere in a plain list's lines, whose columns could be anything."""
    labels_by_name = defaultdict(list)
    for label, lineage in classes.items():
        names = {_words_of(name) for name in (label, *_species_names(label, lineage))}
        for name in names:
            if name:
                labels_by_name[name].append(label)
    most_words = max((len(name) for name in labels_by_name), default=0)
    one_entry_per_line = {entry.line: entry for entry in checklist.entries if entry.free_text}
    mentions = defaultdict(list)
    for entry in one_entry_per_line.values():
        for name in _names_among(_words_of(entry.free_text), labels_by_name, most_words):
            for label in labels_by_name[name]:
                mentions[label].append(entry)
    return mentions


def _names_among(words: _Words, names: Container[_Words], most_words: int) -> Iterator[_Words]:
    """Yield the names in a line, from left to right.

    The longest name wins, so that a species does not also mention a class that is named as its genus.
    """
    start = 0
    while start < len(words):
        candidate = words[start : start + most_words]
        while candidate and candidate not in names:
            candidate = candidate[:-1]
        if candidate:
            yield candidate
        start += max(1, len(candidate))


def _words_of(text: str) -> _Words:
    return tuple(plain_text(text).split())
