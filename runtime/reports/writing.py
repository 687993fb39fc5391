"""Writes a report in any format. It appears whole or not at all."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.replacing import replacing_file, replacing_folder
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.parsing import parse_name
from pstn.runtime.reports.camtrap import write_package
from pstn.runtime.reports.crops import write_crops
from pstn.runtime.reports.darwin_core.archive import write_archive
from pstn.runtime.reports.deployment import Deployments, read_deployments
from pstn.runtime.reports.matrix import matrix_csv
from pstn.runtime.reports.megadetector import megadetector_json
from pstn.runtime.reports.overwriting import refuse_to_overwrite_others
from pstn.runtime.reports.page.rendering import UNREAD_BY_PAGE, page_html
from pstn.runtime.reports.species import species_csv
from pstn.runtime.reports.visits import visits_csv
from pstn.runtime.store.report_reader import ReportReader, open_reader
from pstn.runtime.store.selection import Selection

logger = logging.getLogger(__name__)

_FOLDER_FORMATS = ("crops", "camtrap-dp")
_FORMATS_WITHOUT_CROPS = ("matrix", "species", "megadetector", "camtrap-dp")
_FORMATS_WITHOUT_COUNTS = ("crops", "megadetector")


def write_report(
    databases: Sequence[Path],
    report_format: str,
    out: Path,
    deployment_file: Path | None,
    selection: Selection,
    matrix_count: str,
    *,
    skip_damaged: bool,
    checklist_file: Path | None = None,
    with_unverified: bool = False,
) -> None:
    """Write one report on the databases to `out`. The arguments are pstn-report's flags."""
    refuse_to_overwrite_others(out, report_format, databases)
    checklist = _read_checklist(checklist_file) if checklist_file else None
    with open_reader(
        *databases,
        skip_damaged=skip_damaged,
        selection=selection,
        with_crops=report_format not in _FORMATS_WITHOUT_CROPS,
        unread=UNREAD_BY_PAGE if report_format == "html" else (),
        uses_checklists=True,
        checklist=checklist,
    ) as reader:
        deployments = read_deployments(deployment_file, reader.sites) if deployment_file else Deployments()
        replacing = replacing_folder(out) if report_format in _FOLDER_FORMATS else replacing_file(real_path(out))
        with replacing as draft:
            match report_format:
                case "html":
                    _write_text(draft, page_html(reader, deployments))
                case "csv":
                    _write_text(draft, visits_csv(reader, deployments))
                case "matrix":
                    _write_text(draft, matrix_csv(reader, deployments, matrix_count))
                case "species":
                    _write_text(draft, species_csv(reader))
                case "megadetector":
                    _write_text(draft, megadetector_json(reader))
                case "crops":
                    write_crops(reader, draft, with_unverified=with_unverified)
                case "darwin-core":
                    write_archive(reader, deployments, draft)
                case "camtrap-dp":
                    write_package(reader, deployments, draft)
                case _:
                    raise ValueError(f"There is no report format {report_format}.")
        _log_renamed(reader)
        if report_format not in _FORMATS_WITHOUT_COUNTS:
            _warn_of_possible_synonyms(reader)
    logger.info("Wrote %s.", out)


def _write_text(path: Path, pieces: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(pieces)


def _log_renamed(reader: ReportReader) -> None:
    if reader.renamed:
        pairs = "; ".join(f"{stored} as {accepted}" for stored, accepted in sorted(reader.renamed.items()))
        logger.info("Reported under the checklist's names: %s.", pairs)


def _warn_of_possible_synonyms(reader: ReportReader) -> None:
    for name, other in reader.names.possible_synonyms(reader.taxa.values()):
        logger.warning(
            f"{name} and {other} are counted as two species. If they are one, add the line `{name} = {other}` to the "
            "checklist, and pass it as --species. If they are two, list both."
        )


def _read_checklist(path: Path) -> Checklist:
    if not path.is_file():
        raise PstnError(f"There is no checklist {path}. Give --species a table, or a list with a name on each line.")
    checklist = Checklist.read(path)
    if not any(parse_name(entry.name).rank for entry in checklist.entries):
        raise PstnError(
            f"{path} has no scientific name. {checklist.describe_headings()} "
            "Put one on each line, or head their column `scientific_name`."
        )
    return checklist
