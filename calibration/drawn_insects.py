"""Draws beetles, flies and midges. They are crude, and enough for a pretrained backbone to tell them from moths."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats

SIDE = 192
"""The side of the square on which an insect is drawn, with its head up."""
_MIDDLE = SIDE / 2
_LEG_DIRECTIONS = (0.7, 1.6, 2.5)
"""Radians from straight ahead."""


def draw_insect(random: Generator) -> Floats:
    """Return SIDE×SIDE×4 of colour, already multiplied by opacity, and opacity from 0 to 1."""
    canvas = np.zeros((SIDE, SIDE, 4), np.float32)
    draw = (_beetle, _fly, _midge)[random.integers(3)]
    draw(canvas, random)
    return canvas


def _beetle(canvas: Floats, random: Generator) -> None:
    colour = _chitin(random, lightest=110)
    width = random.uniform(16, 42)
    _legs(canvas, 80, random.uniform(45, 80), int(random.integers(2, 5)), 0.8 * colour, random)
    _antennae(canvas, 38, random.uniform(8, 45), colour, random)
    _segment(canvas, (_MIDDLE, 44), (0.4 * width, 11), 0.7 * colour, random)
    _segment(canvas, (_MIDDLE, 63), (random.uniform(0.6, 0.9) * width, 17), random.uniform(0.4, 1) * colour, random)
    length = random.uniform(36, 48)
    _segment(canvas, (_MIDDLE, 72 + length), (width, length), colour, random)
    _line(canvas, [(_MIDDLE, 76), (_MIDDLE, 70 + 2 * length)], 1, 0.3 * colour)


def _fly(canvas: Floats, random: Generator) -> None:
    colour = _chitin(random, lightest=130)
    width = random.uniform(9, 20)
    _legs(canvas, 72, random.uniform(45, 80), int(random.integers(1, 4)), 0.7 * colour, random)
    _abdomen(canvas, 84, (random.uniform(0.7, 1.1) * width, random.uniform(20, 36)), colour, random)
    _wings(canvas, 72, (random.uniform(10, 17), random.uniform(36, 48)), random.uniform(0.05, 1.0), random)
    _segment(canvas, (_MIDDLE, 70), (width, 19), colour, random)
    _segment(canvas, (_MIDDLE, 47), (0.7 * width, 8), colour, random)
    eye = np.array([random.uniform(20, 120), 20, 15], np.float32)
    for side in (-1, 1):
        _segment(canvas, (_MIDDLE + side * 0.5 * width, 46), (0.35 * width, 7), eye, random)


def _midge(canvas: Floats, random: Generator) -> None:
    """Draw a midge, or a crane fly where the legs are long."""
    colour = _chitin(random, lightest=170)
    width = random.uniform(3, 9)
    _legs(canvas, 72, random.uniform(55, 115), int(random.integers(1, 3)), 0.8 * colour, random)
    _antennae(canvas, 50, random.uniform(5, 30), colour, random)
    _abdomen(canvas, 78, (random.uniform(0.5, 1) * width, random.uniform(22, 40)), colour, random)
    _wings(canvas, 72, (random.uniform(4, 11), random.uniform(22, 38)), random.uniform(0, 1.5), random)
    _segment(canvas, (_MIDDLE, 69), (1.3 * width, 13), 0.8 * colour, random)
    _segment(canvas, (_MIDDLE, 53), (0.8 * width, 5), 0.5 * colour, random)


def _chitin(random: Generator, lightest: float) -> Floats:
    """Draw a colour between black, grey and reddish or yellowish brown."""
    level = 15 + lightest * random.random() ** 2
    hue = np.array([1.3, random.uniform(0.6, 1.1), 0.45]) ** random.uniform(0, 1.3)
    return np.asarray(level * hue, np.float32)


def _segment(
    canvas: Floats, centre: tuple[float, float], radii: tuple[float, float], colour: Floats, random: Generator
) -> None:
    """Draw a part of the body as a shaded ellipse with a highlight."""
    rows, columns = np.mgrid[:SIDE, :SIDE].astype(np.float32)
    across = (columns - centre[0]) / radii[0]
    down = (rows - centre[1]) / radii[1]
    depth = 1 - across**2 - down**2
    from_light = ((across - random.normal(0, 0.3)) / 0.2) ** 2 + ((down + random.uniform(0, 0.5)) / 0.3) ** 2
    gloss = 170 * random.random() ** 2 * np.exp(-from_light)
    shade = (0.55 + 0.6 * np.sqrt(depth.clip(0))) * random.normal(1, 0.08, depth.shape)
    _paint(canvas, (min(radii) * depth / 2).clip(0, 1), shade[..., None] * colour + gloss[..., None])


def _abdomen(canvas: Floats, top: float, radii: tuple[float, float], colour: Floats, random: Generator) -> None:
    _segment(canvas, (_MIDDLE, top + radii[1]), radii, colour, random)
    ring = colour * random.lognormal(0, 0.6)
    for down in np.linspace(-0.7, 0.7, 6):
        half = radii[0] * math.sqrt(1 - down**2)
        height = top + radii[1] * (1 + down)
        _line(canvas, [(_MIDDLE - half, height), (_MIDDLE + half, height)], 2, ring)


def _wings(canvas: Floats, top: float, radii: tuple[float, float], spread: float, random: Generator) -> None:
    """Draw two clear wings with veins, `spread` radians from the body."""
    tint = random.uniform(90, 190) * np.array([1, 0.95, random.uniform(0.7, 1)], np.float32)
    opacity = random.uniform(0.15, 0.55)
    for side in (-1, 1):
        angle = side * (spread + random.normal(0, 0.05))
        root = np.array([_MIDDLE + 4 * side, top])
        centre = root + radii[1] * np.array([math.sin(angle), math.cos(angle)])
        mask = np.zeros((SIDE, SIDE), np.uint8)
        cv2.ellipse(mask, (centre.tolist(), (2 * radii[0], 2 * radii[1]), -math.degrees(angle)), (255,), -1)
        _paint(canvas, opacity * mask / 255, tint)
        for fan in np.linspace(-0.5, 0.5, 4) * radii[0] / radii[1]:
            tip = root + 1.8 * radii[1] * np.array([math.sin(angle + fan), math.cos(angle + fan)])
            _line(canvas, [root.tolist(), tip.tolist()], 1, 0.4 * tint, opacity)


def _legs(canvas: Floats, top: float, reach: float, thickness: int, colour: Floats, random: Generator) -> None:
    for pair, direction in enumerate(_LEG_DIRECTIONS):
        for side in (-1, 1):
            joints = _limb((_MIDDLE, top + 6 * (pair - 1)), side * direction, reach, random)
            _line(canvas, joints, thickness, colour)


def _antennae(canvas: Floats, top: float, reach: float, colour: Floats, random: Generator) -> None:
    for side in (-1, 1):
        _line(canvas, _limb((_MIDDLE, top), side * 0.6, reach, random), 1, colour)


def _limb(root: tuple[float, float], direction: float, reach: float, random: Generator) -> list[tuple[float, float]]:
    """Return the joints of a limb with two bends."""
    joints = [root]
    for bend in direction + np.cumsum(random.normal(0, 0.35, 3)):
        x, y = joints[-1]
        joints.append((x + reach / 3 * math.sin(bend), y - reach / 3 * math.cos(bend)))
    return joints


def _line(
    canvas: Floats, points: list[tuple[float, float]], thickness: int, colour: Floats, opacity: float = 1.0
) -> None:
    mask = np.zeros((SIDE, SIDE), np.uint8)
    cv2.polylines(mask, [np.round(points).astype(np.int32)], False, (255,), thickness, cv2.LINE_AA)
    _paint(canvas, opacity * mask / 255, colour)


def _paint(canvas: Floats, opacity: NDArray[np.floating], colour: NDArray[np.floating]) -> None:
    """Lay a colour over the canvas, with an opacity for each pixel."""
    is_covered = opacity > 0
    share = opacity[is_covered][:, None]
    canvas[is_covered] *= 1 - share
    if colour.ndim == 3:  # A colour for each pixel.
        colour = colour[is_covered]
    canvas[is_covered, :3] += share * colour
    canvas[is_covered, 3:] += share
