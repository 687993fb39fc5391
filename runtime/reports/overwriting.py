"""Refuses to write a report over anything but an earlier report."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.folders import contents
from pstn.runtime.reports import camtrap, crops, matrix, species, visits
from pstn.runtime.reports.darwin_core import archive

_DATABASE_SUFFIXES = ("", "-wal", "-shm", "-journal", ".lock")
_CHARACTERS_TO_READ = 1024
_PAGE_START = re.compile(r'<!doctype html>.*<meta name="generator" content="pstn">', re.DOTALL)
_JSON_START = re.compile(r'\{\n "info": \{\n  "format_version": "[\d.]+",\n  "detector": "pstn",')
_TABLE_HEADERS = {
    ",".join(visits.csv_columns(with_deployment=False)),
    ",".join(visits.csv_columns(with_deployment=True)),
    ",".join(species.COLUMNS),
}
_MATRIX_START = ",".join(matrix.COLUMNS)


def refuse_to_overwrite_others(out: Path, report_format: str, databases: Sequence[Path]) -> None:
    """Raise an error if a report in this format would replace a file at `out` that pstn-report did not write."""
    if report_format == "crops":
        if not crops.is_replaceable(out):
            raise PstnError(
                f"{out} holds more than pstn-report wrote, and would be replaced whole. Give --out a new folder."
            )
    elif report_format == "camtrap-dp":
        if cause := _why_keep_package_folder(out):
            raise PstnError(f"{out} {cause}, and the package would replace it whole. Give --out a new folder.")
    elif cause := _why_keep_file(out, databases):
        raise PstnError(f"{out} {cause}. Give --out another file name.")


def _why_keep_file(out: Path, databases: Sequence[Path]) -> str | None:
    for database in databases:
        if real_path(out) in [Path(f"{real_path(database)}{suffix}") for suffix in _DATABASE_SUFFIXES]:
            return "belongs to the database"
    if not out.exists():
        return None
    if out.is_dir():
        return "is a folder"
    if not out.is_file():
        return "is not a regular file"
    if not _is_empty_or_report(out):
        return "exists, and pstn-report did not write it"
    return None


def _why_keep_package_folder(out: Path) -> str | None:
    if not out.exists():
        return None
    if not out.is_dir():
        return "is a file"
    paths = contents(out)
    other_files = [path.name for path in paths if path.name not in camtrap.FILES or not path.is_file()]
    if other_files:
        return f"holds other files, such as {min(other_files)}"
    if paths and not camtrap.is_pstn_package(out):
        return "holds a package that pstn-report did not write"
    if out.samefile("."):
        return "is the working folder"
    return None


def _is_empty_or_report(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(_CHARACTERS_TO_READ)
    first_line = start.partition("\n")[0]
    if not start or first_line in _TABLE_HEADERS or start.startswith(_MATRIX_START):
        return True
    return bool(_PAGE_START.match(start) or _JSON_START.match(start)) or archive.is_pstn_archive(path)
