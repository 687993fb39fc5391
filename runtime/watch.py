"""Following a sequence of frames: find, link, and classify only what is new or changed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import cv2

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.classifier import Classifier, read_crops
from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.classification.naming import Namer
from pstn.runtime.detection.base import Detection
from pstn.runtime.detection.crops import cut_crop
from pstn.runtime.io.images import fit_square
from pstn.runtime.output.records import Sighting
from pstn.runtime.sources import health
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.timestamps import night_of
from pstn.runtime.tracking.appearance import has_changed, look_at
from pstn.runtime.tracking.linking import Track, link

UNTIMED_INTERVAL = 10.0
"""The seconds taken to lie between stills that have no time."""
_KEPT_CROP_SIDE = 256


@dataclass(frozen=True)
class Progress:
    """What the last frame leaves to the next."""

    next_visit: int = 1
    seconds: float = 0.0
    night: str | None = None
    shape: tuple[int, ...] = ()
    fingerprint: int | None = None
    intervals: tuple[float, ...] = ()
    camera_lost: bool = False


@dataclass
class Memory:
    """All of a watch's state. Restored from a database, it continues as if it had never stopped."""

    progress: Progress = field(default_factory=Progress)
    tracks: dict[int, Track] = field(default_factory=dict)
    evidence: dict[int, Evidence] = field(default_factory=dict)


@dataclass(frozen=True)
class Observation:
    frame: Frame
    health: tuple[str, ...] = ()
    sightings: tuple[Sighting, ...] = ()
    classified: frozenset[int] = frozenset()
    best_crops: dict[int, bytes] = field(default_factory=dict)
    """JPEGs, of the visits whose best view so far is in this frame."""


def observe(
    frame: Frame, detections: list[Detection], memory: Memory, classifier: Classifier, namer: Namer
) -> Observation:
    """Take one frame into `memory`."""
    if (pixels := frame.pixels) is None:
        if frame.kind == "camera":
            memory.progress = replace(memory.progress, camera_lost=True)
        return Observation(frame)
    boxes = [detection.box for detection in detections]
    before, faults = memory.progress, health.picture_faults(pixels)
    progress, interruptions = _advance(before, frame, pixels)
    looks = [look_at(pixels, box) for box in boxes]
    linked = link(
        memory.tracks if (progress.night, progress.shape) == (before.night, before.shape) else {},
        boxes,
        looks,
        progress.seconds,
        pixels.shape[0] / pixels.shape[1],
        before.next_visit,
        trust_absence=not faults,
    )
    evidence = {visit: memory.evidence.get(visit, Evidence()) for visit in linked.tracks}
    clearly_seen = set() if faults else set(linked.visits) - linked.shared
    evidence |= {visit: Evidence() for visit in clearly_seen if evidence[visit].is_provisional}

    due = [
        (visit, box, look)
        for visit, box, look in zip(linked.visits, boxes, looks, strict=True)
        if not evidence[visit].pooled or (visit in clearly_seen and has_changed(evidence[visit].picture, look.picture))
    ]
    best_crops = {}
    readings = read_crops(classifier, namer, (cut_crop(pixels, box) for _, box, _ in due))
    for (visit, box, look), reading in zip(due, readings, strict=True):
        earlier = evidence[visit]
        evidence[visit] = replace(earlier.with_view(reading, box, look.picture), is_provisional=bool(faults))
        if evidence[visit].best_quality > earlier.best_quality:
            best_crops[visit] = _as_jpeg(cut_crop(pixels, box))

    memory.progress = replace(progress, next_visit=max([before.next_visit - 1, *linked.visits]) + 1)
    memory.tracks, memory.evidence = linked.tracks, evidence
    sightings = tuple(
        Sighting(found.box, namer.name(evidence[visit].reading()), visit, found.score)
        for visit, found in zip(linked.visits, detections, strict=True)
    )
    return Observation(frame, (*faults, *interruptions), sightings, frozenset(v for v, _, _ in due), best_crops)


def _advance(before: Progress, frame: Frame, pixels: Pixels) -> tuple[Progress, list[str]]:
    """The progress after this frame, and whether it repeats the last one or follows a gap."""
    if frame.time:
        seconds, night = frame.time.timestamp(), night_of(frame.time).isoformat()
    else:
        seconds, night = before.seconds + (1 / frame.frame_rate if frame.frame_rate else UNTIMED_INTERVAL), None
    fingerprint, interval = health.fingerprint(pixels), seconds - before.seconds
    # A video's encoder repeats the pixels of a still scene, though its camera was live.
    flags = [health.FROZEN] if fingerprint == before.fingerprint and frame.kind != "video" else []
    intervals = before.intervals
    if night and night == before.night:
        if before.camera_lost or health.is_gap(interval, intervals):
            flags.append(health.GAP)
        intervals = (*intervals, abs(interval))[-health.RECENT_INTERVALS :]
    return Progress(before.next_visit, seconds, night, pixels.shape, fingerprint, intervals), flags


def _as_jpeg(crop: Pixels) -> bytes:
    small = fit_square(crop, min(len(crop), _KEPT_CROP_SIDE))
    return cv2.imencode(".jpg", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()
