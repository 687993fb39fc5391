"""Finds the scientific name under which a visit is published. A model's class or a typed name need not be one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from pstn.runtime.names.higher_taxa import MOTH_ORDER
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import parse_name
from pstn.runtime.names.ranks import RANKS, Rank, Taxon
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit


class ScientificName(NamedTuple):
    """A published name, with the taxa above it."""

    name: str
    rank: str
    genus: str | None = None
    family: str | None = None
    order: str | None = None
    gbif_key: int | None = None
    remark: str | None = None
    """What it was named as, where that is not what is published."""

    @property
    def url(self) -> str | None:
        return f"https://www.gbif.org/species/{self.gbif_key}" if self.gbif_key else None


_MOTH = ScientificName(name=MOTH_ORDER, rank="order", order=MOTH_ORDER, remark="A moth for which no name is safe")
_INSECT = ScientificName(name="Insecta", rank="class", remark="No name is safe")
_NOT_A_MOTH = _INSECT._replace(remark="Not a moth")
_NOT_A_MOTH_BY_MODEL = _INSECT._replace(remark="Not a moth, and perhaps no insect")


class ScientificNames:
    """Gives each visit a name that a checklist or taxonomy has, at a rank that the published formats have."""

    def __init__(self, reader: ReportReader) -> None:
        self._names = reader.names
        self._non_moth_classes: set[str] = set()
        for model in reader.models:
            self._non_moth_classes |= {label for label, lineage in model.lineages.items() if lineage.is_moth is False}
        self._cache: dict[Taxon, ScientificName | None] = {}
        self._stated: dict[str, ScientificName] = {}

    def of(self, visit: StoredVisit) -> ScientificName:
        """Return a visit's name. Its taxon, if it has one, must be one that `of_taxon` knows."""
        name = self.of_taxon(Taxon(visit.taxon, visit.rank)) if visit.taxon and visit.rank else self._unnamed(visit)
        assert name is not None
        self._stated[name.name] = name
        return name

    def of_taxon(self, taxon: Taxon) -> ScientificName | None:
        """Return a taxon's name, or None if no checklist or taxonomy has it. An aggregate is stated as its genus."""
        if taxon not in self._cache:
            self._cache[taxon] = self._look_up(taxon)
        return self._cache[taxon]

    def stated(self) -> list[ScientificName]:
        """List the names that `of` has returned so far."""
        return [self._stated[name] for name in sorted(self._stated)]

    def scope(self, targets: Iterable[Taxon]) -> str:
        """Join the targets that are published under their own names. An aggregate's genus has other species too."""
        names = []
        for taxon in targets:
            name = self.of_taxon(taxon)
            if name and not name.remark:
                names.append(name.name)
        return " | ".join(sorted(names))

    def may_be_a_target(self, visit: StoredVisit) -> bool:
        """Say whether a visit is published above species, and may be of a species that a model has."""
        if self.of(visit).rank == "species":
            return False
        return visit.is_moth is not False or bool(self._non_moth_classes)

    def _unnamed(self, visit: StoredVisit) -> ScientificName:
        if visit.is_moth is False:
            return _NOT_A_MOTH if visit.by_person else _NOT_A_MOTH_BY_MODEL
        # A model that was taught flies takes them for nothing unusual, just as it does moths.
        may_be_a_fly = not visit.by_person and bool(visit.top) and visit.top[0].label in self._non_moth_classes
        return _MOTH if visit.is_moth and not may_be_a_fly else _INSECT

    def _look_up(self, taxon: Taxon) -> ScientificName | None:
        known = self._names.lineage(taxon)
        if known is None:
            return None
        lineage = known.for_publishing()
        rank = next((rank for rank in RANKS if _is_scientific(lineage, rank)), None)
        if rank is None:
            # An aggregate of several genera, with no family. Any other name that is not scientific says nothing.
            return _INSECT._replace(remark=f"Named as {taxon.name}") if parse_name(taxon.name).members else None
        lineage = lineage.from_rank(rank)
        name = lineage.finest.name
        listed = self._names.lineage(lineage.finest)
        listed_key = listed.gbif_key if listed else None
        return ScientificName(
            name=name,
            rank=rank,
            genus=lineage.genus if _is_scientific(lineage, "genus") else None,
            family=lineage.family,
            order=lineage.order,
            gbif_key=lineage.gbif_key or listed_key,
            remark=None if name == taxon.name else f"Named as {taxon.name}",
        )


def _is_scientific(lineage: Lineage, rank: Rank) -> bool:
    """Say whether a lineage has a name at a published rank, and one that has that rank's form."""
    name = lineage.at(rank)
    if name is None or rank == "aggregate":
        return False
    parsed = parse_name(name)
    return rank == "order" or (parsed.rank == rank and not parsed.is_doubtful)
