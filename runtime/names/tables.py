"""Reads a table of taxa as its makers published it: finds its headings, and gives its rows by column."""

from __future__ import annotations

import csv
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from pstn.runtime.errors import PstnError
from pstn.runtime.names.months import MonthColumns, find_month_columns
from pstn.runtime.names.spelling import plain_text

logger = logging.getLogger(__name__)

NAME_COLUMNS = ("scientific_name", "species", "gbif_name", "name")
"""The columns that may hold a row's name, in order of preference. A checklist's own name comes before GBIF's."""
_HEADINGS_BY_COLUMN = {
    "class": "class label folder classname",
    "scientific_name": """scientificname searchspeciesname taxonname taxon latinname latin scientific sciname binomial
        canonicalname fullname""",
    "species": "species speciesname specificepithet epithet art",
    "gbif_name": "gbifspecies gbifspeciesname gbifname",
    "name": "name",
    "accepted_name": """acceptedname acceptednameusage acceptedscientificname acceptedspecies validname preferredtaxon
        preferredname recommendedscientificname recommendedname currentname""",
    "synonyms": "synonyms synonym",
    "common_name": "commonname commonnames vernacularname vernacular englishname english danishname",
    "subspecies": "subspecies infraspecificepithet",
    "aggregate": "aggregate",
    "genus": "genus genusname genustaxon",
    "family": "family familyname familytaxon familia familie",
    "order": "order ordername ordertaxon ordo",
    "gbif_key": "gbifkey specieskey acceptedtaxonkey taxonkey usagekey gbiftaxonkey",
    "id": "taxonid",
    "accepted_id": "acceptednameusageid",
    "months": "months flightmonths flightperiod flightseason flighttime flight",
    "length": "length lengthmm lengthcm bodylength bodylengthmm",
}
"""The headings that each known column may have, in order of preference, without case, spaces or punctuation."""
IDENTIFYING_COLUMNS = frozenset({*NAME_COLUMNS, "class", "accepted_name"})
"""A line is the headings if it has one of these."""
_UNIQUE_COLUMNS = ("scientific_name", "species", "family", "months")
_ONE_LINE_COLUMNS = (*NAME_COLUMNS, "class", "genus", "family")
_WORDS_FOR_MONTHS = frozenset({"month", "months", "flight"})
_WORDS_FOR_EMPTY = frozenset({"na", "n/a", "#n/a", "notavail", "null", "nan", "none", "-"})
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_MAX_HEADINGS_SHOWN = 20
_MAX_HEADING_LENGTH_SHOWN = 40


@dataclass(frozen=True)
class TableRow:
    """One row below a table's headings."""

    line: int
    """The number of the line on which the row begins, counted from 1."""
    columns: dict[str, str]
    """The known columns that are filled in."""
    cells: list[str]
    """At least one for each heading."""
    cell_count: int
    """How many cells were written."""
    lines: Sequence[str]
    """The text of the row. A quoted cell may span several lines."""


@dataclass(frozen=True)
class TaxonTable:
    """The lines of a checklist that has headings, and where its columns are."""

    origin: str
    """What messages call the table."""
    lines: Sequence[str]
    delimiter: str
    heading_line: int
    headings: list[str]
    index_by_column: dict[str, int]
    month_columns: MonthColumns | None

    def rows(self) -> Iterator[TableRow]:
        """Yield the rows, without blank ones, comments and repeated headings."""
        for line, lines, written in self._records():
            cells = [_tidy_cell(cell) for cell in written]
            missing = len(self.headings) - len(cells)
            cells += [""] * missing
            if not any(cells) or cells == self.headings or _is_comment(cells):
                continue
            columns = {column: cells[index] for column, index in self.index_by_column.items() if cells[index]}
            yield TableRow(line=line, columns=columns, cells=cells, cell_count=len(written), lines=lines)

    def _records(self) -> Iterator[tuple[int, Sequence[str], list[str]]]:
        """Yield each record's first line number, its lines, and its cells as they are written."""
        # A quote that is left open swallows the blank line that is added here, which is how it shows.
        body = [*self.lines[self.heading_line :], "\n"]
        reader = csv.reader(body, delimiter=self.delimiter, skipinitialspace=True)
        line = self.heading_line + 1
        try:
            for cells in reader:
                has_open_quote = cells and reader.line_num == len(body)
                if has_open_quote or self._has_line_break_in_a_name(cells):
                    raise PstnError(f"{self.origin}, line {line}: a cell runs over several lines. Close its quote.")
                last_line = self.heading_line + reader.line_num
                yield line, self.lines[line - 1 : last_line], cells
                line = last_line + 1
        except csv.Error as error:
            raise PstnError(
                f"{self.origin}, line {line} is no row of a table ({error}). Close its quote, or save the file as CSV."
            ) from None

    def _has_line_break_in_a_name(self, cells: list[str]) -> bool:
        for column in _ONE_LINE_COLUMNS:
            index = self.index_by_column.get(column)
            if index is not None and index < len(cells) and "\n" in cells[index].strip():
                return True
        return False


def find_table(lines: Sequence[str], origin: str) -> TaxonTable | None:
    """Find the headings below any titles. Return None for a plain list, which has no heading for its names."""
    headings_without_names = None
    line_above = ""
    for number, line in islice(_filled_lines(lines), _MAX_TITLE_LINES):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            headings = _split_line(line, delimiter)
            if len(headings) < 2 or _is_comment(headings):
                continue
            index_by_column = _find_columns(headings, origin)
            month_columns = find_month_columns(headings, _split_line(line_above, delimiter), origin)
            has_months_cell = "months" in index_by_column
            if not IDENTIFYING_COLUMNS.isdisjoint(index_by_column):
                if not (month_columns or has_months_cell):
                    _warn_of_unused_months(headings, origin)
                return TaxonTable(
                    origin=origin,
                    lines=lines,
                    delimiter=delimiter,
                    heading_line=number,
                    headings=headings,
                    index_by_column=index_by_column,
                    month_columns=month_columns,
                )
            # In a plain list, counts such as 1, 2, 3, 4 look like a run of months.
            has_numbers = any(heading.isdigit() for heading in headings)
            if has_months_cell or (month_columns and not has_numbers):
                headings_without_names = headings
        line_above = line
    if headings_without_names:
        found = quote_headings(headings_without_names)
        raise PstnError(
            f"{origin} has flight months, but no heading for the names among: {found}. "
            "Head the column of scientific names `species`."
        )
    return None


def quote_headings(headings: Sequence[str]) -> str:
    """List headings for a message."""
    shown = [heading[:_MAX_HEADING_LENGTH_SHOWN] for heading in headings[:_MAX_HEADINGS_SHOWN] if heading]
    text = ", ".join(f"`{heading}`" for heading in shown)
    if len(headings) > _MAX_HEADINGS_SHOWN:
        text += f" and {len(headings) - _MAX_HEADINGS_SHOWN} more"
    return text


def _filled_lines(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold more than delimiters, each with its number."""
    for number, line in enumerate(lines, 1):
        if line.strip(f"{_DELIMITERS} \n"):
            yield number, line


def _find_columns(headings: list[str], origin: str) -> dict[str, int]:
    """Return the index of each known column that the headings have."""
    plain = [plain_text(heading).replace(" ", "") for heading in headings]
    index_by_column = {}
    for column, known_headings in _HEADINGS_BY_COLUMN.items():
        present = [heading for heading in known_headings.split() if heading in plain]
        if not present:
            continue
        preferred = present[0]
        index = plain.index(preferred)
        if plain.count(preferred) > 1 and column in _UNIQUE_COLUMNS:
            raise PstnError(
                f"{origin} has two columns `{headings[index]}` among: {quote_headings(headings)}. "
                "Give the one that should not count another heading."
            )
        index_by_column[column] = index
    if "phylum" in plain or "kingdom" in plain:  # Then `class` is the rank, and holds Insecta.
        index_by_column.pop("class", None)
    if "species" in plain and "specieskey" in plain:  # In GBIF's tables, `species` is the accepted name.
        index_by_column["accepted_name"] = plain.index("species")
    return index_by_column


def _warn_of_unused_months(headings: list[str], origin: str) -> None:
    unused = [heading for heading in headings if _WORDS_FOR_MONTHS.intersection(plain_text(heading).split())]
    if unused:
        logger.warning(
            "%s: %s is not read as flight months. For that, head one column `months`, with ranges such as 6-10.",
            origin,
            quote_headings(unused),
        )


def _split_line(line: str, delimiter: str) -> list[str]:
    """Return the tidied cells of a single line, or none if it is not CSV."""
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    try:
        cells = next(reader, [])
    except csv.Error:
        return []
    return [_tidy_cell(cell) for cell in cells]


def _tidy_cell(cell: str) -> str:
    cell = " ".join(cell.split())
    return "" if cell.lower() in _WORDS_FOR_EMPTY else cell


def _is_comment(cells: list[str]) -> bool:
    """Say whether a row begins with `#`. A first cell of `#` alone is no comment, but the heading of row numbers."""
    return cells[0].startswith("#") and cells[0] != "#"
