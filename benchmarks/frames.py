"""Measures what one 4K frame costs, and that a long run and a large card cost no more per frame.

Times are CPU time on one thread. Give it a tiny model, such as tests/format_1/equivariant.pstn.

python -m benchmarks.frames BUNDLE FOLDER_OF_4K_FRAMES
"""

from __future__ import annotations

import json
import random
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin

from examples.drawn_night import Night
from pstn.runtime import Pipeline
from pstn.runtime.io.images import read_image
from pstn.runtime.sources.clocks import TimeResolver
from pstn.runtime.sources.history import History
from pstn.runtime.sources.plan import ImportPlan

START = datetime(2025, 7, 1, 21)


def still_card(frame: Path, folder: Path) -> Path:
    """Save one real frame 41 times, with its own JPEG tables and fresh noise, as a camera sees a sheet at rest."""
    folder.mkdir()
    with Image.open(frame) as image:
        assert isinstance(image, JpegImagePlugin.JpegImageFile)
        like = {"qtables": image.quantization, "subsampling": JpegImagePlugin.get_sampling(image)}
        pixels = np.asarray(image)
        noise = np.zeros((image.height, image.width, 3), np.int16)
    for index in range(41):
        noisy = cv2.add(pixels, cv2.randn(noise, (0, 0, 0), (2, 2, 2)), dtype=cv2.CV_8U)  # type: ignore[call-overload]
        Image.fromarray(noisy).save(
            folder / f"{START + timedelta(seconds=10 * index):%Y%m%d%H%M%S}.jpg", "JPEG", **like
        )
    return folder


def cost_in_decodes(bundle: Path, card: Path, db: Path) -> str:
    """Time each frame after the first, with its share of the planning, against a full decode of the same file."""
    work = []
    decoding = []
    with Pipeline(bundle, timezone="UTC", db=db, threads=1, max_batch=1) as pipeline:
        began = time.process_time()
        planned = len(ImportPlan.plan([card], TimeResolver(ZoneInfo("UTC")), History()).files)
        planning = (time.process_time() - began) / planned
        for record in pipeline.run(card):
            done = time.process_time()
            work.append(done - began + planning)
            read_image(Path(record.source))
            began = time.process_time()
            decoding.append(began - done)
    return f"{sum(work[1:]) / sum(decoding[1:]):.2f} decodes of {1e3 * np.mean(decoding):.0f} ms"


def memory(bundle: Path, scratch: Path) -> None:
    """Watch the memory over a drawn night of 1,000 frames, shown ten times over under later names."""
    night = Night(seed=7)
    folder = scratch / "frames"
    drawn = sorted(night.save(folder, 1000, START, seconds=10).iterdir())
    for index in range(1000, 10_000):
        (folder / f"{START + timedelta(seconds=10 * index):%Y%m%d%H%M%S}.jpg").hardlink_to(drawn[index % 1000])
    flags = ["--model", bundle, "--db", scratch / "night.sqlite", "--format", "jsonl", "--timezone", "UTC"]
    command = [Path(sys.executable).with_name("pstn-infer"), *flags, folder]
    visits = set()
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
    content = sample.read_bytes()
    card = scratch / "card"
    written = 0
    for files in (10_000, 100_000):
        for index in range(written, files):
            taken = START + timedelta(days=index // 1000, seconds=30 * (index % 1000 // 2))
            (folder := card / ("north", "south")[index % 2] / f"{index // 1000}").mkdir(parents=True, exist_ok=True)
            (folder / f"{random.randrange(10**6)}-{taken:%Y%m%d%H%M%S}.jpg").write_bytes(content + b"%d" % index)
        written = files
        began = time.thread_time()
        plan = ImportPlan.plan([card], TimeResolver(ZoneInfo("UTC")), History())
        next(plan.frames())
        traps = len({file.trap for file in plan.files})
        print(f"{len(plan.files)} files of {traps} traps ordered in {time.thread_time() - began:.1f} s")


def main(bundle: Path, card: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        still = still_card(min(card.iterdir()), (scratch := Path(temporary)) / "still")
        print("a quiet frame:", cost_in_decodes(bundle, still, scratch / "still.sqlite"))
        print("a frame of the card:", cost_in_decodes(bundle, card, scratch / "card.sqlite"), flush=True)
        time_to_order(scratch)
        memory(bundle, scratch)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
