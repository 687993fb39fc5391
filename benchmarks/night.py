"""What following a night costs. Times are CPU time on one thread.

python -m benchmarks.night BUNDLE FOLDER_OF_4K_FRAMES
"""

from __future__ import annotations

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import cv2
from PIL import Image

from examples.drawn_night import Night
from pstn.runtime import Pipeline
from pstn.runtime.io.images import read_image
from pstn.runtime.sources.card import Card
from pstn.runtime.sources.clocks import Timekeeper
from pstn.runtime.sources.history import History

START = datetime(2025, 7, 1, 21)


def cost_of_a_quiet_frame(bundle: Path, folder: Path, scratch: Path) -> None:
    """Each frame is met twice, and the second time it holds nothing new."""
    cv2.setNumThreads(1)
    ratios = []
    with Pipeline(bundle, timezone="UTC", db=scratch / "cost.sqlite") as pipeline:
        for index, path in enumerate(sorted(folder.iterdir())):
            pipeline.process(read_image(path), START + timedelta(seconds=2 * index))
            began = time.thread_time()
            pixels = read_image(path)
            decoded = time.thread_time()
            pipeline.process(pixels, START + timedelta(seconds=2 * index + 1))
            ratios.append((time.thread_time() - began) / (decoded - began))
    print(f"a quiet frame, decoded and stored: {statistics.median(ratios):.2f} decodes")


def memory(bundle: Path, scratch: Path) -> None:
    """A drawn night of 1,000 frames, shown ten times over under later names."""
    night, folder = Night(seed=7), scratch / "frames"
    drawn = sorted(night.save(folder, 1000, START, seconds=10).iterdir())
    for index in range(1000, 10_000):
        (folder / f"{START + timedelta(seconds=10 * index):%Y%m%d%H%M%S}.jpg").hardlink_to(drawn[index % 1000])
    flags = ["--model", bundle, "--db", scratch / "night.sqlite", "--format", "jsonl", "--timezone", "UTC"]
    command, visits = [Path(sys.executable).with_name("pstn-infer"), *flags, folder], set()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as run:
        assert run.stdout is not None
        for count, line in enumerate(run.stdout, 1):
            visits |= {detection["visit"] for detection in json.loads(line)["detections"]}
            if count == 1000:
                print(f"{len(visits)} visits counted in 1,000 frames, of {len(night.arrived)} drawn")
            if count in (1000, 5000, 9900):
                status = Path(f"/proc/{run.pid}/status").read_text()
                print(f"after {count} frames: {int(status.split('VmRSS:')[1].split()[0]) >> 10} MB")


def time_to_order(scratch: Path) -> None:
    """Plan cards of two traps, with a folder for each night and names in no order."""
    Image.new("RGB", (640, 8)).save(sample := scratch / "sample.jpg")
    content, card, written = sample.read_bytes(), scratch / "card", 0
    for files in (10_000, 100_000):
        for index in range(written, files):
            taken = START + timedelta(days=index // 1000, seconds=30 * (index % 1000 // 2))
            (folder := card / ("north", "south")[index % 2] / f"{index // 1000}").mkdir(parents=True, exist_ok=True)
            (folder / f"{random.randrange(10**6)}-{taken:%Y%m%d%H%M%S}.jpg").write_bytes(content + b"%d" % index)
        written, began = files, time.thread_time()
        plan = Card.plan([card], Timekeeper(ZoneInfo("UTC")), History())
        next(plan.frames())
        traps = len({file.trap for file in plan.files})
        print(f"{len(plan.files)} files of {traps} traps ordered in {time.thread_time() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        cost_of_a_quiet_frame(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
        time_to_order(Path(temporary))
        memory(Path(sys.argv[1]), Path(temporary))
