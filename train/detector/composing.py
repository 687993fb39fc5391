"""Training scenes: insects laid on real and drawn sheets, and windows onto frames that people have boxed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from torch.utils.data import Dataset

from pstn.runtime.arrays import Floats, Pixels
from pstn.train.data.degradation import through_jpeg
from pstn.train.detector.clutter import add_hardware, add_surround, draw_sheet, smooth_noise, soil
from pstn.train.detector.cutouts import Cutout, lay
from pstn.train.detector.scene import Scene, StoredScene, log_uniform, random_window
from pstn.train.detector.sheets import Sheets
from pstn.train.detector.targets import Example, as_example

_REAL_SHEETS, _BOXED_BESIDE_COMPOSED = 0.4, 0.5
"""Shares of the composed scenes, and of all scenes."""
_TOUCHING, _MOST_HIDDEN = 0.3, 0.4
_FLIES, _FROM_FRAMES = 0.15, 0.25
_FAINTEST = 4
"""The least spread of grey levels in the box of an insect that can be seen."""


@dataclass(frozen=True)
class Scenes(Dataset[Example]):
    """Scenes by seed, so that one is the same in whichever process it is made."""

    side: int
    specimens: Sequence[Cutout]
    sheets: Sheets
    boxed: Sequence[StoredScene]

    def __getitem__(self, seed: int) -> Example:
        return as_example(self.scene(seed))

    def scene(self, seed: int) -> Scene:
        random = np.random.default_rng(seed)
        can_compose = bool(self.specimens or self.sheets.cutouts)
        if self.boxed and (not can_compose or random.random() < _BOXED_BESIDE_COMPOSED):
            return self._boxed_window(random)
        return self._composed(random)

    def _boxed_window(self, random: Generator) -> Scene:
        whole = self.boxed[int(random.integers(len(self.boxed)))].whole()
        around = random.choice(whole.insects)[:2] if len(whole.insects) and random.random() < 0.75 else None
        window = random_window(whole, self.side, 1.25, random, around)
        gains = random.lognormal(0, 0.15) * random.lognormal(0, 0.04, 3)
        return Scene(np.asarray(cv2.transform(window.pixels, np.diag(gains)), np.uint8), window.insects, window.unsure)

    def _composed(self, random: Generator) -> Scene:
        if self.sheets.nights and random.random() < _REAL_SHEETS:
            night = self.sheets.nights[random.integers(len(self.sheets.nights))]
            base = random_window(night[random.integers(len(night))].whole(), self.side, 1.4, random)
            canvas, is_drawn = base.pixels.astype(np.float32), False
        else:
            canvas, is_drawn = draw_sheet(self.side, random), True
            base = Scene(canvas.astype(np.uint8))
        light = cv2.medianBlur(cv2.resize(base.pixels, (16, 16), interpolation=cv2.INTER_AREA), 5).astype(np.float32)
        if is_drawn or random.random() < 0.3:
            soil(canvas, random)
        if is_drawn and random.random() < 0.6:
            add_hardware(canvas, random)
        insects = self._lay_insects(canvas, light, base, random)
        whole = np.array([0, 0, self.side, self.side], np.float32)
        bounds = add_surround(canvas, random) if random.random() < 0.2 else whole
        return _with_faint_unsure(Scene(_photograph(canvas, random), insects, base.unsure).within(bounds))

    def _lay_insects(self, canvas: Floats, light: Floats, base: Scene, random: Generator) -> Floats:
        """Lay insects in place, some touching and overlapping, and return N×4 with those that were there."""
        boxes, usual = base.insects, log_uniform(random, 12, 60)
        lengths = usual * random.lognormal(0, 0.5, random.integers(4, 8 + round(320 / usual)))
        lengths[0] = log_uniform(random, 70, 0.9 * self.side) if random.random() < 0.2 else lengths[0]
        for length in np.sort(lengths.clip(8, 0.9 * self.side))[::-1] if random.random() < 0.93 else ():
            cutout = self._any_cutout(length, random)
            linear, centre = cutout.posed(length, random), random.uniform(0, self.side, 2).astype(np.float32)
            if len(boxes) and random.random() < _TOUCHING:
                neighbour, direction = random.choice(boxes), random.standard_normal(2)
                apart = (neighbour[2:] - neighbour[:2] + np.ptp(cutout.hull @ linear.T, axis=0)) / 2
                apart *= random.uniform(0.55, 1) * direction / np.linalg.norm(direction)
                centre = (neighbour[:2] + neighbour[2:]) / 2 + apart
            box = cutout.box(linear, centre)
            column, row = (centre * len(light) / self.side).astype(int).clip(0, len(light) - 1)
            is_free = not _hides(box, np.concatenate([boxes, base.unsure]))
            if is_free and lay(canvas, light[row, column], cutout, linear, centre, random):
                boxes = np.vstack([boxes, box])
        return boxes

    def _any_cutout(self, length: float, random: Generator) -> Cutout:
        if random.random() < _FLIES * (1.5 if length < 30 else 0.4):
            return Cutout.of_a_fly(random)
        from_frames = self.sheets.cutouts and (not self.specimens or random.random() < _FROM_FRAMES)
        pool = self.sheets.cutouts if from_frames else self.specimens
        return pool[int(random.integers(len(pool)))]


def _with_faint_unsure(scene: Scene) -> Scene:
    """An insect may be lost in glare or in the dark."""
    corners = np.rint(scene.insects + np.array([-1, -1, 1, 1])).astype(int).clip(0)
    spreads = [cv2.meanStdDev(scene.pixels[top:bottom, left:right])[1].max() for left, top, right, bottom in corners]
    shows = np.array(spreads) > _FAINTEST
    return Scene(scene.pixels, scene.insects[shows], np.concatenate([scene.unsure, scene.insects[~shows]]))


def _hides(box: Floats, others: Floats) -> bool:
    """Whether a box has too much in common with one of N×4."""
    common = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    smaller = np.minimum((box[2:] - box[:2]).prod(), (others[:, 2:] - others[:, :2]).prod(1))
    return bool((common > _MOST_HIDDEN * smaller).any())


def _photograph(canvas: Floats, random: Generator) -> Pixels:
    """Apply uneven light, and a camera's exposure, tone curve, focus, sharpening, noise and JPEG to side×side×3."""
    side = len(canvas)
    exposure = random.uniform(0.25, 0.8) if random.random() < 0.2 else random.lognormal(0, 0.1)
    light = exposure * np.exp(0.35 * random.random() ** 2 * smooth_noise(random, side, (2, 2)))
    image = cv2.GaussianBlur(canvas * light[..., None], (0, 0), 0.3 + 0.9 * random.random() ** 3)
    if random.random() < 0.3:
        amount = random.uniform(0, 1.2)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), 1.0), -amount, 0)
    image = image + 4 * random.random() ** 2 * random.standard_normal((side, side, 1), np.float32)
    levels = image.clip(0, random.choice([235, 255, 255])).astype(np.uint8)
    curve = 255 * np.linspace(0, 1, 256) ** random.lognormal(0.05, 0.2)
    return through_jpeg(np.asarray(cv2.LUT(levels, curve.astype(np.uint8)), np.uint8), int(random.integers(75, 100)))
