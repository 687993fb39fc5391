"""A night of real cut-outs on a real sheet, with known visits. Moths walk, hop, flutter, leave the frame and return.

The habits are those of the insects in denmark-2s. Of a usual night's 20 species, the commonest is over a quarter
of the moths, so look-alikes are often on the sheet together. Each photo is one individual, until all have come.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.io.images import read_image

WIDTH = 1920
HEIGHT = 1080
_RESTLESS = 0.3
"""The share of moths that flutter. They do so on arrival, and again about once in a stay."""
_BOUT_SECONDS = 25
_SECONDS_BETWEEN_HOPS = 3
_OUT_OF_FRAME = 0.3
_SECONDS_AWAY = (2, 20)
_SECONDS_BETWEEN_STEPS = 90
_HOPS_IN_A_STAY = 0.3
"""Of a moth at rest."""
_BRIGHTEST_SHEET = 235


@dataclass(frozen=True)
class Trap:
    width: int = WIDTH
    height: int = HEIGHT
    on_the_sheet: float = 9
    """The mean number of moths."""
    species: int = 20


USUAL_TRAP = Trap()


@dataclass(frozen=True)
class Pose:
    x: float
    y: float
    degrees: float
    spread: float = 1.0
    """How much wider its wing tips are than in its photo."""
    tilt: float = 1.0
    """How much shorter it looks."""
    blur: float = 0.0
    """In hundredths of its size."""
    gain: float = 1.0


@dataclass
class Moth:
    number: int
    species: str
    specimen: Floats
    size: float
    """The side of its cut-out's square, in pixels."""
    times: list[float] = field(default_factory=list)
    poses: list[Pose | None] = field(default_factory=list)
    """Each holds from its time to the next. None is out of the frame."""

    def pose(self, seconds: float) -> Pose | None:
        index = bisect_right(self.times, seconds)
        return self.poses[index - 1] if index else None

    def take(self, seconds: float, pose: Pose | None) -> None:
        self.times.append(seconds)
        self.poses.append(pose)


def read_sheet(path: Path, trap: Trap = USUAL_TRAP) -> Pixels:
    return cv2.resize(read_image(path), (trap.width, trap.height), interpolation=cv2.INTER_AREA).clip(0, 253)


def with_noise(pixels: Pixels, random: np.random.Generator) -> Pixels:
    noise = random.integers(0, 3, pixels.shape[:2], np.uint8)
    return np.asarray(cv2.add(pixels, cv2.merge([noise] * 3)), np.uint8)


def read_cutout(path: Path) -> Floats:
    with Image.open(path) as image:
        return np.asarray(np.asarray(image) / (1, 1, 1, 255), np.float32)


def lay(pixels: Pixels, sheet: Pixels, specimen: Floats, size: float, pose: Pose) -> None:
    """Lay a head-up cut-out on a frame, in the light that its sheet has there."""
    side = round(size)
    small = np.asarray(cv2.resize(specimen, (side, side), interpolation=cv2.INTER_AREA), np.float32)
    small[..., :3] *= small[..., 3:]
    square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * side / 2
    fanned = square * np.array([[1, pose.tilt]] * 2 + [[pose.spread, pose.tilt]] * 2)
    turned = fanned @ cv2.getRotationMatrix2D((0, 0), pose.degrees, 1)[:, :2].T
    left = max(0, round(pose.x - side))
    top = max(0, round(pose.y - side))
    patch = pixels[top : round(pose.y + side), left : round(pose.x + side)]
    corners = turned + np.array([pose.x - left, pose.y - top])
    matrix = cv2.getPerspectiveTransform((square + side / 2).astype(np.float32), corners.astype(np.float32))
    laid = cv2.warpPerspective(small, matrix, patch.shape[1::-1])
    if pose.blur:
        laid = cv2.GaussianBlur(laid, (0, 0), pose.blur * size / 100)
    light = sheet[top : top + len(patch), left : left + patch.shape[1]].mean((0, 1)) / _BRIGHTEST_SHEET
    patch[:] = (patch * (1 - laid[..., 3:]) + laid[..., :3] * np.float32(light * pose.gain)).clip(0, 255)


class RestlessNight:
    """Stays last about `stay` seconds. `cutouts` has a folder for each species."""

    def __init__(
        self, cutouts: Path, sheet: Path, seed: int, seconds: float, stay: float, trap: Trap = USUAL_TRAP
    ) -> None:
        self._random = random = np.random.default_rng(seed)
        self._sheet = read_sheet(sheet, trap)
        self._seed = seed
        self._stay = stay
        self._trap = trap
        folders = sorted(cutouts.iterdir())
        chosen = [folders[index] for index in random.permutation(len(folders))[: trap.species]]
        unused: list[list[Path]] = []
        sizes = random.uniform(100, 220, len(chosen)) * trap.width / WIDTH
        self.moths: list[Moth] = []
        now = -stay
        while (now := now + random.exponential(stay / trap.on_the_sheet)) < seconds:
            if not any(unused):
                unused = [sorted(folder.iterdir()) for folder in chosen]
            weights = np.array([1 / rank if photos else 0 for rank, photos in enumerate(unused, 1)])
            species = random.choice(len(chosen), p=weights / weights.sum())
            photo = unused[species].pop(random.integers(len(unused[species])))
            moth = Moth(
                number=len(self.moths) + 1,
                species=chosen[species].name,
                specimen=read_cutout(photo),
                size=sizes[species] * random.lognormal(0, 0.06),
            )
            self._live(moth, now, now + stay * random.lognormal(-0.32, 0.8))
            self.moths.append(moth)

    def frame(self, seconds: int) -> tuple[Pixels, dict[int, tuple[float, float]]]:
        """Return the picture, and where each moth is that it shows, in fractions and by number."""
        pixels = with_noise(self._sheet, np.random.default_rng([self._seed, seconds]))
        shown = {}
        for moth in self.moths:
            if pose := moth.pose(seconds):
                lay(pixels, self._sheet, moth.specimen, moth.size, pose)
                shown[moth.number] = (float(pose.x) / self._trap.width, float(pose.y) / self._trap.height)
        return pixels, shown

    def _live(self, moth: Moth, now: float, leaves: float) -> None:
        random = self._random
        is_restless = random.random() < _RESTLESS
        while now < leaves:
            if is_restless:
                now = self._flutter(moth, now, min(leaves, now + random.exponential(_BOUT_SECONDS)))
            rest = random.exponential(self._stay if is_restless else self._stay / _HOPS_IN_A_STAY)
            now = self._rest(moth, now, min(leaves, now + rest))
        moth.take(now, None)

    def _flutter(self, moth: Moth, now: float, until: float) -> float:
        random = self._random
        while now < until:
            blur = random.uniform(0.3, 1.5)
            moth.take(now, replace(self._landing(), spread=random.uniform(1, 1.6), blur=blur))
            now += random.exponential(_SECONDS_BETWEEN_HOPS)
            if random.random() < _OUT_OF_FRAME:
                moth.take(now, None)
                now += random.uniform(*_SECONDS_AWAY)
        return now

    def _rest(self, moth: Moth, now: float, until: float) -> float:
        random = self._random
        pose = self._landing()
        while now < until:
            moth.take(now, pose)
            now = min(until, now + random.exponential(_SECONDS_BETWEEN_STEPS))
            degrees = pose.degrees + random.normal(0, 40)
            length = moth.size * random.uniform(0.05, 0.6)
            x = min(max(pose.x - length * math.sin(math.radians(degrees)), 20), self._trap.width - 20)
            y = min(max(pose.y - length * math.cos(math.radians(degrees)), 20), self._trap.height - 20)
            pose = replace(pose, x=x, y=y, degrees=degrees)
        return now

    def _landing(self) -> Pose:
        """Anywhere, so that the frame's edge cuts some."""
        random = self._random
        return Pose(
            x=random.uniform(20, self._trap.width - 20),
            y=random.uniform(20, self._trap.height - 20),
            degrees=random.uniform(0, 360),
            spread=random.uniform(0.9, 1.2),
            tilt=random.uniform(0.88, 1),
            gain=random.lognormal(0.1, 0.15),
        )
