"""Gathers what the page says, and fills in its templates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from functools import cache

import jinja2

from pstn.runtime.reports import wording
from pstn.runtime.reports.coordinates import degrees
from pstn.runtime.reports.deployment import Deployments
from pstn.runtime.reports.effort import Effort, with_missed_nights
from pstn.runtime.reports.fleet import HEADINGS, trap_states
from pstn.runtime.reports.measuring_effort import read_efforts
from pstn.runtime.reports.page import charts
from pstn.runtime.reports.page.gallery import gallery_tiles
from pstn.runtime.reports.page.nights import find_incidents, longest_incidents, lost_nights, night_rows, shown_rows
from pstn.runtime.reports.page.season import SeasonFigures, date_ticks
from pstn.runtime.reports.page.species_lists import trap_lists
from pstn.runtime.reports.page.summary import Summary, WatchedArrivals
from pstn.runtime.reports.page.traps import trap_rows
from pstn.runtime.reports.species import species_rows
from pstn.runtime.reports.templates import templates_in
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.report_reader import ReportReader

UNREAD_BY_PAGE = ("crops", "readings", "detection_facts", "visit_numbers", "visit_changes", "progress")
"""The tables that need no check as a whole. The crops that the page shows are checked one by one."""

_Context = dict[str, object]
"""Variables for the templates."""


def page_html(reader: ReportReader, deployments: Deployments) -> Iterator[str]:
    """Yield the HTML report in pieces. The gallery's pictures are made one by one as it is written."""
    efforts = read_efforts(reader)
    timed = [effort for effort in efforts if effort.night]
    with_missed = with_missed_nights(timed)
    nights = sorted({effort.night for effort in timed if effort.night})
    is_season = len(nights) > 1
    axis = charts.TimeAxis.covering(timed) if any(effort.periods for effort in timed) else None
    summary = Summary.of(reader, axis)
    arrivals = WatchedArrivals.of(reader, timed)
    return _template().generate(
        **_about_context(reader, deployments),
        **_visits_context(reader, summary),
        **_effort_context(reader, efforts, with_missed),
        nights=nights if axis else [],
        period=_describe_period(nights),
        axis=axis,
        traps=trap_rows(reader, efforts, arrivals.by_trap),
        fleet=trap_states(reader, timed) if is_season and len(reader.traps) > 1 else [],
        fleet_headings=HEADINGS,
        night_chart=charts.night_chart(axis, timed, summary.spans) if axis else None,
        season_chart=charts.season_chart(with_missed, reader.tallies) if is_season else None,
        season=SeasonFigures.of(reader, timed, arrivals.by_heading),
    )


def _about_context(reader: ReportReader, deployments: Deployments) -> _Context:
    timezones: set[str] = set()
    for sites in reader.sites.values():
        timezones.update(site.timezone for site in sites.values())
    return {
        "models": [model for model in reader.models if model.classes],
        "changes": list(reader.settings_changes()),
        "warnings": reader.warnings,
        "timezones": sorted(timezones),
        "deployments": list(deployments),
    }


def _visits_context(reader: ReportReader, summary: Summary) -> _Context:
    return {
        "summary": summary,
        "taxa": summary.taxa,
        "visits": sum(row.visits for row in summary.taxa),
        "most_at_once": max((tally.total.most_at_once for tally in reader.tallies.values()), default=0),
        "dismissed": reader.dismissed,
        "precision": reader.precision,
        "outlook": reader.outlook,
        "not_a_moth": Name(is_moth=False).heading,
        "lists": trap_lists(reader, species_rows(reader)),
        "tiles": gallery_tiles(reader, summary.gallery, headings=[row.name for row in summary.taxa]),
    }


def _effort_context(reader: ReportReader, efforts: list[Effort], with_missed: list[Effort]) -> _Context:
    timed = [effort for effort in efforts if effort.night]
    rows = night_rows(reader, with_missed)
    incidents = find_incidents(efforts)
    return {
        "night_rows": rows,
        "shown_rows": shown_rows(rows),
        "lost": lost_nights(with_missed),
        "brief_nights": sum(row.is_brief for row in rows),
        "missed_nights": sum(effort.is_missed for effort in with_missed),
        "frames": sum(effort.frames for effort in efforts),
        "sound_frames": sum(effort.sound_frames for effort in efforts),
        "untimed_frames": sum(effort.frames for effort in efforts if not effort.night),
        "watched_seconds": sum(effort.watched_seconds for effort in timed),
        "lost_seconds": sum(effort.lost_seconds for effort in timed),
        "flagged": sum((effort.flagged for effort in efforts), Counter[str]()),
        "time_sources": sum((effort.time_sources for effort in timed), Counter[str]()),
        "incidents": longest_incidents(incidents),
        "incident_count": len(incidents),
    }


@cache
def _template() -> jinja2.Template:
    environment = templates_in("page")
    environment.filters["percent"] = wording.percent
    environment.filters["degrees"] = degrees
    environment.filters["thousands"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    helpers = {"wording": wording, "charts": charts, "date_ticks": date_ticks}
    return environment.get_template("page.html", globals=helpers)


def _describe_period(nights: list[date]) -> str:
    if not nights:
        return ""
    if len(nights) == 1:
        morning = nights[0] + timedelta(days=1)
        return f"Night of {wording.days(nights[0], morning)}"
    return f"{len(nights)} nights, {wording.days(nights[0], nights[-1])}"
