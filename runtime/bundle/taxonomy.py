"""Where each class stands among species, genera and families."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from pstn.runtime.arrays import Floats

Rank = Literal["species", "genus", "family"]
RANKS: tuple[Rank, ...] = ("species", "genus", "family")
"""The finest first."""


def rank_order(rank: Rank | None) -> int:
    """Sort species first, and what has no rank last."""
    return (*RANKS, None).index(rank)


class Taxon(NamedTuple):
    name: str
    rank: Rank


class Lineage(msgspec.Struct, frozen=True, omit_defaults=True):
    """One class's scientific names. A class that stands for a whole genus or family has no species."""

    species: str | None = None
    genus: str | None = None
    family: str | None = None
    gbif_key: int | None = None
    """Of its finest name."""

    @classmethod
    def from_name(cls, label: str) -> Lineage:
        """What a class's name alone says: `noctua_pronuba`, `mesapamea_spec` or `Noctuidae`."""
        name = species_name(label)
        if match := re.fullmatch(r"(\w+idae)( (sp|spp|spec|indet)\.?)?", name):
            return cls(family=match[1])
        if match := re.fullmatch(r"([^\W\d]+) (sp|spp|spec|indet)\.?", name):
            return cls(genus=match[1])
        match = re.match(r"([^\W\d]+) [a-z]", name)
        return cls(name, match[1] if match else None)

    def at(self, rank: Rank) -> str | None:
        return {"species": self.species, "genus": self.genus, "family": self.family}[rank]

    @property
    def finest(self) -> Taxon:
        return next(Taxon(name, rank) for rank in RANKS if (name := self.at(rank)))


class Likeliest(NamedTuple):
    """At one rank, for each of N crops."""

    names: list[str | None]
    """None where the likeliest class has no name at this rank."""
    probabilities: Floats


class Tree:
    """Sums the probabilities of classes over the taxa that they belong to."""

    def __init__(self, lineages: Sequence[Lineage]) -> None:
        self._groups = {}
        for rank in RANKS:
            # Each class is a species of its own, and a class without a name at this rank competes alone.
            names = [lineage.at(rank) for lineage in lineages]
            first: dict[object, int] = {}
            keys = (name if name and rank != "species" else index for index, name in enumerate(names))
            self._groups[rank] = (names, np.array([first.setdefault(key, index) for index, key in enumerate(keys)]))

    def likeliest(self, probabilities: Floats, rank: Rank) -> Likeliest:
        """Find the likeliest taxon for each row of N×classes."""
        names, groups = self._groups[rank]
        sums = np.stack([np.bincount(groups, row, len(groups)) for row in probabilities])
        return Likeliest([names[index] for index in sums.argmax(1)], sums.max(1).astype(np.float32))


def species_name(label: str) -> str:
    """`noctua_pronuba`, as a class's folder is named, becomes `Noctua pronuba`."""
    words = label.replace("_", " ").strip() or label
    return words[:1].upper() + words[1:]
