"""Chooses the few crops that are kept of a visit: sharp, whole, of this insect, and unlike each other."""

from __future__ import annotations

import io
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.evidence import Evidence, focus_weight
from pstn.runtime.classification.naming import Reading
from pstn.runtime.classification.visits import View
from pstn.runtime.io.images import fit_square
from pstn.runtime.tracking.appearance import has_changed

MOST_CROPS = 3
_LARGEST_SIDE = 384
_LEAST_SHARE_OF_BEST = 0.6


@dataclass(frozen=True)
class KeptCrop:
    frame: int
    """Its id in the database. 0 until the frame is stored."""
    number: int
    """Of its detection in that frame."""
    jpeg: bytes
    """Square, as the insect lay."""
    picture: bytes
    """The tracker's small copy. Empty from format 1."""
    angle: float
    label: str | None
    """The best candidate for this crop alone."""
    worth: float
    sharpness: float
    """0 from format 1."""
    side: int | None = None
    """In the frame's pixels, of which the JPEG may have more. None from format 1."""
    length_mm: float | None = None
    embedding: bytes | None = None
    """As in `Reading`. None from formats 1 and 2."""

    def pixels(self) -> Pixels:
        with Image.open(io.BytesIO(self.jpeg), formats=["JPEG"]) as image:
            return np.asarray(image.convert("RGB"))


class ReadCrop(NamedTuple):
    """A kept crop with the label and the embedding that a model has just given it, and that model's view."""

    crop: KeptCrop
    view: View


def with_reading(crop: KeptCrop, reading: Reading, classifier: Classifier) -> ReadCrop:
    labelled = replace(crop, label=classifier.name(reading).top[0].label, embedding=reading.embedding)
    view = View(reading=reading._replace(length_mm=crop.length_mm), worth=crop.worth, sharpness=crop.sharpness)
    return ReadCrop(labelled, view)


def as_jpeg(crop: Pixels, input_size: int) -> bytes:
    """Encode a crop at the model's input size or more, so that another model can name it."""
    square = fit_square(crop, max(input_size, min(len(crop), _LARGEST_SIDE)))
    settings = [cv2.IMWRITE_JPEG_QUALITY, 92]
    return cv2.imencode(".jpg", cv2.cvtColor(square, cv2.COLOR_RGB2BGR), settings)[1].tobytes()


def missing_crop(frame: int, number: int, input_size: int) -> KeptCrop:
    """Make a grey square of no worth, for a visit of which no picture is left."""
    grey = as_jpeg(np.full((1, 1, 3), 128, np.uint8), input_size)
    return KeptCrop(frame=frame, number=number, jpeg=grey, picture=b"", angle=0.0, label=None, worth=0.0, sharpness=0.0)


def choose_crops(crops: Iterable[KeptCrop], label: str) -> list[KeptCrop]:
    """Choose the crops to keep, the best first. Good ones that agree with the visit's best candidate lead."""
    crops = list(crops)
    sharpest = max(crop.sharpness for crop in crops)

    def quality(crop: KeptCrop) -> float:
        return crop.worth * focus_weight(crop.sharpness, sharpest)

    best = max(map(quality, crops))
    good = [crop for crop in crops if quality(crop) >= _LEAST_SHARE_OF_BEST * best]
    chosen: list[KeptCrop] = []
    for crop in sorted(good, key=lambda crop: (crop.label != label, -quality(crop), -crop.sharpness)):
        if not any(_are_alike(crop, other) for other in chosen):
            chosen.append(crop)
        if len(chosen) == MOST_CROPS:
            break
    return chosen


def _are_alike(first: KeptCrop, second: KeptCrop) -> bool:
    """Say whether two crops show the same pose. Those of format 1 have no small picture, and count as different."""
    if not (first.picture and second.picture):
        return False
    return not has_changed(first.picture, second.picture)


def evidence_from(crops: list[KeptCrop], classifier: Classifier) -> Evidence:
    """Classify a visit's crops again, and pool the readings."""
    evidence = Evidence()
    readings = classifier.read((crop.pixels() for crop in crops), (crop.side for crop in crops))
    for crop, reading in zip(crops, readings, strict=True):
        evidence = evidence.with_view(reading._replace(length_mm=crop.length_mm), crop.worth, crop.sharpness)
    return evidence
