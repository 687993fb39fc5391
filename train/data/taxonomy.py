"""Finds each class's genus, family and order: in a checklist, in the photos' folders, or in its name."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pstn.runtime.errors import PstnError
from pstn.runtime.names.checklist import Checklist, best_row, fullest_row
from pstn.runtime.names.entries import Entry
from pstn.runtime.names.higher_taxa import ORDER_BY_GROUP
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.matching import Matches, match_classes
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.ranks import Rank
from pstn.train.data.split import Collection

logger = logging.getLogger(__name__)


def read_taxonomy(path: Path) -> Checklist:
    """Read a checklist that gives families."""
    if not path.is_file():
        raise PstnError(f"There is no taxonomy {path}. Name a CSV file with the columns class, genus and family.")
    checklist = Checklist.read(path)
    if "family" not in checklist.columns:
        raise PstnError(
            f"{path} needs a column `family`, and one of `class` and `species`. {checklist.describe_headings()} "
            "Give those headings to the columns that hold them."
        )
    if not checklist.entries:
        raise PstnError(f"{path} has no rows below its headings. Add one for each class.")
    return checklist


def find_taxonomy(
    classes: Sequence[str], collection: Collection, table: Checklist | None, relatives: Sequence[Lineage] = ()
) -> tuple[Lineage, ...]:
    """Give each class's lineage. One that the table lacks is placed by its folders, or by others of its genus."""
    listed = [entry.lineage for entry in table.entries] if table else []
    lineages = _from_names_and_folders(classes, collection, [*relatives, *listed])
    for beside_photos in collection.taxonomies:
        lineages = {label: _with_own_row(own, beside_photos) for label, own in lineages.items()}
    if table:
        matches = match_classes(table, lineages, relatives)
        _check_rows(matches, table.origin)
        matches.log_pairs(table.origin)
        if matches.doubtful:
            logger.warning("These keep their own names for now. %s", matches.question(table.origin))
        lineages = {label: _with_rows(own, matches, label) for label, own in lineages.items()}
    found = _with_relatives(list(lineages.values()), relatives, listed)
    lacking = [label for label, lineage in zip(classes, found, strict=True) if _lacks_family(lineage)]
    if table and lacking:
        logger.warning("--taxonomy gives no family for %d classes, such as %s. Add them.", len(lacking), lacking[0])
    unclear = [label for label, lineage in zip(classes, found, strict=True) if _may_be_higher_taxon(lineage)]
    if unclear:
        logger.warning(
            "%d classes, such as %s, count as species, though their names are one word. Name a genus's folder like "
            "`Eupithecia sp.`, or give the class a row in --taxonomy.",
            len(unclear),
            unclear[0],
        )
    return found


def with_true_ranks(taxonomy: Sequence[Lineage]) -> tuple[Lineage, ...]:
    """Give aggregates and orders their ranks, where an older checkpoint has them as species."""
    lineages = []
    for lineage in taxonomy:
        read = Lineage.from_name(lineage.finest.name)
        if lineage.species and read.aggregate:
            lineage = replace(lineage, species=None, aggregate=read.aggregate)
        elif lineage.species and read.order:
            lineage = read
        lineages.append(lineage)
    return tuple(lineages)


def _from_names_and_folders(classes: Sequence[str], collection: Collection, known: list[Lineage]) -> dict[str, Lineage]:
    above = _taxa_in_folders(collection)
    named = {label: Lineage.from_name(label) for label in classes}
    genera = {one.genus for one in (*known, *named.values())}
    lineages = {}
    for label, own in named.items():
        parsed = parse_name(label)
        family = above.get((label, "family"))
        if parsed.is_single_word and parsed.name in genera:
            own = Lineage(genus=parsed.name)
        elif parsed.other_rank and family:  # A subfamily is stated as its family.
            own = Lineage()
        lineages[label] = replace(own, family=own.family or family, order=own.order or above.get((label, "order")))
    return lineages


def _taxa_in_folders(collection: Collection) -> dict[tuple[str, Rank], str]:
    """Find the family and the order among the folders that hold each class's photos."""
    taxa: dict[tuple[str, Rank], str] = {}
    folders = dict.fromkeys((photo.label, photo.source, photo.path.parent) for photo in collection.photos.values())
    for label, source, folder in folders:
        for part in folder.relative_to(collection.roots[source]).parts:
            parsed = parse_name(part)
            if parsed.rank in ("family", "order") and parsed.name.lower() == part.lower():
                taxa[label, parsed.rank] = parsed.name
    return taxa


def _with_own_row(own: Lineage, table: Checklist) -> Lineage:
    """Add what a folder's own table says of a class. The class keeps its name."""
    entry = table.find(own.finest.name)
    if not entry:
        return own
    listed = entry.lineage
    if name_key(entry.name) == name_key(own.finest.name):
        own = replace(own, gbif_key=own.gbif_key or listed.gbif_key)
    return replace(own, family=own.family or listed.family, order=own.order or listed.order)


def _with_rows(own: Lineage, matches: Matches, label: str) -> Lineage:
    """Take the checklist's names. Rows of other taxa, such as an aggregate's members, give only what is above them."""
    rows = matches.rows(label)
    if not rows:
        return own
    best = fullest_row(rows).lineage
    if label in matches.same and best_row(rows):
        return replace(best, family=best.family or own.family, order=best.order or own.order)
    return replace(own, family=best.family or own.family, order=best.order or own.order)


def _with_relatives(
    lineages: list[Lineage], relatives: Sequence[Lineage], listed: list[Lineage]
) -> tuple[Lineage, ...]:
    """Fill in each class's aggregate, family and order from other taxa, where those agree. Classes come first."""
    of_model = [*relatives, *lineages]
    aggregates = _unambiguous_parents(_memberships(listed))
    aggregates |= _unambiguous_parents(_memberships(of_model))
    families = _unambiguous_parents((one.genus, one.family) for one in listed)
    families |= _unambiguous_parents((one.genus, one.family) for one in of_model)
    orders = ORDER_BY_GROUP | _unambiguous_parents((one.family, one.order) for one in listed + of_model)
    filled = []
    for one in lineages:
        family = one.family or families.get(one.genus or "")
        aggregate = one.aggregate or aggregates.get(one.species or "")
        filled.append(replace(one, aggregate=aggregate, family=family, order=one.order or orders.get(family or "")))
    return tuple(filled)


def _memberships(lineages: Iterable[Lineage]) -> Iterator[tuple[str, str]]:
    """Yield each species of the lineages' aggregates, with its aggregate."""
    for aggregate in {one.aggregate for one in lineages if one.aggregate}:
        for member in parse_name(aggregate).members:
            yield member, aggregate


def _unambiguous_parents(pairs: Iterable[tuple[str | None, str | None]]) -> dict[str, str]:
    """Map each taxon to the one that holds it, unless it is given several."""
    parents = defaultdict(set)
    for child, parent in pairs:
        if child and parent:
            parents[child].add(parent)
    return {child: found.pop() for child, found in parents.items() if len(found) == 1}


def _check_rows(matches: Matches, origin: str) -> None:
    """Refuse a bad GBIF key in the classes' own rows, and a class or a genus that they put in two families."""
    first_rows: dict[tuple[str, str], Entry] = {}
    for label, rows in matches.same.items():
        for row in rows:
            if row.bad_key:
                raise PstnError(
                    f"{origin}, line {row.line}: {row.bad_key[:40]!r} is not a GBIF key. Write it as digits alone."
                )
            for kind, name in (("class", label), ("genus", row.lineage.genus)):
                if not (name and row.lineage.family):
                    continue
                first = first_rows.setdefault((kind, name), row)
                if first.lineage.family != row.lineage.family:
                    raise PstnError(
                        f"{origin}: {name} is in {first.lineage.family} on line {first.line}, "
                        f"and in {row.lineage.family} on line {row.line}. Correct one of them."
                    )


def _lacks_family(lineage: Lineage) -> bool:
    return not lineage.family and lineage.finest.rank != "order"


def _may_be_higher_taxon(lineage: Lineage) -> bool:
    parsed = parse_name(lineage.species or "")
    return parsed.is_single_word or bool(parsed.other_rank)
