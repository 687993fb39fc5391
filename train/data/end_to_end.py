"""The end-to-end test set: specimens are laid on real sheets, and found and cut by the detector.

Like the other test sets, it depends on no recipe or seed. Training draws its sheets, and so has seen none of these.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import RandomState

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box, Detector
from pstn.runtime.detection.crops import cut_crop
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.io.images import read_image, sheet_colour
from pstn.runtime.tracking.boxes import overlaps
from pstn.train.data.degradation import through_jpeg
from pstn.train.data.layouts import images_in
from pstn.train.data.outlines import Outline, find_outline
from pstn.train.data.posing import pack_pose, pose_matrix
from pstn.train.data.trap_views import Specimen, lay_on_sheet, log_uniform

logger = logging.getLogger(__name__)

MOTH_LENGTHS = (0.035, 0.09)
"""As shares of the frame's width. In real frames, a moth has 135 to 345 px of 4K."""
OTHER_LENGTHS = (0.015, 0.06)
_CELL = 0.12
"""The side of the square that each specimen has to itself, as a share of the frame's width."""
_FOCUS = (0.6, 1.8)
"""The blur's standard deviation, in pixels of a frame that is `_FOCUS_WIDTH` wide."""
_FOCUS_WIDTH = 3840
_NOISE_LEVELS = 2.5
_JPEG_QUALITY = 85
_SHADOW_DARKNESS = 0.2
_LEAST_OVERLAP = 0.5
_MOST_ON_A_FRAME = 12
_SMALLEST_CELL = 16
"""In pixels."""


@dataclass(frozen=True)
class Sheet:
    """A trap's frame, and the places on it where a specimen can be laid."""

    pixels: Pixels
    """A whole frame, with whatever was on it."""
    free: list[tuple[slice, slice]]
    """The rows and columns of each square of bare, lit sheet."""


def sheet_paths(places: Sequence[Path]) -> list[Path]:
    """List the frames that some files and folders name."""
    found = {place: images_in(place) for place in places}
    frames = []
    for place, paths in found.items():
        if not paths:
            raise PstnError(f"{place} holds no images. Give --sheets a trap's frames, or a folder of them.")
        frames += paths
    return frames


def read_sheets(paths: Sequence[Path]) -> Iterator[Sheet]:
    """Yield the frames that have room for a specimen, over and over. One at a time is in memory."""
    while paths:
        usable = []
        for path in paths:
            try:
                pixels = read_image(path)
            except UnreadableInputError as error:
                logger.warning("%s is left out: %s.", path, error)
                continue
            free = _free_cells(pixels)
            if not free:
                logger.warning("%s is left out: it shows too little bare sheet.", path)
                continue
            usable.append(path)
            yield Sheet(pixels, free)
        paths = usable
    raise PstnError("No frame in --sheets has room for a specimen. Give frames of a lit sheet with few insects.")


def detector_crops(
    photos: Pixels,
    sheets: Iterator[Sheet],
    turns: int,
    lengths: tuple[float, float] = MOTH_LENGTHS,
    detector: Detector | None = None,
) -> Iterator[tuple[int, Pixels | None]]:
    """Lay out each of N×H×W×3 `turns` times. Yield its index with its crop, or with None where the detector misses."""
    for frame, laid in laid_frames(photos, sheets, turns, lengths):
        found = [detection.box for detection in (detector or SheetDetector()).detect(frame)]
        for index, box in laid:
            match = matching_box(box, found)
            yield index, None if match is None else cut_crop(frame, found[match])


def matching_box(laid: Box, found: Sequence[Box]) -> int | None:
    """Return the index of the detected box that matches a laid specimen, or None if the detector missed it."""
    ious, _ = overlaps([laid], found)
    return int(ious.argmax()) if ious.max(initial=0) >= _LEAST_OVERLAP else None


def laid_frames(
    photos: Pixels, sheets: Iterator[Sheet], turns: int, lengths: tuple[float, float] = MOTH_LENGTHS
) -> Iterator[tuple[Pixels, list[tuple[int, Box]]]]:
    """Yield frames, each with the index and box of the photos that lie on it."""
    random = RandomState(0)
    waiting = list(range(len(photos))) * turns
    # A frame should hold a mixture of species.
    random.shuffle(waiting)
    while waiting:
        sheet = next(sheets)
        frame = sheet.pixels.copy()
        laid = []
        for cell in random.permutation(len(sheet.free))[: min(len(waiting), _MOST_ON_A_FRAME)]:
            index = waiting.pop()
            box = _lay(frame, sheet.free[cell], photos[index], log_uniform(lengths, random), random)
            laid.append((index, box))
        yield frame, laid


def _free_cells(frame: Pixels) -> list[tuple[slice, slice]]:
    """List the squares of a grid over the frame that are evenly lit and hold no insect."""
    height, width = frame.shape[:2]
    side = round(_CELL * width)
    if side < _SMALLEST_CELL:
        return []
    insects = [detection.box for detection in SheetDetector().detect(frame)]
    brightest = np.percentile(frame[::16, ::16].mean(2), 90)
    free = []
    for top in range(height % side // 2, height - side + 1, side):
        for left in range(width % side // 2, width - side + 1, side):
            cell = (slice(top, top + side), slice(left, left + side))
            shades = cv2.resize(frame[cell], (16, 16), interpolation=cv2.INTER_AREA).mean(2)
            is_evenly_lit = shades.min() > max(0.55 * brightest, 0.7 * shades.max(), 40)
            ious, _ = overlaps([Box(left / width, top / height, side / width, side / height)], insects)
            if is_evenly_lit and not ious.any():
                free.append(cell)
    return free


def _lay(frame: Pixels, cell: tuple[slice, slice], photo: Pixels, length: float, random: RandomState) -> Box:
    """Lay a specimen in the middle of a cell of the frame, in the light of the sheet there, and return its box."""
    height, width = frame.shape[:2]
    sheet = frame[cell].copy()
    outline = find_outline(photo) or Outline.disc()
    hull = outline.points()
    length_in_photo = float(np.linalg.norm(hull - hull[:, None], axis=2).max())
    scale = 2 * length / _CELL / length_in_photo
    angle = random.uniform(-math.pi, math.pi)
    corners = hull @ pose_matrix(pack_pose(angle, (scale, scale)))[:, :2].T
    middle_x, middle_y = (corners.min(0) + corners.max(0)) / 2
    pose = pack_pose(angle, (scale, scale), shift=(-middle_x, -middle_y))

    # The photo's sheet is taken to be as white as this one, unless it is so dark that it was no sheet.
    lamp = sheet_colour(sheet).astype(np.float32)
    exposure = np.clip(lamp.mean() / max(1.0, float(sheet_colour(photo).mean())), 0.8, 1.6)
    gains = exposure * random.uniform(0.85, 1.1) * lamp / lamp.mean()
    shadow_x, shadow_y = random.normal(0, 0.02 * length * width, 2)
    scene = lay_on_sheet(sheet, Specimen(photo, outline), pose, gains, (shadow_x, shadow_y, _SHADOW_DARKNESS))

    # The sheet has been through the camera already, so it is blurred and made noisy only where it is covered.
    focus = random.uniform(*_FOCUS) * width / _FOCUS_WIDTH
    seen = cv2.GaussianBlur(scene, (0, 0), focus) + random.normal(0, _NOISE_LEVELS, (*sheet.shape[:2], 1))
    is_covered = cv2.absdiff(scene, sheet).max(2) > 0.1 * lamp.mean()
    cover = np.minimum(1, 2 * cv2.GaussianBlur(is_covered.astype(np.float32), (0, 0), 2 * focus))[..., None]
    blended = (cover * seen + (1 - cover) * scene).clip(0, 255).astype(np.uint8)
    frame[cell] = through_jpeg(blended, _JPEG_QUALITY)

    rows, columns = cell
    across, down = np.ptp(corners, axis=0) * len(sheet) / 2
    x = columns.start + (len(sheet) - across) / 2
    y = rows.start + (len(sheet) - down) / 2
    return Box(x / width, y / height, across / width, down / height)
