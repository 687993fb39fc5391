"""Writes CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable

BYTE_ORDER_MARK = "\ufeff"
"""Without it, Excel reads UTF-8 as the local code page."""
_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Format rows as CSV, in which a spreadsheet takes no text for a formula."""
    table = io.StringIO()
    writer = csv.writer(table)
    for row in rows:
        writer.writerow(map(_escape_formula, row))
    return table.getvalue()


def csv_line(cells: Iterable[object]) -> str:
    return csv_text([cells])


def round_probability(probability: float | None, digits: int = 4) -> float | None:
    return None if probability is None else round(probability, digits)


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
