"""Random views of training photos."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.io.images import fit_square
from pstn.train.data.degradation import LOOSEST_OFFSET, degrade, loose_box
from pstn.train.data.photos import Photos
from pstn.train.data.posing import pack_pose, show_in_pose
from pstn.train.recipe import Recipe


class View(NamedTuple):
    """One view, or a batch of them with N in front."""

    pixels: Tensor
    """H×W×3, uint8"""
    label: Tensor
    pose: Tensor
    """7, packed: what augmentation applied."""
    mirrored: Tensor


class TrainingViews(Dataset[View]):
    """Views by a photo's index and a seed, so that a view is the same in whichever process it is made."""

    def __init__(self, photos: Photos, recipe: Recipe, size: int | None = None) -> None:
        self.photos, self.recipe = photos, recipe
        self._size = size or photos.pixels.shape[1]
        self._random = np.random.RandomState()

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, key: tuple[int, int]) -> View:
        (index, seed), random = key, self._random
        random.seed(seed)
        recipe, pixels = self.recipe, fit_square(self.photos.pixels[index], self._size)
        # Mirror first: after the pose, it would change the sign of the angle.
        mirrored = random.random() < recipe.flip
        if mirrored:
            pixels = np.ascontiguousarray(pixels[:, ::-1])
        if random.random() < recipe.blur_or_sharpen:
            pixels = _blur_or_sharpen(pixels, random)
        pose = pack_pose()
        if recipe.parts.random_poses:
            loose = random.random() < recipe.loose_boxes
            pose = _random_pose(recipe, random, loose=loose)
            pixels = show_in_pose(pixels, pose, on_sheet=loose)
        if random.random() < recipe.degrade:
            pixels = degrade(pixels, random)
        label = self.photos.labels[index]
        return View(torch.tensor(pixels), torch.tensor(label), torch.from_numpy(pose), torch.tensor(mirrored))


def _random_pose(recipe: Recipe, random: np.random.RandomState, *, loose: bool) -> Floats:
    scale_x, scale_y = 1 - recipe.scale_range * random.random(2)
    shift = (0.0, 0.0)
    if loose:
        # A little beyond the offset that is tested, so that it is not the edge of what was learned.
        scale_x, shift = loose_box(1.2 * LOOSEST_OFFSET * math.sqrt(random.random()), random)
    if loose or not recipe.stretch:
        scale_y = scale_x
    shear_x, shear_y = recipe.shear_range * math.pi * random.uniform(-1, 1, 2)
    return pack_pose(random.uniform(-math.pi, math.pi), (scale_x, scale_y), (shear_x, shear_y), shift)


def _blur_or_sharpen(pixels: Pixels, random: np.random.RandomState) -> Pixels:
    blurred = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.5, 1.5))
    return np.asarray(blurred if random.random() < 0.5 else cv2.addWeighted(pixels, 2, blurred, -1, 0), np.uint8)
