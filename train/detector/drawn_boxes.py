"""Reading the boxes that people drew, in COCO or YOLO format, as Roboflow, CVAT and Label Studio export them."""

from __future__ import annotations

import logging
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.io.folders import walk_files
from pstn.runtime.io.images import IMAGE_SUFFIXES, read_image
from pstn.runtime.io.text import read_text
from pstn.train.data.layouts import PART_FOLDERS, Part

logger = logging.getLogger(__name__)

MOST_BOXES = 10_000
"""In one image."""
_BEYOND_THE_EDGE = 0.1
_BEGINS_WITH_A_BOX = re.compile(r"\s*\d+([ \t]+[-+.\deE]+){4}")
_Pixels = Annotated[float, msgspec.Meta(gt=0, le=10**6)]


@dataclass(frozen=True)
class BoxedImage:
    path: Path
    insects: tuple[Box, ...]
    crowds: tuple[Box, ...] = ()
    """Places whose insects were not boxed one by one."""
    aspect: float | None = None
    """Height over width of the picture that the boxes were drawn on, where the format says."""
    part: Part | None = None

    def read(self) -> Pixels:
        pixels = read_image(self.path)
        if self.aspect and not math.isclose(self.aspect, pixels.shape[0] / pixels.shape[1], rel_tol=0.02):
            raise UnreadableInputError(
                "its boxes were drawn on a picture of another shape, perhaps before its EXIF turned it; "
                "export the images together with the boxes"
            )
        return pixels


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: _Pixels | None = None
    height: _Pixels | None = None
    """Label Studio gives no size for an image without boxes."""


class _Annotation(msgspec.Struct):
    image_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0
    attributes: Any = None
    """CVAT's has `rotation`, in degrees about the box's centre. Other tools' have other forms."""


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]


def read_boxes(root: Path, parts: Sequence[Part]) -> list[BoxedImage]:
    """List the images of the first of `parts` that a data set has, or all if it has no parts. Every class counts."""
    if not root.exists():
        raise PstnError(f"{root} does not exist. Give --boxes the folder of a COCO or YOLO export.")
    folder = root if root.is_dir() else root.parent.parent if root.parent.name == "annotations" else root.parent
    files = list(walk_files(folder, lambda error: logger.warning("Left out: %s", error)))
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    lists = [path for path in (files if root.is_dir() else [root]) if path.suffix.lower() == ".json"]
    if not root.is_dir() and not lists:
        raise PstnError(f"{root} is neither a folder nor COCO's JSON. Unpack the export, and give --boxes its folder.")
    found = [image for path in lists for image in _coco(path, folder, images)] or list(_yolo(folder, files, images))
    if not any(image.insects for image in found):
        raise PstnError(
            f"{root} has no boxes. Give --boxes a COCO export (a JSON file with `images` and `annotations`) "
            "or a YOLO export (a .txt file for each image), together with its images."
        )
    present = {image.part for image in found}
    if len(present) == 1:
        if "train" not in parts and present.isdisjoint(parts):
            logger.warning("%s has no test or valid part. A detector that was trained on it is flattered here.", root)
        return found
    if (part := next((part for part in parts if part in present), None)) is None:
        raise PstnError(f"{root} has parts, but no {' or '.join(parts)} part. Give --boxes the part's own folder.")
    chosen = [image for image in found if image.part == part]
    logger.info("Using the %s part of %s: %d of its %d images.", part, root, len(chosen), len(found))
    return chosen


def _coco(path: Path, root: Path, files: Sequence[Path]) -> Iterator[BoxedImage]:
    """Yield nothing for a JSON file of another kind, such as Label Studio's notes."""
    if '"annotations"' not in (text := read_text(path)):
        return
    try:
        coco = msgspec.json.decode(text, type=_Coco, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise PstnError(f"{path} is not in COCO format ({error}). Export it again as COCO or YOLO.") from None
    by_image, by_name = defaultdict(list), defaultdict(list)
    for annotation in coco.annotations:
        by_image[str(annotation.image_id)].append(annotation)
    ids = [str(image.id) for image in coco.images]
    if strays := by_image.keys() - set(ids):
        raise PstnError(f"{path} has boxes for the image {min(strays)}, which it does not list. Export it again.")
    if len(set(ids)) < len(ids):
        raise PstnError(f"{path} gives several images the same id. Export it again.")
    for present in files:
        by_name[_words(present.name)[-1]].append(present)
    missing, part = [], _part_of(path, root)
    for image in coco.images:
        if (file := _nearest(image.file_name, by_name.get(_words(image.file_name)[-1], []), path, root)) is None:
            missing.append(image.file_name)
            continue
        where = f"{path}, image {image.file_name}"
        if image.width is None or image.height is None:
            if by_image[str(image.id)]:
                raise PstnError(f"{where} has boxes, and no width and height to place them by. Export it again.")
            yield BoxedImage(file, (), part=part)
            continue
        boxes: tuple[list[Box], list[Box]] = ([], [])
        for annotation in by_image[str(image.id)]:
            x, y, width, height = _upright(annotation, where)
            box = _inside(x / image.width, y / image.height, width / image.width, height / image.height, where)
            boxes[bool(annotation.iscrowd)].extend([box] if box else [])
        yield BoxedImage(file, _few(boxes[0], file), _few(boxes[1], file), image.height / image.width, part)
    if missing and len(missing) == len(ids):
        raise PstnError(f"{root} lacks the images of {path.name}, such as {missing[0]}. Export them with the boxes.")
    if missing:
        logger.warning("%d images of %s, such as %s, are not there, and are left out.", len(missing), path, missing[0])


def _upright(annotation: _Annotation, where: str) -> tuple[float, float, float, float]:
    """Give the upright box around the insect in a box that may be rotated.

    An insect fills less than its box and more than the ellipse within, so this is halfway between theirs.
    """
    degrees = annotation.attributes.get("rotation") if isinstance(annotation.attributes, dict) else None
    if not degrees:
        return annotation.bbox
    if not (isinstance(degrees, int | float) and abs(degrees) <= 360):
        raise PstnError(f"{where}: a box's rotation is {degrees!r:.40}. It must be in degrees. Export it again.")
    x, y, width, height = annotation.bbox
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across = (width * cos + height * sin + math.hypot(width * cos, height * sin)) / 2
    down = (width * sin + height * cos + math.hypot(width * sin, height * cos)) / 2
    return x + (width - across) / 2, y + (height - down) / 2, across, down


def _nearest(name: str, namesakes: list[Path], listing: Path, root: Path) -> Path | None:
    """Choose the file whose path ends most like `name`, and among those the one in the listing's part."""

    def likeness(path: Path) -> tuple[int, bool]:
        alike = [ours == theirs for ours, theirs in zip(_words(str(path))[::-1], _words(name)[::-1], strict=False)]
        return [*alike, False].index(False), path.parent == listing.parent or _part_of(path, root) == _part_of(
            listing, root
        )

    ranked = sorted(namesakes, key=likeness, reverse=True)
    if len(ranked) > 1 and likeness(ranked[0]) == likeness(ranked[1]):
        raise PstnError(f"{listing} names {name}, which may be {ranked[0]} or {ranked[1]}. Remove one of them.")
    return ranked[0] if ranked else None


def _yolo(root: Path, files: Sequence[Path], images: Sequence[Path]) -> Iterator[BoxedImage]:
    """A file's labels lie beside it, or at the same place under `labels` as it has under `images`."""

    def key(path: Path) -> tuple[str, ...]:
        words = _words(str(path.relative_to(root).with_suffix("")))
        return tuple(word for word in words if word not in ("images", "labels"))

    labels = {key(path): path for path in files if path.suffix.lower() == ".txt"}
    pictured = set(map(key, images))
    for path in list(labels.values()):
        if key(path) in pictured:
            continue
        decoded = key(path.with_name(unquote(path.name).replace("/", "%2F")))  # Label Studio writes æ as %C3%A6.
        if decoded in pictured and decoded not in labels:
            labels[decoded] = path
        elif _BEGINS_WITH_A_BOX.match(read_text(path)):
            raise PstnError(
                f"{path} has boxes, and there is no image of its name. "
                "Export the images together with the boxes, give it its image's name, or remove it."
            )
    if bare := [image for image in images if key(image) not in labels]:
        if len(bare) == len(images):
            return
        logger.warning("%d images, such as %s, have no .txt file, and count as showing no insect.", len(bare), bare[0])
    for image in images:
        own = labels.get(key(image))
        lines = enumerate((line[0] for line in re.finditer("(?m)^.*", read_text(own) if own else "")), 1)
        boxes = (_yolo_box(line, f"{own}, line {number}") for number, line in lines if line.strip())
        yield BoxedImage(image, _few(filter(None, boxes), image), part=_part_of(image, root))


def _yolo_box(line: str, where: str) -> Box | None:
    """Read a class and then a centre and size, perhaps with a score or a track, or the corners of a polygon."""
    try:
        numbers = [float(word) for word in line.split()[1:]]
    except ValueError:
        numbers = []
    if len(numbers) in (4, 5):
        x, y, width, height = numbers[:4]
        return _inside(x - width / 2, y - height / 2, width, height, where)
    if len(numbers) < 4 or len(numbers) % 2 or not all(map(math.isfinite, numbers)):
        raise PstnError(f"{where}: {line.strip()[:60]!r} is no box. Write one as in `0 0.51 0.43 0.05 0.08`.")
    across, down = numbers[::2], numbers[1::2]
    return _inside(min(across), min(down), max(across) - min(across), max(down) - min(down), where)


def _inside(x: float, y: float, width: float, height: float, where: str) -> Box | None:
    """Cut a box to its image. A click without a drag gives none."""
    if not all(abs(side - 0.5) <= 0.5 + _BEYOND_THE_EDGE for side in (x, y, x + width, y + height)):
        raise PstnError(
            f"{where}: a box lies outside its image. YOLO gives a centre and size as fractions of the image, "
            "and COCO a corner and size in pixels."
        )
    (left, right), (top, bottom) = (
        sorted(min(1, max(0, end)) for end in ends) for ends in ((x, x + width), (y, y + height))
    )
    return Box(left, top, right - left, bottom - top) if right > left and bottom > top else None


def _few(boxes: Iterable[Box], image: Path) -> tuple[Box, ...]:
    if len(taken := tuple(islice(boxes, MOST_BOXES + 1))) > MOST_BOXES:
        raise PstnError(f"{image} has too many boxes: the limit is {MOST_BOXES}. Cut it into smaller images.")
    return taken


def _words(path: str) -> list[str]:
    """Split a path as any system wrote it."""
    return re.split(r"[\\/]", unicodedata.normalize("NFC", path).casefold())


def _part_of(path: Path, root: Path) -> Part | None:
    """Find the part in names such as valid/, obj_Train_data/ and instances_val2017.json."""
    names = path.relative_to(root).parts[: None if path.suffix.lower() == ".json" else -1]
    return next(
        (PART_FOLDERS[word] for word in re.findall("[a-z]+", " ".join(names).lower()) if word in PART_FOLDERS), None
    )
