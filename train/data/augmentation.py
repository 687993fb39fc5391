"""Random views of training photos."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.io.images import fit_square
from pstn.train.data import field_views
from pstn.train.data.builds import vary_build
from pstn.train.data.degradation import LOOSEST_OFFSET, degrade, loose_box
from pstn.train.data.outlines import Outline
from pstn.train.data.photos import Photos
from pstn.train.data.posing import pack_pose, pose_matrix, pose_of_matrix, show_in_pose, turn_matrix
from pstn.train.data.trap_views import Specimen, boxed_pose, show_at_trap
from pstn.train.recipe import Recipe

AS_IT_IS = -1
"""In place of a seed: show the photo with nothing done to it."""


class View(NamedTuple):
    """One view, or a batch of them with N in front."""

    pixels: Tensor
    """H×W×3, uint8"""
    label: Tensor
    pose: Tensor
    """7, as `pack_pose` gives it: the pose that a localizer should find."""
    mirrored: Tensor


class TrainingViews(Dataset[View]):
    """Makes a view from a photo's index and a seed, so that the view is the same in whichever process it is made.

    With `narrowed`, cut-out specimens get other builds, and that share of the tall ones is made slender.
    """

    def __init__(self, photos: Photos, recipe: Recipe, size: int | None = None, narrowed: float = 0.0) -> None:
        self.photos = photos
        self.recipe = recipe
        self._narrowed = narrowed
        self._size = size or photos.pixels.shape[1]
        self._random = np.random.RandomState()
        self._outlines: dict[int, Outline | None] = {}

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, key: tuple[int, int]) -> View:
        index, seed = key
        pixels = fit_square(self.photos.pixels[index], self._size)
        pose = pack_pose()
        mirrored = False
        if seed != AS_IT_IS:
            self._random.seed(seed)
            mirrored = self._random.random() < self.recipe.flip
            pixels, pose = self._augment(index, pixels, mirrored=mirrored)
        return View(
            pixels=torch.tensor(pixels),
            label=torch.tensor(self.photos.labels[index]),
            pose=torch.from_numpy(pose),
            mirrored=torch.tensor(mirrored),
        )

    def _augment(self, index: int, pixels: Pixels, *, mirrored: bool) -> tuple[Pixels, Floats]:
        """Return a random view of a photo, and its packed pose."""
        recipe = self.recipe
        random = self._random
        # Mirror first: after the pose, it would change the sign of the angle.
        if mirrored:
            pixels = np.ascontiguousarray(pixels[:, ::-1])
        if random.random() < recipe.blur_or_sharpen:
            pixels = _blur_or_sharpen(pixels, random)
        background = _choose_background(recipe, random)
        frames_specimen = recipe.framing == "specimen" and recipe.parts.localizer == "equivariant"
        outline = None
        if background != "own" or frames_specimen:
            outline = self._outline(index, mirrored=mirrored)
        if background != "own" and outline:
            specimen = Specimen(pixels, outline)
            if self._narrowed:
                specimen = vary_build(specimen, self._narrowed, random)
            outline = specimen.outline
            if background == "trap":
                pose = boxed_pose(outline, random)
                pixels = show_at_trap(specimen, pose, random)
            else:
                pose = boxed_pose(outline, random, field_views.MARGINS)
                pixels = field_views.show_in_field(specimen, pose, random)
        else:
            pixels, pose = _posed_photo(pixels, recipe, random)
        if frames_specimen and outline:
            pose = _pose_of_specimen(pose, outline)
        return pixels, pose

    def _outline(self, index: int, *, mirrored: bool) -> Outline | None:
        if self.photos.findings:
            outline = self.photos.outline(index)
        else:  # Outlining by colour is slow, so its results are cached.
            if index not in self._outlines:
                self._outlines[index] = self.photos.outline(index)
            outline = self._outlines[index]
        return outline.mirrored() if outline and mirrored else outline


def _choose_background(recipe: Recipe, random: np.random.RandomState) -> Literal["own", "trap", "field"]:
    if not (recipe.parts.random_poses and recipe.trap_views + recipe.field_views):
        return "own"
    drawn = random.random()
    if drawn < recipe.trap_views:
        return "trap"
    return "field" if drawn < recipe.trap_views + recipe.field_views else "own"


def _posed_photo(pixels: Pixels, recipe: Recipe, random: np.random.RandomState) -> tuple[Pixels, Floats]:
    """Return the whole photo in a random pose and perhaps degraded, and that pose."""
    pose = pack_pose()
    if recipe.parts.random_poses:
        loose = random.random() < recipe.loose_boxes
        pose = _random_pose(recipe, random, loose=loose)
        pixels = show_in_pose(pixels, pose, on_sheet=loose)
    if random.random() < recipe.degrade:
        pixels = degrade(pixels, random)
    return pixels, pose


def _pose_of_specimen(pose: Floats, outline: Outline) -> Floats:
    """Turn a photo's packed pose into that of the square around its specimen, head up if the head is known."""
    centre, size = outline.frame()
    matrix = pose_matrix(pose)
    linear = size * matrix[:, :2] @ turn_matrix(outline.angle or 0.0)
    return pose_of_matrix(np.column_stack([linear, matrix @ [*centre, 1]]))


def _random_pose(recipe: Recipe, random: np.random.RandomState, *, loose: bool) -> Floats:
    """Draw a view's angle, scale and shear. A `loose` one is also off centre, as in a detector's box."""
    scale_x, scale_y = 1 - recipe.scale_range * random.random(2)
    shift = (0.0, 0.0)
    if loose:
        # A little beyond the offset that is tested, so that it is not the edge of what was learned.
        scale_x, shift = loose_box(1.2 * LOOSEST_OFFSET * math.sqrt(random.random()), random)
    if loose or not recipe.stretch:
        scale_y = scale_x
    shear_x, shear_y = recipe.shear_range * math.pi * random.uniform(-1, 1, 2)
    if recipe.sheared < 1 and random.random() >= recipe.sheared:
        shear_x = shear_y = 0.0
    angle = random.uniform(-math.pi, math.pi)
    return pack_pose(angle, scale=(scale_x, scale_y), shear=(shear_x, shear_y), shift=shift)


def _blur_or_sharpen(pixels: Pixels, random: np.random.RandomState) -> Pixels:
    blurred = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.5, 1.5))
    if random.random() < 0.5:
        return np.asarray(blurred, np.uint8)
    sharpened = cv2.addWeighted(pixels, 2, blurred, -1, 0)
    return np.asarray(sharpened, np.uint8)
