"""Writing a report in one step, and never over something that it should not replace."""

from __future__ import annotations

import logging
import os
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.files import replacing_file, replacing_folder
from pstn.runtime.night.database import open_for_report
from pstn.runtime.reports import camtrap
from pstn.runtime.reports.deployment import read_deployment
from pstn.runtime.reports.megadetector import megadetector_json
from pstn.runtime.reports.page.rendering import page_html
from pstn.runtime.reports.reading import Survey
from pstn.runtime.reports.spreadsheet import visits_csv

logger = logging.getLogger(__name__)

_SINGLE_FILES = {"html": page_html, "csv": visits_csv, "megadetector": megadetector_json}
_DATABASE_SUFFIXES = ("", "-wal", "-shm", "-journal", ".lock")
_SQLITE_HEADER = b"SQLite format 3\0"


def write_report(database: Path, form: str, out: Path, deployment_file: Path | None = None) -> None:
    deployment = read_deployment(deployment_file) if deployment_file else None
    with open_for_report(database) as (db, setup):
        survey = Survey(db, setup, deployment)
        if form in _SINGLE_FILES:
            _check_file(out, database, deployment_file)
            with replacing_file(_real(out)) as draft, draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(_SINGLE_FILES[form](survey))
        else:
            _check_folder(out)
            with replacing_folder(out) as draft:
                camtrap.write_package(survey, draft)
    logger.info("Wrote %s.", out)


def _check_file(out: Path, database: Path, deployment_file: Path | None) -> None:
    if _real(out) in [Path(f"{_real(database)}{suffix}") for suffix in _DATABASE_SUFFIXES]:
        cause = "belongs to the database"
    elif not out.exists():
        return
    elif not out.is_file():
        cause = "is a folder" if out.is_dir() else "is not a regular file"
    elif deployment_file and out.samefile(deployment_file):
        cause = "is the deployment file"
    elif _is_database(out):
        cause = "is a database"
    else:
        return
    raise PstnError(f"{out} {cause}. Give --out another file name.")


def _check_folder(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        cause = "is a file"
    elif strangers := sorted(p.name for p in out.iterdir() if p.name not in camtrap.FILES or not p.is_file()):
        cause = f"holds other files, such as {strangers[0]}"
    elif any(out.iterdir()) and not camtrap.is_ours(out):
        cause = "holds a package that pstn-report did not write"
    elif out.samefile("."):
        cause = "is the working folder"
    else:
        return
    raise PstnError(f"{out} {cause}, and the package would replace it whole. Give --out a new folder.")


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.
