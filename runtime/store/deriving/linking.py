"""Links a night's stored detections into tracks, as one run in the order of time would."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec

from pstn.runtime.detection.base import Box
from pstn.runtime.store.deriving.facts import DetectionId, LastFrame, Linking, Tracks
from pstn.runtime.store.frames import box_of, picture_identity
from pstn.runtime.store.rows import Row
from pstn.runtime.tracking.appearance import Appearance
from pstn.runtime.tracking.boxes import overlaps
from pstn.runtime.tracking.state import FrameFacts, TrackerState, advance, after_outage

_BOXES = msgspec.json.Decoder(list[Box])
_SAME_INSECT = 0.3
"""The overlap from which a twin's box and a box of the counted frame are one insect."""
_NO_COLOUR = (math.nan, math.nan, math.nan)

Detections = Mapping[int, Sequence[Row]]
"""The rows of `detection_facts`, by their frame's id."""


def find_twins(frames: Iterable[Row], detections: Detections, no_models: Collection[int]) -> dict[int, int]:
    """Find the frames that are one picture, read twice. Return for each twin the frame that counts in its place.

    That is the one in which most was found. Among equals it is always the same model's, and a model's before one
    of `no_models`, since tracks are joined only by the embeddings of one model.
    """

    def precedence(frame: Row) -> tuple[int, bool, int, bytes]:
        return -len(detections[frame["id"]]), frame["model"] in no_models, frame["model"], frame["key"]

    by_picture = defaultdict(list)
    for frame in frames:
        by_picture[picture_identity(frame)].append(frame)
    twins = {}
    for same in by_picture.values():
        if len(same) == 1:
            continue
        counted, *others = sorted(same, key=precedence)
        for twin in others:
            twins[twin["id"]] = counted["id"]
    return twins


def match_twins(twins: Mapping[int, int], detections: Detections) -> dict[DetectionId, DetectionId]:
    """Find for each detection of a twin the detection of the counted frame that stands for it."""
    matched = {}
    for twin, counted in twins.items():
        of_twin = detections[twin]
        if not of_twin:
            continue
        of_counted = detections[counted]
        all_overlaps, _ = overlaps([box_of(row) for row in of_twin], [box_of(row) for row in of_counted])
        for detection, overlap in zip(of_twin, all_overlaps, strict=True):
            if overlap.max() >= _SAME_INSECT:
                nearest = of_counted[int(overlap.argmax())]
                matched[twin, detection["number"]] = (counted, nearest["number"])
    return matched


def link_frames(frames: Iterable[Row], detections: Detections) -> Tracks:
    """Run the tracker's linking over a night's frames, which come in its order and without their twins."""
    state = TrackerState()
    next_track = 1
    track_of = {}
    health = {}
    # An unreadable file leaves the tracks as they are. A camera's error is an outage.
    taken = [frame for frame in frames if not frame["error"] or frame["kind"] == "camera"]
    for frame in taken:
        if frame["error"]:
            state = after_outage(state)
            continue
        frame_id = frame["id"]
        of_frame = detections[frame_id]
        state, linked, flags = advance(state, _facts_of(frame, of_frame), next_track)
        health[frame_id] = " ".join(flags)
        for detection, track in zip(of_frame, linked.visits, strict=True):
            if track is None:
                continue
            next_track = max(next_track, track + 1)
            if detection["is_counted"]:
                track_of[frame_id, detection["number"]] = track
    last = LastFrame.of(taken[-1]) if taken else None
    linking = Linking(state=state, next_track=next_track, frames=len(taken), last=last)
    return Tracks(track_of=track_of, health=health, linking=linking)


def _facts_of(frame: Row, detections: Sequence[Row]) -> FrameFacts:
    return FrameFacts(
        seconds=frame["seconds"],
        size=(frame["width"], frame["height"]),
        fingerprint=frame["fingerprint"],
        frame_rate=frame["frame_rate"],
        faults=tuple(frame["faults"].split()),
        boxes=[box_of(detection) for detection in detections],
        appearances=[_appearance_of(detection) for detection in detections],
        unchanged=_BOXES.decode(frame["unchanged"]) if frame["unchanged"] else (),
    )


def _appearance_of(detection: Row) -> Appearance:
    colour = (detection["red"], detection["green"], detection["blue"])
    return Appearance(detection["size"], _NO_COLOUR if None in colour else colour)
