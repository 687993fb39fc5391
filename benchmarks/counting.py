"""How well visits are told apart and counted on drawn, crowded nights.

python -m benchmarks.counting BUNDLE FIRST_SEED LAST_SEED
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import motmetrics

from examples.crowded_night import HEIGHT, WIDTH, CrowdedNight
from pstn.runtime import Pipeline
from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box

NIGHTS = {2: (80, 60), 10: (80, 300), 60: (80, 1200), 600: (40, 3600)}
"""By the seconds between frames: the number of frames, and the seconds of a usual stay."""
_START = datetime(2025, 7, 1, 21)

Truth = dict[int, tuple[float, float]]
"""Where each moth of a frame is, in fractions."""
Found = Sequence[tuple[int | None, Box]]


@dataclass(frozen=True)
class Score:
    idf1: float
    counted: int
    drawn: int
    """The moths that at least one frame shows."""


def drawn_frames(interval: int, seed: int) -> Iterator[tuple[datetime, Pixels, Truth]]:
    frames, stay = NIGHTS[interval]
    night = CrowdedNight(seed, frames * interval, stay)
    for seconds in range(0, frames * interval, interval):
        pixels, shown = night.frame(seconds)
        truth = {moth: (x / WIDTH, y / HEIGHT) for moth, (x, y, _) in shown.items()}
        yield _START + timedelta(seconds=seconds), pixels, truth


def followed(bundle: Path, interval: int, seed: int) -> Iterator[tuple[Truth, Found]]:
    with Pipeline(bundle, timezone="UTC") as pipeline:
        for time, pixels, truth in drawn_frames(interval, seed):
            yield truth, [(found.visit, found.box) for found in pipeline.process(pixels, time).detections]


def score(nights: Iterable[Iterable[tuple[Truth, Found]]]) -> Score:
    """Pool several nights. A box can match one moth whose centre it holds, so one that shares a box is missed."""
    tallies = []
    counted = 0
    drawn = 0
    for night in nights:
        tallies.append(tally := motmetrics.MOTAccumulator(auto_id=True))
        visits: set[int | None] = set()
        moths: set[int] = set()
        for truth, found in night:
            distances = [[_distance(x, y, box) for _, box in found] for x, y in truth.values()]
            tally.update(list(truth), [visit for visit, _ in found], distances)
            visits.update(visit for visit, _ in found)
            moths.update(truth)
        counted = counted + len(visits)
        drawn = drawn + len(moths)
    table = motmetrics.metrics.create().compute_many(tallies, metrics=["idf1"], generate_overall=True)
    return Score(float(table["idf1"]["OVERALL"]), counted, drawn)


def _distance(x: float, y: float, box: Box) -> float:
    across = x - box.x - box.width / 2
    down = y - box.y - box.height / 2
    return math.hypot(across, down) if abs(across) <= box.width / 2 and abs(down) <= box.height / 2 else math.nan


if __name__ == "__main__":
    for interval in NIGHTS:
        seeds = range(int(sys.argv[2]), int(sys.argv[3]) + 1)
        result = score(followed(Path(sys.argv[1]), interval, seed) for seed in seeds)
        print(f"{interval} s: IDF1 {result.idf1:.3f}, {result.counted} visits for {result.drawn} moths")
