"""What each difference between a photo and a trap's crop costs, by removing one at a time from validation photos.

Usage: python -m benchmarks.differences ours.pt DATA SHEET...
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.io.images import fit_square, sheet_colour
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.end_to_end import read_sheets
from pstn.train.data.outlines import Outline, find_outline
from pstn.train.data.photos import load_photos
from pstn.train.data.posing import pack_pose, show_in_pose
from pstn.train.data.split import Collection as Photos
from pstn.train.data.split import held_out_photos
from pstn.train.data.test_views import FixedView
from pstn.train.data.trap_views import Specimen, boxed_pose, lay_on_sheet, photograph
from pstn.train.evaluation.scoring import Answers, answer_views

DIFFERENCES = ("background", "lamp", "resolution", "shadow", "margin", "camera")
_SIDES = (64, 224)


def view(specimen: Specimen, sheet: Pixels, differences: Collection[str], seed: int) -> Pixels:
    """Show a specimen with some of the differences. Each is drawn alike, whichever others there are."""
    random = np.random.RandomState(seed)
    size = len(specimen.photo)
    pose = boxed_pose(specimen.outline, random)
    side = round(math.exp(random.uniform(*np.log(_SIDES))))
    shadow = (*random.normal(0, 0.025 * size, 2), random.uniform(0.1, 0.4) * ("shadow" in differences))
    pose = pose if "margin" in differences else pack_pose(pose[0])
    own, lamp = (np.maximum(1, sheet_colour(image).astype(np.float32)) for image in (specimen.photo, sheet))
    if "background" in differences:
        ground = (fit_square(sheet, size) * (own / lamp)).clip(0, 255).astype(np.uint8)
    else:
        ground = show_in_pose(specimen.photo, pose, on_sheet=True)
    scene = lay_on_sheet(ground, specimen, pose, np.ones(3, np.float32), shadow)
    if "lamp" in differences:
        scene = (scene * np.clip(lamp.mean() / own.mean(), 0.8, 1.6) * lamp / lamp.mean()).clip(0, 255).astype(np.uint8)
    scene = fit_square(scene, min(side, size)) if "resolution" in differences else scene
    return fit_square(photograph(scene, random) if "camera" in differences else scene, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("sheets", type=Path, nargs="+")
    arguments = parser.parse_args()
    checkpoint = Checkpoint.load(arguments.checkpoint)
    validation = held_out_photos(Photos.read(arguments.data), checkpoint.split, "validation")
    photos = load_photos(validation, checkpoint.classes, checkpoint.model.recipe.input_size)
    specimens = [Specimen(photo, find_outline(photo) or Outline.disc()) for photo in photos.pixels]
    sheets = islice(read_sheets(arguments.sheets), len(arguments.sheets))
    cells = [sheet.pixels[cell].copy() for sheet in sheets for cell in sheet.free[::3]]

    def views(differences: Collection[str]) -> Iterator[FixedView]:
        for index, specimen in enumerate(specimens):
            yield FixedView(index, 0, view(specimen, cells[index % len(cells)], differences, index))

    for removed in ((), *((name,) for name in DIFFERENCES), DIFFERENCES):
        answers = Answers.join(answer_views(checkpoint.held_out_eager(), photos, views({*DIFFERENCES} - {*removed})))
        print(f"without {', '.join(removed) or 'none'}: top-1 {answers.top1():.1%}, log loss {answers.log_loss():.2f}")


if __name__ == "__main__":
    main()
