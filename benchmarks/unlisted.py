"""Lay out fold 0 without 20 species. A model trained on that lacks them, and pstn-eval scores them as `unlisted`.

python -m benchmarks.unlisted EU_MOTHS_FOLDER NEW_FOLDER
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

from pstn.train.data.split import Collection, make_split

LEFT_OUT_SPECIES = 20


def lay_out(collection: Collection, folder: Path) -> None:
    split = make_split(collection, 0, 0.1, 0)
    species = sorted({photo.label for photo in collection.photos.values()})
    left_out = set(np.random.default_rng(0).choice(species, LEFT_OUT_SPECIES, replace=False))
    for part, digests in {"train": split.train, "val": split.validation, "test": split.test}.items():
        for photo in (photo for photo in collection.select(digests) if photo.label not in left_out):
            (folder / part / photo.label).mkdir(parents=True, exist_ok=True)
            (folder / part / photo.label / photo.path.name).symlink_to(photo.path.resolve())


if __name__ == "__main__":
    moths, target = map(Path, sys.argv[1:])
    lay_out(Collection.read(moths), target)
