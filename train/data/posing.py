"""Shows a photo in a known pose, which is the inverse of what a canonicalizer does."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.io.images import sheet_colour


def pack_pose(
    angle: float = 0.0,
    scale: tuple[float, float] = (1.0, 1.0),
    shear: tuple[float, float] = (0.0, 0.0),
    shift: tuple[float, float] = (0.0, 0.0),
) -> Floats:
    """Pack a pose into the seven numbers that `Pose.unpack` reads."""
    return np.array([angle, *scale, *shear, *shift], np.float32)


def pose_matrix(pose: Floats) -> Floats:
    """Return the 2×3 of a packed pose, as `Pose.matrix` does. Views need several each, and torch is slow for one."""
    angle, scale_x, scale_y, shear_x, shear_y, x, y = pose.tolist()
    stretch = [[scale_x, scale_x * shear_x], [scale_y * shear_y, scale_y * (shear_x * shear_y + 1)]]
    return np.column_stack([turn_matrix(angle) @ stretch, (x, y)]).astype(np.float32)


def pose_of_matrix(matrix: Floats) -> Floats:
    """Return the packed pose of a 2×3 that does not mirror."""
    angle = math.atan2(-matrix[1, 0], matrix[0, 0])
    stretch = turn_matrix(-angle) @ matrix[:, :2]
    scale_x = stretch[0, 0]
    scale_y = stretch[1, 1]
    shear_x = stretch[0, 1] / scale_x
    return pack_pose(angle, scale=(scale_x, scale_y), shear=(shear_x, 0.0), shift=(matrix[0, 2], matrix[1, 2]))


def turn_matrix(angle: float) -> Floats:
    """Return the 2×2 that turns by so many radians counter-clockwise."""
    cos = math.cos(angle)
    sin = math.sin(angle)
    return np.array([[cos, sin], [-sin, cos]], np.float32)


def pixel_matrix(pose: Floats, source: int, target: int) -> NDArray[np.float64]:
    """Return the 2×3 from the pixel indices of a photo to those of its view, given the sides of both."""
    matrix = pose_matrix(pose).astype(np.float64)
    matrix[:, :2] *= target / source
    matrix[:, 2] = matrix[:, 2] * target / 2 + (target - 1) / 2 - matrix[:, :2].sum(1) * ((source - 1) / 2)
    return matrix


def show_in_pose(photo: Pixels, pose: Floats, *, on_sheet: bool = False) -> Pixels:
    """Warp a square H×W×3 into a packed pose, such that sampling with the pose's matrix gives the photo back.

    Beyond the photo lie its reflections, as in the paper, or with `on_sheet` the colour of its border.
    """
    size = len(photo)
    matrix = pixel_matrix(pose, size, size)
    view = cv2.warpAffine(photo, matrix, (size, size), borderMode=cv2.BORDER_REFLECT)
    if on_sheet:
        inside = cv2.warpAffine(np.ones((size, size), np.float32), matrix, (size, size))
        # The reflection fades out beyond the edge. A seam would show a localizer where the photo lies.
        fade = size // 16 * 2 + 1
        kept = np.minimum(2 * cv2.blur(inside, (fade, fade)), 1).astype(np.float32)
        sheet = np.tile(sheet_colour(photo), (size, size, 1))
        view = cv2.blendLinear(view, sheet, kept, 1 - kept)
    return np.asarray(view, np.uint8)
