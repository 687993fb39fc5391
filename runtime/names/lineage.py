"""A taxon with the taxa that hold it."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from pstn.runtime.names.higher_taxa import MOTH_ORDER, ORDER_BY_GROUP
from pstn.runtime.names.parsing import ParsedName, parse_name
from pstn.runtime.names.ranks import RANKS, Rank, Taxon


class Lineage(msgspec.Struct, frozen=True, omit_defaults=True):
    """The scientific names of a class or a checklist's entry. One that stands for a whole genus has no species."""

    species: str | None = None
    genus: str | None = None
    family: str | None = None
    gbif_key: int | None = None
    """GBIF's key for the finest name."""
    aggregate: str | None = None
    order: str | None = None

    @classmethod
    def from_name(cls, label: str) -> Lineage:
        """Return what a class's name alone says: `noctua_pronuba`, `mesapamea_spec`, `Noctuidae` or `Diptera`.

        A name that says nothing, such as `17` or a single word, counts as a species of its own.
        """
        parsed = parse_name(label)
        if parsed.is_doubtful and parsed.genus:
            return cls(genus=parsed.genus)
        if parsed.is_single_word:
            return cls(species=parsed.name)
        return cls.from_parsed(parsed) or cls(species=parsed.name)

    @classmethod
    def from_parsed(cls, parsed: ParsedName) -> Lineage | None:
        """Return the lineage that a name's form shows, or None if it shows no taxon that can be stated."""
        order = parsed.name if parsed.rank == "order" else ORDER_BY_GROUP.get(parsed.name)
        if not (parsed.rank or order):
            return None
        return cls(
            species=parsed.name if parsed.rank == "species" else None,
            aggregate=parsed.name if parsed.rank == "aggregate" else None,
            genus=parsed.genus,
            family=parsed.name if parsed.rank == "family" else None,
            order=order,
        )

    def at(self, rank: Rank) -> str | None:
        """Return the name at a rank, if there is one."""
        name: str | None = getattr(self, rank)
        return name

    @property
    def finest(self) -> Taxon:
        """The taxon that the lineage stands for: the name at its finest rank."""
        for rank in RANKS:
            if name := self.at(rank):
                return Taxon(name, rank)
        raise ValueError("An empty lineage stands for no taxon.")

    @property
    def is_moth(self) -> bool | None:
        """Whether the order is Lepidoptera. None if the order is not known."""
        if not self.order:
            return None
        return self.order == MOTH_ORDER

    def from_rank(self, rank: Rank) -> Lineage:
        """Drop the names that are finer than a rank, and with them the GBIF key."""
        finer_ranks = RANKS[: RANKS.index(rank)]
        cleared = {finer: None for finer in finer_ranks if self.at(finer)}
        if not cleared:
            return self
        return replace(self, gbif_key=None, **cleared)

    def filled_in(self, other: Lineage) -> Lineage:
        """Take a missing family and order from another lineage, and a missing key if both are of one rank."""
        rank = self.finest.rank
        family = self.family or other.family
        if rank == "order":
            family = None
        gbif_key = self.gbif_key or None
        if gbif_key is None and other.finest.rank == rank:
            gbif_key = other.gbif_key
        return replace(self, family=family, order=self.order or other.order, gbif_key=gbif_key)

    def for_publishing(self) -> Lineage:
        """Replace an aggregate or an interim name by its genus, for a format that has no such rank.

        An aggregate of several genera becomes its family, and is empty if it has none.
        """
        if self.species:
            parsed = parse_name(self.species)
            if not parsed.is_interim and not parsed.members:
                return self
        return self.from_rank("genus")
