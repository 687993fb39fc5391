"""Runs pstn-photos from start to end: turns a download into a training folder, and tells the user what it lacks."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from urllib.request import getproxies

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.names.checklist import Checklist
from pstn.train.data.photo_table import PHOTO_TABLE
from pstn.train.gbif.archive import Archive, open_archive
from pstn.train.gbif.candidates import CandidateFinder
from pstn.train.gbif.collecting import Collector, FetchSettings
from pstn.train.gbif.folder import PhotoFolder, open_folder, refuse_other_folder
from pstn.train.gbif.taxa import Species, species_on_checklist

logger = logging.getLogger(__name__)

_OCCURRENCES_PER_PHOTO = (2, 20)
"""How many are kept in memory. The larger number is for a second reading, of the species that dead links left short."""
_SPARE_PHOTOS = 10
_MAX_SPECIES_SHOWN = 10


@dataclass(frozen=True)
class ImportResult:
    """What a training folder holds after a run."""

    photos: int
    species: int
    fetched: int
    """The photos that this run added."""
    unavailable: int
    """The links that failed for now, of species that are short of photos."""
    damaged_rows: int


def import_photos(
    download: Path, out: Path, settings: FetchSettings, checklist: Checklist | None, *, stated_adults_only: bool
) -> ImportResult:
    """Fill the folder `out` with the photos of a download, or go on with one that an earlier run began."""
    refuse_other_folder(out)
    if getproxies().keys() & {"http", "https", "all"}:
        logger.warning("The proxy is not used, since it would hide the address that each link leads to.")
    with open_archive(download) as archive:
        doi = archive.doi()
        citation = _citation(archive, doi)
        logger.info("Reading %s", download)
        finder = CandidateFinder(archive, stated_adults_only=stated_adults_only)
        species = _wanted_species(finder, download, checklist)
        with open_folder(out, doi) as folder:
            folder.add_citation(citation)
            folder.add_taxonomy(species.values())
            collector = Collector(folder, settings)
            classes = {gbif_name: one.name for gbif_name, one in species.items()}
            _fill(collector, finder, classes, settings.per_species)
    short = sorted({one.name for one in species.values() if collector.lacking(one.name)})
    _log_shortfalls(collector, folder, short, settings.per_species)
    return ImportResult(
        photos=folder.counts.total(),
        species=len(folder.counts),
        fetched=collector.fetched,
        unavailable=sum(len(collector.unavailable[name]) for name in short),
        damaged_rows=archive.damaged_rows,
    )


def _citation(archive: Archive, doi: str) -> str:
    if not doi:
        logger.warning("%s states no DOI. Look it up among your downloads on gbif.org, to cite it.", archive.path)
    return f"GBIF Occurrence Download {doi or printable(archive.path.name)}\n\n{archive.credits()}"


def _wanted_species(finder: CandidateFinder, download: Path, checklist: Checklist | None) -> dict[str, Species]:
    found = finder.species()
    if finder.left_out:
        logger.info("Occurrences left out: %s.", _describe_counts(finder.left_out))
    if not found:
        raise PstnError(
            f"{download} has no adult with a photo and a species' name. "
            "On gbif.org, filter by the media type Image, and download again as a Darwin Core Archive."
        )
    return species_on_checklist(found, checklist) if checklist else found


def _fill(collector: Collector, finder: CandidateFinder, classes: dict[str, str], per_species: int) -> None:
    """Collect each class's photos. `classes` gives the class for each of GBIF's names."""
    for occurrences_per_photo in _OCCURRENCES_PER_PHOTO:
        classes = {name: label for name, label in classes.items() if collector.lacking(label)}
        if not classes:
            return
        max_occurrences = occurrences_per_photo * (per_species + _SPARE_PHOTOS)
        collector.collect(finder.candidates(classes, max_occurrences))
        classes = {name: label for name, label in classes.items() if label in finder.truncated_classes}


def _log_shortfalls(collector: Collector, folder: PhotoFolder, short: list[str], per_species: int) -> None:
    if collector.passed_over:
        logger.info("Links passed over: %s.", _describe_counts(collector.passed_over))
    for host, cause in collector.given_up().items():
        logger.warning("%a %s, and was asked no more.", host, cause)
    if short:
        fewest = sorted(short, key=lambda name: folder.counts[name])[:_MAX_SPECIES_SHOWN]
        counts = "; ".join(f"{name} {folder.counts[name]}" for name in fewest)
        logger.info("%d species have fewer than %d photos: %s", len(short), per_species, counts)
    if folder.without_stage:
        logger.info(
            "%d photos have no stated life stage, so look for caterpillars. --stated-adults-only fetches none such.",
            folder.without_stage,
        )
    if folder.without_licence:
        logger.warning(
            "%d photos state no licence. %s has their owners, whom you may need to ask.",
            folder.without_licence,
            folder.root / PHOTO_TABLE,
        )


def _describe_counts(counts: Counter[str]) -> str:
    return "; ".join(f"{count} {cause}" for cause, count in counts.most_common())
