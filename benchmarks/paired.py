"""Paired differences in top-1, from the files that `pstn-eval --answers` writes.

python -m benchmarks.paired fast.csv augmented.csv
"""

from __future__ import annotations

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from pstn.train.evaluation.statistics import interval, per_photo

Outcomes = dict[tuple[int, str], bool]
"""Whether each trial was right, by photo and angle."""


def read(path: Path) -> dict[str, Outcomes]:
    by_set: dict[str, Outcomes] = defaultdict(dict)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            by_set[row["set"]][int(row["photo"]), row["turn"]] = row["label"] == row["named"]
    return by_set


def difference(first: Outcomes, second: Outcomes) -> str:
    means = [per_photo(np.array([photo for photo, _ in one]), np.array([*one.values()])) for one in (first, second)]
    points = 100 * (means[0] - means[1])
    return "{:.1%} against {:.1%}: {:+.2f} points ({:+.2f} to {:+.2f})".format(
        means[0].mean(), means[1].mean(), points.mean(), *interval(points)
    )


def main(ours: Path, theirs: Path | None = None) -> None:
    first = read(ours)
    for name, outcomes in first.items() if "plain" in first else ():
        if name != "plain":
            print(f"{name} against plain: {difference(outcomes, first['plain'])}")
    second = read(theirs) if theirs else {}
    for name, outcomes in ((name, second[name]) for name in first if name in second):
        common = outcomes.keys() & first[name].keys()
        pair = ({trial: one[trial] for trial in common} for one in (first[name], outcomes))
        print(f"{name}, {len(common)} trials, against {theirs}: {difference(*pair)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
