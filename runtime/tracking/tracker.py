"""Follows one trap through one night: which track each detection continues, and which the model is to look at."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box, Detection
from pstn.runtime.detection.crops import crop_box
from pstn.runtime.sources import health
from pstn.runtime.sources.frame import Frame
from pstn.runtime.tracking.appearance import Appearance, appearances_in, is_still_there, is_unchanged_within, picture_of
from pstn.runtime.tracking.background import Doubted, background_of, doubted_among
from pstn.runtime.tracking.boxes import covered_share, overlaps
from pstn.runtime.tracking.linking import Linked, Sheet, Track, has_ended, is_found_as_it_was
from pstn.runtime.tracking.looks import Look, next_look, view_worths
from pstn.runtime.tracking.state import FrameFacts, TrackerState, advance, after_outage

_RELATED_OVERLAP = 0.3
"""A box that overlaps a track's this much is of that insect, and no mere part of it."""
_WITHIN_CROP = 0.4
"""A part of an insect lies in its crop with this share of its box."""
_LEAST_NEIGHBOUR = 0.08
"""A neighbour has at least this share of the area of the box that it shared."""


@dataclass(frozen=True)
class Tracked:
    """What the tracker made of one frame."""

    facts: FrameFacts
    health: tuple[str, ...]
    detections: list[Detection]
    visits: list[int | None]
    """Each detection's track. None where it continues none, and may start none."""
    looks: dict[int, Look]
    """Those that the model is to see, by track."""
    found: list[Detection]
    """All that the detector gave, of which `detections` is a part."""
    turns: dict[int, float] = field(default_factory=dict)
    """For each track that has moved unseen by the model, its turn in this frame, in degrees counter-clockwise."""


@dataclass
class Tracker:
    """Links each frame's detections to the open tracks. Restored from its fields, it goes on as if it had not stopped.

    It replaces its fields and never changes them in place, so a shallow copy is a snapshot.
    """

    state: TrackerState = field(default_factory=TrackerState)
    last_looks: dict[int, Look] = field(default_factory=dict)
    background: bytes = b""
    """A small picture of the night's first sound frame."""
    last: Tracked | None = None
    """The last frame, which a still one repeats."""

    def lose_camera(self) -> None:
        self.state = after_outage(self.state)

    def look_again(self, tracks: Container[int]) -> None:
        """Want a view of these tracks in the next frame, whether or not they move."""
        looks = self.last_looks.items()
        self.last_looks = {track: look.discounted() if track in tracks else look for track, look in looks}
        self.last = None

    def track(
        self,
        frame: Frame,
        pixels: Pixels,
        detections: Sequence[Detection],
        next_track: int,
        *,
        is_still: bool = False,
        is_settled: Callable[[int], bool] = lambda _: False,
    ) -> Tracked:
        """Take in one frame, H×W×3. New tracks are numbered from `next_track`.

        In a frame that `is_still`, the insects are taken to look as they did in the last.
        `is_settled` says whether a track's name is beyond doubt.
        """
        height, width = pixels.shape[:2]
        facts = FrameFacts(
            seconds=frame.time.timestamp() if frame.time else None,
            size=frame.original.size if frame.original else (width, height),
            fingerprint=None if frame.kind == "video" else health.fingerprint(pixels),
            frame_rate=frame.frame_rate,
            faults=frame.faults,
        )
        repeated = self._repeat_last(facts, detections, next_track) if is_still else None
        if repeated:
            return repeated
        facts = replace(facts, faults=(*health.picture_faults(pixels), *frame.faults))
        self.last = self._track(facts, pixels, detections, next_track, is_settled)
        return self.last

    def _repeat_last(self, facts: FrameFacts, detections: Sequence[Detection], next_track: int) -> Tracked | None:
        """Take a still frame without looking at its pixels. Return None if it would not link as the last one did."""
        last = self.last
        if last is None or last.found != list(detections) or facts.faults or last.facts.faults:
            return None
        seen = last.facts
        facts = replace(facts, boxes=seen.boxes, appearances=seen.appearances, unchanged=seen.unchanged)
        state, linked, flags = advance(self.state, facts, next_track)
        lacks_a_look = any(track and track not in self.last_looks for track in last.visits)
        if linked.visits != last.visits or lacks_a_look:
            return None
        self.state = replace(state, doubted=self.state.doubted)
        self.last = replace(last, facts=facts)
        self._keep_looks(self.last_looks, linked)
        return replace(self.last, health=flags, looks={}, turns={})

    def _track(
        self,
        facts: FrameFacts,
        pixels: Pixels,
        detections: Sequence[Detection],
        next_track: int,
        is_settled: Callable[[int], bool],
    ) -> Tracked:
        now = self.state.time_of(facts)
        tracks = {
            number: track
            for number, track in self.state.tracks.items()
            if number in self.last_looks and not has_ended(track, now)
        }
        insects, doubted = self._without_stains_and_parts(detections, tracks, pixels)
        boxes = [detection.box for detection in insects]
        appearances = appearances_in(pixels, boxes, self._known_appearances(insects, tracks))
        width, height = facts.size
        sheet = Sheet(seconds=now, aspect=height / width, boxes=boxes, appearances=appearances)
        unchanged = self._unchanged_without_their_box(tracks, sheet, pixels)
        facts = replace(facts, boxes=boxes, appearances=appearances, unchanged=[tracks[one].box for one in unchanged])

        state, linked, flags = advance(self.state, facts, next_track)
        self.state = replace(state, doubted=doubted)
        if not self.background and health.BLINDING.isdisjoint(flags):
            self.background = background_of(pixels, [detection.box for detection in detections])
        renewed = self._renewed_looks(facts, linked, unchanged, is_settled)
        wanted = {}
        turns = {}
        for track, look in renewed.items():
            if look.is_for_the_model:
                wanted[track] = look
            else:
                turns[track] = look.turn - self.last_looks[track].turn
        self._keep_looks(self.last_looks | renewed, linked)
        return Tracked(
            facts=facts,
            health=flags,
            detections=insects,
            visits=linked.visits,
            looks=wanted,
            found=list(detections),
            turns=turns,
        )

    def _without_stains_and_parts(
        self, detections: Sequence[Detection], tracks: Mapping[int, Track], pixels: Pixels
    ) -> tuple[list[Detection], Doubted]:
        """Return the detections that are insects, and the boxes that are doubted since nothing has arrived there."""
        overlap, _ = overlaps([track.box for track in tracks.values()], [detection.box for detection in detections])
        most_overlaps = overlap.max(0, initial=0).tolist()
        apart = [detection.box for detection, most in zip(detections, most_overlaps, strict=True) if not most]
        frames_so_far = len(self.state.intervals) + 2
        doubted = doubted_among(apart, pixels, self.background, self.state.doubted, frames_so_far)
        stains = {box for box, _ in doubted}
        looks = [self.last_looks[track] for track in tracks]
        insects = []
        for detection, most in zip(detections, most_overlaps, strict=True):
            if detection.box in stains:
                continue
            if most < _RELATED_OVERLAP and any(_is_part_of(look, detection.box, pixels) for look in looks):
                continue
            insects.append(detection)
        return insects, doubted

    def _known_appearances(self, detections: Sequence[Detection], tracks: Mapping[int, Track]) -> dict[Box, Appearance]:
        """Give the last appearance of the insects that the detector says have not changed, by box."""
        unchanged = {detection.box for detection in detections if detection.is_unchanged}
        known = {}
        for number, track in tracks.items():
            look = self.last_looks[number]
            if track.box in unchanged and not look.is_faulty:
                known[track.box] = Appearance(
                    size=track.size, colour=track.colour, picture=look.picture, sharpness=look.sharpness
                )
        return known

    def _unchanged_without_their_box(self, tracks: Mapping[int, Track], sheet: Sheet, pixels: Pixels) -> list[int]:
        """List the tracks whose picture is as it was, though the detector has given them another box or none.

        That happens at the edge of the detector's thresholds.
        """
        unchanged = []
        for track, is_found in zip(tracks, is_found_as_it_was(list(tracks.values()), sheet), strict=True):
            look = self.last_looks[track]
            if not is_found and is_still_there(look.picture, picture_of(pixels, look.box)):
                unchanged.append(track)
        return unchanged

    def _renewed_looks(
        self, facts: FrameFacts, linked: Linked, unchanged: Collection[int], is_settled: Callable[[int], bool]
    ) -> dict[int, Look]:
        """Take a look at each insect that has arrived, has moved or is better seen. Return them by track."""
        is_faulty = not health.BLINDING.isdisjoint(facts.faults)
        shared = {place for place, track in enumerate(linked.visits) if track in linked.shared}
        worths = view_worths(facts.boxes, facts.faults, shared)
        looks = {}
        for track, box, seen, worth in zip(linked.visits, facts.boxes, facts.appearances, worths, strict=True):
            if track is None:
                continue
            last = self.last_looks.get(track)
            if last:
                is_worse = track in linked.shared or (is_faulty and not last.is_faulty)
                if is_worse or not last.is_outdated_by(seen, worth, is_unchanged=track in unchanged):
                    continue
            looks[track] = next_look(last, box, seen, worth, partial(is_settled, track))
        return looks

    def _keep_looks(self, looks: Mapping[int, Look], linked: Linked) -> None:
        """Keep the looks of the tracks that are still open."""
        self.last_looks = {track: look for track, look in looks.items() if track in linked.tracks}


def _is_part_of(look: Look, box: Box, pixels: Pixels) -> bool:
    """Say whether the detector has cut a box off a known insect: it lies in that one's crop, where nothing changed."""
    height, width = pixels.shape[:2]
    crop = crop_box(look.box, height / width)
    if covered_share(box, crop) < _WITHIN_CROP:
        return False
    if look.is_joined and box.width * box.height > _LEAST_NEIGHBOUR * look.box.width * look.box.height:
        return False  # It may be the neighbour that shared the box.
    part = Box(
        x=(box.x - crop.x) / crop.width,
        y=(box.y - crop.y) / crop.height,
        width=box.width / crop.width,
        height=box.height / crop.height,
    )
    return is_unchanged_within(look.picture, picture_of(pixels, look.box), part)
