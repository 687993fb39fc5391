"""Reads drawn boxes in YOLO format: a text file for each image, with a line for each box, in fractions.

An image's file lies beside it, or at the same place under `labels` as the image has under `images`.
"""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from pstn.runtime.detection.base import Box
from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_text
from pstn.train.detector.boxed_images import BoxedImage, clip_to_image, part_named_in, path_components, within_limit

logger = logging.getLogger(__name__)

_LINE = re.compile("^.*", re.MULTILINE)
_BEGINS_WITH_A_BOX = re.compile(r"\s*\d+([ \t]+[-+.\deE]+){4}")
_FRACTION = re.compile(r"\d*\.0*[1-9]\d*")
_MAX_LINE_LENGTH_SHOWN = 60


def read_yolo(root: Path, text_paths: Sequence[Path], image_paths: Sequence[Path]) -> list[BoxedImage]:
    """List the images below `root` with their boxes. The list is empty if none has a text file."""
    labels_by_key = _label_files(root, text_paths, image_paths)
    unlabelled = [image for image in image_paths if _pairing_key(image, root) not in labels_by_key]
    if len(unlabelled) == len(image_paths):
        return []
    if unlabelled:
        logger.warning(
            "%d images, such as %s, have no .txt file, and count as showing no insect.", len(unlabelled), unlabelled[0]
        )
    boxed = []
    for image in image_paths:
        labels = labels_by_key.get(_pairing_key(image, root))
        insects = within_limit(_boxes_in(labels), image) if labels else ()
        boxed.append(BoxedImage(image, insects=insects, part=part_named_in(image.parent.relative_to(root))))
    return boxed


def _pairing_key(path: Path, root: Path) -> tuple[str, ...]:
    """Return what an image and its text file have in common: the path without suffix, `images` and `labels`."""
    components = path_components(str(path.relative_to(root).with_suffix("")))
    return tuple(component for component in components if component not in ("images", "labels"))


def _label_files(root: Path, text_paths: Sequence[Path], image_paths: Sequence[Path]) -> dict[tuple[str, ...], Path]:
    """Return the text files by their pairing key. One that has boxes and no image is refused."""
    image_keys = {_pairing_key(path, root) for path in image_paths}
    labels_by_key = {_pairing_key(path, root): path for path in text_paths}
    without_image = [path for key, path in labels_by_key.items() if key not in image_keys]
    for path in without_image:
        decoded_name = unquote(path.name).replace("/", "%2F")  # Label Studio writes æ as %C3%A6.
        decoded_key = _pairing_key(path.with_name(decoded_name), root)
        if decoded_key in image_keys and decoded_key not in labels_by_key:
            labels_by_key[decoded_key] = path
        elif _BEGINS_WITH_A_BOX.match(read_text(path)):
            raise PstnError(
                f"{path} has boxes, and there is no image of its name. "
                "Export the images together with the boxes, give it its image's name, or remove it."
            )
    return labels_by_key


def _boxes_in(path: Path) -> Iterator[Box]:
    # The lines are not made a list, so that a file of millions is refused within little memory.
    for number, match in enumerate(_LINE.finditer(read_text(path)), 1):
        line = match[0]
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        if box := clip_to_image(_parse_line(line, where), where):
            yield box


def _parse_line(line: str, where: str) -> Box:
    """Read a class and then a centre and size, perhaps with a score or a track, or the corners of a polygon."""
    class_word, *words = line.split()
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        numbers = []
    if _FRACTION.fullmatch(class_word):  # The class is missing, so each number would be taken for the one before.
        numbers = []
    if len(numbers) in (4, 5):
        x, y, width, height = numbers[:4]
        return Box(x=x - width / 2, y=y - height / 2, width=width, height=height)
    is_polygon = len(numbers) >= 6 and len(numbers) % 2 == 0 and all(math.isfinite(number) for number in numbers)
    if not is_polygon:
        shown = line.strip()[:_MAX_LINE_LENGTH_SHOWN]
        raise PstnError(f"{where}: {shown!r} is no box. Write one as in `0 0.51 0.43 0.05 0.08`.")
    xs = numbers[0::2]
    ys = numbers[1::2]
    return Box(x=min(xs), y=min(ys), width=max(xs) - min(xs), height=max(ys) - min(ys))
