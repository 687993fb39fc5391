"""Named crops as a folder per name, which pstn-train and pstn-teach read."""

from __future__ import annotations

import logging
import re
import zlib
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.folders import contents, is_clutter
from pstn.runtime.names.ranks import Taxon
from pstn.runtime.output.records import csv_text
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit

logger = logging.getLogger(__name__)

_LISTING = "crops.csv"
_HEADER = csv_text([("file", "name", "named_by", "verified", "trap", "night")])
_LONGEST_NAME = 60


def write_crops(reader: ReportReader, folder: Path, *, with_unverified: bool) -> None:
    """Write each visit's best crop alone. Several of one insect would end up on both sides of a split."""
    verified = unverified = left_out = 0
    with (folder / _LISTING).open("w", encoding="utf-8-sig", newline="") as listing:
        listing.write(_HEADER)
        for visit in reader.visits():
            if (label := _class_label(reader, visit)) is None:
                continue
            if not (visit.by_person or with_unverified):
                left_out += 1
                continue
            crops = reader.crops(visit)
            if not (crops and crops[0].worth):
                continue
            file = f"{_folder_name(label)}/{_folder_name(visit.uid)}.jpg"
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_bytes(crops[0].jpeg)
            listing.write(csv_text([(file, visit.taxon, visit.named_by, visit.by_person, visit.trap, visit.night)]))
            if visit.by_person:
                verified += 1
            else:
                unverified += 1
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
    """Give the class that a visit's crop would teach: a model's own label, so that it gains no second class.

    A moth's genus, family or order is no class unless a model has it, since it would compete with its own species.
    """
    if not (visit.taxon and visit.rank):
        return None
    label = visit.label or reader.names.class_of(Taxon(visit.taxon, visit.rank))
    if label is None and not (visit.species_or_aggregate or visit.is_moth is False):
        return None
    label = label or visit.heading
    if visit.rank in ("aggregate", "genus"):  # As a folder can be called, and be read the same.
        return label.removesuffix(".").replace("/", " - ")
    return label


def refuse_to_replace(out: Path) -> None:
    """Refuse a folder that holds any file which its listing lacks. People add photos to these, and move them about."""
    if not out.exists() or (out.is_dir() and not contents(out)):
        return
    listing = out / _LISTING
    text = listing.read_text("utf-8-sig", "replace") if listing.is_file() else ""
    listed = {line.partition(".jpg")[0].lstrip("\"'") + ".jpg" for line in text.splitlines()[1:]}
    present = {
        path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file() and not is_clutter(path.name)
    }
    if not text.startswith(_HEADER.strip()) or present - listed != {_LISTING} or out.samefile("."):
        raise PstnError(
            f"{out} holds more than pstn-report wrote, and would be replaced whole. Give --out a new folder."
        )


def _folder_name(name: str) -> str:
    """A name that no system could hold as it is gets a mark, so that two of them stay apart."""
    safe = re.sub(r"[^\w ()&+-]", "_", name)[:_LONGEST_NAME].strip()
    return safe if safe == name else f"{safe}-{zlib.crc32(name.encode()):08x}"
