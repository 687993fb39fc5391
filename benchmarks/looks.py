"""How well the look that `--model none` stores puts like beside like.

python -m benchmarks.looks DATA      # DATA holds eu-moths/ and frames/

EU-Moths' test fold is turned at random, and its photos show no true sizes. The trap crops are model-labelled, in
real_crops.csv. A crop is compared only with those of its own frame, since one trap's lamp is not another's.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.real_crops import labelled_crops
from pstn.runtime.arrays import Floats
from pstn.runtime.classification.descriptors import descriptor_of
from pstn.runtime.io.images import fit_square, read_image, sheet_colour

_SIDE = 224


def count_neighbours(looks: Floats, labels: Sequence[object], asked: Sequence[bool]) -> Counter[str]:
    """Count the asked that have a like, those whose nearest is one, and in thousandths what chance would give."""
    found = Counter[str]()
    for place in np.flatnonzero(asked).tolist():
        if likes := labels.count(labels[place]) - 1:
            distances = np.linalg.norm(looks - looks[place], axis=1)
            distances[place] = np.inf
            is_right = labels[int(distances.argmin())] == labels[place]
            found.update(asked=1, right=int(is_right), chance=round(1000 * likes / (len(labels) - 1)))
    return found


def on_photos(folder: Path) -> Counter[str]:
    random = np.random.default_rng(0)
    looks = []
    for line in (folder / "images.txt").read_text().splitlines():
        photo = fit_square(read_image(folder / "images" / line.split()[-1]), _SIDE)
        sheet = tuple(sheet_colour(photo).tolist())
        turned = Image.fromarray(photo).rotate(random.uniform(0, 360), Image.Resampling.BILINEAR, fillcolor=sheet)
        looks.append(descriptor_of(np.asarray(turned), _SIDE))
    is_test = [fold == "0" for fold in (folder / "tr_ID.txt").read_text().split()]
    return count_neighbours(np.stack(looks), (folder / "labels.txt").read_text().split(), is_test)


def on_traps(frames: Path) -> dict[str, Counter[str]]:
    by_kind = Counter[str]()
    by_name = Counter[str]()
    for _, group in groupby(labelled_crops(frames), lambda labelled: labelled[0]["file"]):
        rows, crops = zip(*group, strict=True)
        looks = np.stack([descriptor_of(crop, len(crop)) for crop in crops])
        by_kind += count_neighbours(looks, [row["kind"] for row in rows], [True] * len(rows))
        has_genus = [" " in row["lineage"] for row in rows]
        by_name += count_neighbours(looks, [row["lineage"] for row in rows], has_genus)
    return {"Trap crops, moth or not": by_kind, "Trap crops, genus or species": by_name}


def main(data: str) -> None:
    results = {"EU-Moths, species": on_photos(Path(data, "eu-moths")), **on_traps(Path(data, "frames"))}
    for name, found in results.items():
        chance = found["chance"] / 1000 / found["asked"]
        print(f"{name}: the nearest is alike for {found['right']} of {found['asked']}. Chance gives {chance:.1%}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
