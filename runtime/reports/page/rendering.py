"""Gathering what the page says, and filling in its template."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import PurePath

import jinja2

from pstn.runtime.bundle.taxonomy import species_name
from pstn.runtime.reports.coordinates import degrees
from pstn.runtime.reports.deployment import Deployments
from pstn.runtime.reports.effort import efforts, with_missed_nights
from pstn.runtime.reports.fleet import HEADINGS, trap_states
from pstn.runtime.reports.page import charts, wording
from pstn.runtime.reports.page.nights import incidents_in, lost_nights, night_rows, shown_rows
from pstn.runtime.reports.page.season import Season, trap_rows
from pstn.runtime.reports.page.species_lists import trap_lists
from pstn.runtime.reports.page.species_rows import species_rows
from pstn.runtime.reports.page.summary import Summary, Watched
from pstn.runtime.reports.page.thumbnails import side_for, thumbnail
from pstn.runtime.reports.templates import templates_in
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit

UNREAD_BY_PAGE = ("crops", "readings", "detection_facts", "visit_numbers", "visit_changes", "progress")
"""The tables that need no check as a whole. The crops that the page shows are checked one by one."""
_MOST_INCIDENTS = 300
_CANDIDATES = 3


def page_html(reader: ReportReader, deployments: Deployments) -> Iterator[str]:
    all_efforts = efforts(reader)
    timed = [effort for effort in all_efforts if effort.night]
    nights = sorted({effort.night for effort in timed if effort.night})
    clock = charts.Clock.covering(timed) if any(effort.stretches for effort in timed) else None
    summary = Summary.of(reader, clock)
    watched = Watched.of(reader, timed)
    taxon_index = {row.name: index for index, row in enumerate(summary.taxa)}
    incidents = list(incidents_in(all_efforts))
    longest = sorted(range(len(incidents)), key=lambda index: -incidents[index].seconds)[:_MOST_INCIDENTS]
    expected = with_missed_nights(timed)
    rows = night_rows(reader, expected)
    return _template().generate(
        models=[model for model in reader.models if model.classes],
        changes=list(reader.settings_changes()),
        warnings=reader.warnings,
        timezones=sorted({site.timezone for sites in reader.sites.values() for site in sites.values()}),
        traps=trap_rows(reader, all_efforts, watched.by_trap),
        fleet=trap_states(reader, timed) if len(reader.traps) > 1 and len(nights) > 1 else [],
        fleet_headings=HEADINGS,
        deployments=list(deployments),
        visits=sum(row.visits for row in summary.taxa),
        most_at_once=max((tally.total.most_at_once for tally in reader.tallies.values()), default=0),
        reviewers=summary.reviewers,
        dismissed=reader.dismissed,
        precision=reader.precision,
        outlook=reader.outlook,
        busiest=next(iter(summary.by_hour.most_common(1)), None),
        taxa=summary.taxa,
        not_a_moth=Name(is_moth=False).heading,
        lists=trap_lists(reader, species_rows(reader)),
        nights=nights if clock else [],
        period=_period(nights),
        night_rows=rows,
        shown_rows=shown_rows(rows),
        lost=lost_nights(expected),
        brief_nights=sum(row.is_brief for row in rows),
        missed_nights=sum(effort.is_missed for effort in expected),
        frames=sum(effort.frames for effort in all_efforts),
        sound_frames=sum(effort.sound_frames for effort in all_efforts),
        untimed_frames=sum(effort.frames for effort in all_efforts if not effort.night),
        watched_seconds=sum(effort.watched_seconds for effort in timed),
        lost_seconds=sum(effort.lost_seconds for effort in timed),
        flagged=sum((effort.flagged for effort in all_efforts), Counter[str]()),
        time_sources=sum((effort.time_sources for effort in timed), Counter[str]()),
        incidents=[incidents[index] for index in sorted(longest)],
        all_incidents=len(incidents),
        clock=clock,
        night_chart=clock and charts.through_the_night(clock, timed, summary.spans),
        season_chart=charts.through_the_season(expected, reader.tallies) if len(nights) > 1 else None,
        season=Season.of(reader, timed, watched.by_name),
        shown=len(summary.shown),
        cards=_cards(reader, summary.shown, taxon_index),
    )


def _template() -> jinja2.Template:
    environment = templates_in("page")
    environment.filters["percent"] = wording.percent
    environment.filters["degrees"] = degrees
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html", globals={"say": wording, "charts": charts})


def _period(nights: list[date]) -> str:
    if len(nights) == 1:
        return f"Night of {wording.days(nights[0], nights[0] + timedelta(days=1))}"
    return f"{len(nights)} nights, {wording.days(nights[0], nights[-1])}" if nights else ""


def _cards(reader: ReportReader, visits: list[StoredVisit], taxon_index: dict[str, int]) -> Iterator[dict[str, object]]:
    """What gallery.js shows of each visit."""
    side = side_for(len(visits))
    for visit in visits:
        file = "Live camera" if visit.crop_kind == "camera" else PurePath(visit.crop_source).name
        yield {
            "id": visit.id,
            "trap": visit.trap,
            "species": taxon_index[visit.heading],
            "named": visit.species_or_aggregate is not None,
            "confidence": round(visit.taxon_probability or 0, 6) if visit.species_or_aggregate else 0,
            **({"outOfSeason": True} if visit.out_of_season else {}),
            **({"by": visit.named_by} if visit.by_person else {}),
            "top": [
                (reader.renamed_classes.get(one.label) or species_name(one.label), wording.percent(one.probability))
                for one in visit.top[:_CANDIDATES]
            ],
            "night": visit.night.isoformat() if visit.night else "",
            "day": wording.day(visit.first) if visit.first else "",
            "time": f"{visit.first:%H:%M:%S}" if visit.first else "",
            "stay": wording.duration(visit.seconds) if visit.seconds else "",
            "frames": visit.frames,
            **({"mm": round(visit.length_mm)} if visit.length_mm else {}),
            "file": f"{file}, frame {visit.crop_position}" if visit.crop_kind == "video" else file,
            "crop": thumbnail(reader.crop(visit), visit.crop_angle, side),
        }
