"""The test set that goes the whole way: specimens are laid on real sheets, and found and cut by the detector.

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
from pstn.train.data.trap_views import Specimen, lay_on_sheet

logger = logging.getLogger(__name__)

MOTH_LENGTHS, OTHER_LENGTHS = (0.035, 0.09), (0.015, 0.06)
"""Of the frame's width, as in real frames: 135 to 345 px of 4K for a moth."""
_CELL = 0.12
"""The side of the square that each specimen has to itself, as a share of the frame's width."""
_FOCUS = (0.6, 1.8)
"""The blur's standard deviation, in pixels of a frame that is 3,840 wide."""
_LEAST_OVERLAP = 0.5


@dataclass(frozen=True)
class Sheet:
    pixels: Pixels
    """A whole frame, with whatever was on it."""
    free: list[tuple[slice, slice]]
    """The rows and columns of each square of bare, lit sheet."""


def sheet_paths(places: Sequence[Path]) -> list[Path]:
    """List the frames that some files and folders name."""
    found = {place: images_in(place) for place in places}
    if empty := [place for place, paths in found.items() if not paths]:
        raise PstnError(f"{empty[0]} holds no images. Give --sheets a trap's frames, or a folder of them.")
    return [path for paths in found.values() for path in paths]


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
            if not (free := _free_cells(pixels)):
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
            [shares], _ = overlaps([box], found)
            yield index, cut_crop(frame, found[shares.argmax()]) if shares.max(initial=0) >= _LEAST_OVERLAP else None


def laid_frames(
    photos: Pixels, sheets: Iterator[Sheet], turns: int, lengths: tuple[float, float] = MOTH_LENGTHS
) -> Iterator[tuple[Pixels, list[tuple[int, Box]]]]:
    """Yield frames, each with the index and box of the photos that lie on it."""
    random, waiting = RandomState(0), list(range(len(photos))) * turns
    # A frame should hold a mixture of species.
    random.shuffle(waiting)
    while waiting:
        sheet = next(sheets)
        frame, laid = sheet.pixels.copy(), []
        for cell in random.permutation(len(sheet.free))[: min(len(waiting), 12)]:
            photo = photos[index := waiting.pop()]
            length = math.exp(random.uniform(*np.log(lengths)))
            laid.append((index, _lay(frame, sheet.free[cell], photo, length, random)))
        yield frame, laid


def _free_cells(frame: Pixels) -> list[tuple[slice, slice]]:
    height, width = frame.shape[:2]
    side, found = round(_CELL * width), [detection.box for detection in SheetDetector().detect(frame)]
    brightest, free = np.percentile(frame[::16, ::16].mean(2), 90), []
    for top in range(height % max(1, side) // 2, height - side + 1, side) if side >= 16 else ():
        for left in range(width % side // 2, width - side + 1, side):
            cell = (slice(top, top + side), slice(left, left + side))
            shades = cv2.resize(frame[cell], (16, 16), interpolation=cv2.INTER_AREA).mean(2)
            shares, _ = overlaps([Box(left / width, top / height, side / width, side / height)], found)
            if not shares.any() and shades.min() > max(0.55 * brightest, 0.7 * shades.max(), 40):
                free.append(cell)
    return free


def _lay(frame: Pixels, cell: tuple[slice, slice], photo: Pixels, length: float, random: RandomState) -> Box:
    """Lay a specimen in a cell of the frame, in the light of the sheet there, and return its box."""
    height, width = frame.shape[:2]
    sheet, outline = frame[cell].copy(), find_outline(photo) or Outline.disc()
    hull = outline.points()
    scale = 2 * length / _CELL / float(np.linalg.norm(hull - hull[:, None], axis=2).max())
    pose = pack_pose(random.uniform(-math.pi, math.pi), (scale, scale))
    corners = hull @ pose_matrix(pose)[:, :2].T
    pose[5:] = -(corners.min(0) + corners.max(0)) / 2
    # The photo's sheet is taken to be as white as this one, unless it is so dark that it was no sheet.
    lamp = sheet_colour(sheet).astype(np.float32)
    exposure = np.clip(lamp.mean() / max(1.0, float(sheet_colour(photo).mean())), 0.8, 1.6)
    gains = exposure * random.uniform(0.85, 1.1) * lamp / lamp.mean()
    shadow = (*random.normal(0, 0.02 * length * width, 2), 0.2)
    scene = lay_on_sheet(sheet, Specimen(photo, outline), pose, gains, shadow)
    # The sheet has been through the camera already, so it is blurred and made noisy only where it is covered.
    focus = random.uniform(*_FOCUS) * width / 3840
    seen = cv2.GaussianBlur(scene, (0, 0), focus) + random.normal(0, 2.5, (*sheet.shape[:2], 1))
    is_covered = cv2.absdiff(scene, sheet).max(2) > 0.1 * lamp.mean()
    cover = np.minimum(1, 2 * cv2.GaussianBlur(is_covered.astype(np.float32), (0, 0), 2 * focus))[..., None]
    frame[cell] = through_jpeg((cover * seen + (1 - cover) * scene).clip(0, 255).astype(np.uint8), 85)
    across, down = np.ptp(corners, axis=0) * len(sheet) / 2
    x, y = cell[1].start + (len(sheet) - across) / 2, cell[0].start + (len(sheet) - down) / 2
    return Box(x / width, y / height, across / width, down / height)
