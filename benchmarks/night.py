"""What following a night costs and how well it counts. Times are CPU time on one thread, in JPEG decodes.

python -m benchmarks.night BUNDLE FOLDER_OF_4K_FRAMES
"""

from __future__ import annotations

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import cv2

from examples.drawn_night import Night
from pstn.runtime import Classifier
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.naming import Namer
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.io.images import read_image
from pstn.runtime.sources.paths import read_paths
from pstn.runtime.sources.timestamps import Timekeeper
from pstn.runtime.store.database import Setup, open_for_run
from pstn.runtime.store.writing import Store
from pstn.runtime.watch import Memory, observe

START = datetime(2025, 7, 1, 21)


def cost_of_a_quiet_frame(bundle: Path, folder: Path, scratch: Path) -> None:
    """Each frame is met twice, and the second time it holds nothing new."""
    cv2.setNumThreads(1)
    costs, memory, detector = defaultdict(list), Memory(), SheetDetector()
    with (
        Classifier(bundle) as classifier,
        open_for_run(scratch / "cost.sqlite", Setup("", "", (), None, "UTC", "")) as db,
    ):
        namer, store = Namer(Bundle.open(bundle)), Store(db)
        for path, meeting in itertools.product(sorted(folder.iterdir()), range(2)):
            began = time.thread_time()
            read_image(path)
            decoded = time.thread_time()
            [frame] = read_paths([path], Timekeeper(ZoneInfo("UTC")))
            assert frame.pixels is not None
            read = time.thread_time()
            seen = observe(frame, detector.detect(frame.pixels), memory, classifier, namer)
            tracked = time.thread_time()
            if meeting and not seen.classified:
                store.add(seen, memory)
                costs["detection and tracking"].append((tracked - read) / (decoded - began))
                costs["whole frame, stored"].append((time.thread_time() - decoded) / (decoded - began))
    for name, ratios in costs.items():
        print(f"{name}: {statistics.median(ratios):.2f} decodes")


def count_and_memory(bundle: Path, scratch: Path) -> None:
    """A drawn night of 1,000 frames, shown ten times over under later names."""
    night, folder = Night(seed=7), scratch / "frames"
    drawn = sorted(night.save(folder, 1000, START, seconds=10).iterdir())
    for index in range(1000, 10_000):
        (folder / f"{START + timedelta(seconds=10 * index):%Y%m%d%H%M%S}.jpg").hardlink_to(drawn[index % 1000])
    command = [
        Path(sys.executable).with_name("pstn-infer"),
        "--model",
        bundle,
        "--db",
        scratch / "night.sqlite",
        folder,
    ]
    visits = set()
    with subprocess.Popen(
        [*map(str, command), "--format", "jsonl", "--timezone", "UTC"], stdout=subprocess.PIPE
    ) as run:
        assert run.stdout is not None
        for count, line in enumerate(run.stdout, 1):
            visits |= {detection["visit"] for detection in json.loads(line)["detections"]}
            if count == 1000:
                print(f"{len(visits)} visits counted in 1,000 frames, of {len(night.arrived)} drawn")
            if count in (1000, 5000, 9900):
                status = Path(f"/proc/{run.pid}/status").read_text()
                print(f"after {count} frames: {int(status.split('VmRSS:')[1].split()[0]) >> 10} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        cost_of_a_quiet_frame(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
        count_and_memory(Path(sys.argv[1]), Path(temporary))
