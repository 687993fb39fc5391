"""What pstn-teach gains: for species that a model lacks, and from one reviewed night for another.

Usage: python -m benchmarks.teaching species WITHOUT.pt DATA
       python -m benchmarks.teaching night ours.pt DATA SHEET   (ours.pstn lies beside it)
"""

from __future__ import annotations

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import torch

from pstn.runtime import Pipeline, Review
from pstn.runtime.arrays import Pixels
from pstn.runtime.io.images import fit_square
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.end_to_end import detector_crops, laid_frames, matching_box, read_sheets
from pstn.train.data.layouts import Photo, find_photos
from pstn.train.data.photos import Photos, load_photos

_PHOTOS_PER_NEW_SPECIES = 5
_SPECIES_IN_A_NIGHT = 50
_TEST_FOLD = 0
_BETWEEN_FRAMES = timedelta(hours=2.02)
"""Over two hours, so that no visit is taken for an earlier one."""


def teach(source: Path, folder: Path, *flags: str | Path) -> Checkpoint:
    """Run pstn-teach, print how long it took, and load the model that it wrote."""
    out = folder / "better.pt"
    command = Path(sys.executable).with_name("pstn-teach")
    began = time.perf_counter()
    subprocess.run([command, "--checkpoint", source, "--out", out, *flags], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"pstn-teach: {time.perf_counter() - began:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU time")
    return Checkpoint.load(out)


def are_right(old: Checkpoint, new: Checkpoint, images: Pixels, truths: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Say for each image whether the old model names it rightly, and whether the new one does."""
    # Teaching leaves the backbone as it is, so one pass serves both.
    features = torch.tensor(old.eager()(images)["features"])

    def names(checkpoint: Checkpoint) -> np.ndarray:
        labels = checkpoint.model.head(features).argmax(1).tolist()
        return np.array([checkpoint.classes[label] for label in labels])

    return names(old) == truths, names(new) == truths


def new_species(source: Path, data: Path, folder: Path) -> None:
    """Teach the species that the model lacks from a few photos of each, and score the old ones and the new."""
    old = Checkpoint.load(source)
    photos = find_photos(data)
    copied = Counter[str]()
    for photo in photos:
        is_to_teach = photo.label not in old.classes and photo.fold != _TEST_FOLD
        if is_to_teach and copied[photo.label] < _PHOTOS_PER_NEW_SPECIES:
            copied[photo.label] += 1
            (folder / "new" / photo.label).mkdir(parents=True, exist_ok=True)
            shutil.copy(photo.path, folder / "new" / photo.label)
    new = teach(source, folder, "--data", folder / "new")
    test_photos = [photo for photo in photos if photo.fold == _TEST_FOLD]
    test = load_photos(test_photos, new.classes, old.model.recipe.input_size)
    before, after = are_right(old, new, test.pixels, [new.classes[label] for label in test.labels])
    is_old = test.labels < len(old.classes)
    for what, rows in (("old", is_old), ("new", ~is_old)):
        print(f"{rows.sum()} photos of {what} species: top-1 {before[rows].mean():.1%}, then {after[rows].mean():.1%}")


def two_nights(source: Path, data: Path, sheet: Path, folder: Path) -> None:
    """Teach from one reviewed night, and score another, which shares its sheet and species but no individual."""
    old = Checkpoint.load(source)
    size = old.model.recipe.input_size
    test_photos: dict[str, list[Photo]] = {}
    for photo in find_photos(data):
        own = test_photos.setdefault(photo.label, [])
        if photo.fold == _TEST_FOLD:
            own.append(photo)
    candidates = [name for name, own in test_photos.items() if len(own) > 2]
    chosen = np.random.default_rng(0).choice(candidates, _SPECIES_IN_A_NIGHT, replace=False).tolist()
    first_night = [test_photos[name][0] for name in chosen]
    second_night = [photo for name in chosen for photo in test_photos[name][1:]]
    other_species = [photo for name in test_photos if name not in chosen for photo in test_photos[name]]

    db = folder / "night.sqlite"
    labels = record_night(source.with_suffix(".pstn"), load_photos(first_night, old.classes, size), sheet, db)
    with Review(db, person="benchmark") as review:
        for visit, label in labels.items():
            review.name(visit, old.classes[label])
    new = teach(source, folder, "--db", db)
    print(f"Taught {len(labels)} visits.")
    print_mistakes(old, new, second_night, sheet, turns=3, what="another night")
    print_mistakes(old, new, other_species, sheet, turns=1, what="species that the first night lacked")


def record_night(bundle: Path, photos: Photos, sheet: Path, db: Path) -> dict[int, int]:
    """Lay each photo on the sheet twice, and run the frames. Return the true label of each visit."""
    labels = {}
    with Pipeline(bundle, db=db, timezone="UTC", detector="sheet") as pipeline:
        for number, (frame, laid) in enumerate(laid_frames(photos.pixels, read_sheets([sheet]), 2)):
            detections = pipeline.process(frame, datetime(2025, 7, 1, 12) + number * _BETWEEN_FRAMES).detections
            for index, box in laid:
                match = matching_box(box, [detection.box for detection in detections])
                visit = None if match is None else detections[match].visit
                if visit:
                    labels[visit] = int(photos.labels[index])
    return labels


def print_mistakes(old: Checkpoint, new: Checkpoint, photos: list[Photo], sheet: Path, turns: int, what: str) -> None:
    """Lay the photos on the sheet, and count the detector's crops that each model names wrongly."""
    size = old.model.recipe.input_size
    loaded = load_photos(photos, old.classes, size)
    images = []
    truths = []
    for index, crop in detector_crops(loaded.pixels, read_sheets([sheet]), turns):
        if crop is not None:
            images.append(fit_square(crop, size))
            truths.append(old.classes[loaded.labels[index]])
    before, after = are_right(old, new, np.stack(images), truths)
    print(f"Of {len(images)} crops of {what}, {(~before).sum()} were wrong, and then {(~after).sum()}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["species", "night"])
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("sheet", type=Path, nargs="?")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.trial == "species":
            new_species(arguments.checkpoint, arguments.data, Path(folder))
        else:
            two_nights(arguments.checkpoint, arguments.data, arguments.sheet, Path(folder))


if __name__ == "__main__":
    main()
