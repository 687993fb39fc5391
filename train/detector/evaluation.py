"""Scoring a bundle's or a checkpoint's detector on drawn boxes."""

from __future__ import annotations

import logging
import statistics
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.detection.base import Detector
from pstn.runtime.detection.selection import DetectorChoice
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.settings import MIN_SIZE
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.detector.drawn_boxes import BoxedImage
from pstn.train.detector.pictures import draw_verdicts, save_picture
from pstn.train.detector.scoring import match, rates
from pstn.train.device import best_device

logger = logging.getLogger(__name__)


def open_detector(
    model: Path, name: str, min_size: float = MIN_SIZE, backend: str = "auto", precision: str | None = None
) -> AbstractContextManager[Detector]:
    """`model` is a bundle, or a detector's checkpoint."""
    if model.is_dir():
        return DetectorChoice.of(Bundle.open(model), name, min_size=min_size).open(backend, precision)
    if name == "sheet":
        return nullcontext(SheetDetector(min_size=min_size))
    checkpoint = DetectorCheckpoint.load(model)
    checkpoint.network.to(best_device())
    return nullcontext(checkpoint.detector(min_size))


def score_boxes(detector: Detector, images: Sequence[BoxedImage], pictures: Path | None) -> dict[str, Any]:
    """Add up all images. Those with a miss or a false box are drawn into `pictures`."""
    verdicts, seconds = [], []
    for number, image in enumerate(tqdm(images, "Detecting", disable=None), 1):
        try:
            pixels = image.read()
        except UnreadableInputError as error:
            logger.warning("%s is left out: %s.", image.path, error)
            continue
        detector.forget()
        began, found = time.perf_counter(), detector.detect(pixels)
        seconds.append(time.perf_counter() - began)
        verdicts.append(matched := match(found, image.insects, image.crowds))
        if pictures and (matched.missed or matched.false):
            save_picture(draw_verdicts(pixels, matched), pictures / f"{number}-{image.path.stem[:60]}.jpg")
    if not verdicts:
        raise PstnError("No image in --boxes could be read; each is named above.")
    return rates(verdicts) | {
        "images": len(verdicts),
        "unreadable": len(images) - len(verdicts),
        "detector": "sheet" if isinstance(detector, SheetDetector) else "learned",
        "ms_per_image": round(1e3 * statistics.median(seconds), 1),
    }


def as_line(summary: dict[str, Any]) -> str:
    recall, precision, f1 = (
        "none" if summary[key] is None else f"{summary[key]:.1%}" for key in ("recall", "precision", "f1")
    )
    return (
        f"The {summary['detector']} detector on {summary['images']} images: recall {recall}, precision {precision}, "
        f"F1 {f1}. It found {summary['found']} of {summary['insects']} insects and gave {summary['false']} false "
        f"boxes, in {summary['ms_per_image']:.0f} ms an image."
    )
