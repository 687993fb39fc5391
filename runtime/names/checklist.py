"""A user's table or list of the region's taxa, which is the authority for names."""

from __future__ import annotations

import difflib
import heapq
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec

from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_text
from pstn.runtime.names.alignment import refuse_misaligned_rows
from pstn.runtime.names.entries import Entry, list_entries, table_entries
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.overrides import apply_synonymies, read_overrides
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.ranks import RANKS, Rank
from pstn.runtime.names.spelling import plain_text
from pstn.runtime.names.tables import find_table, quote_headings

_FORM_OR_VARIETY = re.compile(r" (f|ab|var|form|forma) .*")
_NEAR_MATCH_SIMILARITY = 0.8
"""The least similarity, by difflib, of a near match."""
_SPELLINGS_PER_SUGGESTION = 4
"""Several spellings may lead to one taxon, so more are looked up than are offered."""
_MAX_LINE_LENGTH_SHOWN = 200


class Suggestion(NamedTuple):
    """A taxon to offer to a person who is typing a name."""

    text: str
    """The scientific name, synonym or common name that matched."""
    entry: Entry


class Checklist:
    """Finds the taxa of a table or a plain list by scientific name, synonym or common name.

    checklist = Checklist.read(Path("uk.csv"))
    checklist.find("large yellow underwing").lineage.family
    """

    def __init__(self, text: str, origin: str, *, is_stored: bool = False) -> None:
        self.text = text
        """The file's text, from which the checklist can be made again."""
        self.origin = origin
        """What messages call the checklist."""
        overrides = read_overrides(split_lines(text.removeprefix("\ufeff")))
        self.absent = overrides.absent_keys
        """The keys of the names that a line `not Genus species` rules out."""
        self.headings: tuple[str, ...] = ()
        self.columns: frozenset[str] = frozenset()
        """The known columns among the headings. A plain list has neither."""
        if table := find_table(overrides.other_lines, origin):
            self.headings = tuple(table.headings)
            self.columns = frozenset(table.index_by_column)
            rows = list(table.rows())
            if not is_stored:
                refuse_misaligned_rows(table, rows)
            entries = list(table_entries(table, rows))
        else:
            entries = list(list_entries(overrides.other_lines))
        self.entries = apply_synonymies(entries, overrides.synonymies)
        self._by_label: dict[str, list[Entry]] = defaultdict(list)
        self._by_name: dict[str, list[Entry]] = defaultdict(list)
        self._by_synonym: dict[str, list[Entry]] = defaultdict(list)
        self._by_common_name: dict[str, list[Entry]] = defaultdict(list)
        self._by_member: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            self._index(entry)

    @classmethod
    def from_text(cls, text: str, origin: str = "The checklist") -> Checklist:
        """Make a stored checklist again. Its misaligned rows are not refused, since nobody can correct them there."""
        return cls(text, origin, is_stored=True)

    @classmethod
    def read(cls, path: Path) -> Checklist:
        if not path.exists() or path.is_dir():
            raise PstnError(f"There is no species list {path}. Check the path; in Python, names go in a list.")
        return cls(read_text(path), str(path))

    @classmethod
    def of(cls, species: SpeciesList) -> Checklist:
        """Make a checklist from whatever a user may pass as `species`: a checklist, its path, or its lines."""
        if isinstance(species, Checklist):
            return species
        if isinstance(species, str | os.PathLike):
            return cls.read(Path(species))
        return cls("".join(f"{name}\n" for name in species), "`species`")

    def rows_for(self, text: str) -> list[Entry]:
        """Return the rows for a class, a name, a synonym or a common name, which are tried in that order."""
        plain = plain_text(text)
        key = name_key(text)
        if rows := self._by_label.get(plain) or self._by_name.get(plain):
            return rows
        by_common_name = self._by_common_name.get(plain, [])
        # A common name may parse as a species with a remark, so it goes before what parsing leaves of it.
        if by_common_name and plain != key:
            return by_common_name
        return self._by_name.get(key) or self._by_synonym.get(key) or by_common_name

    def find(self, text: str) -> Entry | None:
        """Find the accepted taxon for a name of any rank. Return None if there is none, or several, or it has a `?`."""
        if parse_name(text).is_doubtful:
            return None
        if rows := self.rows_for(text):
            return best_row(rows)
        return self._higher_taxa.get(name_key(text))

    def hidden_aggregate(self, text: str) -> Lineage | None:
        """Find the aggregate in what reads as one species and a subspecies or a remark: `Acronicta psi tridens`.

        Return None unless the checklist has the further words as other species.
        """
        parsed = parse_name(text)
        plain = plain_text(text)
        if parsed.rank != "species" or plain == parsed.key or plain in self._by_label:
            return None
        own_names = {row.name for row in self.rows_for(text)} | {parsed.name}
        first_genus = parsed.key.split()[0]
        words = _FORM_OR_VARIETY.sub("", plain).split()
        others = []
        for previous_word, epithet in pairwise(words):
            for genus in (previous_word, first_genus):
                rows = self._by_name.get(f"{genus} {epithet}", [])
                others += [row for row in rows if row.lineage.species and row.name not in own_names]
        if not others:
            return None
        members = [parsed.name] + [row.name for row in others]
        aggregate = Lineage.from_name("/".join(members))
        if not aggregate.genus:
            return aggregate
        return aggregate.filled_in(fullest_row(others).lineage)

    def overlapping(self, text: str) -> list[Entry]:
        """Return the rows of an aggregate's members, or of the aggregates that name a species."""
        members = parse_name(text).members
        if not members:
            return self._by_member.get(name_key(text), [])
        rows = []
        for member in members:
            rows += self.rows_for(member)
        return rows

    def complete(self, typed: str, limit: int = 10) -> list[Suggestion]:
        """Offer the taxa in one of whose names each typed word begins a word, as in `noc pro` or `yellow und`."""
        plain = plain_text(typed)
        if not plain:
            return []
        matching = list(self._by_spelling)
        for word in plain.split():
            word_start = f" {word}"
            matching = [spelling for spelling in matching if word_start in spelling]

        def beginning_first_then_shortest(spelling: str) -> tuple[bool, int, str]:
            return not spelling.startswith(f" {plain}"), len(spelling), spelling

        best = heapq.nsmallest(_SPELLINGS_PER_SUGGESTION * limit, matching, key=beginning_first_then_shortest)
        return self._suggestions(best)[:limit]

    def near_matches(self, typed: str, limit: int = 5) -> list[Suggestion]:
        """Offer the taxa whose names are spelt most like the text, best first."""
        key = name_key(typed)
        by_gbif = [row for row in self.entries if row.gbif_match and plain_text(row.gbif_match) == key]
        suggestions = [Suggestion(typed, row) for row in by_gbif]
        near = difflib.get_close_matches(
            f" {key}", self._by_spelling, n=_SPELLINGS_PER_SUGGESTION * limit, cutoff=_NEAR_MATCH_SIMILARITY
        )
        suggestions += self._suggestions(near)
        return suggestions[:limit]

    def describe_headings(self) -> str:
        """Return a sentence for a message, which says what headings were found."""
        if self.headings:
            return f"Its headings are {quote_headings(self.headings)}."
        filled_lines = [line.strip() for line in split_lines(self.text) if line.strip()]
        first_line = filled_lines[0] if filled_lines else ""
        return f"It lacks headings that are known, and begins `{first_line[:_MAX_LINE_LENGTH_SHOWN]}`."

    def _index(self, entry: Entry) -> None:
        self._by_name[name_key(entry.name)].append(entry)
        if entry.label:
            self._by_label[plain_text(entry.label)].append(entry)
        for synonym in entry.synonyms:
            self._by_synonym[name_key(synonym)].append(entry)
        for common_name in entry.common_names:
            self._by_common_name[plain_text(common_name)].append(entry)
        if entry.lineage.finest.rank == "aggregate":
            for member in parse_name(entry.name).members:
                self._by_member[name_key(member)].append(entry)

    @cached_property
    def _higher_taxa(self) -> dict[str, Entry]:
        """The taxa that hold the rows' taxa, by key. Where rows disagree on the family or order of one, it has none."""
        taxa: dict[str, Entry] = {}
        seen: set[tuple[str | None, ...]] = set()
        for entry in self.entries:
            lineage = entry.lineage
            above_species = (lineage.aggregate, lineage.genus, lineage.family, lineage.order)
            if above_species in seen:
                continue
            seen.add(above_species)
            for rank in RANKS:
                name = lineage.at(rank)
                if rank == "species" or not name:
                    continue
                key = name_key(name)
                known = taxa.get(key) or Entry(lineage=lineage.from_rank(rank), line=entry.line)
                taxa[key] = replace(known, lineage=_without_disputed_ranks(known.lineage, lineage, rank))
        return taxa

    @cached_property
    def _by_spelling(self) -> dict[str, list[Suggestion]]:
        """All names by their plain text, with a space in front so that every word has one."""
        by_spelling = defaultdict(list)
        for entry in (*self.entries, *self._higher_taxa.values()):
            for text in (entry.name, *entry.common_names, *entry.synonyms):
                by_spelling[f" {plain_text(text)}"].append(Suggestion(text, entry))
        return by_spelling

    def _suggestions(self, spellings: list[str]) -> list[Suggestion]:
        """Make one suggestion for each taxon that the spellings lead to, in their order."""
        by_taxon: dict[str, Suggestion] = {}
        for spelling in spellings:
            for match in self._by_spelling[spelling]:
                name = match.entry.name
                if name not in by_taxon:
                    by_taxon[name] = Suggestion(match.text, self.find(name) or match.entry)
        return list(by_taxon.values())


SpeciesList: TypeAlias = Checklist | Iterable[str] | str | os.PathLike[str]


def split_lines(text: str) -> list[str]:
    """Split text at any system's line ends, and at none of the other characters at which `str.splitlines` does."""
    return io.StringIO(text, newline=None).readlines()


def best_row(rows: Sequence[Entry]) -> Entry | None:
    """Return the row that says most, or None unless all rows are of one taxon."""
    keys = {name_key(row.name) for row in rows}
    if len(keys) != 1:
        return None
    return fullest_row(rows)


def fullest_row(rows: Sequence[Entry]) -> Entry:
    """Return the row that says most: a GBIF key counts first, and then a family."""
    return max(rows, key=lambda row: (bool(row.lineage.gbif_key), bool(row.lineage.family)))


def _without_disputed_ranks(known: Lineage, other: Lineage, rank: Rank) -> Lineage:
    """Drop from a lineage the names above `rank` that another lineage contradicts."""
    coarser_ranks = RANKS[RANKS.index(rank) + 1 :]
    cleared = {one: None for one in coarser_ranks if other.at(one) and known.at(one) != other.at(one)}
    return msgspec.structs.replace(known, **cleared)
