"""Puts together what the checklists and the models' taxonomies say of one taxon."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from pstn.runtime.names.checklist import Checklist, best_row
from pstn.runtime.names.entries import Entry
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.ranks import RANKS, Taxon, rank_order
from pstn.runtime.names.renamed_species import RenamedSpecies
from pstn.runtime.names.traits import Traits

logger = logging.getLogger(__name__)

RowsByChecklist = Mapping[Checklist, Sequence[Entry]]
_MAX_CELL_LENGTH_SHOWN = 40


class ChecklistStatus(NamedTuple):
    """What the checklists of one trap say of a taxon."""

    is_on_checklist: bool | None
    """Whether one of them has the taxon. None if the trap has no checklist."""
    traits: Traits
    common_name: str | None


@dataclass(frozen=True, eq=False)
class KnownTaxon:
    """A taxon under its accepted name."""

    lineage: Lineage
    label: str | None = None
    """The latest model's class that is this very taxon."""
    rows: RowsByChecklist = field(default_factory=dict)
    """The taxon's own rows in each checklist, or else those of its members or of the aggregates that name it."""
    is_vouched_for: bool = False
    """False if the name was only read off a class's label."""

    @property
    def name(self) -> str:
        return self.lineage.finest.name

    def listing(self, checklists: Sequence[Checklist]) -> ChecklistStatus:
        """Return what some checklists say. The flight months and the common name are from the first that has any."""
        having_it = [checklist for checklist in checklists if self.rows.get(checklist)]
        return ChecklistStatus(
            is_on_checklist=bool(having_it) if checklists else None,
            traits=self._first_traits_with_months(having_it),
            common_name=self._first_common_name(having_it),
        )

    def _first_traits_with_months(self, checklists: list[Checklist]) -> Traits:
        for checklist in checklists:
            rows = self.rows[checklist]
            _warn_of_bad_months(rows, checklist.origin)
            traits = reduce(Traits.joined, (row.traits for row in rows))
            if traits.months:
                return traits
        return Traits()

    def _first_common_name(self, checklists: list[Checklist]) -> str | None:
        members = parse_name(self.name).members
        for checklist in checklists:
            row = best_row(self.rows[checklist])
            # An aggregate does not take the common name of one member, nor a member that of its aggregate.
            if row and row.common_names and parse_name(row.name).members == members:
                return row.common_names[0]
        return None


class NameSources:
    """Looks a taxon up in the checklists, of which the latest comes first, and in the models' taxonomies."""

    def __init__(self, checklists: Sequence[Checklist], models: Sequence[Mapping[str, Lineage]]) -> None:
        self._checklists = checklists
        self._renamed = RenamedSpecies(checklists, models)
        self._in_taxonomies: dict[Taxon, Lineage] = {}
        for classes in models:
            for lineage in _taxa_of_taxonomy(classes):
                self._in_taxonomies[lineage.finest] = lineage

    def find_row(self, text: str) -> Entry | None:
        """Find a name in the latest checklist that has it. An aggregate never becomes one of its species."""
        is_aggregate = bool(parse_name(text).members)
        for checklist in self._checklists:
            row = checklist.find(text)
            if row is None or parse_name(row.name).rank is None:
                continue
            if not (is_aggregate and row.lineage.species):
                return row
        return None

    def describe(self, own: Lineage, label: str | None = None, matched: RowsByChecklist | None = None) -> KnownTaxon:
        """Give a taxon the latest checklist's name. `matched` has the rows that are known to be its own."""
        matched = matched or {}
        in_taxonomy = self._in_taxonomies.get(own.finest)
        if own.species and parse_name(own.species).members:  # A stored model may have an aggregate as a species.
            own = Lineage.from_name(own.species).filled_in(own)
        by_authority = [own, in_taxonomy or own]  # The first gives the name, and the others fill in what it lacks.
        is_vouched_for = bool(in_taxonomy or own.order or self._has_known_part(own.finest.name))
        rows = {}
        for checklist in reversed(self._checklists):
            same = matched.get(checklist) or self._find_same_rows(checklist, own, named_so_far=by_authority[0])
            overlapping = checklist.overlapping(own.finest.name)
            rows[checklist] = same or overlapping
            accepted = _accepted_row(same, own)
            if accepted:
                by_authority.insert(0, accepted.lineage)
            if accepted or overlapping:
                is_vouched_for = True
        lineage = self._with_higher_taxa(reduce(Lineage.filled_in, by_authority))
        return KnownTaxon(lineage=lineage, label=label, rows=rows, is_vouched_for=is_vouched_for)

    def _find_same_rows(self, checklist: Checklist, own: Lineage, named_so_far: Lineage) -> Sequence[Entry]:
        """Find a taxon by its own name, by the name that an earlier checklist gives it, or as a renamed species."""
        rows = _rows_by_name(checklist, own) or _rows_by_name(checklist, named_so_far)
        if not rows and own.species:
            return self._renamed.rows(checklist, own.species)
        return rows

    def _with_higher_taxa(self, lineage: Lineage) -> Lineage:
        """Fill in a missing family and order from what is known of the genus and of the family."""
        for rank in ("genus", "family"):
            if name := lineage.at(rank):
                for known in self._lineages_of(Taxon(name, rank)):
                    lineage = lineage.filled_in(known)
        return lineage

    def _lineages_of(self, taxon: Taxon) -> list[Lineage]:
        """List the lineages that the checklists, and then the taxonomies, give a genus or a family."""
        lineages = []
        for checklist in self._checklists:
            if row := checklist.find(taxon.written):
                lineages.append(row.lineage)
        if taxon in self._in_taxonomies:
            lineages.append(self._in_taxonomies[taxon])
        return lineages

    def _has_known_part(self, name: str) -> bool:
        """Say whether a known taxon vouches for a name: an interim name's genus, or an aggregate's member."""
        parsed = parse_name(name)
        if parsed.is_interim and parsed.genus:
            return bool(self._lineages_of(Taxon(parsed.genus, "genus")))
        return any(Taxon(member, "species") in self._in_taxonomies for member in parsed.members)


def lineages_at_each_rank(lineage: Lineage) -> list[Lineage]:
    """List a lineage itself, and then the lineage of each taxon that holds it."""
    return [lineage.from_rank(rank) for rank in RANKS if lineage.at(rank)]


def _rows_by_name(checklist: Checklist, lineage: Lineage) -> Sequence[Entry]:
    name = lineage.finest.written
    if name_key(name) in checklist.absent:
        return []
    if rows := checklist.rows_for(name):
        return rows
    higher_taxon = checklist.find(name)
    return [higher_taxon] if higher_taxon else []


def _accepted_row(rows: Sequence[Entry], own: Lineage) -> Entry | None:
    """Return the row that names a taxon, unless the list has split it. No taxon becomes finer than it was stated."""
    row = best_row(rows)
    if row is None or not (row.label or parse_name(row.name).rank):
        return None
    is_finer = rank_order(row.lineage.finest.rank) < rank_order(own.finest.rank)
    return None if is_finer else row


def _taxa_of_taxonomy(classes: Mapping[str, Lineage]) -> list[Lineage]:
    """List the taxa of every rank that a model's taxonomy has. Names that were only read off its labels are none."""
    placed = {label: own for label, own in classes.items() if own.family or own.order or own.gbif_key}
    if all(lineage == Lineage.from_name(label) for label, lineage in placed.items()):
        return []
    members = []
    higher_taxa = []
    for lineage in placed.values():
        higher_taxa += lineages_at_each_rank(lineage)
        for member in parse_name(lineage.finest.name).members:
            members.append(Lineage.from_name(member).filled_in(lineage))
    # A class's own lineage comes last, and so overrules the others, since it has the key.
    return members + higher_taxa + list(placed.values())


def _warn_of_bad_months(rows: Sequence[Entry], origin: str) -> None:
    for row in rows:
        if row.bad_months:
            logger.warning(
                "%s, line %d: %r is not flight months, so %s is never flagged as out of season. "
                "Write them as 6-10 or Jun-Oct, and pass the file as --species.",
                origin,
                row.line,
                row.bad_months[:_MAX_CELL_LENGTH_SHOWN],
                row.name,
            )
