"""The whole path on drawn specimens: train, calibrate, export through the parity gate, classify, and run a night."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from examples.drawn_moths import draw_folder
from examples.drawn_night import Night

FOLDER = Path("demo")
LEAST_SHARE_NAMED = 0.9


def run(command: str, *arguments: object) -> str:
    words = [str(argument) for argument in arguments]
    print("\n$", command, *words, flush=True)
    done = subprocess.run([Path(sys.executable).with_name(command), *words], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"The demo failed in {command}.")
    return done.stdout


def visit_at(detections: list[dict[str, Any]], point: tuple[float, float]) -> int | None:
    for found in detections:
        x, y, width, height = found["box"]
        if x <= point[0] <= x + width and y <= point[1] <= y + height:
            return int(found["visit"])
    return None


def main() -> None:
    print("The specimens in this demo are drawn, not photographed. It shows the path, and not real accuracy.")
    shutil.rmtree(FOLDER, ignore_errors=True)
    photos = draw_folder(FOLDER / "photos", 80, seed=0)
    unseen = draw_folder(FOLDER / "unseen", 40, seed=1, turned=True)
    checkpoint, bundle = FOLDER / "ours.pt", FOLDER / "ours.pstn"

    run("pstn-train", "--data", photos, "--out", checkpoint, "--recipe", Path(__file__).with_suffix(".toml"))
    run("pstn-calibrate", "--checkpoint", checkpoint, "--data", photos)
    run("pstn-export", "--checkpoint", checkpoint)
    lines = run("pstn-infer", "--model", bundle, "--crops", "--format", "jsonl", unseen).splitlines()

    records = [json.loads(line) for line in lines]
    named = sum(record["detections"][0]["label"] == Path(record["source"]).parent.name for record in records)
    print(f"\nNamed {named} of {len(records)} unseen drawn specimens, each turned at random.")
    if named < LEAST_SHARE_NAMED * len(records):
        sys.exit(f"The demo failed: that is under {LEAST_SHARE_NAMED:.0%}.")

    night, database, report = Night(seed=2, arrivals_per_frame=0.25), FOLDER / "night.sqlite", FOLDER / "night.html"
    frames = night.save(FOLDER / "night", 210, datetime(2025, 7, 1, 22), seconds=120)
    flags = ("--db", database, "--timezone", "Europe/Copenhagen", "--format", "jsonl")
    lines = run("pstn-infer", "--model", bundle, *flags, frames).splitlines()
    seen = [json.loads(line)["detections"] for line in lines]
    labels = {found["visit"]: found["label"] for detections in seen for found in detections}
    run("pstn-report", database, "--format", "html", "--out", report)
    given = [labels.get(visit_at(seen[frame], centre)) for frame, centre in night.landings]
    right = sum(label == name for label, name in zip(given, night.arrived, strict=True))
    print(f"\nCounted {len(labels)} visits in a drawn night that had {len(night.arrived)}.")
    print(f"{right} moths got their species, and {sum(map(bool, given)) - right} a false one. Open {report}.")


if __name__ == "__main__":
    main()
