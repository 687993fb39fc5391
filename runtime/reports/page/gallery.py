"""Chooses the visits of the page's gallery, and describes each one's tile for gallery.js."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.bundle.taxonomy import species_name
from pstn.runtime.reports import wording
from pstn.runtime.reports.page.thumbnails import thumbnail_side, thumbnail_url
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.runtime.store.tallies import Stays

MOST_TILES = 4000
"""This keeps the page small enough to mail."""
_MOST_CANDIDATES = 3


def sample_visits(reader: ReportReader, stays_by_heading: Mapping[str, Stays]) -> list[StoredVisit]:
    """Read up to `MOST_TILES` visits, by arrival: all of the rare names, and an even sample of the others."""
    most_per_name = _most_tiles_per_name([len(stays) for stays in stays_by_heading.values()])
    visits = []
    for stays in stays_by_heading.values():
        visits += [reader.visit(number) for number in _even_sample(stays["visit"], most_per_name)]
    return sorted(visits, key=_arrival_order)


def gallery_tiles(reader: ReportReader, visits: list[StoredVisit], headings: list[str]) -> Iterator[dict[str, object]]:
    """Yield what gallery.js shows of each visit. A tile gives its name as an index into `headings`."""
    index_of_heading = {heading: index for index, heading in enumerate(headings)}
    side = thumbnail_side(len(visits))
    for visit in visits:
        is_named = visit.species_or_aggregate is not None
        tile: dict[str, object] = {
            "id": visit.id,
            "trap": visit.trap,
            "species": index_of_heading[visit.heading],
            "named": is_named,
            "confidence": round(visit.taxon_probability or 0, 6) if is_named else 0,
            "top": _candidates(reader, visit),
            "night": visit.night.isoformat() if visit.night else "",
            "day": wording.day(visit.first) if visit.first else "",
            "time": f"{visit.first:%H:%M:%S}" if visit.first else "",
            "stay": wording.duration(visit.seconds) if visit.seconds else "",
            "frames": visit.frames,
            "file": _source_of_crop(visit),
            "crop": thumbnail_url(reader.crop(visit), visit.crop_angle, side),
        }
        if visit.out_of_season:
            tile["outOfSeason"] = True
        if visit.by_person:
            tile["by"] = visit.named_by
        if visit.length_mm:
            tile["mm"] = round(visit.length_mm)
        yield tile


def _most_tiles_per_name(visit_counts: Sequence[int]) -> int:
    """Share out the tiles evenly among the names. What a rare name does not need goes to the commoner ones."""
    tiles_left = MOST_TILES
    names_left = len(visit_counts)
    for count in sorted(visit_counts):
        share = tiles_left // names_left
        if count > share:
            return max(1, share)
        tiles_left -= count
        names_left -= 1
    return MOST_TILES


def _even_sample(numbers: NDArray[np.int64], size: int) -> list[int]:
    """Choose up to `size` of the visits' numbers at even steps, and so evenly over traps and nights."""
    count = len(numbers)
    # Index i is chosen where i × size / count passes a whole number.
    is_chosen = np.arange(count) * size % count < size
    chosen: list[int] = numbers[is_chosen].tolist()
    return chosen


def _arrival_order(visit: StoredVisit) -> tuple[bool, float, int]:
    """Order visits by arrival, and put those without a time last."""
    return visit.first is None, visit.first.timestamp() if visit.first else 0.0, visit.id


def _candidates(reader: ReportReader, visit: StoredVisit) -> list[tuple[str, int]]:
    """List the model's best candidates, each with its name and percentage."""
    candidates = []
    for candidate in visit.top[:_MOST_CANDIDATES]:
        name = reader.renamed_classes.get(candidate.label) or species_name(candidate.label)
        candidates.append((name, wording.percent(candidate.probability)))
    return candidates


def _source_of_crop(visit: StoredVisit) -> str:
    if visit.crop_kind == "camera":
        return "Live camera"
    file = PurePath(visit.crop_source).name
    return f"{file}, frame {visit.crop_position}" if visit.crop_kind == "video" else file
