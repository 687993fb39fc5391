"""Finding each class's genus and family: in a table, in the photos' folders, or in its name."""

from __future__ import annotations

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.species import members, words
from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_text
from pstn.train.data.split import Collection

logger = logging.getLogger(__name__)

_COLUMNS = {
    "class": ("class", "label", "folder"),
    "species": ("gbifspecies", "species", "scientificname"),
    "genus": ("genus",),
    "family": ("family",),
    "gbif_key": ("gbifkey", "specieskey", "taxonkey"),
}
"""Each with the headings that it may have, in order of preference, without case or spaces."""
_MISSING = ("", "na", "n/a", "null", "nan", "none", "-")
_MOST_TITLE_LINES = 20

Table = dict[tuple[str, ...], Lineage]
"""By the words of a class's name, and by those of its scientific name."""


def find_taxonomy(
    classes: Sequence[str], collection: Collection, table: Table | None, relatives: Sequence[Lineage] = ()
) -> tuple[Lineage, ...]:
    """A class that the table lacks takes its family from its folders, or else from another species of its genus."""
    table, in_folders = table or {}, _families_in_folders(collection)
    lineages = [_lineage(name, table, in_folders.get(name)) for name in classes]
    of_genus = {one.genus: one.family for one in (*relatives, *lineages, *table.values()) if one.genus and one.family}
    lineages = [replace(one, family=one.family or of_genus.get(one.genus or "")) for one in lineages]
    if table and (lacking := [name for name, one in zip(classes, lineages, strict=True) if not one.family]):
        logger.warning("--taxonomy gives no family for %d classes, such as %s. Add them.", len(lacking), lacking[0])
    return tuple(lineages)


def _lineage(name: str, table: Table, family: str | None) -> Lineage:
    own = Lineage.from_name(name)
    if listed := table.get(words(name)):
        own = replace(own, species=listed.species or own.species, gbif_key=listed.gbif_key)
    # A joined class shares the genus and family of its members, and has no key.
    listed = listed or next(filter(None, map(table.get, members(name))), Lineage())
    return replace(own, genus=listed.genus or own.genus, family=listed.family or own.family or family)


def _families_in_folders(collection: Collection) -> dict[str, str]:
    return {
        photo.label: folder.capitalize()
        for photo in collection.photos.values()
        for folder in photo.path.relative_to(collection.root).parts[:-1]
        if re.fullmatch(r"[a-z]+idae", folder.lower())
    }


def read_table(path: Path) -> Table:
    """Read a table with a `family` column and a `class` or `species` column, as a spreadsheet or GBIF saves it."""
    if not path.is_file():
        raise PstnError(f"There is no taxonomy {path}. Name a CSV file with the columns class, genus and family.")
    table: Table = {}
    family_of: dict[object, tuple[str, int]] = {}
    for number, row in _rows(path):
        lineage = _row_lineage(row, f"{path}, line {number}")
        own = words(row.get("class", ""))
        for key, name in ((own, row.get("class")), (lineage.genus, lineage.genus)):
            if key and lineage.family:
                family, first = family_of.setdefault(key, (lineage.family, number))
                if family != lineage.family:
                    raise PstnError(
                        f"{path}: {name} is in {family} on line {first}, and in {lineage.family} on line {number}. "
                        "Correct one of them."
                    )
        if own:
            table[own] = lineage
        if lineage.species:
            table.setdefault(words(lineage.species), lineage)
    if not table:
        raise PstnError(f"{path} has no rows below its headings. Add one for each class.")
    return table


def _row_lineage(row: dict[str, str], where: str) -> Lineage:
    genus, family = (row[rank].rstrip(".").capitalize() if rank in row else None for rank in ("genus", "family"))
    species = row.get("species", "").replace("_", " ").capitalize()
    if genus and species and " " not in species and species != genus:  # The epithet alone.
        species = f"{genus} {species.lower()}"
    named = Lineage.from_name(binomial[0]) if (binomial := re.match(r"[^\W\d]+ [a-z][\w-]*", species)) else Lineage()
    key = re.fullmatch(r"([0-9]{1,18})([.,]0+)?", row.get("gbif_key", "0"))
    if not key:
        raise PstnError(f"{where}: {row['gbif_key'][:40]!r} is not a GBIF key. Write it as digits alone.")
    return Lineage(named.species, genus or named.genus, family, int(key[1]) or None)


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number, and those of its cells that are filled in."""
    text = unicodedata.normalize("NFKC", read_text(path))
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
            places = next(filter(None, map(_places, islice(reader, _MOST_TITLE_LINES))), None)
            if places:
                break
        else:
            raise PstnError(f"{path} lacks headings. It needs a column `family`, and one of `class` and `species`.")
        for cells in reader:
            if any("\n" in cell.strip() for place, cell in enumerate(cells) if place in places.values()):
                raise PstnError(
                    f"{path}: a name runs over several lines, up to line {reader.line_num}. Close its quote."
                )
            row = {name: " ".join(cells[place].split()) for name, place in places.items() if place < len(cells)}
            if not _places(cells):
                yield reader.line_num, {name: cell for name, cell in row.items() if cell.lower() not in _MISSING}
    except csv.Error as error:
        raise PstnError(f"{path} is not a table ({error}). Save it as CSV.") from None


def _places(cells: list[str]) -> dict[str, int]:
    """Where each column is, if these cells are the headings."""
    headings = ["".join(words(cell)) for cell in cells]
    if "order" in headings or "phylum" in headings:  # Then `class` is the rank, and holds Insecta.
        headings = [heading if heading != "class" else "" for heading in headings]
    places = {
        name: headings.index(found)
        for name, known in _COLUMNS.items()
        if (found := next((heading for heading in known if heading in headings), None))
    }
    return places if "family" in places and ("class" in places or "species" in places) else {}
