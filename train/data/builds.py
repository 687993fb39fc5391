"""Gives a specimen another build and drawn limbs, so that a localizer learns many species from a few photos."""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import RandomState

from pstn.runtime.arrays import Floats, Pixels
from pstn.train.data.outlines import HALF_COVERED, Outline
from pstn.train.data.posing import turn_matrix
from pstn.train.data.trap_views import Specimen

_SLENDER_WIDTHS = (0.3, 0.8)
_USUAL_WIDTHS = (0.75, 1.1)
"""The range of the factor on a specimen's width."""
_TAPER = 0.25
_SHARE_WITH_LIMBS = 0.75
_SHARE_OF_LIMBS_SHOWN = 0.75
_LIMB_LENGTHS = (0.25, 0.55)
"""As shares of the body's length."""
_LIMB_ANGLE_SPREAD = 0.35
_LIMBS = ((0.02, 0.9), (0.12, 0.9), (0.25, 1.6), (0.35, 2.3))
"""Antennae and three pairs of legs: how far down the body each starts, and its radians from straight ahead."""


def vary_build(specimen: Specimen, narrowed: float, random: RandomState) -> Specimen:
    """Change a specimen's width and taper. A tall one is made slender with the probability `narrowed`."""
    is_narrowed = specimen.outline.is_tall() and random.random() < narrowed
    width = random.uniform(*(_SLENDER_WIDTHS if is_narrowed else _USUAL_WIDTHS))
    varied = _reshaped(specimen, width, random.uniform(-_TAPER, _TAPER))
    if varied.outline.is_speck():  # It was too thin to be narrowed.
        varied = specimen
    if varied.outline.angle is not None and random.random() < _SHARE_WITH_LIMBS:
        varied = _with_limbs(varied, random)
    return varied


def _reshaped(specimen: Specimen, width: float, taper: float) -> Specimen:
    """Scale a specimen across its body's axis, or else across the vertical. A positive `taper` enlarges its rear."""
    outline = specimen.outline
    centre, _ = outline.frame()
    to_photo = np.eye(3)
    to_photo[:2] = np.column_stack([turn_matrix(outline.angle or 0.0), centre])
    warp = to_photo @ np.array([[width, 0, 0], [0, 1, 0], [0, -taper, 1]]) @ np.linalg.inv(to_photo)

    def warped(image: Pixels, border: int = cv2.BORDER_CONSTANT) -> Pixels:
        half = len(image) / 2
        to_pixels = np.array([[half, 0, half - 0.5], [0, half, half - 0.5], [0, 0, 1]])
        matrix = to_pixels @ warp @ np.linalg.inv(to_pixels)
        return np.asarray(cv2.warpPerspective(image, matrix, image.shape[:2], borderMode=border), np.uint8)

    reshaped = Outline(warped(outline.body), warped(outline.with_limbs), outline.angle)
    return Specimen(warped(specimen.photo, cv2.BORDER_REPLICATE), reshaped)


def _with_limbs(specimen: Specimen, random: RandomState) -> Specimen:
    """Draw legs and antennae. On a sheet they show where the head is, and a cut-out from bark has lost its own."""
    outline = specimen.outline
    limbs = _draw_limbs(outline, random)
    beside_body = (limbs > 0) & (outline.body <= HALF_COVERED)
    photo = specimen.photo.copy()
    is_limb = cv2.resize(beside_body.astype(np.uint8), photo.shape[:2], interpolation=cv2.INTER_NEAREST) > 0
    photo[is_limb] = specimen.colours().mean(0) * random.uniform(0.4, 1)
    return Specimen(photo, replace(outline, with_limbs=np.maximum(outline.with_limbs, limbs)))


def _draw_limbs(outline: Outline, random: RandomState) -> Pixels:
    """Return a mask of random limbs, of the outline's size."""
    side = len(outline.body)
    turn = turn_matrix(outline.angle or 0.0)
    centre, _ = outline.frame()
    upright = (outline.points() - centre) @ turn
    # Spread wings reach further ahead than the head does, so the body is measured along its axis.
    on_axis = centre + np.linspace(-1, 0, side // 2)[:, None] * turn[:, 1]
    columns, rows = ((on_axis + 1) * side / 2).astype(int).clip(0, side - 1).T
    first_on_body = (outline.body[rows, columns] > HALF_COVERED).argmax()
    head_y = -1 + 2 * float(first_on_body) / side
    length = float(upright[:, 1].max()) - head_y
    mask = np.zeros_like(outline.body)
    for down, usual_direction in _LIMBS:
        reach = length * random.uniform(*_LIMB_LENGTHS)
        direction = usual_direction + random.normal(0, _LIMB_ANGLE_SPREAD)
        for sign in (-1, 1):
            if random.random() < _SHARE_OF_LIMBS_SHOWN:
                joints = _joints(sign * direction, reach, random) + np.array([0, head_y + down * length])
                pixels = (joints @ turn.T + centre + 1) * side / 2
                opacity = random.randint(120, 256)
                cv2.polylines(mask, [pixels.astype(np.int32)], False, (opacity,), 1, cv2.LINE_AA)
    return mask


def _joints(direction: float, reach: float, random: RandomState) -> Floats:
    """Return the 3×2 points of a limb with one bend, from the origin, where ahead is up."""
    bends = direction + random.normal(0, _LIMB_ANGLE_SPREAD, 2)
    steps = [(0.0, 0.0)]
    steps += [(math.sin(bend), -math.cos(bend)) for bend in bends]
    return np.asarray(reach / 2 * np.cumsum(steps, 0), np.float32)
