"""Finds the tracks of a stored night that are one insect, as a run in the order of time does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from pstn.runtime.classification.embeddings import model_tag, unpacked
from pstn.runtime.detection.base import Box
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.deriving.grouping import Pair
from pstn.runtime.store.rows import Row
from pstn.runtime.tracking.boxes import is_cut
from pstn.runtime.tracking.joining import Joiner
from pstn.runtime.tracking.likeness import Glimpse

RUN_SEQUENCE = 1
"""The sequence of the readings that a run makes as it takes each frame. Tracks are joined by these alone.

So naming visits again changes no count, except that the first model to read a night of `--model none` takes the
run's place. Nor does deriving a night from before tracks were joined, whose readings have 0: people may have named
and published its visits as they are.
"""
_FLOAT16_BYTES = 2


def is_well_formed(embedding: object) -> bool:
    """Say whether a stored embedding can be unpacked. A night is derived without one that damage has garbled."""
    if not isinstance(embedding, bytes):
        return False
    has_values = embedding != model_tag(embedding)
    return has_values and len(embedding) % _FLOAT16_BYTES == 0


def glimpse_of(embedding: bytes, box: Box, size: float) -> Glimpse:
    """Turn a stored embedding into what the joiner compares."""
    return Glimpse(
        model=(model_tag(embedding), len(embedding)),
        embedding=unpacked([embedding])[0],
        size=size,
        is_cut=is_cut(box),
    )


def follow_tracks(
    frames: Iterable[Row], track_of: Mapping[DetectionId, int], glimpses: Mapping[DetectionId, Glimpse]
) -> Joiner:
    """Take a joiner through a night's frames, without their twins. They and `track_of` come in the night's order."""
    tracks = defaultdict(list)
    for (frame_id, _), track in track_of.items():
        tracks[frame_id].append(track)
    glimpsed: dict[int, dict[int, Glimpse]] = defaultdict(dict)
    for detection, glimpse in glimpses.items():
        if detection in track_of:
            frame_id, _ = detection
            glimpsed[frame_id][track_of[detection]] = glimpse
    joiner = Joiner()
    for frame in frames:
        if not frame["error"]:
            joiner.advance(frame["seconds"], tracks.get(frame["id"], ()), glimpsed.get(frame["id"], {}))
    return joiner


def joined_pairs(joiner: Joiner, track_of: Mapping[DetectionId, int]) -> list[Pair]:
    """State each join as a person would, the earliest first: the last detection before it, and the first after."""
    pairs = []
    last: dict[int, DetectionId] = {}
    for detection, track in track_of.items():
        if track not in last and track in joiner.joins:
            earlier_track = joiner.joins[track].earlier
            pairs.append(Pair(last[earlier_track], detection, is_same=True))
        last[track] = detection
    return pairs
