"""Takes from a trap's unlabelled frames its sheets, its hardware, and the insects that can be cut out."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box, Detection
from pstn.runtime.detection.crops import crop_box, cut_crop
from pstn.runtime.detection.learned.tiles import Shape, fitting_scale
from pstn.runtime.detection.scaling import rescale
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.errors import PstnError
from pstn.runtime.sources import health
from pstn.runtime.sources.clocks import TimeResolver
from pstn.runtime.sources.history import History
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.plan import ImportPlan
from pstn.runtime.tracking.boxes import overlaps
from pstn.train.data.outlines import find_outline
from pstn.train.detector.cutouts import Cutout
from pstn.train.detector.sampling import evenly_spaced
from pstn.train.detector.scene import CompressedScene, Scene, as_corners

logger = logging.getLogger(__name__)

_MAX_NIGHTS = 60
_MAX_FRAMES_PER_NIGHT = 8
_MAX_FRAMES = 180
_VIDEO_FRAME_STEP = 25
_MIN_SIZE = 0.0065
"""The smallest thing that is searched for, as a share of the frame's width."""
_MIN_CUTOUT_SIZE = 0.012
_MIN_CUTOUT_SCORE = 0.7
_SAME_PLACE_IOU = 0.6
_RECTANGULAR_SHARE = 0.9
"""An outline that fills more of its rectangle is a label or a clip, and no insect."""


@dataclass
class Sheets:
    """What a detector can learn from unlabelled frames."""

    nights: list[list[CompressedScene]] = field(default_factory=list)
    """A few frames of each trap's night."""
    cutouts: list[Cutout] = field(default_factory=list)
    hardware: int = 0
    """How many things stay in one place across nights."""
    unreadable: int = 0


class _Camera(NamedTuple):
    """The frames in which hardware stays in one place: those of one trap, at one size."""

    trap: str | None
    frame_size: tuple[int, int] | None


@dataclass(frozen=True)
class _SearchedFrame:
    """One frame at the detector's scale, with what the sheet detector found in it."""

    compressed: CompressedScene
    shape: tuple[int, ...]
    boxes: list[Box]
    cutouts: list[Cutout | None]
    """Each box's cutout, if it is surely one whole insect."""


def list_frames(paths: Sequence[Path]) -> list[MediaFile]:
    """List the files of --frames. Each path is a card of its own, so that no camera's frames count as strays."""
    files = []
    for number, path in enumerate(paths):
        plan = ImportPlan.plan([path], TimeResolver(ZoneInfo("UTC"), "exif", "auto"), History())
        if plan.failures and not plan.files:
            raise PstnError(f"--frames {path}: {plan.failures[0].error}.")
        for failure in plan.failures:
            logger.warning("%s is left out: %s.", failure.source, failure.error)
        files += [replace(file, trap=f"{number} {file.trap}") for file in plan.files]
    return files


def read_sheets(files: Sequence[MediaFile], tile: Shape) -> Sheets:
    """Read frames from all over each trap's season. What stays in one place across its nights is hardware."""
    files_by_night: dict[tuple[_Camera, date | None], list[MediaFile]] = defaultdict(list)
    for file in files:
        files_by_night[_Camera(file.trap, file.size), file.night].append(file)
    chosen_nights = evenly_spaced(list(files_by_night), _MAX_NIGHTS)
    frames_per_night = min(_MAX_FRAMES_PER_NIGHT, _MAX_FRAMES // max(1, len(chosen_nights)))
    sheets = Sheets()
    nights_by_camera: dict[_Camera, list[list[_SearchedFrame]]] = defaultdict(list)
    for camera, night in tqdm(chosen_nights, "Reading frames", unit=" nights", disable=None):
        frames = _usable_frames(files_by_night[camera, night], frames_per_night, sheets)
        searched = [_search(pixels, tile) for pixels in frames]
        if searched:
            nights_by_camera[camera].append(searched)
    if not nights_by_camera:
        raise PstnError("No frame in --frames is readable, lit and sharp. Give frames from a night at the trap.")
    for nights in nights_by_camera.values():
        _add_nights(sheets, nights)
    return sheets


def _usable_frames(files: list[MediaFile], count: int, sheets: Sheets) -> Iterator[Pixels]:
    """Yield up to `count` frames that are lit and sharp. Unreadable ones are counted in `sheets`."""
    chosen = evenly_spaced(files, count)
    frames_per_file = count // len(chosen)
    for file in chosen:
        for frame in islice(file.frames(), 0, frames_per_file * _VIDEO_FRAME_STEP, _VIDEO_FRAME_STEP):
            if frame.pixels is None:
                logger.warning("%s is left out: %s.", frame.source, frame.error)
                sheets.unreadable += 1
                continue
            faults = {*frame.faults, *health.picture_faults(frame.pixels)}
            if health.BLINDING.isdisjoint(faults):
                yield frame.pixels


def _search(frame: Pixels, tile: Shape) -> _SearchedFrame:
    detections = SheetDetector(min_size=_MIN_SIZE).detect(frame)
    boxes = [detection.box for detection in detections]
    cutouts = []
    for detection, ious in zip(detections, _ious(boxes, boxes), strict=True):
        touches_only_itself = np.count_nonzero(ious) == 1
        cutouts.append(_sure_cutout(frame, detection) if touches_only_itself else None)
    scaled = rescale(frame, fitting_scale(frame.shape, tile))
    return _SearchedFrame(
        compressed=CompressedScene.of(Scene(scaled)), shape=scaled.shape, boxes=boxes, cutouts=cutouts
    )


def _sure_cutout(frame: Pixels, detection: Detection) -> Cutout | None:
    """Cut an insect out if it is clear, away from the edge, and has the same box by GrabCut as by the detector."""
    box = detection.box
    aspect = frame.shape[0] / frame.shape[1]
    around = crop_box(box, aspect)
    distance_to_edge = min(around.x, around.y, 1 - around.x - around.width, 1 - around.y - around.height)
    size = max(box.width, box.height * aspect)
    if distance_to_edge <= 0 or detection.score < _MIN_CUTOUT_SCORE or size < _MIN_CUTOUT_SIZE:
        return None
    crop = cut_crop(frame, around)
    outline = find_outline(crop)
    if outline is None:
        return None
    points = (outline.points() + 1) / 2  # As fractions of the crop.
    _, rectangle_sides, _ = cv2.minAreaRect(points)
    if cv2.contourArea(points) > _RECTANGULAR_SHARE * np.prod(rectangle_sides):
        return None
    cropped = crop_box(around, aspect)
    x, y = points.min(axis=0) * (cropped.width, cropped.height) + (cropped.x, cropped.y)
    width, height = np.ptp(points, axis=0) * (cropped.width, cropped.height)
    if not _is_among([Box(x, y, width, height)], [box]).all():
        return None
    return Cutout.from_photo(crop, outline)


def _add_nights(sheets: Sheets, nights: list[list[_SearchedFrame]]) -> None:
    """Add one camera's nights.

    Sure insects are labelled where they lie, hardware counts as sheet, and the loss leaves out all other boxes.
    """
    boxes_by_night = [[box for frame in night for box in frame.boxes] for night in nights]
    min_nights_of_hardware = max(2, len(nights) / 2)
    for night in nights:
        scenes = []
        seen_tonight: list[Box] = []
        for frame in night:
            nights_present = np.sum([_is_among(frame.boxes, boxes) for boxes in boxes_by_night], axis=0)
            is_hardware = nights_present >= min_nights_of_hardware
            has_cutout = np.array([cutout is not None for cutout in frame.cutouts], bool)
            is_insect = has_cutout & ~is_hardware
            is_new = ~_is_among(frame.boxes, seen_tonight)
            for index in np.flatnonzero(is_new & (is_insect | is_hardware)):
                seen_tonight.append(frame.boxes[index])
                cutout = frame.cutouts[index]
                if is_insect[index] and cutout:
                    sheets.cutouts.append(cutout)
                elif night is nights[0]:  # Hardware is counted once.
                    sheets.hardware += 1
            corners = as_corners(frame.boxes, frame.shape)
            is_unsure = ~is_insect & ~is_hardware
            scenes.append(replace(frame.compressed, insects=corners[is_insect], unsure=corners[is_unsure]))
        sheets.nights.append(scenes)


def _ious(rows: Sequence[Box], columns: Sequence[Box]) -> NDArray[np.float64]:
    ious, _ = overlaps(rows, columns)
    return ious


def _is_among(boxes: Sequence[Box], others: Sequence[Box]) -> NDArray[np.bool_]:
    """Say for each box whether one of the others is in the same place."""
    return np.asarray(_ious(boxes, others).max(axis=1, initial=0) >= _SAME_PLACE_IOU)
