"""Linking the detections of one frame to the visits that are open. It needs no pixels, so it can be run again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.detection.base import Box
from pstn.runtime.sources.health import LONGEST_GAP_SECONDS
from pstn.runtime.tracking.appearance import Appearance
from pstn.runtime.tracking.boxes import overlaps

PATIENCE_SECONDS = 60.0
"""A visit ends once it has been absent this long, and from more than one frame, however sparse the frames are."""
BLIND_SECONDS = 300.0
"""Its patience where those frames were too poor to show it."""

# How far an insect is followed, in its own sizes: a start, then a walking pace, up to a limit.
_REACH, _PACE, _LONGEST_REACH = 1.5, 1.0, 7.0
# Differences in appearance count as 1 at these: a logarithm of the ratio of sizes, a shade and a hue.
# At real traps the lamp changes an insect's shade from frame to frame, and its hue far less.
_SIZE_STEP, _SHADE_STEP, _HUE_STEP = 0.3, 0.15, 0.07
# The further an insect has moved, the more alike it must look: in place, within a short walk, and at the longest reach.
_UNLIKE_IN_PLACE, _UNLIKE_NEAR, _UNLIKE_FAR = 2.0, 1.0, 0.25
_SHORT_WALK = 2.0
_LEAST_OVERLAP, _SAME_BOX = 0.3, 0.85
_COST_OF_DISTANCE, _COST_OF_LEAVING = 0.1, 0.3
# A box holds a second insect if it is larger than the first by this share of the second's area.
_LEAST_SURPLUS = 0.2
_HIDING_REACH = 2.0
_GROWTH = 1.12
_PART_COVER = 0.7
_FRAGMENT_SIZE = 0.5


@dataclass(frozen=True)
class Track:
    box: Box
    size: float
    colour: tuple[float, float, float]
    seen_at: float
    misses: int = 0
    """The sound frames in a row that have not shown it."""
    blind_misses: int = 0
    """And the poor ones."""
    before: tuple[float, tuple[float, float, float]] | None = None
    """Its size and colour before its box grew. It may have spread its wings, or a neighbour may have landed on it."""


@dataclass(frozen=True)
class Sheet:
    """What one frame shows."""

    seconds: float
    aspect: float
    """Its height over its width."""
    boxes: Sequence[Box]
    appearances: Sequence[Appearance]
    unchanged: Sequence[Box] = ()
    """Where an open visit's picture is as it was, though the detector does not give its box."""
    is_blind: bool = False
    """It is no evidence that an insect has left."""
    starts_visits: bool = True


@dataclass(frozen=True)
class Linked:
    visits: list[int | None]
    """For each detection. None where it continues no visit, and may start none."""
    shared: set[int]
    """The visits whose box holds a neighbour too."""
    tracks: dict[int, Track]
    """Those still open, by visit."""


def link(tracks: Mapping[int, Track], sheet: Sheet, next_visit: int) -> Linked:
    now = sheet.seconds
    live = {visit: track for visit, track in tracks.items() if not has_ended(track, now)}
    ids = list(live)
    pairs = _Pairs(list(live.values()), sheet)
    matched = _cheapest_first(pairs.costs())
    hidden = _hide(pairs, matched)
    after = {}
    for row, (visit, track) in enumerate(live.items()):
        if pairs.is_unchanged[row]:
            after[visit] = _seen(track, now)
        elif row in hidden:
            after[visit] = replace(_seen(track, now), box=_moved_into(track.box, sheet.boxes[hidden[row]]))
        elif sheet.is_blind:
            after[visit] = replace(track, blind_misses=track.blind_misses + 1)
        else:
            after[visit] = replace(track, misses=track.misses + 1)
    visits: list[int | None] = []
    may_start = ~_fragments(pairs, sheet) & sheet.starts_visits
    for column, (box, seen) in enumerate(zip(sheet.boxes, sheet.appearances, strict=True)):
        if (row := matched.get(column, -1)) < 0:
            visits.append(next_visit if may_start[column] else None)
            if may_start[column]:
                after[next_visit] = Track(box, seen.size, seen.colour, now)
                next_visit += 1
            continue
        visits.append(visit := ids[row])
        if not sheet.starts_visits or pairs.is_unchanged[row]:
            after[visit] = _seen(live[visit], now)
        elif row not in hidden:
            after[visit] = Track(box, seen.size, seen.colour, now, before=_before_growing(live[visit], seen))
    return Linked(visits, {ids[row] for row in hidden}, after)


def _fragments(pairs: _Pairs, sheet: Sheet) -> NDArray[np.bool_]:
    """Which boxes may be a head or a wing tip: far smaller than a box that they touch, which has just come there."""
    has_come = (pairs.overlap.max(0, initial=0) < _SAME_BOX) & bool(len(pairs.area))
    is_smaller = pairs.new_area[:, None] < _FRAGMENT_SIZE**2 * pairs.new_area
    return np.asarray(((overlaps(sheet.boxes, sheet.boxes)[0] > 0) & is_smaller & has_come).any(1))


def _hide(pairs: _Pairs, matched: dict[int, int]) -> dict[int, int]:
    """Find the tracks that share a box, as column by row. `matched` gains the boxes that only such tracks explain."""
    members = {column: [row] for column, row in matched.items()}
    lost = np.ones((len(pairs.area), 1), bool)
    lost[list(matched.values())] = False
    # A box that has shrunk to a part of itself held two insects from the start.
    for column, row in _cheapest_first(np.where(lost & pairs.is_part, pairs.unlike, np.inf)).items():
        if column not in matched and sum(c not in matched for c in np.flatnonzero(pairs.is_part[row])) > 1:
            members[column], matched[column], lost[row] = [row], row, False
    rows, columns = np.nonzero(lost & pairs.may_hide)
    for row, column in sorted(zip(rows.tolist(), columns.tolist(), strict=True), key=lambda pair: pairs.distance[pair]):
        others = members.setdefault(column, [])
        surplus = pairs.new_area[column] - sum(pairs.area[other] for other in others)
        is_under = pairs.cover[row, column] > _PART_COVER and surplus > -_LEAST_SURPLUS * pairs.area[row]
        if lost[row] and (surplus > _LEAST_SURPLUS * pairs.area[row] or (others and is_under)):
            others.append(row)
            lost[row] = False
    hidden = {row: column for column, rows in members.items() if len(rows) > 1 for row in rows}
    for column, own in members.items():
        if len(own) > 1 or (own and pairs.cover[own[0], column] > _PART_COVER and pairs.has_grown[own[0], column]):
            matched.setdefault(column, own[0])
    return hidden


def _moved_into(box: Box, around: Box) -> Box:
    x = min(max(box.x, around.x), max(around.x, around.x + around.width - box.width))
    y = min(max(box.y, around.y), max(around.y, around.y + around.height - box.height))
    return box._replace(x=x, y=y)


def _before_growing(track: Track, seen: Appearance) -> tuple[float, tuple[float, float, float]] | None:
    size, colour = track.before or (track.size, track.colour)
    return (size, colour) if seen.size > _GROWTH * size else None


def is_found_as_it_was(tracks: Sequence[Track], sheet: Sheet) -> list[bool]:
    """For each track, whether a detection has nearly its box and its appearance."""
    pairs = _Pairs(tracks, sheet)
    return [bool(row.any()) for row in (pairs.overlap >= _SAME_BOX) & (pairs.unlike < _UNLIKE_NEAR)]


def has_ended(track: Track, now: float) -> bool:
    if track.misses > 1:
        return now - track.seen_at > PATIENCE_SECONDS
    return now - track.seen_at > (BLIND_SECONDS if track.misses + track.blind_misses > 1 else LONGEST_GAP_SECONDS)


def _seen(track: Track, now: float) -> Track:
    return replace(track, seen_at=now, misses=0, blind_misses=0)


class _Pairs:
    """Tracks × detections, with lengths in frame widths."""

    def __init__(self, tracks: Sequence[Track], sheet: Sheet) -> None:
        boxes = [track.box for track in tracks]
        self.overlap, self.cover = overlaps(boxes, sheet.boxes)
        self.is_unchanged = overlaps(boxes, sheet.unchanged)[0].max(1, initial=0) > 0.5
        to_widths = np.array([1, sheet.aspect, 1, sheet.aspect])
        old, new = np.reshape(boxes, (-1, 1, 4)) * to_widths, np.reshape(sheet.boxes, (1, -1, 4)) * to_widths

        sizes = np.reshape([found.size for found in sheet.appearances], (1, -1))
        colours = np.reshape([found.colour for found in sheet.appearances], (1, -1, 3))

        def unlike(known: list[tuple[float, tuple[float, float, float]]]) -> NDArray[np.float64]:
            growth = np.log(sizes / np.reshape([size for size, _ in known], (-1, 1)))
            change = np.nan_to_num(
                np.reshape([colour for _, colour in known], (-1, 1, 3)) - colours
            )  # Format 1 has none.
            shade = change.mean(-1)
            hue = np.linalg.norm(change - shade[..., None], axis=-1)
            return np.asarray(np.hypot(growth / _SIZE_STEP, np.hypot(shade / _SHADE_STEP, hue / _HUE_STEP)), np.float64)

        alone = [track.before or (track.size, track.colour) for track in tracks]
        old_size = np.reshape([size for size, _ in alone], (-1, 1))
        as_last, as_alone = unlike([(track.size, track.colour) for track in tracks]), unlike(alone)
        # Of a box that grew and has shrunk again, what is left may be the neighbour.
        has_shrunk = _GROWTH * sizes < np.reshape([track.size for track in tracks], (-1, 1))
        self.unlike = np.where(has_shrunk, as_alone, np.minimum(as_last, as_alone))
        self.area, self.new_area = old_size[:, 0] ** 2, sizes[0] ** 2
        self.has_grown = sizes > _GROWTH * old_size

        absent = sheet.seconds - np.reshape([track.seen_at for track in tracks], (-1, 1))
        offset = old[..., :2] + old[..., 2:] / 2 - new[..., :2] - new[..., 2:] / 2
        self.distance = np.linalg.norm(offset, axis=-1) / old_size
        # A walker stays in sight. One that has been gone from several frames has flown, and what lands nearby is new.
        self.in_sight = np.reshape([track.misses + track.blind_misses <= 1 for track in tracks], (-1, 1)).astype(bool)
        self.reach = np.minimum(_REACH + _PACE * absent, _LONGEST_REACH) * self.in_sight
        is_near = (self.cover > 0.25) | (self.distance < np.minimum(self.reach, _HIDING_REACH))
        self.may_hide = is_near & (sizes > old_size) & self.in_sight
        self.is_part = (overlaps(sheet.boxes, boxes)[1].T > _PART_COVER) & (_GROWTH * sizes < old_size) & self.in_sight

    def costs(self) -> NDArray[np.float64]:
        """Infinite where a pair cannot be one insect."""
        unchanged, stays = self.is_unchanged[:, None], self.overlap >= _LEAST_OVERLAP
        stayed = stays & (unchanged | (self.unlike < np.where(self.in_sight, _UNLIKE_IN_PLACE, _UNLIKE_NEAR)))
        allowed = np.interp(self.distance, (_SHORT_WALK, _LONGEST_REACH), (_UNLIKE_NEAR, _UNLIKE_FAR))
        moved = (self.distance < self.reach) & (self.unlike < allowed) & ~unchanged
        costs = self.unlike * ~unchanged + _COST_OF_DISTANCE * self.distance + _COST_OF_LEAVING * (1 - self.overlap)
        return np.asarray(np.where(stayed | moved, costs, np.inf), np.float64)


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
