"""Frames per second on a real card, on all cores, beside an earlier release's pstn-infer.

python -m benchmarks.card OLD_PSTN_INFER OLD_BUNDLE CARD [NEW_BUNDLE...]

Start-up is timed on a card of one bare frame, and taken off.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

ROUNDS = 3


def frames_and_seconds(command: str, bundle: str, precision: str, card: object) -> tuple[int, float]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--model", bundle, "--precision", precision, "--timezone", "UTC", "--format", "jsonl"]
        began = time.perf_counter()
        done = subprocess.run([command, str(card), *flags, "--db", f"{folder}/night.sqlite"], capture_output=True)
        assert done.returncode == 0, done.stderr
        return len(done.stdout.splitlines()), time.perf_counter() - began


def main(old_command: str, old_bundle: str, card: str, *new_bundles: str) -> None:
    command = str(Path(sys.executable).with_name("pstn-infer"))
    contenders = [(old_command, old_bundle, "fp32"), (command, old_bundle, "fp32")]
    contenders += [(command, bundle, "fastest") for bundle in (old_bundle, *new_bundles)]
    rates: list[list[float]] = [[] for _ in contenders]
    with tempfile.TemporaryDirectory() as bare:
        Image.new("RGB", (640, 480), "#ccc").save(Path(bare, "20250701220000.jpg"))
        for contender in contenders:  # `fastest` times the node once.
            frames_and_seconds(*contender, bare)
        for contender, own in [*zip(contenders, rates, strict=True)] * ROUNDS:
            frames, seconds = frames_and_seconds(*contender, card)
            own.append(frames / (seconds - frames_and_seconds(*contender, bare)[1]))
    for contender, own in zip(contenders, rates, strict=True):
        median = statistics.median(own)
        print(*contender, f"{median:.2f} frames a second, {median / statistics.median(rates[0]):.2f} times the first")


if __name__ == "__main__":
    main(*sys.argv[1:])
