"""Steps the tracker's state from one frame to the next. That needs no pixels, so it can be run again."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from pstn.runtime.detection.base import Box
from pstn.runtime.sources import health
from pstn.runtime.sources.timestamps import UNTIMED_INTERVAL
from pstn.runtime.tracking.appearance import Appearance
from pstn.runtime.tracking.background import Doubted
from pstn.runtime.tracking.linking import Linked, Sheet, Track, link

_SAME_SHAPE = 0.02


@dataclass(frozen=True)
class FrameFacts:
    """All that linking needs of a frame. The store keeps it."""

    seconds: float | None
    size: tuple[int, int]
    """Width and height."""
    fingerprint: int | None
    """None in a video, whose encoder repeats the pixels of a still scene though its camera was live."""
    frame_rate: float | None
    faults: tuple[str, ...]
    boxes: Sequence[Box] = ()
    appearances: Sequence[Appearance] = ()
    unchanged: Sequence[Box] = ()


@dataclass(frozen=True)
class TrackerState:
    """What one trap's last frame of a night leaves to the next."""

    seconds: float | None = None
    size: tuple[int, int] | None = None
    odd_size: tuple[int, int] | None = None
    """The last frame's size, if that was not `size`. A second such frame makes it the trap's size."""
    fingerprint: int | None = None
    intervals: tuple[float, ...] = ()
    camera_lost: bool = False
    tracks: dict[int, Track] = field(default_factory=dict)
    doubted: Doubted = ()

    def time_of(self, facts: FrameFacts) -> float:
        """Give a frame's time in seconds. One without a time is taken to follow the last at a fixed interval."""
        if facts.seconds is not None:
            return facts.seconds
        return (self.seconds or 0) + (1 / facts.frame_rate if facts.frame_rate else UNTIMED_INTERVAL)


def advance(state: TrackerState, facts: FrameFacts, next_track: int) -> tuple[TrackerState, Linked, tuple[str, ...]]:
    """Take one frame in. Return the new state, the frame's links, and its health flags."""
    now = state.time_of(facts)
    flags = list(facts.faults)
    tracks = state.tracks
    intervals = state.intervals
    if facts.fingerprint is not None and facts.fingerprint == state.fingerprint:
        flags.append(health.FROZEN)
    if facts.seconds is not None and state.seconds is not None:
        interval = now - state.seconds
        if interval < 0:  # Only a live clock does this, and the insects have not moved for it.
            tracks = {number: replace(track, seen_at=track.seen_at + interval) for number, track in tracks.items()}
        else:
            if state.camera_lost or health.is_gap(interval, intervals):
                flags.append(health.GAP)
            intervals = (*intervals, interval)[-health.RECENT_INTERVALS :]
    is_odd = state.size is not None and facts.size not in (state.size, state.odd_size)
    if is_odd:
        flags.append(health.RESIZED)
    # Boxes in a frame of another shape are not where they were, and would all pass for arrivals.
    is_reshaped = is_odd and not math.isclose(_aspect(facts.size), _aspect(state.size), rel_tol=_SAME_SHAPE)
    is_misleading = health.DARK in flags or (is_reshaped and tracks and facts.seconds is not None)
    sheet = Sheet(
        seconds=now,
        aspect=_aspect(facts.size),
        boxes=facts.boxes,
        appearances=facts.appearances,
        unchanged=facts.unchanged,
        is_blind=is_reshaped or not health.BLINDING.isdisjoint(flags),
        starts_visits=not is_misleading,
    )
    linked = link(tracks, sheet, next_track)
    after = TrackerState(
        seconds=now,
        size=state.size if is_odd else facts.size,
        odd_size=facts.size if is_odd else None,
        fingerprint=facts.fingerprint,
        intervals=intervals,
        tracks=linked.tracks,
    )
    return after, linked, tuple(dict.fromkeys(flags))


def after_outage(state: TrackerState) -> TrackerState:
    """Note that the camera was lost, so that its next frame follows a gap."""
    return dataclasses.replace(state, camera_lost=True)


def _aspect(size: tuple[int, int] | None) -> float:
    return size[1] / size[0] if size else 1.0
