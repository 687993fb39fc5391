"""Cut the moths out of photos, head up, for the benchmarks that lay them on a sheet.

python -m benchmarks.cut_out_moths PHOTOS ours.pt CUTOUTS [ours.run/specimens]

CUTOUTS gets a folder for each class, of PNGs with transparency. The last argument spares the search for specimens.
"""

from __future__ import annotations

import math
import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pstn.runtime.arrays import Pixels
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.outlines import Outline
from pstn.train.data.split import Collection
from pstn.train.specimens.reader import SpecimenReader

SIDE = 224
FILLED = 0.8
"""The body and wings span that share of the square."""


def head_up(photo: Pixels, outline: Outline) -> Pixels:
    """Return SIDE×SIDE×4, with the specimen in the middle."""
    side = len(photo)
    matrix = cv2.getRotationMatrix2D((0, 0), -math.degrees(outline.angle or 0), 1)
    corners = (outline.points() + 1) * side / 2 @ matrix[:, :2].T
    scale = FILLED * SIDE / np.ptp(corners, axis=0).max()
    matrix *= scale
    matrix[:, 2] = SIDE / 2 - scale * (corners.min(0) + corners.max(0)) / 2
    colour = cv2.warpAffine(photo, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
    opacity = cv2.warpAffine(cv2.resize(outline.with_limbs, (side, side)), matrix, (SIDE, SIDE))
    return np.dstack([colour, opacity])


def main(data: Path, model: Path, out: Path, found: Path | None = None) -> None:
    listed = list(Collection.read(data).photos.values())
    checkpoint = Checkpoint.load(model)
    classes = sorted({photo.label for photo in listed})
    photos = SpecimenReader(checkpoint.model, classes, checkpoint.lines, found).load(listed)
    for index, photo in enumerate(photos.pixels):
        outline = photos.outline(index)
        if outline is None or outline.is_speck():
            continue
        folder = out / classes[photos.labels[index]]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(head_up(photo, outline)).save(folder / f"{photos.digests[index][:12]}.png", compress_level=1)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
