"""Derives one trap's night from its facts. Nothing here reads or writes a database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pstn.runtime.store.decisions import Paired
from pstn.runtime.store.deriving.facts import NightFacts, Place, StandingMark, Tracks
from pstn.runtime.store.deriving.grouping import Pair, group_into_visits
from pstn.runtime.store.deriving.joining import follow_tracks, joined_pairs
from pstn.runtime.store.deriving.linking import find_twins, link_frames, match_twins
from pstn.runtime.store.deriving.naming import ModelName, Pool


@dataclass
class DerivedVisit:
    places: list[Place]
    """Its detections, in the night's order."""
    by_model: ModelName
    twins: list[Place] = field(default_factory=list)
    """The same detections, in frames that were read twice."""
    marks: list[StandingMark] = field(default_factory=list)


@dataclass(frozen=True)
class DerivedNight:
    twins: Mapping[int, int]
    tracks: Tracks
    visits: list[DerivedVisit]


@dataclass(frozen=True)
class Known:
    """What has been derived from the same facts before, and so need not be again."""

    tracks: Tracks | None = None
    names: Mapping[frozenset[Place], ModelName] = field(default_factory=dict)
    """By a visit's detections."""


def derive_night(facts: NightFacts, known: Known) -> DerivedNight:
    """Link the frames into tracks, group those into visits, and name each."""
    tracks = known.tracks
    twins = find_twins(facts.frames, facts.detections)
    stands_for = match_twins(twins, facts.detections)
    counted = [frame for frame in facts.frames if frame["id"] not in twins]
    if tracks is None:
        tracks = link_frames(counted, facts.detections)
    turn_of = {frame["id"]: turn for turn, frame in enumerate(facts.frames)}

    def in_order(place: Place) -> tuple[int, int]:
        return turn_of[place[0]], place[1]

    pairs = _pairs(facts, stands_for)
    marked = {stands_for.get(mark.place, mark.place) for mark in facts.marks}
    marked |= {place for pair in pairs for place in (pair.earlier, pair.later)}
    # What a person has pointed at is in a visit, even if the tracker takes it for a fragment.
    untracked = {
        place
        for place in marked - tracks.track_of.keys()
        if place[0] not in twins and any(one["number"] == place[1] for one in facts.detections[place[0]])
    }
    track_of: Mapping[Place, int | None] = tracks.track_of
    if untracked:
        track_of = {place: track_of.get(place) for place in sorted([*track_of, *untracked], key=in_order)}
    pairs = [pair for pair in pairs if pair.earlier in track_of and pair.later in track_of]
    pairs = [Pair(min(pair[:2], key=in_order), max(pair[:2], key=in_order), pair.is_same) for pair in pairs]
    # They come last, so that a person's split holds against them.
    pairs += joined_pairs(follow_tracks(counted, tracks.track_of, facts.glimpses), tracks.track_of)
    groups = group_into_visits(track_of, pairs)
    return DerivedNight(twins, tracks, _named_visits(facts, groups, stands_for, turn_of, known))


def _pairs(facts: NightFacts, stands_for: Mapping[Place, Place]) -> list[Pair]:
    """List what joins and splits say, the latest decision's first. A pair that spans two nights says nothing."""
    ids = {frame["key"]: frame["id"] for frame in facts.frames}
    pairs = []
    for mark in sorted(facts.marks, key=lambda mark: (mark.sequence, mark.decision, -mark.index), reverse=True):
        if isinstance(mark.claim, Paired) and mark.claim.frame in ids:
            other = (ids[mark.claim.frame], mark.claim.number)
            pairs.append(Pair(stands_for.get(other, other), stands_for.get(mark.place, mark.place), mark.claim.is_same))
    return pairs


def _named_visits(
    facts: NightFacts,
    groups: Iterable[list[Place]],
    stands_for: Mapping[Place, Place],
    turn_of: Mapping[int, int],
    known: Known,
) -> list[DerivedVisit]:
    frames = {frame["id"]: frame for frame in facts.frames}
    visits = [DerivedVisit(places, ModelName(frames[places[0][0]]["model"])) for places in groups]
    index_of = {place: index for index, visit in enumerate(visits) for place in visit.places}
    for twin, place in stands_for.items():
        if place in index_of:
            index_of[twin] = index_of[place]
            visits[index_of[place]].twins.append(twin)
    for mark in facts.marks:
        if mark.place in index_of:
            visits[index_of[mark.place]].marks.append(mark)
    readings = defaultdict(list)
    for reading in sorted(facts.readings, key=lambda reading: turn_of[reading.place[0]]):
        readings[index_of.get(reading.place)].append(reading)
    crops = defaultdict(list)
    for crop in sorted(facts.crops, key=lambda crop: turn_of[crop.frame]):
        crops[index_of.get((crop.frame, crop.number))].append(crop)
    for index, visit in enumerate(visits):
        if known.names and (name := known.names.get(frozenset((*visit.places, *visit.twins)))):
            visit.by_model = name
            continue
        pool = Pool.of(readings[index], crops[index], visit.by_model.model)
        visit.by_model = pool.name(pool.prediction(facts.namers, facts.date))
    return visits
