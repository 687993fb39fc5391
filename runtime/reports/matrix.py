"""Writes the matrix report: a row for each trap and night, and a column for each name.

0 means that the trap was recording and saw none. An empty cell means no data.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import date

from pstn.runtime.bundle.taxonomy import rank_order
from pstn.runtime.output.tables import BYTE_ORDER_MARK, csv_line
from pstn.runtime.reports.coordinates import degrees
from pstn.runtime.reports.deployment import Deployments
from pstn.runtime.reports.effort import Effort, by_trap_and_night, season_dates
from pstn.runtime.reports.measuring_effort import read_efforts
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.tallies import Tally

COLUMNS = ("trap", "night", "hours_watched", "frames", "visits", "most_at_once", "left_out")
"""The first columns. Those of the position follow, if there is a deployment file, and then the names."""


def matrix_csv(reader: ReportReader, deployments: Deployments, count: str) -> Iterator[str]:
    """Yield the lines of the matrix. `count` is what the names' cells hold: "visits" or "most-at-once"."""
    headings = sorted(reader.ranks, key=lambda heading: (rank_order(reader.ranks[heading]), heading))
    efforts = read_efforts(reader)
    dates = season_dates(efforts)
    unnameable = reader.unnameable_taxa()
    columns = list(COLUMNS)
    if deployments:
        columns += ["latitude", "longitude"]
    yield BYTE_ORDER_MARK + csv_line(columns + headings)

    for trap, by_night in by_trap_and_night(efforts, reader.traps).items():
        for night in sorted(by_night.keys() | dates, key=lambda night: night or date.max):
            effort = by_night.get(night) or Effort(trap, night)
            tally = reader.tallies.get((trap, night)) or Tally()
            cells = _night_cells(effort, tally)
            if deployments:
                deployment = deployments.at(trap, night)
                cells["latitude"] = degrees(deployment.latitude)
                cells["longitude"] = degrees(deployment.longitude)
            counts = _name_cells(headings, effort, tally, unnameable.get((trap, night), ()), count)
            yield csv_line([cells[column] for column in columns] + counts)


def _night_cells(effort: Effort, tally: Tally) -> dict[str, object]:
    has_data = effort.sound_frames > 0 or tally.total.visits > 0
    return {
        "trap": effort.trap,
        "night": effort.night,
        "hours_watched": round(effort.watched_hours, 4) if effort.night else None,
        "frames": effort.sound_frames,
        "visits": tally.total.visits if has_data else None,
        "most_at_once": tally.total.most_at_once if has_data else None,
        "left_out": tally.left_out,
    }


def _name_cells(
    headings: list[str], effort: Effort, tally: Tally, unnameable: Collection[str], count: str
) -> list[object]:
    """Return a night's cell for each name. `unnameable` are the names that its model could not have given.

    What was seen in faulty frames alone is counted, but what was not seen there is no zero.
    """
    was_watching = effort.sound_frames > 0
    cells: list[object] = []
    for heading in headings:
        if heading in tally.by_heading:
            seen = tally.by_heading[heading]
            cells.append(seen.visits if count == "visits" else seen.most_at_once)
        elif was_watching and heading not in unnameable:
            cells.append(0)
        else:
            cells.append(None)
    return cells
