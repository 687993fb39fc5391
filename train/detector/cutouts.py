"""Insects without their backgrounds, and laying one on a sheet."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.io.images import fit_square, sheet_colour
from pstn.train.data.outlines import Outline, find_outline
from pstn.train.detector.scene import log_uniform

SIDE = 128
_WHITE = 200
"""The level that stands for a cutout's own sheet. A pale moth may be brighter than that."""
_DARKEST_SHEET, _FAINTEST = 40, 5


@dataclass(frozen=True)
class Cutout:
    pixels: Pixels
    """SIDE×SIDE×4: colour relative to its sheet, and opacity."""
    hull: Floats
    """N×2 corners of body and wings, in pixels from the middle."""

    @classmethod
    def of(cls, photo: Pixels, outline: Outline | None = None) -> Cutout | None:
        """Cut the insect from the middle of a square H×W×3. None if nothing stands out there."""
        if (outline := outline or find_outline(photo)) is None:
            return None
        sheet = sheet_colour(photo).astype(np.float32)
        # A photo on bark or leaves says nothing of its light.
        gains = _WHITE / np.maximum(sheet, 1) if sheet.min() > 90 else np.ones(3)
        colour = cv2.transform(fit_square(photo, SIDE), np.diag(gains))
        return cls(np.dstack([colour, cv2.resize(outline.with_limbs, (SIDE, SIDE))]), outline.points() * (SIDE / 2))

    @classmethod
    def of_a_fly(cls, random: Generator) -> Cutout:
        """Draw a midge, a crane fly or a beetle, of which a collection of moths has none."""
        middle, reach = SIDE // 2, int(random.integers(22, 44))
        colour = (random.uniform(15, 130) * np.array([1.2, 1, random.uniform(0.5, 1)])).tolist()
        pixels, body = np.zeros((SIDE, SIDE, 4), np.uint8), np.zeros((SIDE, SIDE), np.uint8)
        pixels[..., :3], thorax = colour, np.array([middle, middle - reach // 2])
        for side in (-1, 1):
            for direction in np.array([-0.9, 0.1, 0.9]) + random.normal(0, 0.25, 3):
                steps = [(side * math.cos(bent), math.sin(bent)) for bent in (0.6 * direction, 1.3 * direction)]
                leg = thorax + np.cumsum([(0, 0), *steps], 0) * (middle - reach) * random.uniform(0.4, 0.75)
                cv2.polylines(pixels, [leg.astype(np.int32)], False, (*colour, 190), int(random.integers(1, 3)))
        girth, spread = round(reach * log_uniform(random, 0.1, 0.55)), random.choice([8, 20, 50]) * random.random()
        parts = [((middle, middle + reach // 4), (girth, 3 * reach // 4), 0.0, 255)]
        parts += [(tuple(thorax.tolist()), (max(reach // 6, 3 * girth // 4), reach // 2), 0.0, 255)]
        for side in (-1, 1) if girth < 0.3 * reach else ():
            centre = thorax + 0.7 * reach * np.array(
                [side * math.sin(math.radians(spread)), math.cos(math.radians(spread))]
            )
            parts.insert(0, (tuple(centre.astype(int).tolist()), (reach // 5, 2 * reach // 3), -side * spread, 90))
        for centre, axes, degrees, opacity in parts:
            cv2.ellipse(pixels, centre, axes, degrees, 0, 360, (*colour, opacity), -1)
            cv2.ellipse(body, centre, axes, degrees, 0, 360, (255,), -1)
        shading = cv2.resize(random.lognormal(0, 0.35, (20, 20)), (SIDE, SIDE))[..., None]
        pixels[..., :3] = (pixels[..., :3] * shading).clip(0, 255)
        return cls(pixels, Outline(body, body).points() * (SIDE / 2))

    def posed(self, length: float, random: Generator) -> Floats:
        """Draw a 2×2 that turns, perhaps mirrors and narrows the insect, and makes it `length` pixels long."""
        _, _, axes = np.linalg.svd(self.hull - self.hull.mean(0), full_matrices=False)
        narrowing = random.uniform(0.3, 0.8) if random.random() < 0.3 else random.uniform(0.9, 1.1)
        turn = cv2.getRotationMatrix2D((0, 0), random.uniform(0, 360), 1)[:, :2]
        linear = turn @ np.diag([1, narrowing * random.choice([-1, 1])]) @ axes
        return np.asarray(linear * length / np.ptp(self.hull @ axes[0]), np.float32)

    def box(self, linear: Floats, centre: Floats) -> Floats:
        corners = self.hull @ linear.T + centre
        return np.concatenate([corners.min(0), corners.max(0)]).astype(np.float32)


def lay(canvas: Floats, light: Floats, cutout: Cutout, linear: Floats, centre: Floats, random: Generator) -> bool:
    """Lay an insect with its shadow on H×W×3 in place, under the 3 levels of the sheet there, if it would show."""
    scale = float(np.linalg.norm(linear, 2))
    reach = math.ceil(0.65 * SIDE * scale) + 3
    (left, top), (right, bottom) = (
        np.clip(centre + way, 0, canvas.shape[1::-1]).astype(int) for way in (-reach, reach)
    )
    if min(right - left, bottom - top) < 2 or light.max() < _DARKEST_SHEET:
        return False
    # Shrinking first keeps fine patterns from aliasing.
    reduced = int(np.clip(1.3 * SIDE * scale, 4, SIDE))
    small = cv2.resize(cutout.pixels, (reduced, reduced), interpolation=cv2.INTER_AREA).astype(np.float32)
    small[..., :3] = _recoloured(small[..., :3] / np.float32(_WHITE), light, random)
    linear = linear * (SIDE / reduced)
    matrix = np.column_stack([linear, centre - (left, top) - 0.5 - linear.sum(1) * (reduced - 1) / 2])
    size = (int(right - left), int(bottom - top))
    colour = cv2.warpAffine(small[..., :3], matrix, size, borderMode=cv2.BORDER_REPLICATE)
    alpha, sheet = cv2.warpAffine(small[..., 3] / 255, matrix, size)[..., None], canvas[top:bottom, left:right]
    if (alpha * np.abs(colour - sheet)).sum() <= 3 * _FAINTEST * alpha.sum() * light.mean() / _WHITE:
        return False
    matrix[:, 2] += random.normal(0, 0.025 * SIDE * scale, 2)
    shadow = cv2.blur(cv2.warpAffine(small[..., 3] / 255, matrix, size), (1 + 2 * round(reach / 16),) * 2)
    sheet *= 1 - 0.5 * random.random() ** 2 * shadow[..., None]
    sheet += alpha * (colour - sheet)
    return True


def _recoloured(colour: Floats, light: Floats, random: Generator) -> Floats:
    """From h×w×3 relative to a white sheet, to levels. Some insects become black, some white, and some gaudy."""
    kind = random.random()
    if kind < 0.15:
        colour = colour * np.float32(random.uniform(0.1, 0.5))
    elif kind < 0.35:
        colour = random.uniform(0.85, 1.1) - random.uniform(0.25, 0.6) * (1 - colour)
    saturation = random.lognormal(0.1, 0.4)
    gains = random.lognormal(0, 0.15) * random.lognormal(0, 0.2 if random.random() < 0.15 else 0.04, 3)
    lamp = light.mean() * (np.maximum(light, 1) / light.mean()) ** random.uniform(0.2, 1)
    matrix = (gains * lamp)[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
    return np.asarray(cv2.transform(colour.astype(np.float32), matrix), np.float32).clip(0, 1.15 * light.max())
