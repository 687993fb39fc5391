"""Chooses what Camtrap DP and Darwin Core publish: nights with a true date, and only names that a list has."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date

from pstn.runtime.errors import PstnError
from pstn.runtime.reports.effort import Effort
from pstn.runtime.reports.measuring_effort import read_efforts
from pstn.runtime.reports.scientific import ScientificNames
from pstn.runtime.reports.wording import counted, plural
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit

logger = logging.getLogger(__name__)

_MOST_VISITS_LISTED = 8
_MOST_NEAR_MATCHES = 3
_NO_TIME_REMEDY = "Put the time in each file's name, as in 20240831-231500.jpg, and run pstn-infer with a new --db."
_CLOCK_REMEDY = "Put the true time in each file's name, and run pstn-infer with --time-from filename."


class Publication:
    """The nights, visits and names of a database that are published.

    Making one raises an error if no night has a date, or if a visit has a name that cannot be published.
    `format_name` is for those messages.
    """

    def __init__(self, reader: ReportReader, format_name: str) -> None:
        self.reader = reader
        self.names = ScientificNames(reader)
        self.notes = list(reader.warnings)
        """Sentences for the data set's description, on why it may be incomplete."""
        timed = _timed_efforts(read_efforts(reader), format_name)
        self.efforts = [effort for effort in timed if not effort.has_unset_clock]
        """One for each published night."""
        if not self.efforts:
            raise PstnError(f"{format_name} needs dates, and the camera's clock was never set. {_CLOCK_REMEDY}")
        self._nights = {(effort.trap, effort.night) for effort in self.efforts}
        self._refuse_unknown_names(format_name)
        if misdated := [effort for effort in timed if effort.has_unset_clock]:
            self._note_left_out(misdated)

    def includes(self, trap: str, night: date | None) -> bool:
        return (trap, night) in self._nights

    def visits(self) -> Iterator[StoredVisit]:
        return (visit for visit in self.reader.visits() if self.includes(visit.trap, visit.night))

    def _note_left_out(self, efforts: list[Effort]) -> None:
        visits = 0
        for effort in efforts:
            if tally := self.reader.tallies.get((effort.trap, effort.night)):
                visits += tally.total.visits
        frames = sum(effort.frames for effort in efforts)
        amount = f"{counted(visits, 'visit')} in {counted(frames, 'frame')}"
        note = f"Left out: {amount}, dated by a clock that was never set."
        self.notes.append(note)
        logger.warning("%s %s", note, _CLOCK_REMEDY)

    def _refuse_unknown_names(self, format_name: str) -> None:
        unknown = {heading for heading, taxon in self.reader.taxa.items() if self.names.of_taxon(taxon) is None}
        if not unknown:
            return
        counts = Counter[str]()
        first_visits = defaultdict(list)
        is_any_by_person = False
        is_any_by_model = False
        for visit in self.visits():
            if visit.heading not in unknown:
                continue
            counts[visit.heading] += 1
            if counts[visit.heading] <= _MOST_VISITS_LISTED:
                first_visits[visit.heading].append(visit.id)
            if visit.by_person:
                is_any_by_person = True
            else:
                is_any_by_model = True
        if not counts:
            return
        lines = [f"{format_name} takes only scientific names that a checklist or a model's taxonomy has. None has:"]
        for heading in sorted(counts):
            lines.append(self._describe_unknown(heading, counts[heading], first_visits[heading]))
        lines.append("If a name is right, pass --species FILE: the region's checklist, or a name on each line.")
        if is_any_by_person:
            lines.append("If a person's is wrong, name those visits again in pstn-review.")
        if is_any_by_model:
            lines.append("If FILE has a class under another name, add a line such as `Aus bus = Cus bus`.")
            lines.append("For labels that are no scientific names, give it the columns `class` and `scientific_name`.")
        raise PstnError("\n".join(lines))

    def _describe_unknown(self, heading: str, count: int, first_visits: list[int]) -> str:
        """Make the error's line for one unknown name: its visits, and the known names near it."""
        numbers = ", ".join(map(str, first_visits))
        if count > len(first_visits):
            numbers += f" and {count - len(first_visits):,} more"
        line = f"  {heading}: {plural(count, 'visit')} {numbers}."
        name = self.reader.taxa[heading].name
        near_names = []
        for spelling, taxon in self.reader.names.near_matches(name, _MOST_NEAR_MATCHES):
            text = spelling if spelling == taxon.name else f"{spelling} ({taxon.name})"
            if text != name and text not in near_names:
                near_names.append(text)
        if near_names:
            line += f" Near it: {'; '.join(near_names)}."
        return line


def _timed_efforts(efforts: list[Effort], format_name: str) -> list[Effort]:
    """Return the nights that have a readable frame with a time. Warn of frames without one."""
    timed = [effort for effort in efforts if effort.first]
    untimed_frames = sum(effort.frames for effort in efforts if not effort.night)
    if not timed and untimed_frames:
        raise PstnError(f"{format_name} needs times, and no frame has one. {_NO_TIME_REMEDY}")
    if not timed:
        raise PstnError(f"The database has no readable frame, and {format_name} needs one. Run pstn-infer --db first.")
    if untimed_frames:
        logger.warning("Left out %d frames that have no time, and their visits. %s", untimed_frames, _NO_TIME_REMEDY)
    return timed
