"""Reads flight months: from a cell such as `6-10`, or from a table's column for each month."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pstn.runtime.errors import PstnError
from pstn.runtime.names.spelling import DASHES, plain_text

_ALL_MONTHS = range(1, 13)
_FULL_NAMES = "january february march april may june july august september october november december"
_ROMAN_NUMERALS = "i ii iii iv v vi vii viii ix x xi xii"
_BY_FULL_NAME = dict(zip(_FULL_NAMES.split(), _ALL_MONTHS, strict=True))
_BY_THREE_LETTERS = {name[:3]: month for name, month in _BY_FULL_NAME.items()}
_BY_FOUR_LETTERS = {name[:4]: month for name, month in _BY_FULL_NAME.items()}
_BY_NAME = _BY_FULL_NAME | _BY_THREE_LETTERS | _BY_FOUR_LETTERS
_BY_ROMAN = dict(zip(_ROMAN_NUMERALS.split(), _ALL_MONTHS, strict=True))
_BY_NUMBER = {f"{month}": month for month in _ALL_MONTHS} | {f"{month:02}": month for month in _ALL_MONTHS}

_RANGE_DASH = re.compile(rf"\s*(?:[{DASHES}-]|\bto\b|\.\.)\s*")
_PERIOD_SEPARATOR = re.compile(r"[,;&+\s]|\band\b")
_ADULTS = re.compile(r"\b(ad|adults?|imago|flight|flies|flying|fly)\b")
_OTHER_STAGES = re.compile(r"\b(eggs?|ova|ovum|lar|larv\w+|pup|pup[ae]\w*|caterpillars?)\b")
_UNMARKED = frozenset({"", "0", "0.0", "0,0", "n", "no", "false", "."})
_MIN_MONTH_COLUMNS = 4


def parse_months(text: str) -> tuple[int, ...] | None:
    """Read `6-10`, `11-1`, `4-5, 8`, `Jun-Oct` or `VI-X`. Return None for anything else."""
    if plain_text(text) in ("all", "all year"):
        return tuple(_ALL_MONTHS)
    with_hyphens = _RANGE_DASH.sub("-", text.casefold())
    months: set[int] = set()
    for period in _PERIOD_SEPARATOR.split(with_hyphens):
        if not period:
            continue
        of_period = _parse_period(period)
        if of_period is None:
            return None
        months.update(of_period)
    return tuple(sorted(months))


def _parse_period(period: str) -> list[int] | None:
    """Read one month, or one range, which may run over New Year."""
    ends = [end.rstrip(".") for end in period.split("-")]
    if len(ends) > 2:
        return None
    # Both ends must be written alike, since `10-Jun` is what a spreadsheet makes of 6-10.
    for notation in (_BY_NUMBER, _BY_NAME, _BY_ROMAN):
        first = notation.get(ends[0])
        last = notation.get(ends[-1])
        if first is None or last is None:
            continue
        if first <= last:
            return [month for month in _ALL_MONTHS if first <= month <= last]
        return [month for month in _ALL_MONTHS if month >= first or month <= last]
    return None


@dataclass(frozen=True)
class MonthColumns:
    """A run of adjacent columns for consecutive months."""

    title: str
    """The first heading and the cell above it, as plain text. They may name a life stage."""
    index_by_month: dict[int, int]

    def months(self, cells: Sequence[str]) -> tuple[int, ...]:
        """Return the months that a row marks, and those without a column. A row without a mark allows any."""
        unmarked = {month for month, index in self.index_by_month.items() if cells[index].casefold() in _UNMARKED}
        if len(unmarked) == len(self.index_by_month):
            return ()
        return tuple(month for month in _ALL_MONTHS if month not in unmarked)


def find_month_columns(headings: Sequence[str], row_above: Sequence[str], origin: str) -> MonthColumns | None:
    """Find the columns for the adults' months, among those for all life stages."""
    runs = [run for run in _runs_of_months(headings, row_above) if not _OTHER_STAGES.search(run.title)]
    if of_adults := [run for run in runs if _ADULTS.search(run.title)]:
        runs = of_adults
    if len(runs) > 1:
        starts = [min(run.index_by_month.values()) for run in runs]
        first_headings = " and ".join(f"`{headings[start]}`" for start in starts)
        raise PstnError(
            f"{origin} has several sets of columns for months, which begin at {first_headings}. "
            "Name the flight months alone `adult_jan` to `adult_dec`."
        )
    return runs[0] if runs else None


def _runs_of_months(headings: Sequence[str], row_above: Sequence[str]) -> list[MonthColumns]:
    runs: list[MonthColumns] = []
    for index, month in enumerate(_months_of_headings(headings)):
        if month is None:
            continue
        continues_run = runs and runs[-1].index_by_month.get(month - 1) == index - 1
        if not continues_run:
            above = row_above[index] if index < len(row_above) else ""
            runs.append(MonthColumns(title=plain_text(f"{above} {headings[index]}"), index_by_month={}))
        runs[-1].index_by_month[month] = index
    return [run for run in runs if len(run.index_by_month) >= _MIN_MONTH_COLUMNS]


def _months_of_headings(headings: Sequence[str]) -> list[int | None]:
    """Return each heading's month. What stands between July and September is August, however it is spelt."""
    months = [_month_in(heading) for heading in headings]
    for index in range(1, len(months) - 1):
        before = months[index - 1]
        after = months[index + 1]
        if before and after == before + 2:
            months[index] = before + 1
    return months


def _month_in(heading: str) -> int | None:
    """Read a heading such as `adult_jun`, `VI`, `6` or `month 6`."""
    plain = plain_text(heading)
    for word in plain.split():
        if word in _BY_NAME:
            return _BY_NAME[word]
    number = re.sub(r"^(month|m) ?", "", plain)
    return _BY_ROMAN.get(plain) or _BY_NUMBER.get(number)
