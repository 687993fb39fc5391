"""How well "unknown" tells known moths from other species, other insects and bare sheet.

python -m benchmarks.unknown DATA BUNDLE        # DATA holds eu-moths/, trap-crops/ and frames/
python -m benchmarks.unknown DATA NEW_FOLDER    # lays out fold 0 without 20 species, to train a bundle on
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torchmetrics.functional.classification import binary_auroc

from pstn.runtime import Classifier
from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.taxonomy import RANKS
from pstn.runtime.detection.crops import cut_crop
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.io.images import read_image
from pstn.train.data.split import Collection, make_split

LEFT_OUT_SPECIES = 20
# Model-labelled before any was scored: places among the sorted trap crops that are moths, or may be.
MOTHS_OR_UNCLEAR = {0, 7, 14, 18, 33, 36, 38, 44, 45, 49, 56}
LARGE = 0.04
"""Of the frame's width. Most insects above it in these frames are moths."""


def lay_out(collection: Collection, folder: Path) -> None:
    split, species = make_split(collection, 0, 0.1, 0), sorted({photo.label for photo in collection.photos.values()})
    left_out = set(np.random.default_rng(0).choice(species, LEFT_OUT_SPECIES, replace=False))
    for part, digests in {"train": split.train, "val": split.validation, "test": split.test}.items():
        for photo in (photo for photo in collection.select(digests) if photo.label not in left_out):
            (folder / part / photo.label).mkdir(parents=True, exist_ok=True)
            (folder / part / photo.label / photo.path.name).symlink_to(photo.path.resolve())


def bare_sheet(frame: Pixels) -> list[Pixels]:
    """Squares the size of a moth, from the middle of the sheet."""
    height, width = frame.shape[:2]
    corners = np.random.default_rng(0).uniform(0.25, 0.7, (40, 2)) * (height, width)
    return [frame[top : top + width // 16, left : left + width // 16] for top, left in corners.astype(int)]


def large_insects(path: Path) -> list[Pixels]:
    frame = read_image(path)
    boxes, aspect = [found.box for found in SheetDetector().detect(frame)], frame.shape[0] / frame.shape[1]
    return [cut_crop(frame, box) for box in boxes if max(box.width, box.height * aspect) > LARGE]


def report(data: Path, collection: Collection, bundle: Bundle) -> None:
    classifier = Classifier(bundle.path)
    threshold = bundle.manifest.calibration.unknown_threshold or np.inf

    def judge(crops: Iterable[Pixels]) -> tuple[Floats, str]:
        """Return each crop's novelty, and how many are named at each rank."""
        readings = list(classifier.read(crops))
        ranks = Counter(classifier.name(reading).rank for reading in readings)
        named = ", ".join(f"{ranks[rank]} to {rank}" for rank in RANKS)
        return np.array([reading.novelty for reading in readings], np.float32), named

    test = collection.select(make_split(collection, 0, 0.1, 0).test)
    known, named = judge(read_image(photo.path) for photo in test if photo.label in classifier.classes)
    print(f"known species: {(known > threshold).mean():.1%} of {len(known)} unknown; {named}")
    crops = sorted((data / "trap-crops").iterdir())
    groups: dict[str, Iterable[Pixels]] = {
        "left-out species": (
            read_image(p.path) for p in collection.photos.values() if p.label not in classifier.classes
        ),
        "non-moths": (read_image(path) for place, path in enumerate(crops) if place not in MOTHS_OR_UNCLEAR),
        "bare sheet": bare_sheet(read_image(data / "frames" / "stills" / "empty-sheet.jpg")),
    }
    for name, images in groups.items():
        found, named = judge(images)
        if len(found):
            scores = torch.tensor(np.concatenate([known, found]))
            area = binary_auroc(scores / scores.max(), torch.arange(len(scores)) >= len(known))
            print(f"{name}: {(found > threshold).mean():.1%} of {len(found)} unknown, AUROC {area:.3f}; {named}")
    for path in [*sorted((data / "frames" / "stills").iterdir()), max((data / "frames" / "denmark-2s").iterdir())]:
        found, named = judge(large_insects(path))
        print(f"{path.name}: {(found > threshold).sum()} of {len(found)} large insects unknown; {named}")


if __name__ == "__main__":
    root, target = map(Path, sys.argv[1:])
    moths = Collection.read(root / "eu-moths")
    if target.exists():
        report(root, moths, Bundle.open(target))
    else:
        lay_out(moths, target)
