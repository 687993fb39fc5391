"""Refuses a table in which a slip of punctuation has put cells under the wrong headings, or has hidden rows.

Read as it stands, such a row would mask a species, or give it the wrong months or family, without a word.
"""

from __future__ import annotations

import re
from collections import Counter

from pstn.runtime.errors import PstnError
from pstn.runtime.names.parsing import parse_name
from pstn.runtime.names.ranks import SPECIES_LEVEL
from pstn.runtime.names.tables import IDENTIFYING_COLUMNS, TableRow, TaxonTable

_ANY_DELIMITER = re.compile(r"[;\t|]|,(?! ?\[?\d{4}\b)")
"""The comma between an author and a year is none."""
_COLUMNS_WITHOUT_SPECIES = ("family", "order", "months", "length", "gbif_key")


def refuse_misaligned_rows(table: TaxonTable, rows: list[TableRow]) -> None:
    """Raise PstnError for the first row whose cells cannot be where their writer meant them."""
    if not rows:
        return
    # Some programs end every row with a delimiter, and not the headings.
    usual_count, _ = Counter(row.cell_count for row in rows).most_common(1)[0]
    max_count = max(usual_count, len(table.headings))
    if species := _species_among_headings(table, usual_count):
        raise PstnError(
            f"{table.origin}, line {table.heading_line} has {species} among the headings. Put its row on a new line."
        )
    for row in rows:
        if fault := _describe_fault(table, row, max_count):
            raise PstnError(f"{table.origin}, line {row.line} {fault}")


def _describe_fault(table: TaxonTable, row: TableRow, max_count: int) -> str | None:
    delimiter = "a tab" if table.delimiter == "\t" else f"`{table.delimiter}`"
    width = len(table.headings)
    if "".join(row.lines).count('"') % 2 == 1 or _has_swallowed_a_row(table, row):
        return 'has a quote that is not closed in its cell. Close it, or remove it. A quote within a cell is "".'
    if row.cell_count > max_count or any(row.cells[width:]):
        return (
            f"has {row.cell_count} cells, under {width} headings. Put a cell that holds {delimiter} within quotes, "
            "or remove the cell that is too many. Begin a line that is no row with #."
        )
    if species := _species_out_of_place(table, row):
        return (
            f"has {species}, but not in a cell of its own under the heading for names. "
            f"Give the line {width} cells with {delimiter} between them, or begin it with # if it is no row."
        )
    return None


def _has_swallowed_a_row(table: TaxonTable, row: TableRow) -> bool:
    """Say whether several lines of a row would each be a whole row, as happens between two ditto marks."""
    if len(row.lines) == 1:
        return False
    cells_by_line = [line.split(table.delimiter) for line in row.lines]
    whole_rows = [cells for cells in cells_by_line if len(cells) >= len(table.headings) and _first_species(cells)]
    return len(whole_rows) > 1


def _species_among_headings(table: TaxonTable, cell_count: int) -> str | None:
    """Find the species of a first row that has been joined to the headings. Each row has `cell_count` cells."""
    start_of_row = cell_count - 1  # The last heading and the first cell have become one.
    if len(table.headings) != start_of_row + cell_count:
        return None
    indexes = [table.index_by_column[column] for column in IDENTIFYING_COLUMNS if column in table.index_by_column]
    return _first_species([table.headings[start_of_row + index] for index in indexes if index < cell_count])


def _species_out_of_place(table: TaxonTable, row: TableRow) -> str | None:
    """Find a species in a row whose columns for names do not hold one, each in a cell of its own."""
    name_cells = [row.columns[column] for column in IDENTIFYING_COLUMNS if column in row.columns]
    is_short = row.cell_count < len(table.headings)
    if is_short:
        pieces = _ANY_DELIMITER.split(row.lines[0])
        if not name_cells:  # Such as a bare name that was added below a table which begins with the family.
            return _first_species(pieces)
        has_a_name = any(parse_name(cell).looks_scientific and not _ANY_DELIMITER.search(cell) for cell in name_cells)
        if not has_a_name and len(pieces) >= len(table.headings):  # The row has another delimiter than the table.
            return _first_species(pieces)
    if any(parse_name(cell).genus for cell in name_cells):
        return None
    return _first_species([row.columns.get(column, "") for column in _COLUMNS_WITHOUT_SPECIES])


def _first_species(cells: list[str]) -> str | None:
    for cell in cells:
        parsed = parse_name(cell)
        if parsed.rank in SPECIES_LEVEL and parsed.looks_scientific:
            return parsed.name
    return None
