"""Gathering what the page says, and filling in its template."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import PurePath

import jinja2

from pstn.runtime.reports.page import charts, wording
from pstn.runtime.reports.page.effort import SOUND, Effort, efforts
from pstn.runtime.reports.page.thumbnails import side_for, thumbnail
from pstn.runtime.reports.reading import Survey, Visit, species_name

_PORTRAIT_SIDE = 112
_MOST_INCIDENTS = 300
_CANDIDATES = 3


@dataclass(frozen=True)
class SpeciesRow:
    label: str | None
    name: str
    visits: int
    nights: int
    median_confidence: float
    portrait: str


@dataclass(frozen=True)
class NightRow:
    first: date
    last: date
    """Nights on end without a frame share one row."""
    effort: Effort | None = None
    visits: int = 0
    species: int = 0


def page_html(survey: Survey) -> Iterator[str]:
    visits = sorted(survey.visits.values(), key=lambda v: (v.first is None, v.first and v.first.timestamp(), v.id))
    all_efforts = efforts(survey.frames_by_time())
    nights = {effort.night: effort for effort in all_efforts if effort.night}
    timed = list(nights.values())
    clock = charts.Clock.covering(timed) if timed else None
    species = _species_rows(survey, visits)
    species_index = {row.label: index for index, row in enumerate(species)}
    incidents = [stretch for effort in all_efforts for stretch in effort.stretches if stretch.state != SOUND]
    longest = sorted(range(len(incidents)), key=lambda index: -incidents[index].seconds)[:_MOST_INCIDENTS]
    night_rows = list(_night_rows(nights, visits))
    return _template().generate(
        setup=survey.setup,
        trap=survey.deployment,
        visits=len(visits),
        species=species,
        species_index=species_index,
        nights=list(nights),
        period=_period(list(nights)),
        night_rows=night_rows,
        missed_nights=sum((row.last - row.first).days + 1 for row in night_rows if not row.effort),
        frames=sum(effort.frames for effort in all_efforts),
        sound_frames=sum(effort.sound_frames for effort in all_efforts),
        untimed_frames=sum(effort.frames for effort in all_efforts if not effort.night),
        watched_seconds=sum(effort.watched_seconds for effort in timed),
        lost_seconds=sum(stretch.seconds for stretch in incidents),
        flagged=sum((effort.flagged for effort in all_efforts), Counter[str]()),
        time_sources=sum((effort.time_sources for effort in timed), Counter[str]()),
        incidents=[incidents[index] for index in sorted(longest)],
        all_incidents=len(incidents),
        clock=clock,
        night_chart=clock and charts.through_the_night(clock, timed, visits),
        season_chart=charts.through_the_season(nights, visits) if len(nights) > 1 else None,
        cards=_cards(survey, visits, species_index),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pstn.runtime.reports", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html", globals={"say": wording, "charts": charts})


def _period(nights: list[date]) -> str:
    if len(nights) == 1:
        return f"Night of {wording.days(nights[0], nights[0] + timedelta(days=1))}"
    return f"{len(nights)} nights, {wording.days(nights[0], nights[-1])}" if nights else ""


def _species_rows(survey: Survey, visits: Iterable[Visit]) -> list[SpeciesRow]:
    """The commonest first, and the unknown last."""
    by_label = defaultdict(list)
    for visit in visits:
        by_label[visit.label].append(visit)
    rows = []
    for label, own in by_label.items():
        surest = max(own, key=lambda visit: visit.confidence)
        rows.append(
            SpeciesRow(
                label,
                species_name(label) if label else "Unknown",
                len(own),
                len({visit.night for visit in own if visit.night}),
                statistics.median(visit.confidence for visit in own),
                thumbnail(survey.crop(surest), surest.crop_angle, _PORTRAIT_SIDE),
            )
        )
    return sorted(rows, key=lambda row: (row.label is None, -row.visits, -row.median_confidence, row.name))


def _night_rows(nights: dict[date, Effort], visits: Iterable[Visit]) -> Iterator[NightRow]:
    labels = defaultdict(list)
    for visit in visits:
        labels[visit.night].append(visit.label)
    expected = None
    for night, effort in nights.items():
        if expected and expected < night:
            yield NightRow(expected, night - timedelta(days=1))
        yield NightRow(night, night, effort, len(labels[night]), len(set(labels[night]) - {None}))
        expected = night + timedelta(days=1)


def _cards(survey: Survey, visits: list[Visit], species_index: dict[str | None, int]) -> Iterator[dict[str, object]]:
    """What gallery.js shows of each visit."""
    side = side_for(len(visits))
    for visit in visits:
        file = "Live camera" if visit.crop_kind == "camera" else PurePath(visit.crop_source).name
        yield {
            "id": visit.id,
            "species": species_index[visit.label],
            "named": visit.label is not None,
            "percent": wording.percent(visit.confidence) if visit.label else 0,
            "top": [(species_name(c.label), wording.percent(c.probability)) for c in visit.top[:_CANDIDATES]],
            "night": visit.night.isoformat() if visit.night else "",
            "day": wording.day(visit.first) if visit.first else "",
            "time": f"{visit.first:%H:%M:%S}" if visit.first else "",
            "stay": wording.duration(visit.seconds) if visit.seconds else "",
            "frames": visit.frames,
            "file": f"{file}, frame {visit.crop_position}" if visit.crop_kind == "video" else file,
            "crop": thumbnail(survey.crop(visit), visit.crop_angle, side),
        }
