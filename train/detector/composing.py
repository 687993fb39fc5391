"""Makes training scenes: insects pasted onto real and drawn sheets, and windows onto frames that people have boxed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from torch.utils.data import Dataset

from pstn.runtime.arrays import Floats, Pixels
from pstn.train.data.degradation import through_jpeg
from pstn.train.detector.clutter import add_dirt, add_hardware, add_surround, draw_sheet, smooth_noise
from pstn.train.detector.cutouts import Cutout, draw_other_insect, paste
from pstn.train.detector.sampling import chance, log_uniform, pick
from pstn.train.detector.scene import CompressedScene, Scene, random_window, sizes_of, square_bounds
from pstn.train.detector.sheets import Sheets
from pstn.train.detector.targets import DetectorExample, as_example

# Shares of scenes.
_BOXED_SHARE = 0.5
_REAL_SHEET_SHARE = 0.4
_WITH_INSECTS_SHARE = 0.93
_WITH_A_HUGE_INSECT_SHARE = 0.2
_WITH_SURROUND_SHARE = 0.2
# Shares of insects.
_TOUCHING_SHARE = 0.3
_FROM_FRAMES_SHARE = 0.25
_DRAWN_SHARE_OF_SMALL = 0.225
_DRAWN_SHARE_OF_LARGE = 0.06

_SMALL_INSECT_PIXELS = 30
_MAX_HIDDEN_SHARE = 0.4
_MIN_VISIBLE_SPREAD = 4
"""The least spread of grey levels in the box of an insect that can be seen."""
_LIGHT_GRID = 16
"""The light on a sheet is measured in this many cells down and across."""


@dataclass(frozen=True)
class SceneDataset(Dataset[DetectorExample]):
    """Makes a side×side scene from a seed, so that it is the same in whichever process it is made."""

    side: int
    specimens: Sequence[Cutout]
    """The insects from labelled photos."""
    sheets: Sheets
    boxed: Sequence[CompressedScene]
    """The frames in which people drew the boxes."""

    def __getitem__(self, seed: int) -> DetectorExample:
        return as_example(self.scene(seed))

    def scene(self, seed: int) -> Scene:
        random = np.random.default_rng(seed)
        can_compose = bool(self.specimens or self.sheets.cutouts)
        if self.boxed and (not can_compose or chance(random, _BOXED_SHARE)):
            return self._boxed_window(random)
        return self._composed(random)

    def _boxed_window(self, random: Generator) -> Scene:
        frame = pick(random, self.boxed).decode()
        around = None
        if len(frame.insects) and chance(random, 0.75):
            around = random.choice(frame.insects)[:2]
        window = random_window(frame, self.side, zoom=1.25, random=random, around=around)
        gains = random.lognormal(0, 0.15) * random.lognormal(0, 0.04, 3)
        return replace(window, pixels=np.asarray(cv2.transform(window.pixels, np.diag(gains)), np.uint8))

    def _composed(self, random: Generator) -> Scene:
        if self.sheets.nights and chance(random, _REAL_SHEET_SHARE):
            frame = pick(random, pick(random, self.sheets.nights)).decode()
            background = random_window(frame, self.side, zoom=1.4, random=random)
            canvas = background.pixels.astype(np.float32)
            if chance(random, 0.3):
                add_dirt(canvas, random)
        else:
            canvas = draw_sheet(self.side, random)
            background = Scene(canvas.astype(np.uint8))
            add_dirt(canvas, random)
            if chance(random, 0.6):
                add_hardware(canvas, random)
        insects = self._paste_insects(canvas, background, random)
        bounds = square_bounds(self.side)
        if chance(random, _WITH_SURROUND_SHARE):
            bounds = add_surround(canvas, random)
        scene = Scene(_photograph(canvas, random), insects=insects, unsure=background.unsure)
        return _with_faint_insects_unsure(scene.within(bounds))

    def _paste_insects(self, canvas: Floats, background: Scene, random: Generator) -> Floats:
        """Paste insects in place, some touching and overlapping. Return N×4 corners, with the background's own."""
        reduced = cv2.resize(background.pixels, (_LIGHT_GRID, _LIGHT_GRID), interpolation=cv2.INTER_AREA)
        light = cv2.medianBlur(reduced, 5).astype(np.float32)
        insects = background.insects
        for length in self._insect_lengths(random):
            cutout = self._choose_cutout(length, random)
            pose = cutout.random_pose(length, random)
            centre = random.uniform(0, self.side, 2).astype(np.float32)
            if len(insects) and chance(random, _TOUCHING_SHARE):
                size = np.ptp(cutout.hull @ pose.T, axis=0)
                centre = _point_beside(random.choice(insects), size, random)
            corners = cutout.corners(pose, centre)
            if _overlaps_too_much(corners, np.concatenate([insects, background.unsure])):
                continue
            column, row = (centre * _LIGHT_GRID / self.side).astype(int).clip(0, _LIGHT_GRID - 1)
            if paste(canvas, light[row, column], cutout, pose, centre, random):
                insects = np.vstack([insects, corners])
        return insects

    def _insect_lengths(self, random: Generator) -> list[float]:
        """Draw the lengths in pixels of one scene's insects, the longest first. Small insects come in numbers."""
        usual = log_uniform(random, 12, 60)
        longest = 0.9 * self.side
        count = random.integers(4, 8 + round(320 / usual))
        lengths = usual * random.lognormal(0, 0.5, count)
        if chance(random, _WITH_A_HUGE_INSECT_SHARE):
            lengths[0] = log_uniform(random, 70, longest)
        if not chance(random, _WITH_INSECTS_SHARE):
            return []
        return sorted(lengths.clip(8, longest), reverse=True)

    def _choose_cutout(self, length: float, random: Generator) -> Cutout:
        drawn_share = _DRAWN_SHARE_OF_SMALL if length < _SMALL_INSECT_PIXELS else _DRAWN_SHARE_OF_LARGE
        if chance(random, drawn_share):
            return draw_other_insect(random)
        if self.sheets.cutouts and (not self.specimens or chance(random, _FROM_FRAMES_SHARE)):
            return pick(random, self.sheets.cutouts)
        return pick(random, self.specimens)


def _point_beside(neighbour: Floats, size: Floats, random: Generator) -> Floats:
    """Choose a centre at which a box of a given width and height touches or overlaps a neighbour's 4 corners."""
    direction = random.standard_normal(2)
    offset = (sizes_of(neighbour) + size) / 2
    offset *= random.uniform(0.55, 1) * direction / np.linalg.norm(direction)
    return np.asarray((neighbour[:2] + neighbour[2:]) / 2 + offset)


def _with_faint_insects_unsure(scene: Scene) -> Scene:
    """Mark as unsure the insects that are lost in glare or in the dark."""
    widened = np.rint(scene.insects + np.array([-1, -1, 1, 1])).astype(int).clip(0)
    is_visible = np.zeros(len(widened), bool)
    for index, (left, top, right, bottom) in enumerate(widened):
        _, spread_by_channel = cv2.meanStdDev(scene.pixels[top:bottom, left:right])
        is_visible[index] = spread_by_channel.max() > _MIN_VISIBLE_SPREAD
    unsure = np.concatenate([scene.unsure, scene.insects[~is_visible]])
    return Scene(scene.pixels, insects=scene.insects[is_visible], unsure=unsure)


def _overlaps_too_much(corners: Floats, others: Floats) -> bool:
    """Say whether a box would hide too much of one of N×4 others, or be hidden by it."""
    common_sizes = np.minimum(corners[2:], others[:, 2:]) - np.maximum(corners[:2], others[:, :2])
    common_areas = common_sizes.clip(0).prod(axis=1)
    smaller_areas = np.minimum(sizes_of(corners).prod(), sizes_of(others).prod(axis=1))
    return bool((common_areas > _MAX_HIDDEN_SHARE * smaller_areas).any())


def _photograph(canvas: Floats, random: Generator) -> Pixels:
    """Apply uneven light, and a camera's exposure, focus, sharpening, noise, tone curve and JPEG to side×side×3."""
    side = len(canvas)
    is_underexposed = chance(random, 0.2)
    exposure = random.uniform(0.25, 0.8) if is_underexposed else random.lognormal(0, 0.1)
    unevenness = 0.35 * random.random() ** 2
    light = exposure * np.exp(unevenness * smooth_noise(random, side, (2, 2)))
    blur_sigma = 0.3 + 0.9 * random.random() ** 3
    image = cv2.GaussianBlur(canvas * light[..., None], (0, 0), blur_sigma)
    if chance(random, 0.3):
        sharpening = random.uniform(0, 1.2)
        image = cv2.addWeighted(image, 1 + sharpening, cv2.GaussianBlur(image, (0, 0), 1.0), -sharpening, 0)
    noise_spread = 4 * random.random() ** 2
    image = image + noise_spread * random.standard_normal((side, side, 1), np.float32)
    white_level = random.choice([235, 255, 255])
    levels = image.clip(0, white_level).astype(np.uint8)
    gamma = random.lognormal(0.05, 0.2)
    tone_curve = (255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8)
    toned = np.asarray(cv2.LUT(levels, tone_curve), np.uint8)
    return through_jpeg(toned, int(random.integers(75, 100)))
