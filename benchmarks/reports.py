"""Measures the CPU time and peak memory of each report, for a drawn season of 150 nights a trap and 67 visits a night.

python -m benchmarks.reports BUNDLE TRAPS [FORMAT...]
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from benchmarks.copied_nights import multiply
from examples.drawn_moths import SPECIES, draw_sheet, draw_specimen, place
from pstn.runtime import Pipeline
from pstn.runtime.bundle.manifest import read_manifest
from pstn.runtime.names.parsing import species_name

NIGHTS = 150
VISITS = 67
FRAMES = 20
FORMATS = ("matrix", "species", "html", "csv", "darwin-core", "megadetector", "camtrap-dp", "crops")
_EVENING = datetime(2025, 5, 1, 22)
# The moths sit in a grid. Sizes are in pixels.
_ROWS = 7
_COLUMNS = 10
_CELL = 64
_MOTH_SIZE = 48


def record_night(bundle: Path, db: Path) -> None:
    """Record one night, all of whose moths are seen in the first two frames."""
    random = np.random.default_rng(0)
    bare = draw_sheet(_ROWS * _CELL, _COLUMNS * _CELL, random)
    full = bare.copy()
    for number in range(VISITS):
        specimen = draw_specimen(SPECIES[random.choice(list(SPECIES))], random)
        row, column = divmod(number, _COLUMNS)
        centre = ((column + 0.5) * _CELL, (row + 0.5) * _CELL)
        place(full, specimen, centre, _MOTH_SIZE, random.uniform(0, 360))
    with Pipeline(bundle, db=db, timezone="UTC", trap="0", detector="sheet") as pipeline:
        for number in range(FRAMES):
            sheet = full if number < 2 else bare
            noise = random.integers(0, 2, bare.shape, np.uint8)  # In the lowest bit, so that no frame is frozen.
            pipeline.process(sheet // 2 * 2 + noise, _EVENING + timedelta(minutes=number))


def write_deployment(traps: int, path: Path) -> None:
    tables = [f'[[trap]]\nname = "{trap}"\nlatitude = 56\nlongitude = 10\n' for trap in range(traps)]
    path.write_text('project = "Drawn"\ncontact = "Ada"\n' + "".join(tables))


def write_checklist(bundle: Path, path: Path) -> None:
    """List the bundle's classes, since a model without a taxonomy is published only with a checklist."""
    path.write_text("".join(f"{species_name(label)}\n" for label in read_manifest(bundle).classes))


def measure(db: Path, form: str, deployment: Path, checklist: Path) -> str:
    """Run one report in a process of its own, and return its row of the table."""
    out = db.parent / "out" / form
    command = [Path(sys.executable).with_name("pstn-report"), db, "--format", form, "--out", out]
    command += ["--deployment", deployment, "--species", checklist]
    if form == "crops":
        command.append("--with-unverified")
    process = subprocess.Popen(list(map(str, command)))
    _, status, used = os.wait4(process.pid, 0)
    size = sum(path.stat().st_size for path in out.parent.rglob("*"))
    shutil.rmtree(out.parent)
    assert status == 0
    cpu_seconds = used.ru_utime + used.ru_stime
    peak_mb = used.ru_maxrss // 1024
    return f"| `{form}` | {cpu_seconds:.0f} s | {peak_mb} MB | wrote {size / 1e6:.1f} MB |"


def main(bundle: str, traps: str, *forms: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "season.sqlite")
        deployment = db.with_suffix(".toml")
        checklist = db.with_suffix(".txt")
        record_night(Path(bundle), db)
        visits = multiply(db, int(traps), NIGHTS)
        print(f"{visits:,} visits in {db.stat().st_size / 1e9:.1f} GB", flush=True)
        write_deployment(int(traps), deployment)
        write_checklist(Path(bundle), checklist)
        for form in forms or FORMATS:
            print(measure(db, form, deployment, checklist), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
