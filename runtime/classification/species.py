"""Finds which of a model's classes a region's checklist allows."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from pstn.runtime.errors import PstnError
from pstn.runtime.names.checklist import Checklist, SpeciesList
from pstn.runtime.names.entries import Entry
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.matching import Matches, match_classes
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.traits import Traits

logger = logging.getLogger(__name__)


def allowed_classes(
    species: SpeciesList, classes: Sequence[str], taxonomy: Sequence[Lineage] = ()
) -> dict[str, Traits]:
    """Give the classes that a checklist allows, in the model's order, with their lengths and flight months.

    A class that may be on it under another name is an error, since masking it would give its moths a neighbour's name.
    """
    checklist = Checklist.of(species)
    lineages = dict(zip(classes, taxonomy or map(Lineage.from_name, classes), strict=True))
    matches = match_classes(checklist, lineages)
    if matches.doubtful:
        raise PstnError(matches.question(checklist.origin))
    if matches.aggregates:
        label, aggregate = next(iter(matches.aggregates.items()))
        raise PstnError(
            f"The model states its class {label} as {lineages[label].species}, but by {checklist.origin} that is the "
            f"aggregate {aggregate.finest.name}. Run pstn-calibrate with a --taxonomy that has those species, and "
            "export again. If it is a subspecies, give it a row with its label in a column `class`."
        )
    rows = _rows_by_class(checklist, lineages, matches)
    if not rows:
        remedy = f"List one per line, such as {classes[0]}."
        if checklist.headings:
            remedy = f"{checklist.describe_headings()} Head the column of scientific names `scientific_name`."
        raise PstnError(f"{checklist.origin} names none of the model's classes. {remedy}")
    _check_traits([row for own in rows.values() for row in own], checklist.origin)
    matches.log_pairs(checklist.origin)
    listed_orders = {entry.lineage.order for entry in checklist.entries}
    allowed = {}
    for label, lineage in lineages.items():
        if lineage.finest.rank in ("family", "order"):
            allowed[label] = Traits()
        elif label in rows:
            allowed[label] = reduce(Traits.joined, (row.traits for row in rows[label]))
        elif lineage.is_moth is False and lineage.order not in listed_orders:  # A list of moths says nothing of flies.
            allowed[label] = Traits()
    masked = [label for label in classes if label not in allowed]
    logger.info(
        "The species list allows %d classes, and masks %d: %s", len(allowed), len(masked), "; ".join(masked[:50])
    )
    seasonal = sum(1 for traits in allowed.values() if traits.months)
    if seasonal:
        logger.info("It gives flight months for %d of them.", seasonal)
    return allowed


def covers(name: str, species: str) -> bool:
    """Say whether a name is that species, or an aggregate of which it is a member."""
    return name_key(species) in map(name_key, (name, *parse_name(name).members))


def _rows_by_class(checklist: Checklist, lineages: dict[str, Lineage], matches: Matches) -> dict[str, list[Entry]]:
    """Add to the matches what a genus implies.

    A genus's class goes with its species that have no class. A genus that is listed only as `Ectropis sp.` or as an
    open aggregate allows all of its classes.
    """
    taken = {row for label, one in lineages.items() if one.species or one.aggregate for row in matches.rows(label)}
    by_genus = defaultdict(list)
    for entry in checklist.entries:
        if entry.lineage.genus:
            by_genus[entry.lineage.genus].append(entry)
    rows = {}
    for label, lineage in lineages.items():
        own = matches.rows(label)
        congeners = by_genus.get(lineage.genus or "", [])
        if lineage.finest.rank == "genus":
            own = own or [entry for entry in congeners if entry not in taken]
        elif not own and name_key(lineage.finest.name) not in checklist.absent and all(map(_is_open, congeners)):
            own = congeners
        if own:
            rows[label] = own
    return rows


def _is_open(entry: Entry) -> bool:
    """Say whether a row stands for species that it does not name."""
    return entry.lineage.finest.rank == "genus" or len(parse_name(entry.name).members) == 1


def _check_traits(rows: list[Entry], origin: str) -> None:
    bad = next((row for row in rows if row.bad_months), None)
    if bad:
        raise PstnError(
            f"{origin}, line {bad.line}: {(bad.bad_months or '')[:40]!r} is not flight months. Write them as 6-10, "
            "11-1 or Jun-Oct. A spreadsheet turns 6-10 into a date unless the column is formatted as text."
        )
    unused = {row.line: row.unused_size[:60] for row in rows if row.unused_size}
    if unused:
        logger.warning(
            "%d lines of %s have a size that is not used, such as: %s. Give the length from head to tail, and not "
            "the wingspan, as in `Noctua pronuba; 24-32 mm`.",
            len(unused),
            origin,
            unused[min(unused)],
        )
