"""An image with the boxes that a person drew on it, and what the readers of COCO and YOLO share."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.io.images import read_image
from pstn.train.data.layouts import PART_FOLDERS, Part

MAX_BOXES_PER_IMAGE = 10_000
_MAX_BEYOND_EDGE = 0.1
"""How far a box may reach out of its image, as a share of the image."""
_ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True)
class BoxedImage:
    """An image file with its drawn boxes."""

    path: Path
    insects: tuple[Box, ...]
    crowds: tuple[Box, ...] = ()
    """Places whose insects were not boxed one by one."""
    aspect: float | None = None
    """Height over width of the picture that the boxes were drawn on, where the format says."""
    part: Part | None = None

    def read(self) -> Pixels:
        """Decode the image to H×W×3. Raises UnreadableInputError, also if the boxes cannot be for it."""
        pixels = read_image(self.path)
        height, width = pixels.shape[:2]
        if self.aspect and not math.isclose(self.aspect, height / width, rel_tol=_ASPECT_TOLERANCE):
            raise UnreadableInputError(
                "its boxes were drawn on a picture of another shape, perhaps before its EXIF turned it; "
                "export the images together with the boxes"
            )
        return pixels


def clip_to_image(box: Box, where: str) -> Box | None:
    """Cut a box to its image. Return None for one without area, such as a click without a drag."""
    x_edges = (box.x, box.x + box.width)
    y_edges = (box.y, box.y + box.height)
    if not all(-_MAX_BEYOND_EDGE <= edge <= 1 + _MAX_BEYOND_EDGE for edge in x_edges + y_edges):
        raise PstnError(
            f"{where}: a box lies outside its image. YOLO gives a centre and size as fractions of the image, "
            "and COCO a corner and size in pixels."
        )
    # A box that was dragged leftward or upward has a negative size.
    left = max(0, min(x_edges))
    right = min(1, max(x_edges))
    top = max(0, min(y_edges))
    bottom = min(1, max(y_edges))
    if right <= left or bottom <= top:
        return None
    return Box(x=left, y=top, width=right - left, height=bottom - top)


def within_limit(boxes: Iterable[Box], image: Path) -> tuple[Box, ...]:
    """Collect an image's boxes, and refuse too many without reading them all."""
    collected = tuple(islice(boxes, MAX_BOXES_PER_IMAGE + 1))
    if len(collected) > MAX_BOXES_PER_IMAGE:
        raise PstnError(f"{image} has too many boxes: the limit is {MAX_BOXES_PER_IMAGE}. Cut it into smaller images.")
    return collected


def path_components(path: str) -> list[str]:
    """Split a path as any system wrote it, and drop the differences of case."""
    return re.split(r"[\\/]", unicodedata.normalize("NFC", path).casefold())


def part_named_in(relative_path: Path) -> Part | None:
    """Find the part of a data set in names such as valid/, obj_Train_data/ and instances_val2017.json."""
    for word in re.findall("[a-z]+", str(relative_path).lower()):
        if word in PART_FOLDERS:
            return PART_FOLDERS[word]
    return None
