"""Recall and precision of a detector against model-labelled points, and its cost beside decoding.

Usage: python -m benchmarks.detection FRAMES_FOLDER [--model ours.pstn] [--split NAME]...
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path

import cv2
import msgspec

from pstn.runtime.detection.base import Box, Detector
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.io.images import read_image, read_reduced
from pstn.train.detector.evaluation import open_detector

REQUIRED_LENGTH = 0.015
SEQUENCES = ("denmark-2s", "ami-irregular")


class Point(msgspec.Struct, frozen=True, array_like=True):
    x: float
    y: float
    length: float


class LabelledFrame(msgspec.Struct, frozen=True):
    file: str
    trap: str
    split: str
    insects: list[Point]
    unclear: list[Point]


class Labels(msgspec.Struct, frozen=True):
    rules: list[str]
    frames: list[LabelledFrame]


def read_labels() -> list[LabelledFrame]:
    path = Path(__file__).with_name("detection_points.json")
    return msgspec.json.decode(path.read_bytes(), type=Labels).frames


def match(points: list[Point], boxes: list[Box], aspect: float) -> tuple[list[Point], list[Box]]:
    """The points and boxes left over after pairing them one to one. `aspect` is height over width."""
    pairs = [
        (math.hypot(box.x + box.width / 2 - point.x, (box.y + box.height / 2 - point.y) * aspect), point, box)
        for point in points
        for box in boxes
        if 0 <= point.x - box.x <= box.width
        and 0 <= point.y - box.y <= box.height
        and 0.5 <= max(box.width, box.height * aspect) / point.length <= 2
    ]
    points = list(points)
    boxes = list(boxes)
    for _, point, box in sorted(pairs, key=lambda pair: pair[0]):
        if point in points and box in boxes:
            points.remove(point)
            boxes.remove(box)
    return points, boxes


def tally(labels: LabelledFrame, boxes: list[Box], aspect: float) -> Counter[str]:
    required = [point for point in labels.insects if point.length > REQUIRED_LENGTH]
    optional = [point for point in labels.insects if point.length <= REQUIRED_LENGTH] + labels.unclear
    missed, spare = match(required, boxes, aspect)
    _, false_alarms = match(optional, spare, aspect)
    return Counter(hits=len(required) - len(missed), missed=len(missed), false=len(false_alarms))


def print_accuracy(detector: Detector, folder: Path, splits: list[str]) -> None:
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for labels in read_labels():
        if splits and labels.split not in splits:
            continue
        frame, _ = read_reduced(folder / labels.file, detector.least_side)
        detector.forget()
        boxes = [detection.box for detection in detector.detect(frame)]
        counts = tally(labels, boxes, frame.shape[0] / frame.shape[1])
        totals[labels.split, labels.trap] += counts
        totals[labels.split, "all"] += counts
    print(f"{'split':10}{'trap':16}{'insects':>8}{'found':>7}{'false':>7}{'recall':>8}{'precision':>11}")
    for (split, trap), counts in sorted(totals.items()):
        hits = counts["hits"]
        false = counts["false"]
        insects = hits + counts["missed"]
        recall = _percent(hits, insects)
        precision = _percent(hits, hits + false)
        print(f"{split:10}{trap:16}{insects:8}{hits:7}{false:7}{recall:>8}{precision:>11}")


def _percent(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def print_speed(detector: Detector, folder: Path) -> None:
    """Decoding and detection alternate and count CPU time, so other work on the machine hits both alike."""
    for sequence in SEQUENCES:
        decoding = []
        detecting = []
        still = []
        for path in sorted((folder / sequence).glob("*.jpg")) * 3:
            start = time.process_time()
            frame = read_image(path)
            decoded = time.process_time()
            detector.forget()
            detector.detect(frame)
            detected = time.process_time()
            detector.detect(frame)
            still.append(time.process_time() - detected)
            detecting.append(detected - decoded)
            decoding.append(decoded - start)
        decode = 1e3 * statistics.median(decoding)
        detect = 1e3 * statistics.median(detecting)
        print(f"{sequence}: decode {decode:.0f} ms, detect {detect:.0f} ms, ratio {detect / decode:.2f}", end="")
        print(f"; {1e3 * statistics.median(still) / decode:.2f} where nothing moved")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="the folder that holds stills/ and the two sequences")
    parser.add_argument("--model", type=Path, help="a bundle or a detector's checkpoint; else the sheet detector")
    parser.add_argument("--split", action="append", default=[], help="tuning, held-out or blind")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    with open_detector(arguments.model, "learned") if arguments.model else nullcontext(SheetDetector()) as detector:
        print_accuracy(detector, arguments.frames, arguments.split)
        print_speed(detector, arguments.frames)


if __name__ == "__main__":
    main()
