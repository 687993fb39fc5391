"""Insects without their backgrounds, and pasting one onto a sheet."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.io.images import fit_square, sheet_colour
from pstn.train.data.outlines import Outline, find_outline
from pstn.train.detector.sampling import chance, log_uniform

CUTOUT_SIDE = 128
_MIDDLE = CUTOUT_SIDE // 2
_WHITE = 200
"""The level that stands for a cutout's own sheet. A pale moth may be brighter than that."""
_MIN_PLAIN_SHEET_LEVEL = 90
"""A darker background is bark or leaves, which says nothing of a photo's light."""
_MIN_LIGHT_LEVEL = 40
_MIN_CONTRAST = 5
"""The mean difference in level from a white sheet at which an insect shows."""
_OPAQUE = 255
_LEG_OPACITY = 190
_WING_OPACITY = 90


@dataclass(frozen=True)
class Cutout:
    """One insect, ready to be pasted."""

    pixels: Pixels
    """CUTOUT_SIDE×CUTOUT_SIDE×4: colour relative to its sheet, and opacity."""
    hull: Floats
    """N×2 points around body and wings, in pixels from the middle."""

    @classmethod
    def from_photo(cls, photo: Pixels, outline: Outline | None = None) -> Cutout | None:
        """Cut the insect from the middle of a square H×W×3. Return None if nothing stands out there."""
        outline = outline or find_outline(photo)
        if outline is None:
            return None
        sheet = sheet_colour(photo).astype(np.float32)
        gains = _WHITE / sheet if sheet.min() > _MIN_PLAIN_SHEET_LEVEL else np.ones(3)
        colour = cv2.transform(fit_square(photo, CUTOUT_SIDE), np.diag(gains))
        opacity = cv2.resize(outline.with_limbs, (CUTOUT_SIDE, CUTOUT_SIDE))
        return cls(pixels=np.dstack([colour, opacity]), hull=outline.points() * _MIDDLE)

    def random_pose(self, length: float, random: Generator) -> Floats:
        """Return a 2×2 that turns, perhaps mirrors and narrows the insect, and makes it `length` pixels long."""
        _, _, principal_axes = np.linalg.svd(self.hull - self.hull.mean(axis=0), full_matrices=False)
        narrowing = random.uniform(0.3, 0.8) if chance(random, 0.3) else random.uniform(0.9, 1.1)
        rotation = cv2.getRotationMatrix2D((0, 0), random.uniform(0, 360), 1)[:, :2]
        mirroring = random.choice([-1, 1])
        linear = rotation @ np.diag([1, narrowing * mirroring]) @ principal_axes
        own_length = np.ptp(self.hull @ principal_axes[0])
        return np.asarray(linear * length / own_length, np.float32)

    def corners(self, pose: Floats, centre: Floats) -> Floats:
        """Return the 4 corners of the insect's box, in a 2×2 pose and at a point."""
        points = self.hull @ pose.T + centre
        return np.concatenate([points.min(axis=0), points.max(axis=0)]).astype(np.float32)


class _Ellipse(NamedTuple):
    """A drawn insect's abdomen, thorax or wing."""

    centre: tuple[int, ...]
    half_axes: tuple[int, int]
    degrees: float = 0.0
    opacity: int = _OPAQUE


def draw_other_insect(random: Generator) -> Cutout:
    """Draw a midge, a crane fly or a beetle, of which a collection of moths has none."""
    half_length = int(random.integers(22, 44))
    level = random.uniform(15, 130)
    colour = (level * np.array([1.2, 1, random.uniform(0.5, 1)])).tolist()
    thorax = (_MIDDLE, _MIDDLE - half_length // 2)
    pixels = np.zeros((CUTOUT_SIDE, CUTOUT_SIDE, 4), np.uint8)
    pixels[..., :3] = colour
    _draw_legs(pixels, thorax, colour, room=_MIDDLE - half_length, random=random)
    body = np.zeros((CUTOUT_SIDE, CUTOUT_SIDE), np.uint8)
    for part in _body_parts(thorax, half_length, random):
        cv2.ellipse(pixels, part.centre, part.half_axes, part.degrees, 0, 360, (*colour, part.opacity), cv2.FILLED)
        cv2.ellipse(body, part.centre, part.half_axes, part.degrees, 0, 360, (_OPAQUE,), cv2.FILLED)
    shading = cv2.resize(random.lognormal(0, 0.35, (20, 20)), (CUTOUT_SIDE, CUTOUT_SIDE))
    pixels[..., :3] = (pixels[..., :3] * shading[..., None]).clip(0, 255)
    return Cutout(pixels=pixels, hull=Outline(body, body).points() * _MIDDLE)


def paste(canvas: Floats, light: Floats, cutout: Cutout, pose: Floats, centre: Floats, random: Generator) -> bool:
    """Paste an insect and its shadow onto H×W×3, in place. Return False, and paste nothing, if it would not show.

    `light` is the sheet's 3 levels at that point, and `pose` is 2×2.
    """
    scale = float(np.linalg.norm(pose, 2))
    radius = math.ceil(0.65 * CUTOUT_SIDE * scale) + 3
    height, width = canvas.shape[:2]
    left, top = np.clip(centre - radius, 0, (width, height)).astype(int)
    right, bottom = np.clip(centre + radius, 0, (width, height)).astype(int)
    patch_size = (int(right - left), int(bottom - top))
    if min(patch_size) < 2 or light.max() < _MIN_LIGHT_LEVEL:
        return False
    patch = canvas[top:bottom, left:right]

    # Shrinking first keeps fine patterns from aliasing.
    small_side = int(np.clip(1.3 * CUTOUT_SIDE * scale, 4, CUTOUT_SIDE))
    small = cv2.resize(cutout.pixels, (small_side, small_side), interpolation=cv2.INTER_AREA).astype(np.float32)
    small_colour = _recoloured(small[..., :3] / np.float32(_WHITE), light, random)
    small_opacity = small[..., 3] / _OPAQUE
    linear = pose * (CUTOUT_SIDE / small_side)
    shift = centre - (left, top) - 0.5 - linear.sum(axis=1) * (small_side - 1) / 2
    matrix = np.column_stack([linear, shift])
    colour = cv2.warpAffine(small_colour, matrix, patch_size, borderMode=cv2.BORDER_REPLICATE)
    opacity = cv2.warpAffine(small_opacity, matrix, patch_size)[..., None]

    contrast = (opacity * np.abs(colour - patch)).sum()
    contrast_needed = 3 * _MIN_CONTRAST * opacity.sum() * light.mean() / _WHITE
    if contrast <= contrast_needed:
        return False

    matrix[:, 2] += random.normal(0, 0.025 * CUTOUT_SIDE * scale, 2)  # The shadow falls a little aside.
    blur_side = 1 + 2 * round(radius / 16)
    shadow = cv2.blur(cv2.warpAffine(small_opacity, matrix, patch_size), (blur_side, blur_side))
    shadow_depth = 0.5 * random.random() ** 2
    patch *= 1 - shadow_depth * shadow[..., None]
    patch += opacity * (colour - patch)
    return True


def _draw_legs(pixels: Pixels, thorax: tuple[int, int], colour: list[float], room: int, random: Generator) -> None:
    """Draw three legs of two segments on each side, in place. `room` is the pixels from the body to the edge."""
    for side in (-1, 1):
        for direction in np.array([-0.9, 0.1, 0.9]) + random.normal(0, 0.25, 3):
            segments = [(side * math.cos(angle), math.sin(angle)) for angle in (0.6 * direction, 1.3 * direction)]
            joints = np.cumsum([(0, 0), *segments], axis=0) * room * random.uniform(0.4, 0.75)
            leg = (np.array(thorax) + joints).astype(np.int32)
            thickness = int(random.integers(1, 3))
            cv2.polylines(pixels, [leg], isClosed=False, color=(*colour, _LEG_OPACITY), thickness=thickness)


def _body_parts(thorax: tuple[int, int], half_length: int, random: Generator) -> list[_Ellipse]:
    """List an insect's parts in the order of drawing. A slender one has wings, and a stout one is a beetle."""
    half_width = round(half_length * log_uniform(random, 0.1, 0.55))
    wing_degrees = random.choice([8, 20, 50]) * random.random()
    parts = []
    if half_width < 0.3 * half_length:
        angle = math.radians(wing_degrees)
        for side in (1, -1):
            centre = np.array(thorax) + 0.7 * half_length * np.array([side * math.sin(angle), math.cos(angle)])
            wing = _Ellipse(
                centre=tuple(centre.astype(int).tolist()),
                half_axes=(half_length // 5, 2 * half_length // 3),
                degrees=-side * wing_degrees,
                opacity=_WING_OPACITY,
            )
            parts.append(wing)
    abdomen = (_MIDDLE, _MIDDLE + half_length // 4)
    parts.append(_Ellipse(centre=abdomen, half_axes=(half_width, 3 * half_length // 4)))
    parts.append(_Ellipse(centre=thorax, half_axes=(max(half_length // 6, 3 * half_width // 4), half_length // 2)))
    return parts


def _recoloured(colour: Floats, light: Floats, random: Generator) -> Floats:
    """Convert h×w×3, relative to a white sheet, to levels. Some insects become black, some white, and some gaudy."""
    kind = random.random()
    if kind < 0.15:  # Dark.
        colour = colour * np.float32(random.uniform(0.1, 0.5))
    elif kind < 0.35:  # Pale.
        colour = random.uniform(0.85, 1.1) - random.uniform(0.25, 0.6) * (1 - colour)
    saturation = random.lognormal(0.1, 0.4)
    brightness = random.lognormal(0, 0.15)
    tint_spread = 0.2 if chance(random, 0.15) else 0.04
    gains = brightness * random.lognormal(0, tint_spread, 3)
    # The sheet's colour is partly its own, and partly the lamp's, which falls on the insect too.
    sheet_tint = np.maximum(light, 1) / light.mean()
    lamp = light.mean() * sheet_tint ** random.uniform(0.2, 1)
    saturating = saturation * np.eye(3) + (1 - saturation) / 3
    levels = cv2.transform(colour.astype(np.float32), (gains * lamp)[:, None] * saturating)
    return np.asarray(levels, np.float32).clip(0, 1.15 * light.max())
