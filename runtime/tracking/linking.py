"""Linking the detections of one frame to the visits that are open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.detection.base import Box
from pstn.runtime.tracking.appearance import Look

PATIENCE_SECONDS = 60.0
"""A visit ends once it has been absent this long, and from more than one frame, however sparse the frames are."""
LONGEST_GAP_SECONDS = 2 * 3600.0
"""After this long without a frame, nothing on the sheet is taken for what was there before."""

# How far an insect is followed, in its own sizes: a start, then a walking pace, up to a limit.
_REACH, _PACE, _LONGEST_REACH = 1.5, 1.0, 6.0
# Differences in look count as 1 at these: a logarithm of the ratio of sizes, and a distance between colours.
_SIZE_STEP, _COLOUR_STEP = 0.3, 0.2
# An insect that has stayed in place may look less alike than one that has moved.
_LEAST_OVERLAP, _UNLIKE_IN_PLACE, _UNLIKE_AFTER_MOVING = 0.3, 2.0, 1.0


@dataclass(frozen=True)
class Track:
    box: Box
    size: float
    colour: tuple[float, float, float]
    seen_at: float
    misses: int = 0


@dataclass(frozen=True)
class Linked:
    visits: list[int]
    """For each detection."""
    shared: set[int]
    """The visits whose box holds a neighbour too."""
    tracks: dict[int, Track]
    """Those still open, by visit."""


def link(
    tracks: Mapping[int, Track],
    boxes: Sequence[Box],
    looks: Sequence[Look],
    now: float,
    aspect: float,
    next_visit: int,
    *,
    trust_absence: bool = True,
) -> Linked:
    """`aspect` is the frame's height over its width. A poor frame is no evidence that an insect has left."""
    live = {visit: track for visit, track in tracks.items() if not _has_ended(track, now)}
    ids = list(live)
    pairs = _Pairs(list(live.values()), boxes, looks, now, aspect)
    matched = _cheapest_first(pairs.costs())
    # A box that has grown over a track which nothing else continues holds both insects.
    hidden = {
        row: int(pairs.cover[row].argmax())
        for row in range(len(ids))
        if row not in matched.values() and pairs.is_hidden[row].any()
    }
    for row, column in hidden.items():
        if column not in matched and list(hidden.values()).count(column) > 1:
            matched[column] = row
    crowded = set(hidden.values())

    after = {visit: replace(track, misses=track.misses + trust_absence) for visit, track in live.items()}
    after |= {ids[row]: replace(live[ids[row]], seen_at=now, misses=0) for row in hidden}
    visits, shared = [], set()
    for column, (box, look) in enumerate(zip(boxes, looks, strict=True)):
        visit = ids[matched[column]] if column in matched else next_visit
        next_visit += column not in matched
        visits.append(visit)
        if column in matched and column in crowded and look.size > 1.1 * live[visit].size:
            shared.add(visit)
            after[visit] = replace(live[visit], seen_at=now, misses=0)
        else:
            after[visit] = Track(box, look.size, look.colour, now)
    return Linked(visits, shared, after)


def _has_ended(track: Track, now: float) -> bool:
    absent = now - track.seen_at
    # Time that runs backward is another camera, or another night.
    return not -PATIENCE_SECONDS <= absent <= (PATIENCE_SECONDS if track.misses > 1 else LONGEST_GAP_SECONDS)


class _Pairs:
    """Tracks × detections, with lengths in frame widths."""

    def __init__(
        self, tracks: Sequence[Track], boxes: Sequence[Box], looks: Sequence[Look], now: float, aspect: float
    ) -> None:
        to_widths = np.array([1, aspect, 1, aspect])
        old = (np.reshape([track.box for track in tracks], (-1, 1, 4)) * to_widths).astype(np.float64)
        new = (np.reshape(boxes, (1, -1, 4)) * to_widths).astype(np.float64)
        ends = np.minimum(old[..., :2] + old[..., 2:], new[..., :2] + new[..., 2:])
        common = (ends - np.maximum(old[..., :2], new[..., :2])).clip(0).prod(-1)
        old_area, new_area = old[..., 2:].prod(-1), new[..., 2:].prod(-1)
        self.overlap = common / (old_area + new_area - common)
        self.cover = common / old_area

        old_size = np.reshape([track.size for track in tracks], (-1, 1))
        growth = np.log(np.reshape([look.size for look in looks], (1, -1)) / old_size)
        tint = np.reshape([t.colour for t in tracks], (-1, 1, 3)) - np.reshape([k.colour for k in looks], (1, -1, 3))
        self.unlike = np.hypot(growth / _SIZE_STEP, np.linalg.norm(tint, axis=-1) / _COLOUR_STEP)
        self.is_hidden = (self.cover > 0.25) & (growth > 0.1) & (new_area > 1.2 * old_area)

        absent = np.abs(now - np.reshape([track.seen_at for track in tracks], (-1, 1)))
        offset = old[..., :2] + old[..., 2:] / 2 - new[..., :2] - new[..., 2:] / 2
        self.distance = np.linalg.norm(offset, axis=-1) / old_size
        # A walker stays in sight. One that frames have shown to be gone has flown, and what lands nearby is new.
        in_sight = np.reshape([track.misses <= 1 for track in tracks], (-1, 1))
        self.reach = np.minimum(_REACH + _PACE * absent, _LONGEST_REACH) * in_sight

    def costs(self) -> NDArray[np.float64]:
        """Infinite where a pair cannot be one insect. Staying in place always costs less than moving."""
        stayed = (self.overlap >= _LEAST_OVERLAP) & (self.unlike < _UNLIKE_IN_PLACE)
        moved = (self.distance < self.reach) & (self.unlike < _UNLIKE_AFTER_MOVING)
        moving = np.where(moved, 10 + self.distance / _LONGEST_REACH + self.unlike, np.inf)
        return np.asarray(np.where(stayed, 1 - self.overlap + self.unlike / 2, moving), np.float64)


def _cheapest_first(costs: NDArray[np.float64]) -> dict[int, int]:
    """Row by column, each used once."""
    rows, columns = np.nonzero(np.isfinite(costs))
    order = np.argsort(costs[rows, columns], kind="stable")
    matched: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in taken and column not in matched:
            matched[column] = row
            taken.add(row)
    return matched
