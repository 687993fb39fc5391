"""Writing a report, which appears whole or not at all."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.replacing import replacing_file, replacing_folder
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.parsing import parse_name
from pstn.runtime.reports import camtrap, crops, matrix
from pstn.runtime.reports.darwin_core import archive
from pstn.runtime.reports.deployment import Deployments, read_deployments
from pstn.runtime.reports.megadetector import megadetector_json
from pstn.runtime.reports.page.rendering import UNREAD_BY_PAGE, page_html
from pstn.runtime.reports.replacing import refuse_to_replace_others
from pstn.runtime.reports.species import species_csv
from pstn.runtime.reports.visits import visits_csv
from pstn.runtime.store.report_reader import ReportReader, open_reader
from pstn.runtime.store.selection import Selection

logger = logging.getLogger(__name__)


def write_report(
    databases: Sequence[Path],
    form: str,
    out: Path,
    deployment_file: Path | None,
    selection: Selection,
    measure: str,
    *,
    skip_damaged: bool,
    checklist_file: Path | None = None,
    with_unverified: bool = False,
) -> None:
    """`measure` is what a matrix counts, and `with_unverified` adds a model's names to the crops."""
    texts = {"html": page_html, "csv": visits_csv, "species": species_csv, "megadetector": megadetector_json}
    texts["matrix"] = partial(matrix.matrix_csv, measure=measure)
    refuse_to_replace_others(out, form, databases)
    checklist = _read_checklist(checklist_file) if checklist_file else None
    with_crops = form not in ("matrix", "species", "megadetector", "camtrap-dp")
    with open_reader(
        *databases,
        skip_damaged=skip_damaged,
        selection=selection,
        with_crops=with_crops,
        unread=UNREAD_BY_PAGE if form == "html" else (),
        uses_checklists=True,
        checklist=checklist,
    ) as reader:
        deployments = read_deployments(deployment_file, reader.sites) if deployment_file else Deployments()
        with replacing_folder(out) if form in ("crops", "camtrap-dp") else replacing_file(real_path(out)) as draft:
            if form in texts:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    file.writelines(texts[form](reader, deployments))
            elif form == "crops":
                crops.write_crops(reader, draft, with_unverified=with_unverified)
            elif form == "darwin-core":
                archive.write_archive(reader, deployments, draft)
            else:
                camtrap.write_package(reader, deployments, draft)
        if reader.renamed:
            pairs = "; ".join(f"{stored} as {accepted}" for stored, accepted in sorted(reader.renamed.items()))
            logger.info("Reported under the checklist's names: %s.", pairs)
        if form not in ("crops", "megadetector"):  # They count nothing.
            _warn_of_possible_synonyms(reader)
    logger.info("Wrote %s.", out)


def _warn_of_possible_synonyms(reader: ReportReader) -> None:
    for one, other in reader.names.possible_synonyms(reader.taxa.values()):
        logger.warning(
            "%s and %s are counted as two species. If they are one, add the line `%s = %s` to the checklist, and pass "
            "it as --species. If they are two, list both.",
            *(one, other, one, other),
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
