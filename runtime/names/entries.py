"""Turns a table's row, or a plain list's line, into what a checklist says of one taxon."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from pstn.runtime.names.higher_taxa import ORDER_BY_GROUP
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.months import parse_months
from pstn.runtime.names.parsing import ParsedName, parse_name
from pstn.runtime.names.ranks import SPECIES_LEVEL
from pstn.runtime.names.spelling import epithet_stem, plain_text
from pstn.runtime.names.tables import NAME_COLUMNS, TableRow, TaxonTable
from pstn.runtime.names.traits import Lengths, Traits, is_wing_size, length_unit, parse_lengths

_NO_TRAITS = Traits()
_SAME_EPITHET_SIMILARITY = 0.8
"""The least similarity, by difflib, at which two stems in one row are one epithet, as in margaritaria and -tata."""
_GBIF_KEY = re.compile(r"-1|(?P<digits>[0-9]{1,18})([.,]0+)?")
"""-1 stands for no key, and a spreadsheet may add a decimal zero."""
_SYNONYM_SEPARATOR = re.compile(r"[;|,=]")
_COMMON_NAME_SEPARATOR = re.compile(r"[/;|,]| or ")
_CELL_SEPARATOR = re.compile(r"[,;\t|]")
_SEVERAL_WORDS = re.compile(r"[^\d()]+ [^\d()]+")
_MEASUREMENT = re.compile(r"\d ?[mc]m")


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    """One row's taxon. A fault in a cell is kept here, and told only where the row concerns a class."""

    lineage: Lineage
    line: int
    label: str | None = None
    """The class that the row is for."""
    synonyms: tuple[str, ...] = ()
    common_names: tuple[str, ...] = ()
    traits: Traits = _NO_TRAITS
    free_text: str = ""
    """A plain list's whole line, anywhere in which a class's name may stand."""
    unused_size: str | None = None
    """The text of a size that is no range of lengths, such as a wingspan."""
    bad_months: str | None = None
    """The text of flight months that cannot be read."""
    bad_key: str | None = None
    """The text of a GBIF key that is no number."""
    gbif_match: str | None = None
    """GBIF's name for the taxon, where that has another epithet. It may be a synonym, or as well another species."""

    @property
    def name(self) -> str:
        return self.lineage.finest.name


class _Size(NamedTuple):
    """A row's lengths, or else the text of a size that it has and that cannot be used."""

    lengths: Lengths | None
    unused_text: str | None

    @classmethod
    def of(cls, lengths: Lengths | None, text: str) -> _Size:
        return cls(lengths, unused_text=text if text and not lengths else None)


class _SizeReader:
    """Finds each row's lengths: in the column `length`, or else in any cell with a unit."""

    def __init__(self, table: TaxonTable) -> None:
        length_index = table.index_by_column.get("length")
        self._length_heading = None if length_index is None else table.headings[length_index]
        self._wing_indexes = {index for index, heading in enumerate(table.headings) if is_wing_size(heading)}
        self._unit_indexes = {index for index, heading in enumerate(table.headings) if length_unit(heading)}

    def read(self, row: TableRow) -> _Size:
        if self._length_heading is not None:
            text = row.columns.get("length", "")
            unit = None if length_unit(text) else length_unit(self._length_heading)
            return _Size.of(parse_lengths(f"{text} {unit}" if unit else text), text)
        with_unit = set()
        if length_unit(" ".join(row.cells)):  # One search of the whole row is quicker than one for each cell.
            with_unit = {index for index, cell in enumerate(row.cells) if length_unit(cell)}
        body_sizes = _joined_cells(row, with_unit - self._wing_indexes)
        all_sizes = _joined_cells(row, with_unit | self._unit_indexes)
        return _Size.of(parse_lengths(body_sizes), all_sizes)


def table_entries(table: TaxonTable, rows: list[TableRow]) -> Iterator[Entry]:
    """Yield an entry for each row that names a taxon."""
    rows_by_id = {row.columns["id"]: row for row in rows if "id" in row.columns}
    sizes = _SizeReader(table)
    for row in rows:
        accepted_row = rows_by_id.get(row.columns.get("accepted_id", ""), row)
        if entry := _row_entry(row, accepted_row, sizes.read(row), _row_months(table, row)):
            yield entry


def list_entries(lines: Sequence[str]) -> Iterator[Entry]:
    """Read lines without headings. Each has one or more names, and may have a family, a common name and a length."""
    sizes_are_of_wings = False
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip()
        if not plain_text(text):
            continue
        if is_wing_size(text) and not _MEASUREMENT.search(text):  # A title says so for the lines below it.
            sizes_are_of_wings = True
        lengths = None if sizes_are_of_wings else parse_lengths(text)
        yield from _line_entries(text, number, lengths)


def _line_entries(text: str, line: int, lengths: Lengths | None) -> Iterator[Entry]:
    cells = [parse_name(cell) for cell in _CELL_SEPARATOR.split(text)]
    names = _names_in_line(text, cells)
    families = [cell.name for cell in cells if cell.rank == "family"]
    is_one_taxon = len(names) == 1  # Otherwise it is unclear whose the family and the common name are.
    for name in names:
        lineage = Lineage.from_parsed(name) or Lineage(species=name.name)
        if is_one_taxon and families and not lineage.family:
            lineage = replace(lineage, family=families[0])
        common_names = []
        if is_one_taxon and name.rank:
            common_names = [other for other in _unscientific(cells) if _SEVERAL_WORDS.fullmatch(other)]
        yield Entry(
            lineage=lineage,
            line=line,
            common_names=tuple(common_names),
            traits=Traits(lengths=lengths),
            free_text=text,
            unused_size=text if lengths is None and length_unit(text) else None,
        )


def _names_in_line(text: str, cells: list[ParsedName]) -> list[ParsedName]:
    """Choose the cells of a plain list's line that name its taxa."""
    # An epithet need not look Latin, but beside one that does, such a cell is more likely a remark.
    if latin := [cell for cell in cells if cell.is_latin_species]:
        return latin
    whole_line = parse_name(_CELL_SEPARATOR.sub(" ", text))  # The genus and the epithet may be two cells.
    for name in (*cells, whole_line):
        if name.rank in SPECIES_LEVEL:
            return [name]
    for name in cells:
        if name.rank:
            return [name]
    return [whole_line]


def _row_entry(row: TableRow, accepted_row: TableRow, size: _Size, months: tuple[int, ...] | None) -> Entry | None:
    """Read one row. `accepted_row` is the row itself, unless the table makes it a synonym of another."""
    accepted = accepted_row.columns
    names = _names_in_row(accepted)
    if accepted_row is not row:
        names += _names_in_row(row.columns)
    label = row.columns.get("class")
    if label and parse_name(label).other_rank == "class":  # Such as Insecta.
        label = None
    lineage = _row_lineage(accepted, names, label)
    if lineage is None:
        return None

    key = _GBIF_KEY.fullmatch(accepted.get("gbif_key", "0"))
    is_subspecies = "subspecies" in accepted or (names and names[0].subspecies)
    gbif_match = _differing_gbif_name(accepted, lineage)
    if gbif_match:
        # The key is the match's. So is the family, if the row has the match's genus.
        names = [name for name in names if name.name != gbif_match.name]
        if gbif_match.genus != lineage.genus and gbif_match.genus == accepted.get("genus"):
            lineage = replace(lineage, family=None)
    elif key and key["digits"] and not is_subspecies:
        lineage = replace(lineage, gbif_key=int(key["digits"]) or None)

    other_names = [name for name in names if name.name != lineage.finest.name]
    return Entry(
        lineage=lineage,
        line=row.line,
        label=label,
        synonyms=_synonyms(row, other_names),
        common_names=_common_names(row, other_names),
        traits=Traits(lengths=size.lengths, months=months or ()),
        unused_size=size.unused_text,
        bad_months=row.columns["months"] if months is None else None,
        bad_key=None if key else accepted["gbif_key"],
        gbif_match=gbif_match.name if gbif_match else None,
    )


def _synonyms(row: TableRow, other_names: list[ParsedName]) -> tuple[str, ...]:
    written = [parse_name(text) for text in _SYNONYM_SEPARATOR.split(row.columns.get("synonyms", ""))]
    species = [name.name for name in other_names + written if name.rank in SPECIES_LEVEL]
    return tuple(dict.fromkeys(species))


def _common_names(row: TableRow, other_names: list[ParsedName]) -> tuple[str, ...]:
    written = _COMMON_NAME_SEPARATOR.split(row.columns.get("common_name", ""))
    return tuple(name.strip() for name in written + _unscientific(other_names) if name.strip())


def _names_in_row(columns: dict[str, str]) -> list[ParsedName]:
    """List the names that a row gives its taxon, with the one that counts first."""
    genus = _genus_in_row(columns)
    names = []
    for column in ("accepted_name", *NAME_COLUMNS):
        cell = columns.get(column, "").partition("#")[0].strip()
        if not cell:
            continue
        name = parse_name(cell)
        if genus and column == "species" and _begins_with_epithet(cell, genus):
            epithet = cell.lower() if name.is_single_word else cell
            name = parse_name(f"{genus} {epithet}")
        names.append(name)
    return sorted(names, key=lambda name: name.rank is None)


def _genus_in_row(columns: dict[str, str]) -> str | None:
    return parse_name(columns.get("genus", "")).genus


def _differing_gbif_name(columns: dict[str, str], lineage: Lineage) -> ParsedName | None:
    """Return GBIF's name for a row's species if it has another epithet.

    Such columns are filled in by a program. One gives the tiger moth Rhyparia purpurata the name, key and family of a
    geometrid, and many join species that their list keeps apart.
    """
    own = parse_name(lineage.species or "")
    of_gbif = parse_name(columns.get("gbif_name", ""))
    if own.rank != "species" or of_gbif.rank != "species":
        return None
    own_stem = epithet_stem(own.epithet)
    gbif_stem = epithet_stem(of_gbif.epithet)
    similarity = difflib.SequenceMatcher(None, own_stem, gbif_stem).ratio()
    return of_gbif if similarity < _SAME_EPITHET_SIMILARITY else None


def _begins_with_epithet(cell: str, genus: str) -> bool:
    """Say whether a species' cell lacks its genus, as `pronuba`, `secalis agg.` and `c-nigrum` do."""
    words = plain_text(cell).split()
    if words and words[0] == plain_text(genus):
        return False
    if len(words) <= 1 or cell[1:2] == "-":
        return True
    return cell[0].islower() and not parse_name(cell).is_latin_species


def _row_lineage(columns: dict[str, str], names: list[ParsedName], label: str | None) -> Lineage | None:
    """Put a row's names and its higher taxa together. Return None if the row names no taxon."""
    family = _family_in(columns.get("family", ""))
    order = _order_in(columns.get("order", ""))
    own = _own_lineage(names, label, _genus_in_row(columns), has_family=bool(family), has_order=bool(order))
    family = own.family or family
    if own.order:
        return replace(own, family=family)
    aggregate = own.aggregate
    named_aggregate = parse_name(columns.get("aggregate", ""))
    if not aggregate and own.species and named_aggregate.members:
        aggregate = named_aggregate.name
    lineage = replace(own, aggregate=aggregate, family=family, order=order or ORDER_BY_GROUP.get(family or ""))
    return None if lineage == Lineage() else lineage


def _own_lineage(
    names: list[ParsedName], label: str | None, genus: str | None, *, has_family: bool, has_order: bool
) -> Lineage:
    """Return a row's names up to the genus. They are empty if the row stands for its family or order."""
    name = names[0] if names else None
    parsed_label = parse_name(label or "")
    # A class that is an aggregate stays one, although its row names a single species.
    if parsed_label.members and not (name and name.members):
        return replace(Lineage.from_name(parsed_label.name), genus=genus or parsed_label.genus)
    named = Lineage.from_parsed(name) if name else None
    if named:
        return named
    if label:
        return _lineage_of_label(label, genus, has_family=has_family, has_order=has_order)
    if name and not name.other_rank:
        return Lineage(species=name.name, genus=genus)
    return Lineage(genus=genus)


def _lineage_of_label(label: str, genus: str | None, *, has_family: bool, has_order: bool) -> Lineage:
    """Return the names up to the genus of a row that has a class and no scientific name."""
    parsed = parse_name(label)
    if parsed.name == genus:
        return Lineage(genus=genus)
    if parsed.other_rank and has_family:  # A subfamily is stated as its family.
        return Lineage()
    is_scientific = parsed.is_latin_species or (parsed.rank in ("genus", "family") and not parsed.is_single_word)
    has_only_an_order = has_order and not genus and not has_family
    if has_only_an_order and not is_scientific:
        return Lineage()
    lineage = Lineage.from_name(label)
    if genus and lineage.finest.rank not in ("family", "order"):
        return replace(lineage, genus=genus)
    return lineage


def _family_in(cell: str) -> str | None:
    """Find the family in `Erebidae / Arctiinae` or `NOCTUIDAE.`."""
    for word in plain_text(cell).split():
        if word.endswith("idae"):
            return word.capitalize()
    return None


def _order_in(cell: str) -> str | None:
    words = plain_text(cell).split()
    return words[0].capitalize() if words else None


def _unscientific(names: list[ParsedName]) -> list[str]:
    return [name.name for name in names if name.true_rank is None]


def _row_months(table: TaxonTable, row: TableRow) -> tuple[int, ...] | None:
    """Return a row's flight months, or None if its cell for them cannot be read."""
    if "months" in row.columns:
        return parse_months(row.columns["months"])
    if table.month_columns:
        return table.month_columns.months(row.cells)
    return ()


def _joined_cells(row: TableRow, indexes: Iterable[int]) -> str:
    return "; ".join(row.cells[index] for index in sorted(indexes) if row.cells[index])
