"""A drawn night in continuous time, with known visits: moths walk across each other, land touching, and flutter off."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from examples.drawn_moths import SPECIES, draw_sheet, draw_specimen, place
from pstn.runtime.arrays import Floats, Pixels

WIDTH = 960
HEIGHT = 720
_ON_THE_SHEET = 9
"""On average."""
_LANDING_BESIDE = 0.15
_WALKING_ACROSS = 0.5
"""The chances that a moth lands touching another, and that a walk leads over a neighbour where there is one."""
_SECONDS_BETWEEN_WALKS = 900
_SECONDS_BETWEEN_FLUTTERS = 900


@dataclass
class Moth:
    number: int
    specimen: Floats
    size: float
    leaves: float
    path: list[tuple[float, float, float, float]]
    """Seconds, x, y and degrees. It moves evenly from each to the next."""
    unseen: list[tuple[float, float]] = field(default_factory=list)
    """When it flutters out of sight, and settles in the same place."""

    def pose(self, seconds: float) -> tuple[float, float, float]:
        times, *columns = zip(*self.path, strict=True)
        x, y, degrees = (float(np.interp(seconds, times, column)) for column in columns)
        return x, y, degrees

    def is_there(self, seconds: float) -> bool:
        return self.path[0][0] <= seconds < self.leaves


class CrowdedNight:
    """Stays last about `stay` seconds. A moth walks about once in a short stay, and every 15 minutes in a long one."""

    def __init__(self, seed: int, seconds: float, stay: float) -> None:
        self._random = random = np.random.default_rng(seed)
        self._cloth = draw_sheet(HEIGHT, WIDTH, random).clip(0, 253)  # Room for the noise.
        self.moths: list[Moth] = []
        now = -stay
        while (now := now + random.exponential(stay / _ON_THE_SHEET)) < seconds:
            self.moths.append(self._arrive(now, now + stay * random.lognormal(-0.32, 0.8)))

    def frame(self, seconds: float) -> tuple[Pixels, dict[int, tuple[float, float, float]]]:
        """Return the picture, and the x, y and size of each moth that it shows, by number."""
        noise = self._random.integers(0, 3, (HEIGHT, WIDTH), np.uint8)
        pixels = np.asarray(cv2.add(self._cloth, cv2.merge([noise] * 3)), np.uint8)
        shown = {}
        for moth in self.moths:
            if moth.is_there(seconds) and not any(start <= seconds < end for start, end in moth.unseen):
                x, y, degrees = moth.pose(seconds)
                place(pixels, moth.specimen, (x, y), moth.size, degrees)
                shown[moth.number] = (x, y, moth.size)
        return pixels, shown

    def _arrive(self, now: float, leaves: float) -> Moth:
        random = self._random
        size = self._random.uniform(45, 80)
        x, y = _on_sheet(random.uniform(0, WIDTH), random.uniform(0, HEIGHT), size)
        if (others := [moth for moth in self.moths if moth.is_there(now)]) and random.random() < _LANDING_BESIDE:
            other = others[random.integers(len(others))]
            heading = random.uniform(0, math.tau)
            reach = 0.33 * (size + other.size)
            (x, y, _) = other.pose(now)
            x, y = _on_sheet(x + reach * math.sin(heading), y + reach * math.cos(heading), size)
        specimen = draw_specimen(SPECIES[str(random.choice(list(SPECIES)))], random)
        moth = Moth(len(self.moths) + 1, specimen, size, leaves, [(now, x, y, random.uniform(0, 360))])
        while (start := moth.path[-1][0] + random.exponential(min(_SECONDS_BETWEEN_WALKS, leaves - now))) < leaves:
            self._walk(moth, start)
        while (now := now + random.exponential(_SECONDS_BETWEEN_FLUTTERS)) < leaves:
            moth.unseen.append((now, now + random.uniform(2, 30)))
        return moth

    def _walk(self, moth: Moth, start: float) -> None:
        random = self._random
        (_, x, y, degrees) = moth.path[-1]
        heading = degrees + random.normal(0, 60)
        length = moth.size * random.uniform(0.2, 1.2)
        near = [other.pose(start)[:2] for other in self.moths if other.is_there(start)]
        near = [point for point in near if math.dist(point, (x, y)) < 2 * moth.size]
        if near and random.random() < _WALKING_ACROSS:
            heading = math.degrees(math.atan2(x - near[0][0], y - near[0][1]))
            length = math.dist(near[0], (x, y)) + moth.size
        turn = math.radians(heading)
        ahead = _on_sheet(x - length * math.sin(turn), y - length * math.cos(turn), moth.size)
        end = start + 1 + length / (moth.size * random.uniform(0.1, 0.4))
        moth.path += [(start, x, y, degrees), (start + 1, x, y, heading), (end, *ahead, heading)]


def _on_sheet(x: float, y: float, size: float) -> tuple[float, float]:
    return min(max(x, size / 2), WIDTH - size / 2), min(max(y, size / 2), HEIGHT - size / 2)
