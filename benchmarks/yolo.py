"""Ultralytics' smallest YOLO on drawn boxes, for a number of CPU minutes, scored as pstn-eval scores a detector.

Usage: python -m benchmarks.yolo BOXES MINUTES [--model yolo26n.yaml] [--side 1024]

Ultralytics is under the AGPL, and is no dependency of pstn. Install it into an environment for this benchmark alone.
"""

from __future__ import annotations

import argparse
import importlib
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import matplotlib
import numpy as np

from pstn.runtime.detection.base import Box, Detection
from pstn.runtime.detection.scaling import rescale
from pstn.train.detector.drawn_boxes import read_boxes
from pstn.train.detector.scoring import match, rates


def write_data_set(root: Path, folder: Path, side: int) -> Path:
    """Write the training part at the peer's scale, so that its time does not go to decoding."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir()
    for number, image in enumerate(read_boxes(root, ["train"])):
        small = rescale(pixels := image.read(), side / max(pixels.shape))
        cv2.imwrite(str(folder / "images" / f"{number}.jpg"), small[..., ::-1])
        lines = (f"0 {x + width / 2} {y + height / 2} {width} {height}\n" for x, y, width, height in image.insects)
        (folder / "labels" / f"{number}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(f"path: {folder}\ntrain: images\nval: images\nnames: [insect]\n")
    return folder / "data.yaml"


def train(model: Any, data: Path, minutes: float, side: int) -> None:
    """Small batches without accumulation or warm-up, since a few minutes allow few steps."""
    trainer: Any = importlib.import_module("ultralytics.engine.trainer")
    trainer.time = SimpleNamespace(
        time=time.process_time, sleep=time.sleep
    )  # Other work on the machine is not its time.
    trainer.BaseTrainer.final_eval = lambda _: None
    trainer.BaseTrainer.validate = lambda _: ({}, 0.0)
    settings = {"batch": 2, "nbs": 2, "warmup_epochs": 0, "close_mosaic": 0, "workers": 0, "plots": False, "val": False}
    model.train(data=data, time=minutes / 60, imgsz=side, device="cpu", project=data.parent, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boxes", type=Path)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--model", default="yolo26n.yaml", help="or a file of pretrained weights")
    parser.add_argument("--side", type=int, default=1024)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
        ultralytics = importlib.import_module("ultralytics")
        ultralytics.settings.update(sync=False)
        # Or it would download one.
        font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        shutil.copy(font, ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf")
        model = ultralytics.YOLO(arguments.model)
        train(model, write_data_set(arguments.boxes, Path(folder), arguments.side), arguments.minutes, arguments.side)
        verdicts, seconds = [], []
        for image in read_boxes(arguments.boxes, ["validation"]):
            pixels, began = np.ascontiguousarray(image.read()[..., ::-1]), time.process_time()
            [result] = model.predict(pixels, imgsz=arguments.side, conf=0.005, max_det=1000, verbose=False)
            seconds.append(time.process_time() - began)
            pairs = zip(result.boxes.xyxyn.tolist(), result.boxes.conf.tolist(), strict=True)
            found = [Detection(Box(x0, y0, x1 - x0, y1 - y0), score) for (x0, y0, x1, y1), score in pairs]
            verdicts.append(match(found, image.insects))
    # The peer is given the threshold that suits these very images.
    best = max((rates(verdicts, least) for least in np.geomspace(0.005, 0.9, 60)), key=lambda found: found["f1"])
    print(best, f"{1e3 * statistics.median(seconds):.0f} ms of CPU time an image")


if __name__ == "__main__":
    main()
