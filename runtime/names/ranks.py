"""The ranks at which a name is stated."""

from __future__ import annotations

from typing import Literal, NamedTuple

Rank = Literal["species", "aggregate", "genus", "family", "order"]
RANKS: tuple[Rank, ...] = ("species", "aggregate", "genus", "family", "order")
"""The finest first. An aggregate is several species that a picture cannot tell apart."""
SPECIES_LEVEL: tuple[Rank, ...] = ("species", "aggregate")
"""The ranks that make a line of a recorder's species list."""


class Taxon(NamedTuple):
    """A scientific name with its rank."""

    name: str
    rank: Rank

    @property
    def written(self) -> str:
        """The name as a recorder writes it: with `sp.` after a genus, so that it cannot be read as a common name."""
        return f"{self.name} sp." if self.rank == "genus" else self.name


def rank_order(rank: Rank | None) -> int:
    """Return a sort key that puts species first, and what has no rank last."""
    if rank is None:
        return len(RANKS)
    return RANKS.index(rank)
