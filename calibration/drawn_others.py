"""Draws crops that show no moth: other insects, hardware, stains and the edge of the sheet.

They stand in for a trap's own, so that every model has seen something else than moths.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from pstn.calibration.drawn_insects import SIDE, draw_insect
from pstn.runtime.arrays import Floats, Pixels
from pstn.train.data.trap_views import photograph
from pstn.train.detector.clutter import add_dirt, add_hardware, add_surround, draw_sheet
from pstn.train.detector.sampling import log_uniform

_INSECT_SHARE = 0.6
_SIDES = (28, 200)
"""A crop's pixels across, as a trap's camera gives them."""
_SCENE = 256


def draw_other(number: int) -> Pixels:
    """Return a square crop at a camera's resolution. The same number always gives the same crop."""
    random = np.random.default_rng(number)
    scene = _insect_on_sheet(random) if random.random() < _INSECT_SHARE else _clutter(random)
    side = round(log_uniform(random, *_SIDES))
    pixels = cv2.resize(scene.clip(0, 255).astype(np.uint8), (side, side), interpolation=cv2.INTER_AREA)
    return photograph(np.asarray(pixels, np.uint8), np.random.RandomState(number))


def _insect_on_sheet(random: Generator) -> Floats:
    sheet = draw_sheet(SIDE, random)
    turn = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), random.uniform(0, 360), random.uniform(0.9, 1.35))
    insect = cv2.warpAffine(draw_insect(random), turn, (SIDE, SIDE))
    offset = np.array([[1, 0, random.normal(0, 6)], [0, 1, random.normal(0, 6)]])
    shadow = cv2.blur(cv2.warpAffine(insect[..., 3], offset, (SIDE, SIDE)), (7, 7))
    sheet *= 1 - random.uniform(0, 0.4) * shadow[..., None]
    return np.asarray(sheet * (1 - insect[..., 3:]) + insect[..., :3], np.float32)


def _clutter(random: Generator) -> Floats:
    """Cut out what stands out most on a soiled sheet, as a detector would."""
    clean = draw_sheet(_SCENE, random)
    scene = clean.copy()
    add_dirt(scene, random)
    if random.random() < 0.7:
        add_hardware(scene, random)
    if random.random() < 0.15:
        add_surround(scene, random)
    side = round(log_uniform(random, 32, 128))
    contrast = cv2.GaussianBlur(np.abs(scene - clean).sum(2), (0, 0), side / 6)
    _, _, _, centre = cv2.minMaxLoc(contrast)
    return np.asarray(cv2.getRectSubPix(scene, (side, side), centre), np.float32)
