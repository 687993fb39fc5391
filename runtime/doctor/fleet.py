"""Which of a season's traps needs a visit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from pstn.runtime.doctor.finding import Finding
from pstn.runtime.io.terminal import printable
from pstn.runtime.reports.effort import efforts
from pstn.runtime.reports.fleet import HEADINGS, RECENT_NIGHTS, TrapState, trap_states
from pstn.runtime.store.report_reader import open_reader

_UNREAD = ("crops", "readings", "detection_facts", "links", "night_visits", "visit_numbers", "visit_changes")


def examine_fleet(path: Path) -> list[TrapState]:
    with open_reader(path, unread=_UNREAD) as reader:
        return trap_states(reader, efforts(reader, RECENT_NIGHTS), datetime.now(timezone.utc))


def findings_of(states: Sequence[TrapState]) -> Iterator[Finding]:
    for state in states:
        for trouble in state.troubles:
            yield Finding(printable(state.trap), "fault", printable(trouble.text))


def as_table(states: Sequence[TrapState]) -> str:
    rows = [list(HEADINGS), *(list(map(printable, state.cells())) for state in states)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
