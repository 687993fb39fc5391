"""Finds which of a season's traps need a visit, for `pstn-doctor --db`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from pstn.runtime.doctor.finding import Finding
from pstn.runtime.io.terminal import without_control_characters
from pstn.runtime.reports.fleet import HEADINGS, RECENT_NIGHTS, TrapState, trap_states
from pstn.runtime.reports.measuring_effort import read_efforts
from pstn.runtime.store.report_reader import open_reader

_UNREAD_TABLES = ("crops", "readings", "detection_facts", "links", "night_visits", "visit_numbers", "visit_changes")


def examine_fleet(path: Path) -> list[TrapState]:
    """Judge each trap of a season's database as of now, the worst first."""
    with open_reader(path, unread=_UNREAD_TABLES) as reader:
        efforts = read_efforts(reader, last_nights=RECENT_NIGHTS)
        return trap_states(reader, efforts, now=datetime.now(timezone.utc))


def fleet_faults(states: Sequence[TrapState]) -> list[Finding]:
    """List each trouble as a fault, whose subject is its trap."""
    faults = []
    for state in states:
        for trouble in state.troubles:
            faults.append(
                Finding(without_control_characters(state.trap), "fault", without_control_characters(trouble.text))
            )
    return faults


def fleet_table(states: Sequence[TrapState]) -> str:
    """Lay out the traps in aligned columns, for a terminal."""
    rows = [list(HEADINGS)]
    for state in states:
        rows.append([without_control_characters(cell) for cell in state.cells()])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)
