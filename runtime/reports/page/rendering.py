"""Gathering what the page says, and filling in its template."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from operator import attrgetter
from pathlib import PurePath

import jinja2

from pstn.runtime.bundle.taxonomy import RANKS, Rank, species_name
from pstn.runtime.reports.deployment import Deployments
from pstn.runtime.reports.effort import Effort, efforts
from pstn.runtime.reports.page import charts, wording
from pstn.runtime.reports.page.thumbnails import side_for, thumbnail
from pstn.runtime.sources import health
from pstn.runtime.store.actions import Name
from pstn.runtime.store.survey import StoredVisit, Survey

_PORTRAIT_SIDE = 112
_MOST_INCIDENTS = 300
_CANDIDATES = 3
_BRIEF_SECONDS = 3600


@dataclass(frozen=True)
class TaxonRow:
    rank: Rank | None
    name: str
    visits: int
    nights: int
    median_confidence: float
    """Of the model's names, where any are."""
    verified: int
    portrait: str


@dataclass(frozen=True)
class TrapRow:
    name: str
    nights: int
    watched_seconds: float
    visits: int
    species: int


@dataclass(frozen=True)
class NightRow:
    trap: str
    first: date
    last: date
    """Nights on end without a frame share one row."""
    effort: Effort | None = None
    visits: int = 0
    species: int = 0


def page_html(survey: Survey, deployments: Deployments) -> Iterator[str]:
    visits = sorted(survey.visits.values(), key=lambda v: (v.first is None, v.first and v.first.timestamp(), v.id))
    all_efforts = efforts(survey)
    timed = [effort for effort in all_efforts if effort.night]
    nights = sorted({effort.night for effort in timed if effort.night})
    clock = charts.Clock.covering(timed) if any(effort.stretches for effort in timed) else None
    taxa = _taxon_rows(survey, visits)
    taxon_index = {row.name: index for index, row in enumerate(taxa)}
    incidents = [(effort, stretch) for effort in all_efforts for stretch in effort.interruptions()]
    longest = sorted(range(len(incidents)), key=lambda index: -incidents[index][1].seconds)[:_MOST_INCIDENTS]
    night_rows = list(_night_rows(timed, visits))
    return _template().generate(
        models=survey.models,
        changes=list(survey.settings_changes()),
        warnings=survey.warnings,
        timezones=sorted({trap.timezone for trap in survey.traps.values()}),
        traps=_trap_rows(all_efforts, visits),
        deployments=list(deployments.values()),
        visits=len(visits),
        reviewers=Counter(visit.named_by for visit in visits if visit.by_person),
        dismissed=sum(not visit.is_insect for visit in survey.all_visits.values()),
        precision=survey.precision,
        busiest=next(iter(Counter(visit.first.hour for visit in visits if visit.first).most_common(1)), None),
        taxa=taxa,
        taxon_index=taxon_index,
        nights=nights if clock else [],
        period=_period(nights),
        night_rows=night_rows,
        brief_nights=sum(bool(e.frames) and e.watched_seconds + e.lost_seconds < _BRIEF_SECONDS for e in timed),
        missed_nights=sum((row.last - row.first).days + 1 for row in night_rows if not row.effort),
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
        night_chart=clock and charts.through_the_night(clock, timed, visits),
        season_chart=charts.through_the_season(timed, visits) if len(nights) > 1 else None,
        cards=_cards(survey, visits, taxon_index),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pstn.runtime.reports", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = wording.percent
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html", globals={"say": wording, "charts": charts})


def _period(nights: list[date]) -> str:
    if len(nights) == 1:
        return f"Night of {wording.days(nights[0], nights[0] + timedelta(days=1))}"
    return f"{len(nights)} nights, {wording.days(nights[0], nights[-1])}" if nights else ""


def _taxon_rows(survey: Survey, visits: Iterable[StoredVisit]) -> list[TaxonRow]:
    """Species, then genera, then families, each with the commonest first. The unknown come last."""
    by_taxon = defaultdict(list)
    for visit in visits:
        by_taxon[_heading(visit)].append(visit)
    rows = []
    for name, own in by_taxon.items():
        surest = max(own, key=lambda visit: visit.confidence)
        rows.append(
            TaxonRow(
                surest.rank,
                name,
                len(own),
                len({visit.night for visit in own if visit.night}),
                statistics.median([visit.confidence for visit in own if not visit.by_person] or [1.0]),
                sum(visit.by_person for visit in own),
                thumbnail(survey.crop(surest), surest.crop_angle, _PORTRAIT_SIDE),
            )
        )
    return sorted(rows, key=lambda row: ((*RANKS, None).index(row.rank), -row.visits, -row.median_confidence, row.name))


def _heading(visit: StoredVisit) -> str:
    return Name(visit.label, visit.taxon, visit.rank, visit.is_moth).heading


def _trap_rows(all_efforts: list[Effort], visits: Iterable[StoredVisit]) -> list[TrapRow]:
    labels = defaultdict(list)
    for visit in visits:
        labels[visit.trap].append(visit.species)
    rows = []
    for trap, group in groupby(all_efforts, attrgetter("trap")):
        own = [effort for effort in group if effort.first]
        watched = sum(effort.watched_seconds for effort in own)
        rows.append(TrapRow(trap, len(own), watched, len(labels[trap]), len(set(labels[trap]) - {None})))
    return rows


def _night_rows(timed: list[Effort], visits: Iterable[StoredVisit]) -> Iterator[NightRow]:
    labels = defaultdict(list)
    for visit in visits:
        labels[visit.trap, visit.night].append(visit.species)
    expected: dict[str, date] = {}
    for effort in timed:
        trap, night, own = effort.trap, effort.night, labels[effort.trap, effort.night]
        assert night is not None
        if expected.get(trap, night) < night:
            yield NightRow(trap, expected[trap], night - timedelta(days=1))
        yield NightRow(trap, night, night, effort, len(own), len(set(own) - {None}))
        if not (effort.first and health.is_unset_clock(effort.first)):
            expected[trap] = night + timedelta(days=1)


def _cards(survey: Survey, visits: list[StoredVisit], taxon_index: dict[str, int]) -> Iterator[dict[str, object]]:
    """What gallery.js shows of each visit."""
    side = side_for(len(visits))
    for visit in visits:
        file = "Live camera" if visit.crop_kind == "camera" else PurePath(visit.crop_source).name
        yield {
            "id": visit.id,
            "trap": visit.trap,
            "species": taxon_index[_heading(visit)],
            "named": visit.species is not None,
            "confidence": round(visit.confidence, 6) if visit.species else 0,
            **({"by": visit.named_by} if visit.by_person else {}),
            "top": [(species_name(c.label), wording.percent(c.probability)) for c in visit.top[:_CANDIDATES]],
            "night": visit.night.isoformat() if visit.night else "",
            "day": wording.day(visit.first) if visit.first else "",
            "time": f"{visit.first:%H:%M:%S}" if visit.first else "",
            "stay": wording.duration(visit.seconds) if visit.seconds else "",
            "frames": visit.frames,
            **({"mm": round(visit.length_mm)} if visit.length_mm else {}),
            "file": f"{file}, frame {visit.crop_position}" if visit.crop_kind == "video" else file,
            "crop": thumbnail(survey.crop(visit), visit.crop_angle, side),
        }
