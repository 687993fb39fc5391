"""Links the detections of one frame to the open tracks. That needs no pixels, so it can be run again.

A `row` is a track's position among the open ones, and a `column` is a detection's position in the frame.
Only pairs that lie near each other are compared, in plain Python: for a few insects, numpy's calls cost far more.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from pstn.runtime.detection.base import Box
from pstn.runtime.sources.health import LONGEST_GAP_SECONDS
from pstn.runtime.tracking.appearance import Appearance, Colour, unlikeness
from pstn.runtime.tracking.boxes import BoxIndex, covered_share, is_cut, overlap_of

PATIENCE_SECONDS = 60.0
"""A track ends once it has been absent this long, and from more than one frame, however sparse the frames are."""
BLIND_SECONDS = 300.0
"""The same patience, where those frames were too poor to show the insect."""

# How far an insect is followed, in its own sizes: a start, then a walking pace, up to a limit.
_REACH = 1.5
_PACE = 1.0
_LONGEST_REACH = 7.0
# The further an insect has moved, the more alike it must look: in place, within a short walk, and at the longest reach.
_UNLIKE_IN_PLACE = 2.0
_UNLIKE_NEAR = 1.0
_UNLIKE_FAR = 0.25
_SHORT_WALK = 2.0
_LEAST_OVERLAP = 0.3
_UNCHANGED_OVERLAP = 0.5
_SAME_BOX = 0.85
_COST_OF_DISTANCE = 0.1
_COST_OF_LEAVING = 0.3
# A box holds a second insect if it is larger than the first by this share of the second's area.
_LEAST_SURPLUS = 0.2
_HIDING_REACH = 2.0
_HIDING_COVER = 0.25
_GROWTH = 1.12
_PART_COVER = 0.7
_FRAGMENT_SIZE = 0.5
_WHOLE_OVER_CUT = 1.3
"""A change of size by this ratio does not count where the frame's edge cuts the smaller view."""

_Pair = tuple[float, int, int]
"""A cost, a row and a column."""


class Track(msgspec.Struct, frozen=True):
    """An insect that is being followed, as it was last seen."""

    box: Box
    size: float
    colour: Colour
    seen_at: float
    misses: int = 0
    """The sound frames in a row that have not shown it."""
    blind_misses: int = 0
    """The poor frames in a row that have not shown it."""
    before: tuple[float, Colour] | None = None
    """Its size and colour before its box grew. It may have spread its wings, or a neighbour may have landed on it."""


class Sheet(msgspec.Struct, frozen=True):
    """What one frame shows."""

    seconds: float
    aspect: float
    """The frame's height over its width."""
    boxes: Sequence[Box]
    appearances: Sequence[Appearance]
    unchanged: Sequence[Box] = ()
    """Where an open track's picture is as it was, though the detector does not give its box."""
    is_blind: bool = False
    """True if the frame is no evidence that an insect has left."""
    starts_visits: bool = True


class Linked(msgspec.Struct, frozen=True):
    """The outcome of linking one frame."""

    visits: list[int | None]
    """Each detection's track. None where it continues none, and may start none."""
    shared: set[int]
    """The tracks whose box holds a neighbour too."""
    tracks: dict[int, Track]
    """Those still open, by number."""


def link(tracks: Mapping[int, Track], sheet: Sheet, next_track: int) -> Linked:
    """Give each detection its track, and bring the tracks up to this frame. New ones are numbered from `next_track`."""
    ids = [number for number, track in tracks.items() if not has_ended(track, sheet.seconds)]
    live = [tracks[number] for number in ids]
    index = BoxIndex(enumerate(sheet.boxes))
    unchanged = _unchanged_rows(live, sheet)
    matched = _match(live, sheet, index, unchanged)
    hidden = _hide(live, sheet, index, matched)

    numbers: list[int | None] = [None] * len(sheet.boxes)
    for row, column in matched.items():
        numbers[column] = ids[row]
    after = {}
    for row, track in enumerate(live):
        if row in unchanged or (row in matched and not sheet.starts_visits):
            after[ids[row]] = _seen(track, sheet.seconds)
        elif row in hidden:
            box = _moved_into(track.box, sheet.boxes[hidden[row]])
            after[ids[row]] = replace(_seen(track, sheet.seconds), box=box)
        elif row in matched:
            after[ids[row]] = _continued(track, sheet, matched[row])
        elif sheet.is_blind:
            after[ids[row]] = replace(track, blind_misses=track.blind_misses + 1)
        else:
            after[ids[row]] = replace(track, misses=track.misses + 1)
    for number, column in enumerate(_arrivals(live, sheet, index, numbers), next_track):
        seen = sheet.appearances[column]
        numbers[column] = number
        after[number] = Track(box=sheet.boxes[column], size=seen.size, colour=seen.colour, seen_at=sheet.seconds)
    return Linked(visits=numbers, shared={ids[row] for row in hidden}, tracks=after)


def is_found_as_it_was(tracks: Sequence[Track], sheet: Sheet) -> list[bool]:
    """Say for each track whether a detection has nearly its box and its appearance."""
    index = BoxIndex(enumerate(sheet.boxes))
    return [
        any(
            overlap_of(track.box, sheet.boxes[column]) >= _SAME_BOX
            and _unlike(track, sheet.appearances[column]) < _UNLIKE_NEAR
            for column in index.touching(track.box)
        )
        for track in tracks
    ]


def has_ended(track: Track, now: float) -> bool:
    """Say whether an insect has been away for too long to continue its track."""
    if track.misses > 1:
        return now - track.seen_at > PATIENCE_SECONDS
    if track.misses + track.blind_misses > 1:
        return now - track.seen_at > BLIND_SECONDS
    return now - track.seen_at > LONGEST_GAP_SECONDS


def _unchanged_rows(tracks: Sequence[Track], sheet: Sheet) -> set[int]:
    if not sheet.unchanged:
        return set()
    index = BoxIndex(enumerate(track.box for track in tracks))
    return {
        row
        for box in sheet.unchanged
        for row in index.touching(box)
        if overlap_of(tracks[row].box, box) > _UNCHANGED_OVERLAP
    }


def _match(tracks: Sequence[Track], sheet: Sheet, index: BoxIndex, unchanged: set[int]) -> dict[int, int]:
    """Pair tracks with detections, the cheapest pair first. Return column by row.

    Boxes that do not touch cost at least _COST_OF_LEAVING. So the pairs that cost less, which are those of nearly all
    resting insects, are settled first, and only the tracks that are left are searched for as far as they can reach.
    """
    resting = []
    for row, track in enumerate(tracks):
        for column in index.touching(track.box):
            cost = _cost(track, sheet, column, is_unchanged=row in unchanged)
            if cost < _COST_OF_LEAVING:
                resting.append((cost, row, column))
    matched = _cheapest_first(resting)
    if len(matched) in (len(tracks), len(sheet.boxes)):
        return matched

    taken = set(matched.values())
    free = BoxIndex((column, box) for column, box in enumerate(sheet.boxes) if column not in taken)
    others = []
    for row, track in enumerate(tracks):
        if row in matched:
            continue
        for column in free.touching(_surroundings(track, _reach(track, sheet.seconds), sheet.aspect)):
            cost = _cost(track, sheet, column, is_unchanged=row in unchanged)
            if cost < math.inf:
                others.append((cost, row, column))
    return matched | _cheapest_first(others)


def _cheapest_first(pairs: list[_Pair]) -> dict[int, int]:
    """Take the cheapest pairs, each row and each column once. Return column by row."""
    matched: dict[int, int] = {}
    taken = set()
    for _, row, column in sorted(pairs):
        if row not in matched and column not in taken:
            matched[row] = column
            taken.add(column)
    return matched


def _hide(tracks: Sequence[Track], sheet: Sheet, index: BoxIndex, matched: dict[int, int]) -> dict[int, int]:
    """Find the tracks that share a box, as column by row. `matched` gains the boxes that only such tracks explain."""
    if len(matched) == len(tracks):
        return {}
    lost = {row: track for row, track in enumerate(tracks) if row not in matched and _is_in_sight(track)}
    if not lost:
        return {}
    for row, column in _match_parts(lost, sheet, index, set(matched.values())).items():
        matched[row] = column
        del lost[row]

    owners = {column: row for row, column in matched.items()}
    members: dict[int, list[int]] = {}
    for _, row, column in sorted(_hiding_places(lost, sheet, index)):
        rows = members.get(column, [owners[column]] if column in owners else [])
        if row in lost and _has_room(tracks[row], [tracks[other] for other in rows], sheet, column):
            members[column] = [*rows, row]
            del lost[row]

    hidden = {}
    for column, rows in members.items():
        if len(rows) > 1:
            hidden.update(dict.fromkeys(rows, column))
        if len(rows) > 1 or _has_grown_into(tracks[rows[0]], sheet, column):
            matched[rows[0]] = column
    return hidden


def _match_parts(lost: Mapping[int, Track], sheet: Sheet, index: BoxIndex, taken: set[int]) -> dict[int, int]:
    """Pair each track whose box has fallen into parts with the likest, as column by row. It held several all along."""
    parts = {
        row: {column for column in index.touching(track.box) if _is_part(track, sheet, column)}
        for row, track in lost.items()
    }
    pairs = [(_unlike(lost[row], sheet.appearances[column]), row, column) for row in parts for column in parts[row]]
    matched: dict[int, int] = {}
    for row, column in _cheapest_first(pairs).items():
        free = parts[row].difference(taken, matched.values())
        if column in free and len(free) > 1:
            matched[row] = column
    return matched


def _hiding_places(lost: Mapping[int, Track], sheet: Sheet, index: BoxIndex) -> list[_Pair]:
    """Pair each track with the larger insects that cover it or are near it. The cost is their distance."""
    pairs = []
    for row, track in lost.items():
        reach = min(_reach(track, sheet.seconds), _HIDING_REACH)
        for column in index.touching(_surroundings(track, reach, sheet.aspect)):
            if sheet.appearances[column].size <= _own_size(track):
                continue
            box = sheet.boxes[column]
            distance = _distance(track, box, sheet.aspect)
            if distance < reach or covered_share(track.box, box) > _HIDING_COVER:
                pairs.append((distance, row, column))
    return pairs


def _has_room(track: Track, members: Sequence[Track], sheet: Sheet, column: int) -> bool:
    """Say whether a detection may hold a track as well as its members so far: beside them, or under them."""
    surplus = sheet.appearances[column].size ** 2 - sum(_own_size(member) ** 2 for member in members)
    least_surplus = _LEAST_SURPLUS * _own_size(track) ** 2
    if surplus > least_surplus:
        return True
    return bool(members) and surplus > -least_surplus and covered_share(track.box, sheet.boxes[column]) > _PART_COVER


def _is_part(track: Track, sheet: Sheet, column: int) -> bool:
    is_smaller = _GROWTH * sheet.appearances[column].size < _own_size(track)
    return is_smaller and covered_share(sheet.boxes[column], track.box) > _PART_COVER


def _has_grown_into(track: Track, sheet: Sheet, column: int) -> bool:
    is_larger = sheet.appearances[column].size > _GROWTH * _own_size(track)
    return is_larger and covered_share(track.box, sheet.boxes[column]) > _PART_COVER


def _arrivals(tracks: Sequence[Track], sheet: Sheet, index: BoxIndex, numbers: Sequence[int | None]) -> list[int]:
    """List the columns that start a track."""
    if not sheet.starts_visits or None not in numbers:
        return []
    unexplained = [column for column, number in enumerate(numbers) if number is None]
    if not tracks:
        return unexplained
    known = BoxIndex(enumerate(track.box for track in tracks))

    def has_just_come(box: Box) -> bool:
        return all(overlap_of(tracks[row].box, box) < _SAME_BOX for row in known.touching(box))

    def is_fragment(column: int) -> bool:
        """Say whether a box may be a head or a wing tip: it touches a far larger one, which has just come there."""
        size = sheet.appearances[column].size
        return any(
            0 < size < _FRAGMENT_SIZE * sheet.appearances[other].size and has_just_come(sheet.boxes[other])
            for other in index.touching(sheet.boxes[column])
        )

    return [column for column in unexplained if not is_fragment(column)]


def _cost(track: Track, sheet: Sheet, column: int, *, is_unchanged: bool) -> float:
    """Measure how poorly a detection continues a track. That is infinite where they cannot be one insect."""
    box = sheet.boxes[column]
    unlike = 0.0 if is_unchanged else _unlike(track, _allowing_for_edge(track, box, sheet.appearances[column]))
    if unlike >= _UNLIKE_IN_PLACE:
        return math.inf
    overlap = overlap_of(track.box, box)
    distance = _distance(track, box, sheet.aspect)
    has_stayed = overlap >= _LEAST_OVERLAP and (unlike < _UNLIKE_NEAR or _is_in_sight(track))
    has_walked = not is_unchanged and distance < _reach(track, sheet.seconds) and unlike < _most_unlike(distance)
    if has_stayed or has_walked:
        return unlike + _COST_OF_DISTANCE * distance + _COST_OF_LEAVING * (1 - overlap)
    return math.inf


def _allowing_for_edge(track: Track, box: Box, seen: Appearance) -> Appearance:
    """Take out of an appearance the change of size that walking over the frame's edge explains."""
    if seen.size > _GROWTH * track.size and is_cut(track.box):
        return Appearance(max(track.size, seen.size / _WHOLE_OVER_CUT), seen.colour)
    if track.size > _GROWTH * seen.size and is_cut(box):
        return Appearance(min(track.size, seen.size * _WHOLE_OVER_CUT), seen.colour)
    return seen


def _most_unlike(distance: float) -> float:
    """Give how unlike itself an insect may look after a walk that is within its reach."""
    if distance <= _SHORT_WALK:
        return _UNLIKE_NEAR
    slope = (_UNLIKE_FAR - _UNLIKE_NEAR) / (_LONGEST_REACH - _SHORT_WALK)
    return _UNLIKE_NEAR + slope * (distance - _SHORT_WALK)


def _unlike(track: Track, seen: Appearance) -> float:
    """Measure how far an appearance is from a track's last, or from the one that it had before it grew."""
    as_last = unlikeness(track.size, track.colour, seen)
    if track.before is None:
        return as_last
    as_alone = unlikeness(*track.before, seen)
    # Of a box that grew and has shrunk again, what is left may be the neighbour.
    has_shrunk = _GROWTH * seen.size < track.size
    return as_alone if has_shrunk else min(as_last, as_alone)


def _distance(track: Track, box: Box, aspect: float) -> float:
    """Measure from centre to centre, in the insect's own sizes."""
    old = track.box
    size = _own_size(track)
    if not size:
        return math.inf
    across = old.x + old.width / 2 - box.x - box.width / 2
    down = old.y * aspect + old.height * aspect / 2 - box.y * aspect - box.height * aspect / 2
    return math.sqrt(across * across + down * down) / size


def _reach(track: Track, now: float) -> float:
    """Give how far an insect may have walked, in its own sizes."""
    if not _is_in_sight(track):
        return 0.0
    return min(_REACH + _PACE * (now - track.seen_at), _LONGEST_REACH)


def _surroundings(track: Track, reach: float, aspect: float) -> Box:
    """Give the smallest box that holds a track's box, and all that is within `reach` of its centre."""
    x, y, width, height = track.box
    radius = reach * _own_size(track)
    across = max(0.0, radius - width / 2)
    down = max(0.0, radius / aspect - height / 2)
    return Box(x - across, y - down, width + 2 * across, height + 2 * down)


def _is_in_sight(track: Track) -> bool:
    """Say whether an insect may have walked. One that several frames lack has flown, and what lands nearby is new."""
    return track.misses + track.blind_misses <= 1


def _own_size(track: Track) -> float:
    """Give an insect's size without a neighbour that may have joined it."""
    return track.before[0] if track.before else track.size


def _seen(track: Track, now: float) -> Track:
    return replace(track, seen_at=now, misses=0, blind_misses=0)


def _continued(track: Track, sheet: Sheet, column: int) -> Track:
    """Return the track with the box and the appearance of its detection."""
    seen = sheet.appearances[column]
    before = None
    if seen.size > _GROWTH * _own_size(track):
        before = track.before or (track.size, track.colour)
    return Track(box=sheet.boxes[column], size=seen.size, colour=seen.colour, seen_at=sheet.seconds, before=before)


def _moved_into(box: Box, around: Box) -> Box:
    x = min(max(box.x, around.x), max(around.x, around.x + around.width - box.width))
    y = min(max(box.y, around.y), max(around.y, around.y + around.height - box.height))
    return box._replace(x=x, y=y)
