"""Groups tracks into visits, as joins and splits say: people's, and the joins of look-alikes.

A split may cut a track. A piece is a track or such a part of one, and is known by its first detection.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from pstn.runtime.store.deriving.facts import DetectionId


class Pair(NamedTuple):
    """Two detections that are said to be one insect, or two."""

    earlier: DetectionId
    later: DetectionId
    is_same: bool


class _Groups:
    """A union-find of pieces, in which two groups can be kept from ever being united."""

    def __init__(self) -> None:
        self._parents: dict[DetectionId, DetectionId] = {}
        self._kept_apart: dict[DetectionId, list[DetectionId]] = defaultdict(list)
        """By a group's root, a piece of each group that it must not be united with."""

    def root_of(self, piece: DetectionId) -> DetectionId:
        while piece in self._parents:
            piece = self._parents[piece]
        return piece

    def keep_apart(self, first_root: DetectionId, second_root: DetectionId) -> None:
        self._kept_apart[first_root].append(second_root)
        self._kept_apart[second_root].append(first_root)

    def unite_unless_kept_apart(self, first_root: DetectionId, second_root: DetectionId) -> None:
        if any(self.root_of(piece) == second_root for piece in self._kept_apart[first_root]):
            return
        self._parents[second_root] = first_root
        self._kept_apart[first_root] += self._kept_apart.pop(second_root, [])


def group_into_visits(track_of: Mapping[DetectionId, int | None], pairs: Sequence[Pair]) -> list[list[DetectionId]]:
    """Group detections, which come in the night's order. Where a join and a split conflict, the first in `pairs` holds.

    A split cuts a track before the second insect's first detection.
    """
    cuts = {pair.later for pair in pairs if not pair.is_same and track_of[pair.earlier] == track_of[pair.later]}
    piece_of = _cut_into_pieces(track_of, cuts)
    groups = _Groups()
    for pair in pairs:
        first = groups.root_of(piece_of[pair.earlier])
        second = groups.root_of(piece_of[pair.later])
        if first == second:
            continue
        if pair.is_same:
            groups.unite_unless_kept_apart(first, second)
        else:
            groups.keep_apart(first, second)
    root_of = {piece: groups.root_of(piece) for piece in set(piece_of.values())}
    visits = defaultdict(list)
    for detection, piece in piece_of.items():
        visits[root_of[piece]].append(detection)
    return list(visits.values())


def pairs_to_regroup(
    track_of: Mapping[DetectionId, int | None], cuts: Collection[DetectionId], wanted: Mapping[DetectionId, Hashable]
) -> list[Pair]:
    """List the pairs that put each detection in its `wanted` group, whatever was decided before.

    `cuts` are the detections before which earlier splits may have cut their tracks.
    """
    # Cut each track where it passes from one group to another.
    splits = []
    for detections in _by_track(track_of):
        for earlier, later in pairwise(detections):
            if wanted[earlier] != wanted[later]:
                splits.append(Pair(earlier, later, is_same=False))

    all_cuts = set(cuts) | {split.later for split in splits}
    pieces_of_group = defaultdict(list)
    for piece in dict.fromkeys(_cut_into_pieces(track_of, all_cuts).values()):
        pieces_of_group[wanted[piece]].append(piece)

    # Keep each group apart from the next, unless a cut does so.
    parted_groups = {(wanted[split.earlier], wanted[split.later]) for split in splits}
    for first, second in pairwise(pieces_of_group):
        if (first, second) not in parted_groups:
            splits.append(Pair(pieces_of_group[first][0], pieces_of_group[second][0], is_same=False))

    # Join each group's pieces to its first.
    joins = []
    for pieces in pieces_of_group.values():
        joins += [Pair(pieces[0], piece, is_same=True) for piece in pieces[1:]]
    return splits + joins


def _cut_into_pieces(
    track_of: Mapping[DetectionId, int | None], cuts: Collection[DetectionId]
) -> dict[DetectionId, DetectionId]:
    """Cut the tracks before each of `cuts`, and return each detection's piece."""
    latest_piece: dict[int, DetectionId] = {}
    piece_of = {}
    for detection, track in track_of.items():
        if track is None:
            piece_of[detection] = detection
            continue
        if track not in latest_piece or detection in cuts:
            latest_piece[track] = detection
        piece_of[detection] = latest_piece[track]
    return piece_of


def _by_track(track_of: Mapping[DetectionId, int | None]) -> Iterable[list[DetectionId]]:
    tracks = defaultdict(list)
    for detection, track in track_of.items():
        if track is not None:
            tracks[track].append(detection)
    return tracks.values()
