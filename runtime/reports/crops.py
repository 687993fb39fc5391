"""Writes named crops into a folder per name, which pstn-train and pstn-teach read."""

from __future__ import annotations

import logging
import re
import zlib
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.folders import contents, is_clutter
from pstn.runtime.names.ranks import Taxon
from pstn.runtime.output.tables import csv_line
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit

logger = logging.getLogger(__name__)

_LISTING = "crops.csv"
_HEADER = csv_line(["file", "name", "named_by", "verified", "trap", "night"])
_LONGEST_NAME = 60


def write_crops(reader: ReportReader, folder: Path, *, with_unverified: bool) -> None:
    """Write each visit's best crop. Several of one insect would end up in both the training and the test photos."""
    verified = 0
    unverified = 0
    left_out = 0
    with (folder / _LISTING).open("w", encoding="utf-8-sig", newline="") as listing:
        listing.write(_HEADER)
        for visit in reader.visits():
            label = _class_label(reader, visit)
            if label is None:
                continue
            if not (visit.by_person or with_unverified):
                left_out += 1
                continue
            crops = reader.crops(visit)
            if not (crops and crops[0].worth):
                continue
            file = f"{_safe_file_name(label)}/{_safe_file_name(visit.uid)}.jpg"
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_bytes(crops[0].jpeg)
            listing.write(csv_line([file, visit.taxon, visit.named_by, visit.by_person, visit.trap, visit.night]))
            if visit.by_person:
                verified += 1
            else:
                unverified += 1
    _report_counts(verified=verified, unverified=unverified, left_out=left_out)


def _report_counts(*, verified: int, unverified: int, left_out: int) -> None:
    """Log how many crops were written, or raise an error if there are none."""
    if left_out and not verified:
        raise PstnError(
            f"No crop has a name that a person gave, and {left_out} have only the model's. "
            "Name some in pstn-review, or pass --with-unverified."
        )
    if not (verified or unverified):
        raise PstnError("No visit has a crop and a name that a model could learn. Name some in pstn-review.")
    logger.info("%d crops have a name that a person gave.", verified)
    if left_out:
        logger.info("Left out: %d visits that only the model has named. --with-unverified adds them.", left_out)
    if unverified:
        logger.warning("%d more have the model's own names, mistakes and all. Do not train on those.", unverified)


def _class_label(reader: ReportReader, visit: StoredVisit) -> str | None:
    """Return the class that a visit's crop would teach: a model's own label, so that it gains no second class.

    A moth's genus, family or order is no class unless a model has it, since it would compete with its own species.
    """
    if not (visit.taxon and visit.rank):
        return None
    label = visit.label or reader.names.class_of(Taxon(visit.taxon, visit.rank))
    if label is None and not (visit.species_or_aggregate or visit.is_moth is False):
        return None
    label = label or visit.heading
    if visit.rank in ("aggregate", "genus"):  # A spelling that suits a folder, and is read as the same taxon.
        return label.removesuffix(".").replace("/", " - ")
    return label


def is_replaceable(out: Path) -> bool:
    """Say whether `out` holds only what its listing has. People add photos to these folders, and move them about."""
    if not out.exists() or (out.is_dir() and not contents(out)):
        return True
    listing = out / _LISTING
    if not listing.is_file() or out.samefile("."):
        return False
    text = listing.read_text("utf-8-sig", "replace")
    if not text.startswith(_HEADER.strip()):
        return False
    expected = {_LISTING}
    for line in text.splitlines()[1:]:
        stem = line.partition(".jpg")[0].lstrip("\"'")  # The cell may be quoted, or escaped as a formula.
        expected.add(f"{stem}.jpg")
    files = (path for path in out.rglob("*") if path.is_file() and not is_clutter(path.name))
    return all(path.relative_to(out).as_posix() in expected for path in files)


def _safe_file_name(name: str) -> str:
    """Make a name that every file system takes. One that had to change gets a checksum, so that two stay apart."""
    safe = re.sub(r"[^\w ()&+-]", "_", name)[:_LONGEST_NAME].strip()
    return safe if safe == name else f"{safe}-{zlib.crc32(name.encode()):08x}"
