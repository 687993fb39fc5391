"""Makes visits of tracks, as joins and splits say: people's, and the joins of look-alikes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from pstn.runtime.store.deriving.facts import Place


class Pair(NamedTuple):
    """Two detections that are said to be one insect, or two."""

    earlier: Place
    later: Place
    is_same: bool


def group_into_visits(track_of: Mapping[Place, int | None], pairs: Sequence[Pair]) -> list[list[Place]]:
    """Group detections, which come in the night's order. Where a join and a split conflict, the first in `pairs` holds.

    A split cuts a track before the second insect's first detection.
    """
    cuts = {pair.later for pair in pairs if not pair.is_same and track_of[pair.earlier] == track_of[pair.later]}
    piece_of = _pieces(track_of, cuts)
    leaders: dict[Place, Place] = {}
    kept_apart: dict[Place, list[Place]] = defaultdict(list)

    def leader_of(place: Place) -> Place:
        piece = piece_of[place]
        while piece in leaders:
            piece = leaders[piece]
        return piece

    for pair in pairs:
        first, second = leader_of(pair.earlier), leader_of(pair.later)
        if first == second:
            continue
        if not pair.is_same:
            kept_apart[first].append(second)
            kept_apart[second].append(first)
        elif second not in map(leader_of, kept_apart[first]):
            leaders[second] = first
            kept_apart[first] += kept_apart.pop(second, [])
    leader_of_piece = {piece: leader_of(piece) for piece in set(piece_of.values())}
    visits = defaultdict(list)
    for place, piece in piece_of.items():
        visits[leader_of_piece[piece]].append(place)
    return list(visits.values())


def pairs_for(
    track_of: Mapping[Place, int | None], cuts: Collection[Place], wanted: Mapping[Place, Hashable]
) -> list[Pair]:
    """List the pairs that group these detections as `wanted`, whatever was decided before.

    `cuts` are the detections before which earlier splits may have cut their tracks.
    """
    apart = []
    for own in _by_track(track_of):
        apart += [Pair(before, place, False) for before, place in pairwise(own) if wanted[before] != wanted[place]]
    heads = defaultdict(list)
    for head in dict.fromkeys(_pieces(track_of, {*cuts, *(pair.later for pair in apart)}).values()):
        heads[wanted[head]].append(head)
    is_parted = {(wanted[pair.earlier], wanted[pair.later]) for pair in apart}
    for first, second in pairwise(heads):
        if (first, second) not in is_parted:
            apart.append(Pair(heads[first][0], heads[second][0], False))
    same = [Pair(first, other, True) for first, *others in heads.values() for other in others]
    return apart + same


def _pieces(track_of: Mapping[Place, int | None], cuts: Collection[Place]) -> dict[Place, Place]:
    """Cut the tracks. Return for each detection the first of its piece."""
    head_of_track: dict[int, Place] = {}
    piece_of = {}
    for place, track in track_of.items():
        if track is None:
            piece_of[place] = place
            continue
        if track not in head_of_track or place in cuts:
            head_of_track[track] = place
        piece_of[place] = head_of_track[track]
    return piece_of


def _by_track(track_of: Mapping[Place, int | None]) -> Iterable[list[Place]]:
    tracks = defaultdict(list)
    for place, track in track_of.items():
        if track is not None:
            tracks[track].append(place)
    return tracks.values()
