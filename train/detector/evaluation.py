"""Scores a bundle's or a checkpoint's detector on drawn boxes."""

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
from pstn.train.detector.boxed_images import BoxedImage
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.detector.pictures import draw_matches, save_picture
from pstn.train.detector.scoring import detection_rates, match_boxes
from pstn.train.device import best_device

logger = logging.getLogger(__name__)

_MAX_STEM_LENGTH = 60


def open_detector(
    model: Path, name: str, min_size: float = MIN_SIZE, backend: str = "auto", precision: str | None = None
) -> AbstractContextManager[Detector]:
    """Open the detector that --detector names, from a bundle or from a detector's checkpoint."""
    if model.is_dir():
        return DetectorChoice.of(Bundle.open(model), name, min_size=min_size).open(backend, precision)
    if name == "sheet":
        return nullcontext(SheetDetector(min_size=min_size))
    checkpoint = DetectorCheckpoint.load(model)
    checkpoint.network.to(best_device())
    return nullcontext(checkpoint.detector(min_size))


def score_boxes(detector: Detector, images: Sequence[BoxedImage], pictures: Path | None) -> dict[str, Any]:
    """Return the summary that --json prints. Images with a miss or a false box are drawn into the folder `pictures`."""
    all_matches = []
    seconds = []
    for number, image in enumerate(tqdm(images, "Detecting", disable=None), 1):
        try:
            pixels = image.read()
        except UnreadableInputError as error:
            logger.warning("%s is left out: %s.", image.path, error)
            continue
        detector.forget()
        began = time.perf_counter()
        found = detector.detect(pixels)
        seconds.append(time.perf_counter() - began)
        matches = match_boxes(found, image.insects, image.crowds)
        all_matches.append(matches)
        if pictures and (matches.missed or matches.false):
            name = f"{number}-{image.path.stem[:_MAX_STEM_LENGTH]}.jpg"
            save_picture(draw_matches(pixels, matches), pictures / name)
    if not all_matches:
        raise PstnError("No image in --boxes could be read; each is named above.")
    return detection_rates(all_matches) | {
        "images": len(all_matches),
        "unreadable": len(images) - len(all_matches),
        "detector": "sheet" if isinstance(detector, SheetDetector) else "learned",
        "ms_per_image": round(1e3 * statistics.median(seconds), 1),
    }


def describe_scores(summary: dict[str, Any]) -> str:
    """Put the summary of `score_boxes` into words."""
    return (
        f"The {summary['detector']} detector on {summary['images']} images: recall {_percent(summary['recall'])}, "
        f"precision {_percent(summary['precision'])}, F1 {_percent(summary['f1'])}. "
        f"It found {summary['found']} of {summary['insects']} insects and gave {summary['false']} false "
        f"boxes, in {summary['ms_per_image']:.0f} ms an image."
    )


def _percent(rate: float | None) -> str:
    return "none" if rate is None else f"{rate:.1%}"
