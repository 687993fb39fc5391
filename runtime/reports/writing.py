"""Writing a report, which appears whole or not at all."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pstn.runtime.io.files import real_path, replacing_file, replacing_folder
from pstn.runtime.reports import camtrap, crops, matrix
from pstn.runtime.reports.darwin_core import archive
from pstn.runtime.reports.deployment import read_deployments
from pstn.runtime.reports.megadetector import megadetector_json
from pstn.runtime.reports.page.rendering import page_html
from pstn.runtime.reports.replacing import refuse_to_replace_others
from pstn.runtime.reports.visits import visits_csv
from pstn.runtime.store.selection import Selection
from pstn.runtime.store.survey import open_survey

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
) -> None:
    """`measure` is what a matrix counts."""
    texts = {"html": page_html, "csv": visits_csv, "megadetector": megadetector_json}
    texts["matrix"] = partial(matrix.matrix_csv, measure=measure)
    refuse_to_replace_others(out, form, databases)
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
