"""Measures what a night costs: CPU time by stage, disk and upload. It can also compare with an earlier release.

python -m benchmarks.night BUNDLE CARDS/busy
python -m benchmarks.night BUNDLE CARDS/busy --against OLD_CHECKOUT OLD_BUNDLE [--rounds 3]

CARDS is from `benchmarks.night_cards`. A card that is shorter than a night is scaled to one. The earlier release runs
with its fastest flags, and this one with none. Start-up is timed on a card of one frame, and taken off.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.counting import score
from benchmarks.night_cards import INTERVAL_SECONDS, NIGHT_HOURS, CardTruth
from pstn.runtime import Pipeline, read_visits
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.detection.base import Box
from pstn.runtime.io.images import Original
from pstn.runtime.searching import Searcher
from pstn.runtime.sources import media
from pstn.runtime.tracking.tracker import Tracker

_FRAMES_A_NIGHT = 3600 * NIGHT_HOURS // INTERVAL_SECONDS
_FASTEST_FLAGS = ("--precision", "fastest", "--threads", "1")
_Record = dict[str, Any]


class StageTimer:
    """Adds up the CPU time that is spent in each stage's function."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.looks = 0

    def timed(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed_function(*arguments: Any, **keywords: Any) -> Any:
            began = time.process_time()
            result = function(*arguments, **keywords)
            self.seconds[stage] += time.process_time() - began
            return result

        return timed_function

    def patch_stages(self, patches: ExitStack) -> None:
        read = Classifier.read

        def read_at_once(*arguments: Any) -> Any:
            readings = list(read(*arguments))
            self.looks += len(readings)
            return iter(readings)

        patches.enter_context(mock.patch.object(Classifier, "read", self.timed("model", read_at_once)))
        for stage, owner, name in (
            ("decoding", media, "read_reduced"),
            ("detection", Searcher, "search"),
            ("tracking", Tracker, "track"),
            ("decoding crops", Original, "decode_parts"),
        ):
            patches.enter_context(mock.patch.object(owner, name, self.timed(stage, getattr(owner, name))))


def print_cost(bundle: Path, card: Path, scratch: Path) -> None:
    """Run a card on one thread, and give its cost for a whole night."""
    timer = StageTimer()
    db = scratch / "night.sqlite"
    with Pipeline(bundle, timezone="UTC", db=db, threads=1) as pipeline, ExitStack() as patches:
        list(pipeline.run(card, max_frames=1))
        timer.patch_stages(patches)
        began = time.process_time()
        frames = sum(1 for _ in pipeline.run(card))
        total = time.process_time() - began
    nights = frames / _FRAMES_A_NIGHT
    timer.seconds["store and the rest"] = total - sum(timer.seconds.values())
    for stage, seconds in timer.seconds.items():
        print(f"{stage}: {seconds / nights:.0f} s")
    print(f"all: {total / nights:.0f} s a night, or {1e3 * total / frames:.0f} ms a frame")
    print(f"{len(read_visits(db)) / nights:.0f} visits and {timer.looks / nights:.0f} looks a night")
    parcel = scratch / "night.parcel"
    subprocess.run([Path(sys.executable).with_name("pstn-review"), db, "--copy-to", parcel], check=True)
    for path in (db, parcel):
        print(f"{path.name}: {path.stat().st_size / nights / 1e6:.1f} MB a night")


@dataclass(frozen=True)
class Release:
    checkout: Path
    bundle: Path
    flags: Sequence[str] = ()

    def run(self, card: Path, *flags: str) -> tuple[float, list[_Record]]:
        """Run its pstn-infer. Return the CPU seconds and the records."""
        environment = os.environ | {"PYTHONPATH": str(self.checkout / ".typing")}
        with tempfile.TemporaryDirectory() as folder:
            command = [str(Path(sys.executable).with_name("pstn-infer")), str(card), "--model", str(self.bundle)]
            command += ["--timezone", "UTC", "--format", "jsonl", "--db", f"{folder}/night.sqlite", *self.flags, *flags]
            began = _seconds_of_children()
            done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
            return _seconds_of_children() - began, [json.loads(line) for line in done.stdout.splitlines()]


def _seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def describe_results(records: Sequence[_Record], truth: CardTruth) -> str:
    """Score the counts and the names. A visit is of the moth that it shows most often, and has its last name."""
    shown: dict[int, Counter[int]] = defaultdict(Counter)
    last_named = {}
    found = []
    for record, places in zip(records, truth.places, strict=True):
        found.append([(detection["visit"], Box(*detection["box"])) for detection in record["detections"]])
        for detection in record["detections"]:
            last_named[detection["visit"]] = detection
            left, top, width, height = detection["box"]
            for moth, (x, y) in places.items():
                if left <= x <= left + width and top <= y <= top + height:
                    shown[detection["visit"]][moth] += 1
    names: Counter[str] = Counter()
    for visit, moths in shown.items():
        moth, _ = moths.most_common(1)[0]
        named = last_named[visit]
        names["right first candidates"] += named["top"][0]["label"] == truth.species[moth]
        if named["label"]:
            names["right species" if named["label"] == truth.species[moth] else "false species"] += 1
    counts = score([zip(truth.places, found, strict=True)])
    return f"{counts.counted} visits of {counts.drawn} moths, IDF1 {counts.idf1:.3f}, {dict(names)}"


def print_comparison(releases: Sequence[Release], card: Path, rounds: int) -> None:
    for release in releases:
        release.run(card, "--max-frames", "1")  # A node times its backends at its first start.
    for round_number in range(rounds):
        costs = []
        for release in releases:
            start_up, _ = release.run(card, "--max-frames", "1")
            seconds, records = release.run(card)
            costs.append((seconds - start_up) * _FRAMES_A_NIGHT / (len(records) - 1))
            if round_number == 0:
                print(f"{release.checkout}: {describe_results(records, CardTruth.of(card))}")
        print(f"{costs[0]:.0f} s a night before, and {costs[1]:.0f} s now: {costs[1] / costs[0]:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("card", type=Path)
    parser.add_argument("--against", type=Path, nargs=2, metavar=("OLD_CHECKOUT", "OLD_BUNDLE"))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.against:
        checkout, bundle = arguments.against
        old = Release(checkout=checkout, bundle=bundle, flags=_FASTEST_FLAGS)
        new = Release(checkout=Path(__file__).parents[1], bundle=arguments.bundle)
        print_comparison([old, new], arguments.card, arguments.rounds)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            print_cost(arguments.bundle, arguments.card, Path(scratch))


if __name__ == "__main__":
    main()
