"""Draws the screws, clips, scale bars and labels that are fixed to a trap's sheet."""

from __future__ import annotations

import string
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats
from pstn.train.detector.sampling import chance, log_uniform, pick

_SIDE = 96
"""Each piece is drawn on a square of this side, and then scaled."""
_MIDDLE = _SIDE // 2
_OPAQUE = 255
_LABEL_CHARACTERS = list(string.digits + string.ascii_uppercase + ":-. ")

_Canvas = NDArray[np.uint8]
"""_SIDE×_SIDE×2: grey level and opacity."""


class _Kind(NamedTuple):
    draw: Callable[[_Canvas, Generator], None]
    min_pixels: int
    max_pixels: int


def draw_hardware(random: Generator) -> Floats:
    """Draw one piece at a random size, as size×size×2 of grey level and opacity, each from 0 to 255."""
    kind = pick(random, _KINDS)
    canvas = np.zeros((_SIDE, _SIDE, 2), np.uint8)
    kind.draw(canvas, random)
    size = round(log_uniform(random, kind.min_pixels, kind.max_pixels))
    return np.asarray(cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA), np.float32)


def _draw_screw(canvas: _Canvas, random: Generator) -> None:
    centre = (_MIDDLE, _MIDDLE)
    level = 170 * random.random() ** 2.5
    cv2.circle(canvas, centre, 44, (0.6 * level, _OPAQUE), cv2.FILLED)  # The washer.
    head_radius = int(random.integers(25, 41))
    cv2.circle(canvas, centre, head_radius, (level + random.uniform(0, 50), _OPAQUE), cv2.FILLED)
    for _ in range(random.integers(6)):  # Glints.
        radius = int(random.integers(15, 40))
        start_degrees = random.uniform(0, 360)
        arc_degrees = random.uniform(10, 120)
        cv2.ellipse(canvas, centre, (radius, radius), start_degrees, 0, arc_degrees, (150, _OPAQUE), thickness=2)
    socket_level = random.uniform(110, 255) if level < 70 else random.uniform(0, 50)
    if chance(random, 0.3):
        cross_size = int(random.integers(25, 60))
        cv2.drawMarker(canvas, centre, (socket_level, _OPAQUE), cv2.MARKER_CROSS, cross_size, thickness=8)
    else:
        cv2.circle(canvas, centre, int(random.integers(8, 20)), (socket_level, _OPAQUE), cv2.FILLED)
        spot = random.integers(_MIDDLE - 6, _MIDDLE + 7, 2).tolist()
        cv2.circle(canvas, spot, 6, (random.uniform(0, 255), _OPAQUE), cv2.FILLED)


def _draw_clip(canvas: _Canvas, random: Generator) -> None:
    half_width = int(random.integers(14, 46))
    depth = int(random.integers(18, 50))
    level = 70 * random.random() ** 2
    cv2.rectangle(canvas, (_MIDDLE - half_width, 2), (_MIDDLE + half_width, depth), (level, _OPAQUE), cv2.FILLED)
    wire_level = random.uniform(60, 220)
    if chance(random, 0.7):
        hinge = half_width // 2
        from_middle = [(-hinge, 8), (-6, 66), (-12, 84), (0, 92), (12, 84), (6, 66), (hinge, 8)]
        handle = np.array([(_MIDDLE + x, y) for x, y in from_middle], np.int32)
        cv2.polylines(canvas, [handle], isClosed=False, color=(wire_level, _OPAQUE), thickness=3)


def _draw_scale_bar(canvas: _Canvas, random: Generator) -> None:
    square = int(random.integers(5, 12))
    ink = random.uniform(0, 120)
    paper = random.uniform(190, 255)
    paper_opacity = random.choice([60.0, _OPAQUE])
    half_height = square + 4
    cv2.rectangle(
        canvas, (0, _MIDDLE - half_height), (_SIDE - 1, _MIDDLE + half_height), (paper, paper_opacity), cv2.FILLED
    )
    for number, left in enumerate(range(14, 82 - square // 2, square)):  # A chequered row.
        top = _MIDDLE if number % 2 == 0 else _MIDDLE - square
        cv2.rectangle(canvas, (left, top), (left + square - 1, top + square - 1), (ink, _OPAQUE), cv2.FILLED)
    for left in (2, 85):  # A block at each end.
        level = random.uniform(0, 170)
        cv2.rectangle(canvas, (left, _MIDDLE - square), (left + 8, _MIDDLE + square), (level, _OPAQUE), cv2.FILLED)


def _draw_label(canvas: _Canvas, random: Generator) -> None:
    ink = random.choice([20.0, 240.0])
    is_light_ink = ink > 128
    if is_light_ink or chance(random, 0.5):
        cv2.rectangle(canvas, (0, 28), (_SIDE - 1, 62), (255 - ink, _OPAQUE), cv2.FILLED)
    text = "".join(random.choice(_LABEL_CHARACTERS, random.integers(2, 8)))
    letters = np.zeros((_SIDE, _SIDE), np.uint8)
    cv2.putText(letters, text, (3, 54), cv2.FONT_HERSHEY_SIMPLEX, random.uniform(0.5, 0.9), (255,), thickness=2)
    canvas[letters > 127] = (ink, _OPAQUE)


_KINDS = (
    _Kind(_draw_screw, min_pixels=13, max_pixels=50),
    _Kind(_draw_clip, min_pixels=20, max_pixels=130),
    _Kind(_draw_scale_bar, min_pixels=40, max_pixels=150),
    _Kind(_draw_label, min_pixels=24, max_pixels=150),
)
