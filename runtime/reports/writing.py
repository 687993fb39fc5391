"""Writing a report in one step, and never over something that it should not replace."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path, replacing_file, replacing_folder
from pstn.runtime.io.folders import contents
from pstn.runtime.reports import camtrap, crops, matrix
from pstn.runtime.reports.darwin_core import archive
from pstn.runtime.reports.deployment import read_deployments
from pstn.runtime.reports.megadetector import megadetector_json
from pstn.runtime.reports.page.rendering import page_html
from pstn.runtime.reports.visits import HEADERS, visits_csv
from pstn.runtime.store.selection import Selection
from pstn.runtime.store.survey import open_survey

logger = logging.getLogger(__name__)

_DATABASE_SUFFIXES = ("", "-wal", "-shm", "-journal", ".lock")
# The security policy is the mark of pages from before they named their generator.
_OUR_PAGE = re.compile(
    r'<!doctype html>.*(<meta name="generator" content="pstn">'
    r"""|content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">)""",
    re.DOTALL,
)
_OUR_JSON = re.compile(r'\{\n "info": \{\n  "format_version": "[\d.]+",\n  "detector": "pstn",')


def write_report(
    databases: Sequence[Path],
    form: str,
    out: Path,
    deployment_file: Path | None,
    selection: Selection,
    measure: str,
    *,
    skip_damaged: bool,
) -> None:
    """`measure` is what a matrix counts."""
    texts = {"html": page_html, "csv": visits_csv, "megadetector": megadetector_json}
    texts["matrix"] = partial(matrix.matrix_csv, measure=measure)
    {"crops": crops.refuse_to_replace, "camtrap-dp": _check_folder}.get(form, partial(_check_file, databases))(out)
    with_crops = form not in ("matrix", "megadetector", "camtrap-dp")
    with open_survey(*databases, skip_damaged=skip_damaged, selection=selection, with_crops=with_crops) as survey:
        deployments = read_deployments(deployment_file, survey.traps) if deployment_file else {}
        with replacing_folder(out) if form in ("crops", "camtrap-dp") else replacing_file(real_path(out)) as draft:
            if form in texts:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    file.writelines(texts[form](survey, deployments))
            elif form == "crops":
                crops.write_crops(survey, draft)
            elif form == "darwin-core":
                archive.write_archive(survey, deployments, draft)
            else:
                camtrap.write_package(survey, deployments, draft)
    logger.info("Wrote %s.", out)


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
    is_table = start.partition("\n")[0] in HEADERS or start.startswith(",".join(matrix.COLUMNS))
    return not start or is_table or bool(_OUR_PAGE.match(start) or _OUR_JSON.match(start)) or archive.is_ours(path)
