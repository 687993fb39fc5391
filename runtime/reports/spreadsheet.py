"""The CSV report: one row per visit."""

from __future__ import annotations

from collections.abc import Iterator

from pstn.runtime.output.records import csv_text
from pstn.runtime.reports.reading import Survey, Visit, species_name, timestamp

_BYTE_ORDER_MARK = "\ufeff"
"""Without it, Excel reads UTF-8 as the local code page."""
_COLUMNS = (
    *("visit", "species", "label", "confidence"),
    *("night", "local_time", "first_seen", "last_seen", "duration_seconds", "time_source", "frames"),
    *("candidate_1", "probability_1", "candidate_2", "probability_2"),
    *("source", "frame", "angle", "model"),
)


def visits_csv(survey: Survey) -> Iterator[str]:
    trap = survey.deployment
    place = {"deployment": trap.id, "latitude": trap.latitude, "longitude": trap.longitude} if trap else {}
    yield _BYTE_ORDER_MARK + csv_text([[*_COLUMNS, *place]])
    for visit in survey.visits.values():
        yield csv_text([[*_cells(visit), survey.setup.model_name, *place.values()]])


def _cells(visit: Visit) -> list[object]:
    candidates = [cell for candidate in visit.top for cell in (candidate.label, round(candidate.probability, 4))]
    return [
        visit.id,
        species_name(visit.label) if visit.label else "unknown",
        visit.label,
        round(visit.confidence, 4),
        visit.night,
        # A spreadsheet takes a time with an offset for text, and can neither plot nor subtract it.
        visit.first and f"{visit.first:%Y-%m-%d %H:%M:%S}",
        timestamp(visit.first),
        timestamp(visit.last),
        None if visit.seconds is None else round(visit.seconds),
        visit.time_source,
        visit.frames,
        *[*candidates, None, None, None, None][:4],
        visit.crop_source,
        visit.crop_position,
        round(visit.crop_angle, 1),
    ]
