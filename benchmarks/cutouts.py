"""Draw the cut-outs of 100 random photos for a judge, and count the trap views that are burnt out.

python -m benchmarks.cutouts PHOTOS ours.pt sheet.png

A view is burnt out if over a quarter of its specimen is at 250 or more in some channel.
"""

from __future__ import annotations

import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pstn.runtime.io.images import fit_square
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.posing import pixel_matrix
from pstn.train.data.split import Collection
from pstn.train.data.trap_views import Specimen, boxed_pose, show_at_trap
from pstn.train.fitting.specimen_sheet import cut_out
from pstn.train.specimens.reader import SpecimenReader

PHOTOS = 100
COLUMNS = 5
SIDE = 160
VIEWS = 10


def is_burnt_out(specimen: Specimen, random: np.random.RandomState) -> bool:
    pose = boxed_pose(specimen.outline, random)
    body = specimen.outline.body
    view = show_at_trap(specimen, pose, random)
    mask = cv2.warpAffine(body, pixel_matrix(pose, len(body), len(view)), view.shape[:2])
    return bool((view.max(2)[mask > 250] >= 250).mean() > 0.25)


def main(data: Path, model: Path, sheet: Path) -> None:
    everything = list(Collection.read(data).photos.values())
    random = np.random.RandomState(0)
    chosen = [everything[index] for index in random.permutation(len(everything))[:PHOTOS]]
    checkpoint = Checkpoint.load(model)
    classes = sorted({photo.label for photo in chosen})
    photos = SpecimenReader(checkpoint.model, classes, checkpoint.lines, None).load(chosen)
    pairs = []
    burnt = []
    for index, photo in enumerate(photos.pixels):
        small = fit_square(photo, SIDE)
        outline = photos.outline(index)
        pairs.append(np.hstack([small, cut_out(small, outline)]))
        if outline:
            burnt += [is_burnt_out(Specimen(photo, outline), random) for _ in range(VIEWS)]
    rows = [np.hstack(pairs[start : start + COLUMNS]) for start in range(0, PHOTOS, COLUMNS)]
    Image.fromarray(np.vstack(rows)).save(sheet)
    print(f"{sum(burnt)} of {len(burnt)} trap views are burnt out. {sheet} shows the cut-outs.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
