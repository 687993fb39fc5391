"""Name real crops from traps, as a check that the whole-way test set does not flatter.

python -m benchmarks.real_crops DATA BUNDLE      # DATA holds frames/ and trap-crops/
python -m benchmarks.real_crops DATA NEW_FOLDER  # writes the trap crops that are no moths, for --not-moths

real_crops.csv is model-labelled, from pictures of the sheet detector's crops, before any classifier's answer was seen.
It has single, whole moths and things that are plainly no moth. `lineage` goes from the family as far as the picture
allowed, and `head` is in degrees counter-clockwise from the top. Settings were chosen on the rows of stills/ alone.
"""

from __future__ import annotations

import csv
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from pstn.runtime import Classifier, Prediction
from pstn.runtime.arrays import Pixels
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.crops import cut_crop
from pstn.runtime.io.images import read_image
from pstn.train.evaluation.statistics import degrees_apart

MOTHS_OR_UNCLEAR = {0, 7, 14, 18, 33, 36, 38, 44, 45, 49, 56}
"""Model-labelled too: places among the sorted files of trap-crops/."""
HEAD_UP_DEGREES = 30


def labelled_crops(frames: Path) -> Iterator[tuple[dict[str, str], Pixels]]:
    rows = csv.DictReader(Path(__file__).with_suffix(".csv").read_text().splitlines())
    for file, group in groupby(rows, lambda row: row["file"]):
        frame = read_image(frames / file)
        yield from ((row, cut_crop(frame, Box(*(float(row[side]) for side in Box._fields)))) for row in group)


def not_moths(data: Path) -> list[Path]:
    return [path for place, path in enumerate(sorted((data / "trap-crops").iterdir())) if place not in MOTHS_OR_UNCLEAR]


def verdict(name: Prediction, lineage: str, taxonomy: tuple[Lineage, ...]) -> str:
    """Say whether a name is right, wrong, or finer than the label and consistent with it."""
    if name.rank is None:
        return "unknown"
    stated = next(known for known in taxonomy if known.at(name.rank) == name.taxon)
    words = {"species": 3, "aggregate": 2, "genus": 2}.get(name.rank, 1)
    ours = f"{stated.family} {stated.species or stated.genus}".split()[:words]
    if any(first != second for first, second in zip(ours, lineage.split(), strict=False)):
        return f"wrong {name.rank}"
    return f"{'right' if len(ours) <= len(lineage.split()) else 'unchecked'} {name.rank}"


def report(data: Path, bundle: Bundle) -> None:
    tallies: dict[str, Counter[str]] = {}
    with Classifier(bundle.path) as classifier:
        for row, crop in labelled_crops(data / "frames"):
            [name] = classifier.classify([crop])
            part = "tuning" if row["file"].startswith("stills") else "held out"
            tally = tallies.setdefault(f"{row['kind']}, {part}", Counter())
            tally["crops"] += 1
            if row["kind"] == "moth":
                tally[verdict(name, row["lineage"], bundle.taxonomy)] += 1
                tally["head up"] += bool(degrees_apart(name.angle, float(row["head"])) <= HEAD_UP_DEGREES)
                print(f"{row['file']}: {row['lineage'] or 'a moth'} is named {name}", file=sys.stderr)
            else:
                tally[name.rank or "unknown"] += 1
        names = classifier.classify(map(read_image, not_moths(data)))
    tallies["trap-crops that are no moths"] = Counter(name.rank or "unknown" for name in names)
    for group, tally in sorted(tallies.items()):
        print(f"{group}: {dict(sorted(tally.items()))}")


if __name__ == "__main__":
    root, target = map(Path, sys.argv[1:])
    if target.exists():
        report(root, Bundle.open(target))
    else:
        target.mkdir()
        for path in not_moths(root):
            shutil.copy(path, target)
