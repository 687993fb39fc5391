"""Draws sheets, and the things on them that are no insects. A detector learns from these what to pass over.

A sheet is side×side×3, in float levels from 0 to 255. `random.random() ** n` is a strength that is mostly small.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats
from pstn.train.detector.hardware import draw_hardware
from pstn.train.detector.sampling import chance, log_uniform, pick
from pstn.train.detector.scene import square_bounds

_SHEET_TINTS = ((1, 1, 0.6), (1, 0.9, 0.15), (0.45, 0.7, 1), (1, 0.88, 0.98), (0.85, 0.85, 1), (0.8, 1, 0.7))
_EDGES = ("left", "top", "right", "bottom")
"""In the order of a box's corners."""
_STEPS_IN_A_LINE = 8


def smooth_noise(random: Generator, side: int, cells: tuple[int, int]) -> Floats:
    """Return side×side noise of about unit spread, with `cells` bumps down and across."""
    noise = random.standard_normal(cells, np.float32)
    return np.asarray(cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC), np.float32)


def draw_sheet(side: int, random: Generator) -> Floats:
    """Draw a sheet of cloth or board, mostly near white."""
    full_tint = np.array(pick(random, _SHEET_TINTS))
    tint_strength = random.random() if chance(random, 0.5) else 0
    brightness = 245 - 130 * random.beta(1.2, 3)
    colour = brightness * full_tint**tint_strength * random.lognormal(0, 0.02, 3)
    shade = 1 + 0.04 * random.random() * smooth_noise(random, side, (8, 8))
    # Unequal counts give streaks, as a weave or brush marks do.
    bumps_down = round(log_uniform(random, 12, side))
    bumps_across = round(log_uniform(random, 12, side))
    grain = smooth_noise(random, side, (bumps_down, bumps_across))
    texture = 0.04 * random.random() ** 2 * grain
    dark_flecks = 0.4 * random.random() ** 2 * (grain - 1.8).clip(0)
    shade += texture - dark_flecks
    return np.asarray(shade[..., None] * colour.astype(np.float32))


def add_dirt(sheet: Floats, random: Generator) -> None:
    """Add wrinkles, stains, scratches and specks to a sheet, in place."""
    _add_wrinkles(sheet, random)
    for _ in range(random.poisson(2)):
        _add_stain(sheet, random)
    _add_scratches_and_specks(sheet, random)


def add_hardware(sheet: Floats, random: Generator) -> None:
    """Lay screws, clips, scale bars and labels on a sheet, in place."""
    side = len(sheet)
    for _ in range(random.poisson(1.2)):
        piece = draw_hardware(random)
        half = len(piece) / 2
        is_askew = chance(random, 0.3)
        degrees = random.uniform(0, 360) if is_askew else 90 * random.integers(4) + random.normal(0, 3)
        matrix = np.asarray(cv2.getRotationMatrix2D((half, half), degrees, 1), np.float64)
        centre = random.uniform(-0.05, 1.05, 2) * side
        matrix[:, 2] += centre - half
        placed = np.asarray(cv2.warpAffine(piece, matrix, (side, side)), np.float32)
        grey = placed[..., :1]
        opacity = placed[..., 1:] / np.float32(255)
        tint_spread = 0.4 if chance(random, 0.15) else 0.03
        tint = random.lognormal(0, tint_spread, 3).astype(np.float32)
        sheet += opacity * (grey * tint - sheet)


def add_surround(sheet: Floats, random: Generator) -> Floats:
    """Cover one or two edges of a sheet with a rim or the dark beyond, in place. Return the 4 corners left free."""
    side = len(sheet)
    bounds = square_bounds(side)
    cover = np.zeros((side, side), np.uint8)
    shuffled = random.permutation(len(_EDGES)).tolist()
    for index in shuffled[: random.integers(1, 3)]:
        depth = round(log_uniform(random, 2, side / 3))
        slant = round(random.normal(0, 3))
        # The strip is drawn for the left edge, and then mirrored and transposed.
        strip = np.array([(-1, -1), (depth - slant, -1), (depth + slant, side), (-1, side)], np.int32)
        bounds[index] = depth
        if _EDGES[index] in ("right", "bottom"):
            strip[:, 0] = side - strip[:, 0]
            bounds[index] = side - depth
        if _EDGES[index] in ("top", "bottom"):
            strip = strip[:, ::-1].copy()
        cv2.fillPoly(cover, [strip], (255,), cv2.LINE_AA)
    level = 90 * random.random() ** 3
    dark = level * (1 + 0.3 * smooth_noise(random, side, (12, 12))).clip(0)
    opacity = cover[..., None] / np.float32(255)
    sheet += opacity * (dark[..., None] - sheet)
    return bounds


def _add_wrinkles(sheet: Floats, random: Generator) -> None:
    side = len(sheet)
    darkening = np.zeros((side, side), np.float32)
    count = random.integers(1, 5) if chance(random, 0.35) else 0
    for _ in range(count):
        line = _wandering_line(random, side, length=log_uniform(random, 30, 400), bending=0.2)
        depth = random.uniform(0.05, 0.35)
        highlight = line + random.integers(-5, 6, 2).astype(np.int32)
        cv2.polylines(darkening, [highlight], isClosed=False, color=(-depth / 2,), thickness=4)
        cv2.polylines(darkening, [line], isClosed=False, color=(depth,), thickness=int(random.integers(1, 9)))
    sheet *= 1 - cv2.GaussianBlur(darkening, (0, 0), random.uniform(1, 4))[..., None]


def _add_stain(sheet: Floats, random: Generator) -> None:
    size = round(log_uniform(random, 8, 70))
    top, left = random.integers(0, len(sheet) - size, 2)
    axis = np.linspace(-1, 1, size, dtype=np.float32)
    radius = np.hypot(axis * random.uniform(1, 2), axis[:, None])
    depth = 0.55 - radius + 0.15 * smooth_noise(random, size, (5, 5))
    sharpness = log_uniform(random, 1.2, 10)
    brownish = np.array([random.uniform(0.4, 1), 1, random.uniform(1, 1.6)])
    absorbed = brownish * random.uniform(0.05, 0.4) / sharpness**0.3  # A stain is either soft, or faint.
    coverage = (sharpness * depth).clip(0, 1)
    sheet[top : top + size, left : left + size] *= 1 - coverage[..., None] * absorbed


def _add_scratches_and_specks(sheet: Floats, random: Generator) -> None:
    side = len(sheet)
    darkening = np.zeros((side, side), np.uint8)
    for _ in range(random.poisson(2)):
        scratch = _wandering_line(random, side, length=log_uniform(random, 6, 70), bending=random.random())
        depth = random.uniform(15, 90)
        cv2.polylines(darkening, [scratch], isClosed=False, color=(depth,), thickness=1, lineType=cv2.LINE_AA)
    speck_count = round(log_uniform(random, 1, 80))
    for centre in random.integers(0, side, (speck_count, 2)).tolist():
        radius = 1 if chance(random, 0.2) else 0
        depth = 255 * random.random() ** 2
        cv2.circle(darkening, centre, radius, (depth,), cv2.FILLED, cv2.LINE_AA)
    sheet *= 1 - darkening[..., None] / np.float32(255)


def _wandering_line(random: Generator, side: int, length: float, bending: float) -> NDArray[np.int32]:
    """Return the N×2 points of a random walk. `bending` is the spread of each turn, in radians."""
    directions = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, bending, _STEPS_IN_A_LINE))
    steps = np.stack([np.cos(directions), np.sin(directions)], axis=1) * length / _STEPS_IN_A_LINE
    start = random.uniform(0, side, 2)
    return np.asarray(start + np.cumsum(steps, axis=0), np.int32)
