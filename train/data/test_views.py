"""The fixed views that models are scored on. They depend on a photo's position, and on no recipe or seed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.train.choices import ORBIT
from pstn.train.data.degradation import LOOSEST_OFFSET, degrade, loose_box
from pstn.train.data.posing import pack_pose, show_in_pose

_SMALLEST_SCALE = 0.75
_LARGEST_SHEAR = math.pi / 4
# RandomState, unlike Generator, promises the same numbers in every numpy.
_SCALES = np.random.RandomState(0).permutation(np.linspace(_SMALLEST_SCALE, 1, ORBIT))


@dataclass(frozen=True)
class FixedView:
    """One trial of a test set: a photo in one pose."""

    photo: int
    """The photo's index."""
    step: int
    """Its place in the orbit: it is turned by step/ORBIT of a circle."""
    pixels: Pixels
    side: int | None = None
    """The side in pixels of the crop that `pixels` was made from, if that is not the photo."""


def trials(photos: Pixels, test_set: str, turns: int = ORBIT) -> Iterator[FixedView]:
    """Yield each of N×H×W×3 in `turns` evenly spaced poses of the orbit. Successive photos start at other steps."""
    for index, photo in enumerate(photos):
        for turn in range(1 if test_set == "plain" else turns):
            yield trial(photo, test_set, index, turn * ORBIT // turns)


def trial(photo: Pixels, test_set: str, index: int, steps: int = 0) -> FixedView:
    """Show the photo that has this index in a test set, that many steps further along its orbit."""
    if test_set == "plain":
        return FixedView(photo=index, step=0, pixels=photo)
    # 7 shares no factor with the orbit, so even a handful of photos spread around the circle.
    step = (7 * index + 3 + steps) % ORBIT
    return FixedView(photo=index, step=step, pixels=_view(photo, test_set, index, step))


def upright_and_turned(photos: Pixels) -> Pixels:
    """Return N photos as they are, and then each in one pose of the orbit: 2N×H×W×3."""
    turned = np.stack([view.pixels for view in trials(photos, "roto_scaled", 1)])
    return np.concatenate([photos, turned])


def _view(photo: Pixels, test_set: str, index: int, step: int) -> Pixels:
    angle = 2 * math.pi * step / ORBIT
    scale = _SCALES[step]
    random = np.random.RandomState(index * ORBIT + step)
    if test_set == "loose":
        scale, shift = loose_box(LOOSEST_OFFSET, random)
        return show_in_pose(photo, pack_pose(angle, (scale, scale), shift=shift), on_sheet=True)
    shear_x = shear_y = 0.0
    if test_set == "sheared":
        shear_x, shear_y = np.random.RandomState(index).uniform(-_LARGEST_SHEAR, _LARGEST_SHEAR, 2)
    view = show_in_pose(photo, pack_pose(angle, (scale, scale), (shear_x, shear_y)))
    return degrade(view, random) if test_set == "degraded" else view
