"""Checks that a localizer has learned, by whether its angle follows a turn. That needs no backbone pass."""

from __future__ import annotations

import logging
import math

import numpy as np
import torch

from pstn.runtime.arrays import Floats, Pixels, pose_angle
from pstn.train.data.photos import Photos
from pstn.train.data.posing import pack_pose, show_in_pose
from pstn.train.evaluation.statistics import FOLLOWING_DEGREES, degrees_apart
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe

logger = logging.getLogger(__name__)

LEARNED_SHARE = 0.5
"""Chance is 8%, and a localizer that has learned is above 90%."""
_PHOTOS = 100
_DEGREES = np.array([0, 72, 144, 216, 288])
"""No quarter turn is among them, since some localizers follow those by construction."""


@torch.no_grad()
def reported_angles(model: Model, images: Pixels) -> Floats:
    """Return the degrees that the model reports for N×H×W×3."""
    normalized = model.normalize(torch.tensor(images, device=model.grid.device))
    return pose_angle(model.localize(normalized, model.frozen_noise(1)).poses[:, 0].cpu().numpy())


def share_of_turns_followed(model: Model, photos: Photos) -> float:
    """Turn some of the photos by four angles each, and count how often the reported angle moves by as much."""
    errors = []
    for photo in _photos_to_turn(photos):
        turned = [show_in_pose(photo, pack_pose(angle)) for angle in np.radians(_DEGREES)]
        found = reported_angles(model, np.stack(turned))
        errors.append(degrees_apart(found[1:] - found[0], _DEGREES[1:]))
    return float((np.array(errors) <= FOLLOWING_DEGREES).mean())


def _photos_to_turn(photos: Photos) -> Pixels:
    return photos.pixels[:: math.ceil(len(photos) / _PHOTOS)]


def log_following(share: float, photos: Photos, recipe: Recipe) -> None:
    """Log the share, as a warning with a remedy where the localizer has not learned."""
    count = len(_photos_to_turn(photos))
    turns = count * (len(_DEGREES) - 1)
    figure = f"follows {share:.0%} of {turns} turns of {count} validation photos within {FOLLOWING_DEGREES}°"
    if share >= LEARNED_SHARE:
        logger.info("The localizer's angle %s.", figure)
        return
    if recipe.alignment or recipe.parts.localizer == "equivariant":
        remedy = "Raise localizer_steps in the recipe, and check that each photo is cropped to one specimen"
    else:
        remedy = "Set alignment_weight = 1 and localizer_steps in the recipe"
    logger.warning("The localizer has not learned: its angle %s, so `angle` means little. %s.", figure, remedy)
