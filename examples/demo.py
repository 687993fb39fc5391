"""The whole loop on drawn specimens: train, export, run a card, review, teach, name again, report."""

from __future__ import annotations

import argparse
import itertools
import json
import shutil
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from examples.drawn_moths import NEWCOMERS, SPECIES, draw_folder
from examples.drawn_night import Night
from pstn.runtime import Review, read_visits
from pstn.runtime.bundle.taxonomy import species_name

RECIPE = Path(__file__).with_suffix(".toml")
FOLDER = Path("demo")
DATABASE = FOLDER / "night.sqlite"
REPORT = FOLDER / "night.html"
EVENING = datetime(2025, 7, 1, 22)
LEAST_SHARE_RIGHT = 0.9
LEAST_AFTER_TEACHING = 0.75


class Arrival(NamedTuple):
    """A moth that landed on the sheet."""

    species: str
    visit: int | None
    """None if it was not detected where it landed."""


def run(*arguments: object) -> str:
    """Print a pstn command, run it, and return its stdout."""
    words = [str(argument) for argument in arguments]
    print("\n$ pstn", *words, flush=True)
    done = subprocess.run([Path(sys.executable).with_name("pstn"), *words], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"The demo failed in pstn {words[0]}.")
    return done.stdout


def record(night: Night, frames: int, days: int) -> list[Arrival]:
    """Add a night to the card, so many days after the first, and run it."""
    card = night.save(FOLDER / "card", frames, EVENING + timedelta(days), seconds=120)
    flags = ("--model", FOLDER / "ours.pstn", "--db", DATABASE, "--timezone", "Europe/Copenhagen", "--format", "jsonl")
    by_frame = [json.loads(line)["detections"] for line in run("infer", card, *flags).splitlines()]
    visits = {found["visit"] for detections in by_frame for found in detections}
    print(f"Counted {len(visits)} visits in a night that had {len(night.arrived)}.")
    arrivals = []
    for name, (frame, point) in zip(night.arrived, night.landings, strict=True):
        arrivals.append(Arrival(species=species_name(name), visit=visit_at(by_frame[frame], point)))
    return arrivals


def visit_at(detections: list[dict[str, Any]], point: tuple[float, float]) -> int | None:
    """Return the visit whose box holds the point."""
    x, y = point
    for found in detections:
        left, top, width, height = found["box"]
        if left <= x <= left + width and top <= y <= top + height:
            return int(found["visit"])
    return None


def share_right(arrivals: list[Arrival], what: str) -> float:
    """Print how many of the moths have their species in the database, and return their share."""
    stated = {visit.visit: visit.taxon for visit in read_visits(DATABASE) if visit.rank == "species"}
    are_right = [stated[moth.visit] == moth.species for moth in arrivals if moth.visit in stated]
    right = are_right.count(True)
    print(f"{what}: {right} of {len(arrivals)} moths have their species, and {are_right.count(False)} a false one.")
    return right / len(arrivals)


def review(arrivals: list[Arrival]) -> None:
    """Make the decisions that a person would make in pstn review."""
    names = {moth.visit: moth.species for moth in arrivals if moth.visit}
    with Review(DATABASE, person="The demo's script") as person:
        for visit, name in names.items():
            person.name(visit, name)
    print(f"\nIn place of a person at `pstn review`, a script has named the {len(names)} visits of the second night.")


def night_with_newcomers(seed: int) -> Night:
    return Night(seed, arrivals_per_frame=1, longest_stay=12, species=SPECIES | NEWCOMERS)


def main(seed: int) -> None:
    print("The specimens in this demo are drawn, not photographed. It shows the loop, and not real accuracy.")
    shutil.rmtree(FOLDER, ignore_errors=True)
    photos = FOLDER / "photos"
    ours = FOLDER / "ours.pt"
    better = FOLDER / "better.pt"
    seeds = itertools.count(10 * seed)
    # It takes a few hundred held-out photos to support the default precision of 0.97.
    draw_folder(photos / "train", 56, seed=next(seeds))
    draw_folder(photos / "val", 50, seed=next(seeds))
    print(run("train", "--data", photos, "--out", ours, "--recipe", RECIPE, "--seed", seed), end="")
    run("calibrate", "--checkpoint", ours, "--data", photos, "--teachable")
    run("export", "--checkpoint", ours, "--precision", "fp32")
    first = record(Night(next(seeds), arrivals_per_frame=0.25), frames=210, days=0)
    known = share_right(first, "The first night")

    print("\nIn the next two nights, two species come of which there were no photos.")
    second = record(night_with_newcomers(next(seeds)), frames=60, days=1)
    third = record(night_with_newcomers(next(seeds)), frames=60, days=2)
    before = share_right(third, "The third night")
    review(second)
    print(run("teach", "--checkpoint", ours, "--db", DATABASE, "--out", better), end="")
    run("export", "--checkpoint", better, "--precision", "fp32")
    run("infer", "--db", DATABASE, "--reidentify", "--model", better.with_suffix(".pstn"))
    after = share_right(third, "The third night, which nobody reviewed")
    if known < LEAST_SHARE_RIGHT:
        sys.exit(f"The demo failed: {LEAST_SHARE_RIGHT:.0%} of known moths should be named.")
    if after <= before or after < LEAST_AFTER_TEACHING:
        sys.exit(f"The demo failed: teaching should help, and {LEAST_AFTER_TEACHING:.0%} should have their species.")

    run("report", DATABASE, "--out", REPORT)
    print(f"\nOpen {REPORT} in a browser. To name some visits yourself: .venv/bin/pstn review {DATABASE}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="Of the drawn moths, the nights and the training.")
    main(parser.parse_args().seed)
