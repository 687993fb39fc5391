"""How many moths with spread wings get more than one visit, or none.

python -m benchmarks.spread_wings CUTOUTS SHEET.jpg [--model ours.pstn] [--tuning]

CUTOUTS is from `benchmarks.cut_out_moths`. Half of them were used to choose the detector's settings, and the other half
are scored. Each moth lands alone, at a span of 5 to 20% of the frame's width, and rests for three frames.
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import datetime, timedelta, timezone
from pathlib import Path

import cv2
import numpy as np

from benchmarks.cut_out_moths import FILLED
from benchmarks.restless_night import HEIGHT, WIDTH, Pose, lay, read_cutout, read_sheet, with_noise
from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.base import Detector
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.io.batching import batched
from pstn.runtime.sources.frame import Frame
from pstn.runtime.tracking.tracker import Tracker
from pstn.train.detector.evaluation import open_detector

_LEAST_SPREAD = 1.5
"""Its span over its length."""
_COLUMNS = 4
_ROWS = 2
_FRAMES = 3
_START = datetime(2025, 7, 1, 21, tzinfo=timezone.utc)


def spread_moths(cutouts: Path, *, tuning: bool) -> Iterator[Floats]:
    for path in sorted(cutouts.glob("*/*.png")):
        if (int(path.stem, 16) % 2 == 0) == tuning:
            specimen = read_cutout(path)
            _, _, span, length = cv2.boundingRect((specimen[..., 3] > 0.5).astype(np.uint8))
            if span >= _LEAST_SPREAD * length:
                yield specimen


def laid_out(moths: list[Floats], sheet: Pixels, random: np.random.Generator) -> Pixels:
    """Give each moth a cell of the sheet. Some are overexposed, as traps' cameras show pale moths."""
    pixels = sheet.copy()
    for cell, specimen in enumerate(moths):
        row, column = divmod(cell, _COLUMNS)
        pose = Pose(
            x=(column + 0.5) * WIDTH / _COLUMNS,
            y=(row + 0.5) * HEIGHT / _ROWS,
            degrees=random.uniform(0, 360),
            gain=random.uniform(0.9, 1.5),
        )
        lay(pixels, sheet, specimen, random.uniform(0.05, 0.2) * WIDTH / FILLED, pose)
    return pixels


def visits_by_cell(pixels: Pixels, detector: Detector, random: np.random.Generator) -> Counter[int]:
    tracker = Tracker()
    cells: dict[int, int] = {}
    for index in range(_FRAMES):
        noisy = with_noise(pixels, random)
        frame = Frame("sheet", index, noisy, None, _START + timedelta(seconds=10 * index), "clock", "camera")
        detector.forget()
        tracked = tracker.track(frame, noisy, detector.detect(noisy), max(cells, default=0) + 1)
        for visit, found in zip(tracked.visits, tracked.detections, strict=True):
            x, y, width, height = found.box
            if visit is not None:
                cells[visit] = int((y + height / 2) * _ROWS) * _COLUMNS + int((x + width / 2) * _COLUMNS)
    return Counter(cells.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cutouts", type=Path)
    parser.add_argument("sheet", type=Path)
    parser.add_argument("--model", type=Path, help="a bundle or a detector's checkpoint; else the sheet detector")
    parser.add_argument("--tuning", action="store_true", help="score the half on which settings were chosen")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    sheet = read_sheet(arguments.sheet)
    counts = []
    with open_detector(arguments.model, "learned") if arguments.model else nullcontext(SheetDetector()) as detector:
        for seed, moths in enumerate(
            batched(spread_moths(arguments.cutouts, tuning=arguments.tuning), _COLUMNS * _ROWS)
        ):
            random = np.random.default_rng(seed)
            visits = visits_by_cell(laid_out(moths, sheet, random), detector, random)
            counts += [visits[cell] for cell in range(len(moths))]
    several = sum(count > 1 for count in counts)
    print(
        f"Of {len(counts)} moths, {several} ({several / len(counts):.1%}) have several visits, {counts.count(0)} none."
    )


if __name__ == "__main__":
    main()
