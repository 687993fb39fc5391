"""Measure whether a checkpoint's angle follows a turn, also when the background stays still.

python -m benchmarks.following EU_MOTHS_FOLDER EMPTY_SHEET.jpg ours.pt [validation]

A turned photo shows its angle in its corners, its weave and its shadows, and a localizer could read those in place of
the moth. So each moth is also cut out with GrabCut, and turned on a patch of a trap's sheet. Only the localizer runs.
The cut is not training's, so that a localizer gains nothing from having learned the faults of that one.
"""

from __future__ import annotations

import sys
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from examples.drawn_moths import place
from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.io.images import read_image
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import ORBIT
from pstn.train.data.layouts import Part
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.data.test_views import trials
from pstn.train.evaluation.following import reported_angles
from pstn.train.evaluation.statistics import FOLLOWING_DEGREES, degrees_apart, interval
from pstn.train.model.network import Model

_CUTTING_SIZE = 112
_SPECIMEN_SCALE = 0.875


def cut_out(photo: Pixels) -> Floats:
    """H×W×3 to H×W×4: colour times alpha, and alpha. The outline is GrabCut's, started from a central disc."""
    small = cv2.GaussianBlur(cv2.resize(photo, (_CUTTING_SIZE,) * 2, interpolation=cv2.INTER_AREA), (0, 0), 0.7)
    axis = np.linspace(-1, 1, _CUTTING_SIZE)
    radius = np.hypot(axis, axis[:, None])
    rings = [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD, cv2.GC_BGD]
    mask = np.array(rings, np.uint8)[np.digitize(radius, [0.12, 0.55, 1.05])]
    cv2.setRNGSeed(0)
    cv2.grabCut(small, mask, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 3, cv2.GC_INIT_WITH_MASK)
    _, parts = cv2.connectedComponents(np.isin(mask, rings[:2]).astype(np.uint8))
    middle = parts == parts[_CUTTING_SIZE // 2, _CUTTING_SIZE // 2]
    alpha = cv2.resize(middle.astype(np.float32), photo.shape[:2])[..., None]
    return np.concatenate([photo * alpha, alpha], -1)


def on_still_sheet(photo: Pixels, sheet: Pixels, random: np.random.Generator, turns: int) -> Pixels:
    """Lay the photo's moth on one patch of the sheet at evenly spaced angles from 0: turns×H×W×3."""
    size = len(photo)
    specimen = cut_out(photo)
    # From the middle half of the frame, which is all sheet.
    top, left = (random.integers(side // 4, 3 * side // 4 - size) for side in sheet.shape[:2])
    views = np.stack([sheet[top : top + size, left : left + size]] * turns)
    for turn, view in enumerate(views):
        place(view, specimen, (size / 2, size / 2), _SPECIMEN_SCALE * size, 360 * turn / turns)
    return views


def report(model: Model, photos: Pixels, sheet: Pixels) -> None:
    """Print the share of turns that the angle follows. Quarter turns are left out, since they hold by construction."""
    random = np.random.default_rng(0)
    steps = np.array([step for step in range(ORBIT) if step % (ORBIT // 4)])
    plain = np.concatenate([reported_angles(model, photo[None]) for photo in photos])
    errors: dict[str, list[Floats]] = {"roto_scaled": [], "loose": [], "still background": []}
    for name in ("roto_scaled", "loose"):
        for index, group in groupby(trials(photos, name), lambda trial: trial.photo):
            views = {trial.step: trial.pixels for trial in group}
            errors[name].append(reported_angles(model, np.stack([views[step] for step in steps])) - plain[index])
    for photo in photos:
        found = reported_angles(model, on_still_sheet(photo, sheet, random, ORBIT)[[0, *steps]])
        errors["still background"].append(found[1:] - found[0])
    for name, turned in errors.items():
        apart = degrees_apart(np.array(turned), steps * 360 / ORBIT)
        by_photo = (apart <= FOLLOWING_DEGREES).mean(1)
        low, high = interval(by_photo)
        print(f"{name}: {by_photo.mean():.1%} ({low:.1%} to {high:.1%}), median error {np.median(apart):.1f}°")


def main(data: Path, sheet: Path, path: Path, part: Part = "test") -> None:
    checkpoint = Checkpoint.load(path)
    held_out = held_out_photos(Collection.read(data), checkpoint.split, part)
    photos = load_photos(held_out, checkpoint.classes, checkpoint.model.recipe.input_size)
    report(checkpoint.model, photos.pixels, read_image(sheet))


if __name__ == "__main__":
    data, sheet, path = map(Path, sys.argv[1:4])
    main(data, sheet, path, "validation" if sys.argv[4:] == ["validation"] else "test")
