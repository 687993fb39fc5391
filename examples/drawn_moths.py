"""Drawn, moth-like specimens: a stand-in for photos, for the demo and the tests."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image

from pstn.runtime.arrays import Floats, Pixels

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Species:
    """How a drawn species looks."""

    wing: Colour
    mark: Colour
    span: float
    """Half the width across the wings, where the specimen's length is about 1.4."""
    pattern: Literal["band", "spots", "streaks"]


# Pairs share their colours, so that colour alone names only half of them.
SPECIES = {
    "banded_brown": Species(wing=(135, 95, 55), mark=(45, 30, 20), span=0.62, pattern="band"),
    "spotted_brown": Species(wing=(135, 95, 55), mark=(45, 30, 20), span=0.62, pattern="spots"),
    "streaked_green": Species(wing=(70, 125, 75), mark=(215, 215, 150), span=0.72, pattern="streaks"),
    "spotted_green": Species(wing=(70, 125, 75), mark=(215, 215, 150), span=0.72, pattern="spots"),
    "narrow_red": Species(wing=(165, 55, 50), mark=(30, 25, 25), span=0.42, pattern="band"),
}
NEWCOMERS = {
    "caerulea_nova": Species(wing=(60, 90, 190), mark=(240, 240, 240), span=0.7, pattern="spots"),
    "flava_nova": Species(wing=(205, 170, 40), mark=(90, 50, 20), span=0.5, pattern="streaks"),
}
"""Species of which there are no photos."""
_CANVAS = 160
_BODY = (60, 45, 35)


def draw_specimen(species: Species, random: np.random.Generator) -> Floats:
    """Draw a specimen head up on a transparent square: H×W×4, with colour from 0 to 255 and alpha from 0 to 1."""
    canvas = np.zeros((_CANVAS, _CANVAS, 4), np.uint8)
    span = species.span * random.uniform(0.9, 1.1)
    tint = random.uniform(0.85, 1.15, 3)

    def paint(colour: Colour) -> tuple[float, ...]:
        return (*np.minimum(255, colour * tint).tolist(), 255)

    def at(x: float, y: float) -> tuple[int, int]:
        return round((x + 1) * _CANVAS / 2), round((y + 1) * _CANVAS / 2)

    wing = paint(species.wing)
    mark = paint(species.mark)
    body = paint(_BODY)
    for side in (-1, 1):
        reach = side * span
        cv2.fillPoly(canvas, [np.array([at(0, -0.55), at(0.6 * reach, -0.2), at(reach, 0.5), at(0, 0.62)])], wing)
        antenna_tip = at(side * random.uniform(0.15, 0.35), -0.85)
        cv2.line(canvas, at(0, -0.62), antenna_tip, body, 2)
        if species.pattern == "band":
            cv2.line(canvas, at(0, 0.2), at(0.72 * reach, 0.15), mark, 13)
        elif species.pattern == "spots":
            cv2.circle(canvas, at(0.58 * reach, 0.32), 9, mark, -1)
            cv2.circle(canvas, at(0.36 * reach, -0.1), 6, mark, -1)
        else:
            for share in (0.4, 0.8):
                cv2.line(canvas, at(0.3 * share * reach, -0.3), at(share * reach, 0.46), mark, 4)
    cv2.ellipse(canvas, at(0, -0.1), (6, 38), 0, 0, 360, body, -1)
    cv2.circle(canvas, at(0, -0.58), 9, body, -1)
    return np.asarray(canvas / np.array([1, 1, 1, 255]), np.float32)


def draw_sheet(height: int, width: int, random: np.random.Generator) -> Pixels:
    """Draw unevenly lit cloth, H×W×3."""
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    light = random.uniform(195, 230) + random.uniform(-10, 10) * x + random.uniform(-10, 10) * y
    cloth = light[..., None] + random.uniform(-6, 6, 3) + random.normal(0, 2, (height, width, 1))
    return np.asarray(cloth.clip(0, 255), np.uint8)


def place(sheet: Pixels, specimen: Floats, centre: tuple[float, float], size: float, degrees: float) -> None:
    """Lay a specimen on the sheet, turned counter-clockwise. The sheet itself stays still."""
    side = round(size)
    small = cv2.resize(specimen, (side, side), interpolation=cv2.INTER_AREA)
    left, top = (max(0, round(middle - side * 0.75)) for middle in centre)
    patch = sheet[top : top + 2 * side, left : left + 2 * side]
    matrix = cv2.getRotationMatrix2D(((side - 1) / 2, (side - 1) / 2), degrees, 1)
    matrix[:, 2] = matrix[:, 2] + np.subtract(centre, (left, top)) - side / 2
    height, width = patch.shape[:2]
    turned = cv2.warpAffine(small, matrix, (width, height))
    colour = turned[..., :3]
    alpha = turned[..., 3:]
    patch[:] = (patch * (1 - alpha) + colour).clip(0, 255)


def draw_photo(name: str, random: np.random.Generator, degrees: float = 0, size: int = 96) -> Pixels:
    """Draw a photo of one of `SPECIES` or `NEWCOMERS`, size×size×3."""
    species = (SPECIES | NEWCOMERS)[name]
    sheet = draw_sheet(size, size, random)
    place(sheet, draw_specimen(species, random), (size / 2, size / 2), size, degrees)
    return sheet


def draw_folder(
    root: Path, per_species: int, seed: int, *, turned: bool = False, names: Iterable[str] = SPECIES
) -> Path:
    """Write a folder of photos for each species. Specimens are head-up unless `turned`."""
    random = np.random.default_rng(seed)
    for name in names:
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(per_species):
            degrees = random.uniform(-180, 180) if turned else 0
            Image.fromarray(draw_photo(name, random, degrees)).save(root / name / f"{number}.png")
    return root
