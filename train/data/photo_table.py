"""Reads photos.csv, the table in a --data folder that says who took each photo, and when."""

from __future__ import annotations

import csv
import hashlib
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_text
from pstn.runtime.names.spelling import plain_text
from pstn.train.data.layouts import Photo

logger = logging.getLogger(__name__)

PHOTO_TABLE = "photos.csv"
TAXONOMY_TABLE = "taxonomy.csv"
"""Training reads it unasked only beside a photo table."""
_MOST_BYTES = 1 << 30
_LONGEST_HEADING_LINE = 1 << 16
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 20
_GROUPING_COLUMNS = {"file", "observer", "date"}
_TIME_OF_DAY = re.compile(r"[T ]\d\d?:\d\d.*")


class Origin(NamedTuple):
    """Who took a photo, and its group: that observer's day. Either may be empty."""

    observer: str = ""
    group: str = ""


def read_rows(path: Path, columns: set[str]) -> Iterator[dict[str, str]] | None:
    """Read a table's rows by their lower-case headings, below any titles. Give None if it lacks one of the columns."""
    lines = io.StringIO(read_text(path, _MOST_BYTES))
    for number in range(1, _MOST_TITLE_LINES + 1):
        line = lines.readline(_LONGEST_HEADING_LINE)
        delimiter = max(_DELIMITERS, key=line.count)
        headings = [plain_text(cell).replace(" ", "_") for cell in line.split(delimiter)]
        if columns <= set(headings):
            return _rows_below(lines, headings, delimiter, path, number)
    return None


def _rows_below(
    lines: Iterator[str], headings: list[str], delimiter: str, path: Path, heading_line: int
) -> Iterator[dict[str, str]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = heading_line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(headings) :]):
                raise PstnError(
                    f"{path}, line {line} has more cells than headings. Quote any cell that holds a {delimiter!r}."
                )
            row = dict.fromkeys(headings, "")
            for heading, cell in zip(headings, cells, strict=False):
                row[heading] = cell.strip()
            if any("\n" in cell for heading, cell in row.items() if heading in _GROUPING_COLUMNS):
                raise csv.Error("a cell runs over several lines")
            if any(row.values()):
                yield row
            line = heading_line + reader.line_num + 1
    except csv.Error as error:
        raise PstnError(f"{path}, line {line} is no row of a table ({error}). Close its quote.") from None


def read_origins(root: Path) -> dict[str, Origin] | None:
    """Give the origin of each file in a folder's table, or None if the folder has no such table."""
    path = root / PHOTO_TABLE
    if not path.is_file():
        return None
    rows = read_rows(path, _GROUPING_COLUMNS)
    if rows is None:
        logger.warning("%s is not used. To keep an observer's day together, head it file, observer and date.", path)
        return None
    return {_normal_path(row["file"]): Origin(plain_text(row["observer"]), _group_of(row)) for row in rows}


def with_origins(photos: list[Photo], origins: dict[str, Origin], root: Path) -> list[Photo]:
    """Set each photo's observer and group. One that was moved to another class's folder is found by its file's name."""
    uses = Counter(_file_name(file) for file in origins)
    by_name = {_file_name(file): origin for file, origin in origins.items() if uses[_file_name(file)] == 1}
    grouped = []
    unlisted = []
    for photo in photos:
        file = _normal_path(photo.path.relative_to(root).as_posix())
        origin = origins.get(file, by_name.get(_file_name(file)))
        if origin is None:
            unlisted.append(photo.path)
            origin = Origin()
        grouped.append(replace(photo, observer=origin.observer, group=origin.group))
    if unlisted:
        logger.warning(
            "%d photos, such as %s, are not in %s, and are split one by one. Give each a row.",
            len(unlisted),
            unlisted[0],
            root / PHOTO_TABLE,
        )
    return grouped


def _group_of(row: dict[str, str]) -> str:
    """Give a digest of a row's observer and day, or else of its occurrence, or else nothing."""
    observer = plain_text(row["observer"])
    day = _TIME_OF_DAY.sub("", row["date"])
    if observer and day:
        key = f"{observer}\n{day}"
    elif occurrence := row.get("occurrence"):
        key = occurrence
    else:
        return ""
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def _normal_path(file: str) -> str:
    return unicodedata.normalize("NFC", file).replace("\\", "/")


def _file_name(file: str) -> str:
    return file.rpartition("/")[2]
