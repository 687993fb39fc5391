"""Time and peak memory of whole commands at the usual size and at ten times that, with a tiny model.

python -m benchmarks.scale    # needs GNU time
"""

from __future__ import annotations

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image

from examples.drawn_moths import SPECIES, draw_folder, draw_photo, draw_sheet, draw_specimen, place
from examples.drawn_night import Night

RECIPE = (
    'method = "augmented"\nbackbone = "test_resnet"\nweights = "none"\ninput_size = 32\nprobe_views = 1\nepochs = 0\n'
)
START = datetime(2025, 5, 1, 21)
Jobs = Iterator[tuple[str, str]]
"""Titles and command lines."""


def cost(line: str) -> str:
    command, *words = line.split()
    # A direct child would inherit this process's peak memory as its own.
    timed = ["time", "--format", "%e %M", str(Path(sys.executable).with_name(command)), *words]
    run = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
    if run.returncode:
        sys.exit(f"{line} failed: {run.stderr[-2000:]}")
    seconds, kilobytes = run.stderr.split()[-2:]
    return f"{float(seconds):.1f} s | {int(kilobytes) >> 10} MB"


def training(classes: int) -> Jobs:
    random = np.random.default_rng(0)
    names = list(SPECIES)
    for label in range(classes):
        (folder := Path("photos", str(label))).mkdir(parents=True)
        for number in range(10):
            Image.fromarray(draw_photo(names[label % len(names)], random, size=48)).save(folder / f"{number}.jpg")
    yield f"Train on {classes} classes, {10 * classes} photos", "pstn-train --data photos --out a.pt --recipe ../r.toml"
    yield "Calibrate that", "pstn-calibrate --checkpoint a.pt --data photos"
    yield "Export that", "pstn-export --checkpoint a.pt"
    yield "Name 400 crops with that", "pstn-infer --model a.pstn --crops " + " ".join(f"photos/{n}" for n in range(40))


def crowded_sheet(insects: int) -> Jobs:
    random = np.random.default_rng(0)
    sheet = draw_sheet(2160, 3840, random)
    for cell in random.permutation(25 * 14)[:insects].tolist():
        specimen = draw_specimen(list(SPECIES.values())[cell % len(SPECIES)], random)
        place(sheet, specimen, (120 + cell % 25 * 150, 100 + cell // 25 * 150), 100, random.uniform(0, 360))
    Path("sheet").mkdir()
    for number in range(10):
        Image.fromarray(sheet).save(f"sheet/{number}.jpg", quality=80 + number)
    yield f"Ten 4K frames of {insects} insects", "pstn-infer --model ../tiny.pstn --db sheet.sqlite sheet"
    with closing(sqlite3.connect("sheet.sqlite")) as db:
        print(f"{db.execute('SELECT count(*) FROM visits').fetchone()[0]} visits of {insects}", file=sys.stderr)


def season(nights: int) -> Jobs:
    Path("frames").mkdir()
    for night in range(nights):
        for index, frame in enumerate(sorted(Path("../night").iterdir())):
            Path(f"frames/{START + timedelta(night, 120 * index):%Y%m%d%H%M%S}.jpg").hardlink_to(frame)
    yield f"{250 * nights} frames of {nights} nights", "pstn-infer --model ../tiny.pstn --db season.sqlite frames"
    shutil.copy(Path(__file__).parents[1] / "examples" / "deployment.toml", ".")
    Path("drawn.txt").write_text("\n".join(SPECIES))
    flags = "--deployment deployment.toml --species drawn.txt"
    for form in ("html", "csv", "camtrap-dp", "megadetector"):
        yield f"Their {form}", f"pstn-report season.sqlite --format {form} --out {form} {flags}"


def main(scratch: Path) -> None:
    os.chdir(scratch)
    Path("r.toml").write_text(RECIPE)
    cost(f"pstn-train --data {draw_folder(Path('drawn'), 10, 0)} --out tiny.pt --recipe r.toml")
    cost("pstn-export --checkpoint tiny.pt")
    Night(seed=0, arrivals_per_frame=0.3, longest_stay=20).save(Path("night"), 250, START, 120)
    for times in (1, 10):
        (scratch / str(times)).mkdir()
        os.chdir(scratch / str(times))
        for jobs in (training(200 * times), crowded_sheet(30 * times), season(12 * times)):
            for title, line in jobs:
                print(f"| {title} | {cost(line)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
