"""Derives one trap's night from its facts. Nothing here reads or writes a database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pstn.runtime.store.decisions import Paired
from pstn.runtime.store.deriving.facts import DetectionId, NightFacts, StandingMark, Tracks
from pstn.runtime.store.deriving.grouping import Pair, group_into_visits
from pstn.runtime.store.deriving.joining import follow_tracks, joined_pairs
from pstn.runtime.store.deriving.linking import find_twins, link_frames, match_twins
from pstn.runtime.store.deriving.naming import ModelName, ReadingPool


@dataclass
class DerivedVisit:
    """A visit before it has a number."""

    detections: list[DetectionId]
    """In the night's order."""
    by_model: ModelName
    twins: list[DetectionId] = field(default_factory=list)
    """The same detections, in frames that were read twice."""
    marks: list[StandingMark] = field(default_factory=list)


@dataclass(frozen=True)
class DerivedNight:
    """All that follows from a night's facts."""

    twins: Mapping[int, int]
    """For each frame that was read twice and does not count, the frame that counts in its place."""
    tracks: Tracks
    visits: list[DerivedVisit]


@dataclass(frozen=True)
class Precomputed:
    """What has been derived from the same facts before, and so need not be again."""

    tracks: Tracks | None = None
    names: Mapping[frozenset[DetectionId], ModelName] = field(default_factory=dict)
    """By a visit's detections."""

    def name_of(self, visit: DerivedVisit) -> ModelName | None:
        if not self.names:
            return None
        return self.names.get(frozenset(visit.detections + visit.twins))


class _NightOrder:
    """The keys that sort a night's frames and detections."""

    def __init__(self, facts: NightFacts) -> None:
        self.of_frame = {frame["id"]: index for index, frame in enumerate(facts.frames)}

    def of_detection(self, detection: DetectionId) -> tuple[int, int]:
        frame, number = detection
        return self.of_frame[frame], number


def derive_night(facts: NightFacts, precomputed: Precomputed) -> DerivedNight:
    """Link the frames into tracks, group those into visits, and name each."""
    order = _NightOrder(facts)
    twins = find_twins(facts.frames, facts.detections, facts.no_models)
    stands_for = match_twins(twins, facts.detections)
    counted_frames = [frame for frame in facts.frames if frame["id"] not in twins]
    tracks = precomputed.tracks or link_frames(counted_frames, facts.detections)

    # What a person has pointed at is in a visit, even if the tracker takes it for a fragment.
    decided = _decided_pairs(facts, stands_for)
    untracked = _marked_detections(facts, decided, stands_for) - tracks.track_of.keys()
    untracked = {detection for detection in untracked if _is_in_counted_frame(detection, facts, twins)}
    track_of: Mapping[DetectionId, int | None] = tracks.track_of
    if untracked:
        all_detections = sorted(untracked.union(track_of), key=order.of_detection)
        track_of = {detection: track_of.get(detection) for detection in all_detections}

    pairs = []
    for pair in decided:
        if pair.earlier in track_of and pair.later in track_of:
            earlier, later = sorted((pair.earlier, pair.later), key=order.of_detection)
            pairs.append(Pair(earlier, later, pair.is_same))
    # The joins of look-alikes come last, so that a person's split holds against them.
    joiner = follow_tracks(counted_frames, tracks.track_of, facts.glimpses)
    pairs += joined_pairs(joiner, tracks.track_of)

    groups = group_into_visits(track_of, pairs)
    visits = _named_visits(facts, groups, stands_for, order, precomputed)
    return DerivedNight(twins=twins, tracks=tracks, visits=visits)


def _decided_pairs(facts: NightFacts, stands_for: Mapping[DetectionId, DetectionId]) -> list[Pair]:
    """List what joins and splits say, the latest decision's first. A pair that spans two nights says nothing."""
    frame_ids = {frame["key"]: frame["id"] for frame in facts.frames}
    latest_first = sorted(facts.marks, key=lambda mark: (mark.sequence, mark.decision, -mark.index), reverse=True)
    pairs = []
    for mark in latest_first:
        if isinstance(mark.claim, Paired) and mark.claim.frame in frame_ids:
            other = (frame_ids[mark.claim.frame], mark.claim.number)
            earlier = stands_for.get(other, other)
            later = stands_for.get(mark.detection, mark.detection)
            pairs.append(Pair(earlier, later, mark.claim.is_same))
    return pairs


def _marked_detections(
    facts: NightFacts, decided: Iterable[Pair], stands_for: Mapping[DetectionId, DetectionId]
) -> set[DetectionId]:
    """Return every detection that a decision points at."""
    marked = {stands_for.get(mark.detection, mark.detection) for mark in facts.marks}
    for pair in decided:
        marked.update((pair.earlier, pair.later))
    return marked


def _is_in_counted_frame(detection: DetectionId, facts: NightFacts, twins: Mapping[int, int]) -> bool:
    frame, number = detection
    return frame not in twins and any(row["number"] == number for row in facts.detections[frame])


def _named_visits(
    facts: NightFacts,
    groups: Iterable[list[DetectionId]],
    stands_for: Mapping[DetectionId, DetectionId],
    order: _NightOrder,
    precomputed: Precomputed,
) -> list[DerivedVisit]:
    """Make a visit of each group of detections, with its twins, its marks and the model's name."""
    model_of_frame = {frame["id"]: frame["model"] for frame in facts.frames}
    visits = []
    index_of: dict[DetectionId, int] = {}
    for index, detections in enumerate(groups):
        first_frame, _ = detections[0]
        visits.append(DerivedVisit(detections, by_model=ModelName(model_of_frame[first_frame])))
        index_of |= dict.fromkeys(detections, index)
    for twin, counted in stands_for.items():
        if counted in index_of:
            index_of[twin] = index_of[counted]
            visits[index_of[counted]].twins.append(twin)
    for mark in facts.marks:
        if mark.detection in index_of:
            visits[index_of[mark.detection]].marks.append(mark)

    readings = defaultdict(list)
    for reading in sorted(facts.readings, key=lambda reading: order.of_detection(reading.detection)):
        readings[index_of.get(reading.detection)].append(reading)
    crops = defaultdict(list)
    for crop in sorted(facts.crops, key=lambda crop: order.of_frame[crop.frame]):
        crops[index_of.get((crop.frame, crop.number))].append(crop)

    for index, visit in enumerate(visits):
        name = precomputed.name_of(visit)
        if name is None:
            pool = ReadingPool.of(readings[index], crops[index], visit.by_model.model)
            name = pool.name(pool.prediction(facts.namers, facts.date))
        visit.by_model = name
    return visits
