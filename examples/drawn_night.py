"""A drawn night with known arrivals, walks and departures."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image

from examples.drawn_moths import SPECIES, Species, draw_sheet, draw_specimen, place
from pstn.runtime.arrays import Floats, Pixels

WIDTH = 800
HEIGHT = 600
_WALKING = 0.04
_TURNING = 0.02
_UNSEEN = 0.01
"""The chances per frame that a resting moth starts to walk, turns, or flutters out of sight."""


@dataclass
class _Moth:
    specimen: Floats
    centre: tuple[float, float]
    size: float
    degrees: float
    leaves: int
    steps: int = 0


@dataclass
class Night:
    seed: int
    arrivals_per_frame: float = 0.1
    longest_stay: int = 150
    species: dict[str, Species] = field(default_factory=SPECIES.copy)
    arrived: list[str] = field(default_factory=list)
    """The truth: the species of each visit so far."""
    landings: list[tuple[int, tuple[float, float]]] = field(default_factory=list)
    """For each of them, its first frame and its centre there, in fractions of the frame."""

    def frames(self, count: int) -> Iterator[Pixels]:
        random = np.random.default_rng(self.seed)
        cloth = draw_sheet(HEIGHT, WIDTH, random).clip(0, 253)  # Room for the noise.
        moths: list[_Moth] = []
        for index in range(count):
            moths = [moth for moth in moths if moth.leaves > index]
            frame = cloth + random.integers(0, 3, (HEIGHT, WIDTH, 1), np.uint8)
            for moth in moths:
                _move(moth, moths, random)
                if random.random() > _UNSEEN:
                    place(frame, moth.specimen, moth.centre, moth.size, moth.degrees)
            centre = (random.uniform(0, WIDTH), random.uniform(0, HEIGHT))
            size = random.uniform(50, 75)
            if random.random() < self.arrivals_per_frame and _is_free(centre, size, moths):
                name = str(random.choice(list(self.species)))
                leaves = index + round(self.longest_stay ** random.uniform(0.2, 1))
                specimen = draw_specimen(self.species[name], random)
                moths.append(_Moth(specimen, centre, size, random.uniform(0, 360), leaves))
                place(frame, moths[-1].specimen, centre, size, moths[-1].degrees)
                self.arrived.append(name)
                self.landings.append((index, (centre[0] / WIDTH, centre[1] / HEIGHT)))
            yield frame

    def save(self, folder: Path, count: int, start: datetime, seconds: float) -> Path:
        """A JPEG per frame, with its time in its name."""
        folder.mkdir(parents=True, exist_ok=True)
        for index, frame in enumerate(self.frames(count)):
            time = start + timedelta(seconds=index * seconds)
            Image.fromarray(frame).save(folder / f"{time:%Y%m%d%H%M%S}.jpg", quality=90)
        return folder


def _move(moth: _Moth, moths: list[_Moth], random: np.random.Generator) -> None:
    if not moth.steps and random.random() < _WALKING:
        moth.steps = int(random.integers(1, 6))
    if moth.steps or random.random() < _TURNING:
        moth.degrees += random.normal(0, 30)
    if moth.steps:
        moth.steps -= 1
        stride = moth.size * random.uniform(0.2, 0.9)
        heading = math.radians(moth.degrees)
        ahead = (moth.centre[0] - stride * math.sin(heading), moth.centre[1] - stride * math.cos(heading))
        if _is_free(ahead, moth.size, [other for other in moths if other is not moth]):
            moth.centre = ahead


def _is_free(centre: tuple[float, float], size: float, others: list[_Moth]) -> bool:
    """On the sheet, and not on top of another moth. Wings may touch."""
    on_sheet = size / 2 < centre[0] < WIDTH - size / 2 and size / 2 < centre[1] < HEIGHT - size / 2
    return on_sheet and all(math.dist(centre, other.centre) > 0.38 * (size + other.size) for other in others)
