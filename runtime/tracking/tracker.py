"""Following one trap through one night: which visit each detection belongs to, and which visits want a new look."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box, Detection
from pstn.runtime.detection.crops import crop_box
from pstn.runtime.sources import health
from pstn.runtime.sources.frame import Frame
from pstn.runtime.tracking.appearance import (
    Appearance,
    appearances_in,
    has_changed,
    is_still_there,
    is_unchanged_within,
    picture_of,
)
from pstn.runtime.tracking.background import background_of, doubted_among
from pstn.runtime.tracking.boxes import is_cut, overlaps
from pstn.runtime.tracking.linking import Linked, Sheet, has_ended, is_found_as_it_was
from pstn.runtime.tracking.state import FrameFacts, TrackerState, advance, after_outage

_RELATED_BOX, _WITHIN_CROP = 0.3, 0.4
_LEAST_NEIGHBOUR = 0.08
"""Of the area of the box that it shared."""
_CROWDED = 0.15
# What a view is worth, beside a whole one of the insect alone in a sound frame.
_WHEN_CUT, _WHEN_SHARED, _WHEN_CROWDED, _WHEN_FAULTY = 0.2, 0.2, 0.5, 0.01
_BETTER_WORTH, _SHARPER, _JOINED_GROWTH = 1.5, 1.25, 1.15


@dataclass(frozen=True)
class Look:
    """A view of a visit that the next stage is to see."""

    box: Box
    picture: bytes
    size: float
    worth: float
    """1 for a whole insect, alone, in a sound frame."""
    sharpness: float
    is_joined: bool = False
    """A neighbour has come into its box, and may be told apart later."""


@dataclass(frozen=True)
class Tracked:
    facts: FrameFacts
    health: tuple[str, ...]
    detections: list[Detection]
    visits: list[int | None]
    """For each detection. None where it continues no visit, and may start none."""
    looks: dict[int, Look]
    """By visit, for those that are new, changed, or better seen than before."""
    found: list[Detection]
    """All that the detector gave, of which `detections` is a part."""


@dataclass
class Tracker:
    """Restored from its fields, it goes on as if it had never stopped."""

    state: TrackerState = field(default_factory=TrackerState)
    last_looks: dict[int, Look] = field(default_factory=dict)
    background: bytes = b""
    """Of the night's first sound frame."""
    last: Tracked | None = None
    """The last frame, which a still one repeats."""

    def lose_camera(self) -> None:
        self.state = after_outage(self.state)

    def track(
        self, frame: Frame, pixels: Pixels, detections: Sequence[Detection], next_visit: int, *, is_still: bool = False
    ) -> Tracked:
        """Take in one frame, H×W×3. New visits are numbered from `next_visit`.

        In a frame that `is_still`, the insects are taken to look as they did in the last.
        """
        facts = FrameFacts(
            frame.time.timestamp() if frame.time else None,
            frame.original.size if frame.original else (pixels.shape[1], pixels.shape[0]),
            None if frame.kind == "video" else health.fingerprint(pixels),
            frame.frame_rate,
            frame.faults,
        )
        last = self.last if is_still else None
        if last and last.found == list(detections) and not (facts.faults or last.facts.faults):
            seen = last.facts
            facts = replace(facts, boxes=seen.boxes, appearances=seen.appearances, unchanged=seen.unchanged)
            state, linked, flags = advance(self.state, facts, next_visit)
            if linked.visits == last.visits and self.last_looks.keys() >= {*filter(None, last.visits)}:
                self.state, self.last = replace(state, doubted=self.state.doubted), replace(last, facts=facts)
                self.last_looks = {v: look for v, look in self.last_looks.items() if v in linked.tracks}
                return Tracked(facts, flags, last.detections, linked.visits, {}, last.found)
        facts = replace(facts, faults=(*health.picture_faults(pixels), *frame.faults))
        self.last = self._track(facts, pixels, detections, next_visit)
        return self.last

    def _track(self, facts: FrameFacts, pixels: Pixels, detections: Sequence[Detection], next_visit: int) -> Tracked:
        now = self.state.time_of(facts)
        tracks = {
            v: track for v, track in self.state.tracks.items() if v in self.last_looks and not has_ended(track, now)
        }
        overlap, _ = overlaps([track.box for track in tracks.values()], [found.box for found in detections])
        most_overlap = overlap.max(0, initial=0)
        apart = [found.box for found, most in zip(detections, most_overlap, strict=True) if not most]
        doubted = doubted_among(
            apart, pixels, self.background, self.state.doubted, frames=len(self.state.intervals) + 2
        )
        kept = [
            found
            for found, most in zip(detections, most_overlap, strict=True)
            if found.box not in dict(doubted)
            and not (
                most < _RELATED_BOX and any(_is_part_of(self.last_looks[visit], found.box, pixels) for visit in tracks)
            )
        ]
        boxes = [found.box for found in kept]
        appearances = appearances_in(pixels, boxes)
        # At the edge of a threshold the detector gives another box, or none, for a picture that has not changed.
        is_found = is_found_as_it_was(
            list(tracks.values()), Sheet(now, facts.size[1] / facts.size[0], boxes, appearances)
        )
        unchanged = [
            visit
            for visit, found in zip(tracks, is_found, strict=True)
            if not found and _is_unchanged(self.last_looks[visit], pixels)
        ]
        facts = replace(facts, boxes=boxes, appearances=appearances, unchanged=[tracks[v].box for v in unchanged])
        state, linked, flags = advance(self.state, facts, next_visit)
        self.state = replace(state, doubted=doubted)
        if not self.background and health.BLINDING.isdisjoint(flags):
            self.background = background_of(pixels, [found.box for found in detections])
        looks = self._new_looks(facts, linked, set(unchanged))
        self.last_looks = {v: look for v, look in (self.last_looks | looks).items() if v in linked.tracks}
        return Tracked(facts, flags, kept, linked.visits, looks, list(detections))

    def _new_looks(self, facts: FrameFacts, linked: Linked, unchanged: set[int]) -> dict[int, Look]:
        is_faulty = not health.BLINDING.isdisjoint(facts.faults)
        shared = {place for place, visit in enumerate(linked.visits) if visit in linked.shared}
        worths = view_worths(facts.boxes, facts.faults, shared)
        looks = {}
        for visit, box, seen, worth in zip(linked.visits, facts.boxes, facts.appearances, worths, strict=True):
            if visit is None:
                continue
            last = self.last_looks.get(visit)
            is_worse = last and ((is_faulty and last.worth > _WHEN_FAULTY) or visit in linked.shared)
            if last is None or (not is_worse and _is_worth_a_look(last, seen, worth, is_unchanged=visit in unchanged)):
                has_grown = (
                    last is not None
                    and seen.size > _JOINED_GROWTH * last.size
                    and seen.sharpness >= last.sharpness / _SHARPER
                )
                is_joined = has_grown or (
                    last is not None and last.is_joined and seen.size * _JOINED_GROWTH > last.size
                )
                looks[visit] = Look(box, seen.picture, seen.size, worth, seen.sharpness, is_joined)
        return looks


def view_worths(boxes: Sequence[Box], faults: Iterable[str], shared: Container[int] = ()) -> list[float]:
    """Say what the view in each of a frame's boxes is worth. `shared` has the places of those with two insects."""
    is_faulty = not health.BLINDING.isdisjoint(faults)
    _, intruding = overlaps(boxes, boxes)
    np.fill_diagonal(intruding, 0)
    worths = []
    for place, (box, by_others) in enumerate(zip(boxes, intruding, strict=True)):
        flaws = (is_cut(box), place in shared, by_others.sum() > _CROWDED, is_faulty)
        worths.append(float(np.prod([_WHEN_CUT, _WHEN_SHARED, _WHEN_CROWDED, _WHEN_FAULTY], where=flaws)))
    return worths


def _is_worth_a_look(last: Look, seen: Appearance, worth: float, *, is_unchanged: bool) -> bool:
    is_better = worth > _BETTER_WORTH * last.worth or seen.sharpness > _SHARPER * last.sharpness
    return is_better or (not is_unchanged and has_changed(last.picture, seen.picture))


def _is_unchanged(look: Look, pixels: Pixels) -> bool:
    return is_still_there(look.picture, picture_of(pixels, look.box))


def _is_part_of(look: Look, box: Box, pixels: Pixels) -> bool:
    """Whether the detector has cut this box off a known insect: it lies in that one's crop, where nothing changed."""
    crop = crop_box(look.box, pixels.shape[0] / pixels.shape[1])
    is_near = abs(box.x - crop.x) < box.width + crop.width and abs(box.y - crop.y) < box.height + crop.height
    may_be_neighbour = look.is_joined and box.width * box.height > _LEAST_NEIGHBOUR * look.box.width * look.box.height
    if may_be_neighbour or not is_near or overlaps([box], [crop])[1][0, 0] < _WITHIN_CROP:
        return False
    part = Box(
        (box.x - crop.x) / crop.width, (box.y - crop.y) / crop.height, box.width / crop.width, box.height / crop.height
    )
    return is_unchanged_within(look.picture, picture_of(pixels, look.box), part)
