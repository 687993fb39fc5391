"""Finds the species in a download, and the class that each gets."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec.structs import replace

from pstn.runtime.errors import PstnError
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.matching import match_classes
from pstn.runtime.names.parsing import parse_name

logger = logging.getLogger(__name__)

TAXON_TERMS = ("species", "scientificName", "family", "order", "speciesKey")
_MAX_NAME_LENGTH = 80
_MAX_SPECIES_SHOWN = 20


@dataclass(frozen=True)
class Species:
    """One row of a training folder's taxonomy."""

    lineage: Lineage
    synonyms: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        """The name of the species' class, and of its folder."""
        return self.lineage.finest.name


@lru_cache(maxsize=1 << 17)
def binomial(text: str) -> str | None:
    """Return the species that a text names for certain, if any. The name has only letters, a space and hyphens."""
    parsed = parse_name(text)
    if parsed.rank != "species" or parsed.is_doubtful or parsed.is_interim or len(parsed.name) > _MAX_NAME_LENGTH:
        return None
    return parsed.name


def gather_species(named_rows: Iterable[tuple[str, Mapping[str, str]]]) -> dict[str, Species]:
    """Give each of GBIF's species its lineage, and as synonyms the other names that it was recorded under."""
    found: dict[str, Species] = {}
    for name, row in named_rows:
        if name not in found:
            found[name] = Species(_lineage(name, row))
        recorded_as = binomial(row["scientificName"])
        if recorded_as and recorded_as != name:
            found[name].synonyms.add(recorded_as)
    return found


def species_on_checklist(found: dict[str, Species], checklist: Checklist) -> dict[str, Species]:
    """Keep the species that are on a checklist. Where it has one as a synonym, its accepted name is the class."""
    matches = match_classes(checklist, {name: species.lineage for name, species in found.items()})
    matches.log_pairs(checklist.origin)
    kept = {}
    by_class: dict[str, Species] = {}
    for name, species in found.items():
        accepted = _accepted_name(species, checklist)
        if not (accepted or matches.rows(name)):
            continue
        label = accepted or name
        lineage = replace(species.lineage, species=label, genus=parse_name(label).genus)
        of_class = by_class.setdefault(label, Species(lineage))  # Several of GBIF's species may be one class.
        of_class.synonyms.update({name, *species.synonyms} - {label})
        kept[name] = of_class
    matches.doubtful[:] = [one for one in matches.doubtful if one.label not in kept]
    if matches.doubtful:
        logger.warning("These are left out for now. %s", matches.question(checklist.origin))
    if not kept:
        raise PstnError(
            f"{checklist.origin} names none of the download's species, such as {next(iter(found))}. "
            f"{checklist.describe_headings()} List one scientific name on each line."
        )
    logger.info("%s has %d of the download's %d species.", checklist.origin, len(kept), len(found))
    with_photos = set(by_class)
    for name in kept:
        with_photos.update(row.name for row in matches.rows(name))
    wanted = {entry.name for entry in checklist.entries if entry.lineage.species}
    if lacking := sorted(wanted - with_photos):
        logger.info(
            "The download has no photo for %d of its species: %s", len(lacking), "; ".join(lacking[:_MAX_SPECIES_SHOWN])
        )
    return kept


def _accepted_name(species: Species, checklist: Checklist) -> str | None:
    """Find a species on the checklist by GBIF's name, or else by the names that it was recorded under."""
    if entry := checklist.find(species.name):
        return binomial(entry.name)
    entries = [checklist.find(synonym) for synonym in species.synonyms]
    names = {binomial(entry.name) for entry in entries if entry}
    return names.pop() if len(names) == 1 else None


def _lineage(name: str, row: Mapping[str, str]) -> Lineage:
    family = parse_name(row["family"])
    order = parse_name(row["order"])
    key = row["speciesKey"]
    return Lineage(
        species=name,
        genus=parse_name(name).genus,
        family=family.name if family.rank == "family" else None,
        order=order.name if order.rank == "order" else None,
        gbif_key=int(key) if re.fullmatch("[0-9]{1,18}", key) else None,
    )
