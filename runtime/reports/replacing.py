"""Refusing to write a report over anything but an earlier report."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.folders import contents
from pstn.runtime.reports import camtrap, crops, matrix, species
from pstn.runtime.reports.darwin_core import archive
from pstn.runtime.reports.visits import HEADERS

_DATABASE_SUFFIXES = ("", "-wal", "-shm", "-journal", ".lock")
# The security policy is the mark of pages from before they named their generator.
_OUR_PAGE = re.compile(
    r'<!doctype html>.*(<meta name="generator" content="pstn">'
    r"""|content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">)""",
    re.DOTALL,
)
_OUR_JSON = re.compile(r'\{\n "info": \{\n  "format_version": "[\d.]+",\n  "detector": "pstn",')


def refuse_to_replace_others(out: Path, form: str, databases: Sequence[Path]) -> None:
    if form == "crops":
        crops.refuse_to_replace(out)
    elif form == "camtrap-dp":
        _check_folder(out)
    else:
        _check_file(databases, out)


def _check_file(databases: Sequence[Path], out: Path) -> None:
    if real_path(out) in [Path(f"{real_path(db)}{suffix}") for db in databases for suffix in _DATABASE_SUFFIXES]:
        cause = "belongs to the database"
    elif not out.exists():
        return
    elif not out.is_file():
        cause = "is a folder" if out.is_dir() else "is not a regular file"
    elif not _is_report(out):
        cause = "exists, and pstn-report did not write it"
    else:
        return
    raise PstnError(f"{out} {cause}. Give --out another file name.")


def _check_folder(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        cause = "is a file"
    elif strangers := sorted(p.name for p in contents(out) if p.name not in camtrap.FILES or not p.is_file()):
        cause = f"holds other files, such as {strangers[0]}"
    elif contents(out) and not camtrap.is_ours(out):
        cause = "holds a package that pstn-report did not write"
    elif out.samefile("."):
        cause = "is the working folder"
    else:
        return
    raise PstnError(f"{out} {cause}, and the package would replace it whole. Give --out a new folder.")


def _is_report(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(1024)
    headers = {*HEADERS, ",".join(species.COLUMNS), ",".join(species.COLUMNS[:-1])}
    is_table = start.partition("\n")[0] in headers or start.startswith(",".join(matrix.COLUMNS))
    return not start or is_table or bool(_OUR_PAGE.match(start) or _OUR_JSON.match(start)) or archive.is_ours(path)
