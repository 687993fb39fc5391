"""Drawing sheets, and the things on them that are no insects. A detector learns from these what to pass over."""

from __future__ import annotations

import string
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats
from pstn.train.detector.scene import log_uniform

_TINTS = ((1, 1, 0.6), (1, 0.9, 0.15), (0.45, 0.7, 1), (1, 0.88, 0.98), (0.85, 0.85, 1), (0.8, 1, 0.7))
_MARK = 96
"""Hardware is drawn on a square of this side, and then scaled."""

_Mark = NDArray[np.uint8]
"""_MARK×_MARK×2: grey level and opacity."""


def smooth_noise(random: Generator, side: int, cells: tuple[int, int]) -> Floats:
    """Return side×side of about unit spread, with that many bumps down and across."""
    noise = random.standard_normal(cells, np.float32)
    return np.asarray(cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC), np.float32)


def draw_sheet(side: int, random: Generator) -> Floats:
    """Draw side×side×3 of cloth or board, mostly near white."""
    tint = np.array(_TINTS[random.integers(len(_TINTS))]) ** (random.random() if random.random() < 0.5 else 0)
    colour = (245 - 130 * random.beta(1.2, 3)) * tint * random.lognormal(0, 0.02, 3)
    shade = 1 + 0.04 * random.random() * smooth_noise(random, side, (8, 8))
    # Unequal counts give streaks, as a weave or brush marks do.
    down, across = (round(log_uniform(random, 12, side)) for _ in range(2))
    grain = smooth_noise(random, side, (down, across))
    shade += 0.04 * random.random() ** 2 * grain - 0.4 * random.random() ** 2 * (grain - 1.8).clip(0)
    return np.asarray(shade[..., None] * colour.astype(np.float32))


def soil(sheet: Floats, random: Generator) -> None:
    """Add wrinkles, stains, scratches and specks to side×side×3, in place."""
    side = len(sheet)
    folds = np.zeros((side, side), np.float32)
    for _ in range(random.integers(1, 5) if random.random() < 0.35 else 0):
        line, depth = _wander(random, side, log_uniform(random, 30, 400), 0.2), random.uniform(0.05, 0.35)
        cv2.polylines(folds, [line + random.integers(-5, 6, 2).astype(np.int32)], False, (-depth / 2,), 4)
        cv2.polylines(folds, [line], False, (depth,), int(random.integers(1, 9)))
    sheet *= 1 - cv2.GaussianBlur(folds, (0, 0), random.uniform(1, 4))[..., None]
    for _ in range(random.poisson(2)):
        size = round(log_uniform(random, 8, 70))
        top, left = random.integers(0, side - size, 2)
        axis = np.linspace(-1, 1, size, dtype=np.float32)
        depth = 0.55 - np.hypot(axis * random.uniform(1, 2), axis[:, None]) + 0.15 * smooth_noise(random, size, (5, 5))
        # A stain is either soft, or faint.
        sharpness = log_uniform(random, 1.2, 10)
        tint = (
            np.array([random.uniform(0.4, 1), 1, random.uniform(1, 1.6)]) * random.uniform(0.05, 0.4) / sharpness**0.3
        )
        sheet[top : top + size, left : left + size] *= 1 - (sharpness * depth).clip(0, 1)[..., None] * tint
    marks = np.zeros((side, side), np.uint8)
    for _ in range(random.poisson(2)):
        hair = _wander(random, side, log_uniform(random, 6, 70), random.random())
        cv2.polylines(marks, [hair], False, (random.uniform(15, 90),), 1, cv2.LINE_AA)
    for x, y in random.integers(0, side, (round(log_uniform(random, 1, 80)), 2)).tolist():
        cv2.circle(marks, (x, y), int(random.random() < 0.2), (255 * random.random() ** 2,), -1, cv2.LINE_AA)
    sheet *= 1 - marks[..., None] / np.float32(255)


def add_hardware(sheet: Floats, random: Generator) -> None:
    """Lay screws, clips, scale bars and labels on side×side×3, in place."""
    side, kinds = len(sheet), list(_HARDWARE)
    for _ in range(random.poisson(1.2)):
        draw, mark = kinds[random.integers(len(kinds))], np.zeros((_MARK, _MARK, 2), np.uint8)
        draw(mark, random)
        size = round(log_uniform(random, *_HARDWARE[draw]))
        degrees = random.uniform(0, 360) if random.random() < 0.3 else 90 * random.integers(4) + random.normal(0, 3)
        matrix = np.asarray(cv2.getRotationMatrix2D((size / 2, size / 2), degrees, 1), np.float64)
        matrix[:, 2] += random.uniform(-0.05, 1.05, 2) * side - size / 2
        small = cv2.resize(mark, (size, size), interpolation=cv2.INTER_AREA).astype(np.float32)
        laid = np.asarray(cv2.warpAffine(small, matrix, (side, side)), np.float32)
        tint = random.lognormal(0, 0.4 if random.random() < 0.15 else 0.03, 3).astype(np.float32)
        sheet += laid[..., 1:] / np.float32(255) * (laid[..., :1] * tint - sheet)


def add_surround(scene: Floats, random: Generator) -> Floats:
    """Cover one or two edges of side×side×3 with a rim or the dark beyond, and return the rectangle that is left."""
    side, bounds = len(scene), np.array([0, 0, len(scene), len(scene)], np.float32)
    cover = np.zeros((side, side), np.uint8)
    for edge in random.permutation(4)[: random.integers(1, 3)].tolist():
        depth, slant = round(log_uniform(random, 2, side / 3)), round(random.normal(0, 3))
        corners = np.array([(-1, -1), (depth - slant, -1), (depth + slant, side), (-1, side)], np.int32)
        corners[:, 0] = side - corners[:, 0] if edge > 1 else corners[:, 0]
        cv2.fillPoly(cover, [corners[:, ::-1].copy() if edge % 2 else corners], (255,), cv2.LINE_AA)
        bounds[edge] = side - depth if edge > 1 else depth
    dark = 90 * random.random() ** 3 * (1 + 0.3 * smooth_noise(random, side, (12, 12))).clip(0)
    scene += cover[..., None] / np.float32(255) * (dark[..., None] - scene)
    return bounds


def _wander(random: Generator, side: int, length: float, bending: float) -> NDArray[np.int32]:
    directions = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, bending, 8))
    steps = np.stack([np.cos(directions), np.sin(directions)], 1) * length / 8
    return np.asarray(random.uniform(0, side, 2) + np.cumsum(steps, 0), np.int32)


def _screw(mark: _Mark, random: Generator) -> None:
    middle, level = _MARK // 2, 170 * random.random() ** 2.5
    cv2.circle(mark, (middle, middle), 44, (0.6 * level, 255), -1)
    cv2.circle(mark, (middle, middle), int(random.integers(25, 41)), (level + random.uniform(0, 50), 255), -1)
    for _ in range(random.integers(6)):
        radius, start = int(random.integers(15, 40)), random.uniform(0, 360)
        cv2.ellipse(mark, (middle, middle), (radius, radius), start, 0, random.uniform(10, 120), (150, 255), 2)
    socket = (random.uniform(110, 255) if level < 70 else random.uniform(0, 50), 255)
    if random.random() < 0.3:
        cv2.drawMarker(mark, (middle, middle), socket, cv2.MARKER_CROSS, int(random.integers(25, 60)), 8)
    else:
        cv2.circle(mark, (middle, middle), int(random.integers(8, 20)), socket, -1)
        cv2.circle(mark, random.integers(middle - 6, middle + 7, 2).tolist(), 6, (random.uniform(0, 255), 255), -1)


def _clip(mark: _Mark, random: Generator) -> None:
    half, depth, level = int(random.integers(14, 46)), int(random.integers(18, 50)), 70 * random.random() ** 2
    cv2.rectangle(mark, (48 - half, 2), (48 + half, depth), (level, 255), -1)
    wire = (random.uniform(60, 220), 255)
    if random.random() < 0.7:
        handle = np.array([(48 - half // 2, 8), (42, 66), (36, 84), (48, 92), (60, 84), (54, 66), (48 + half // 2, 8)])
        cv2.polylines(mark, [handle.astype(np.int32)], False, wire, 3)


def _scale_bar(mark: _Mark, random: Generator) -> None:
    step, level = int(random.integers(5, 12)), random.uniform(0, 120)
    cv2.rectangle(mark, (0, 44 - step), (95, 52 + step), (random.uniform(190, 255), random.choice([60.0, 255.0])), -1)
    for place, left in enumerate(range(14, 82 - step // 2, step)):
        top = 48 - step * (place % 2)
        cv2.rectangle(mark, (left, top), (left + step - 1, top + step - 1), (level, 255), -1)
    for left in (2, 85):
        cv2.rectangle(mark, (left, 48 - step), (left + 8, 48 + step), (random.uniform(0, 170), 255), -1)


def _label(mark: _Mark, random: Generator) -> None:
    ink = random.choice([20.0, 240.0])
    if ink > 128 or random.random() < 0.5:
        cv2.rectangle(mark, (0, 28), (95, 62), (255 - ink, 255), -1)
    text = "".join(random.choice(list(string.digits + string.ascii_uppercase + ":-. "), random.integers(2, 8)))
    letters = np.zeros(mark.shape[:2], np.uint8)
    cv2.putText(letters, text, (3, 54), cv2.FONT_HERSHEY_SIMPLEX, random.uniform(0.5, 0.9), (255,), 2)
    mark[letters > 127] = (ink, 255)


_HARDWARE: dict[Callable[[_Mark, Generator], None], tuple[int, int]] = {
    _screw: (13, 50),
    _clip: (20, 130),
    _scale_bar: (40, 150),
    _label: (24, 150),
}
"""With the least and the greatest size in pixels."""
