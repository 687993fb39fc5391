"""Reads drawn boxes in COCO format: one JSON file that lists images and their boxes, in pixels."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from pstn.runtime.detection.base import Box
from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_text
from pstn.train.data.layouts import Part
from pstn.train.detector.boxed_images import BoxedImage, clip_to_image, part_named_in, path_components, within_limit

logger = logging.getLogger(__name__)

_PixelCount = Annotated[float, msgspec.Meta(gt=0, le=10**6)]
_PixelBox = tuple[float, float, float, float]
"""Left, top, width and height."""


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: _PixelCount | None = None
    height: _PixelCount | None = None
    """Label Studio gives no size for an image without boxes."""


class _Annotation(msgspec.Struct):
    image_id: int | str
    bbox: _PixelBox
    iscrowd: int | bool = 0
    attributes: Any = None
    """CVAT's has `rotation`, in degrees about the box's centre. Other tools' have other forms."""


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]


def read_coco(json_path: Path, root: Path, image_paths: Sequence[Path]) -> list[BoxedImage]:
    """List the images of one JSON file below `root`. A file of another kind, such as Label Studio's notes, has none."""
    text = read_text(json_path)
    if '"annotations"' not in text:
        return []
    try:
        coco = msgspec.json.decode(text, type=_Coco, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise PstnError(f"{json_path} is not in COCO format ({error}). Export it again as COCO or YOLO.") from None
    annotations_by_id = _annotations_by_image_id(coco, json_path)
    paths_by_name = defaultdict(list)
    for path in image_paths:
        paths_by_name[_file_name(path.name)].append(path)
    part = part_named_in(json_path.relative_to(root))
    boxed = []
    missing = []
    for image in coco.images:
        namesakes = paths_by_name.get(_file_name(image.file_name))
        if not namesakes:
            missing.append(image.file_name)
            continue
        path = _choose_among_namesakes(image.file_name, namesakes, json_path, root)
        where = f"{json_path}, image {image.file_name}"
        boxed.append(_boxed_image(path, image, annotations_by_id[str(image.id)], part, where))
    if missing and not boxed:
        raise PstnError(
            f"{root} lacks the images of {json_path.name}, such as {missing[0]}. Export them with the boxes."
        )
    if missing:
        logger.warning(
            "%d images of %s, such as %s, are not there, and are left out.", len(missing), json_path, missing[0]
        )
    return boxed


def _annotations_by_image_id(coco: _Coco, json_path: Path) -> dict[str, list[_Annotation]]:
    by_id: dict[str, list[_Annotation]] = {str(image.id): [] for image in coco.images}
    if len(by_id) < len(coco.images):
        raise PstnError(f"{json_path} gives several images the same id. Export it again.")
    for annotation in coco.annotations:
        image_id = str(annotation.image_id)
        if image_id not in by_id:
            raise PstnError(f"{json_path} has boxes for the image {image_id}, which it does not list. Export it again.")
        by_id[image_id].append(annotation)
    return by_id


def _boxed_image(
    path: Path, image: _Image, annotations: list[_Annotation], part: Part | None, where: str
) -> BoxedImage:
    if image.width is None or image.height is None:
        if annotations:
            raise PstnError(f"{where} has boxes, and no width and height to place them by. Export it again.")
        return BoxedImage(path, insects=(), part=part)
    insects = []
    crowds = []
    for annotation in annotations:
        x, y, width, height = _upright_box(annotation, where)
        box = clip_to_image(Box(x / image.width, y / image.height, width / image.width, height / image.height), where)
        if box is None:
            continue
        if annotation.iscrowd:
            crowds.append(box)
        else:
            insects.append(box)
    return BoxedImage(
        path,
        insects=within_limit(insects, path),
        crowds=within_limit(crowds, path),
        aspect=image.height / image.width,
        part=part,
    )


def _upright_box(annotation: _Annotation, where: str) -> _PixelBox:
    """Return the upright box around the insect in a box that may be rotated.

    An insect fills less than its box and more than the ellipse within, so this is halfway between theirs.
    """
    degrees = annotation.attributes.get("rotation") if isinstance(annotation.attributes, dict) else None
    if not degrees:
        return annotation.bbox
    if not (isinstance(degrees, int | float) and abs(degrees) <= 360):
        raise PstnError(f"{where}: a box's rotation is {degrees!r:.40}. It must be in degrees. Export it again.")
    x, y, width, height = annotation.bbox
    cos = abs(math.cos(math.radians(degrees)))
    sin = abs(math.sin(math.radians(degrees)))
    upright_width = (width * cos + height * sin + math.hypot(width * cos, height * sin)) / 2
    upright_height = (width * sin + height * cos + math.hypot(width * sin, height * cos)) / 2
    return x + (width - upright_width) / 2, y + (height - upright_height) / 2, upright_width, upright_height


def _choose_among_namesakes(written: str, namesakes: list[Path], json_path: Path, root: Path) -> Path:
    """Choose the file whose path ends most like the written one, and among those the one in the JSON file's part."""
    json_part = part_named_in(json_path.relative_to(root))

    def likeness(path: Path) -> tuple[int, bool]:
        is_in_same_part = path.parent == json_path.parent or part_named_in(path.parent.relative_to(root)) == json_part
        return _common_ending_length(str(path), written), is_in_same_part

    best, *others = sorted(namesakes, key=likeness, reverse=True)
    if others and likeness(others[0]) == likeness(best):
        raise PstnError(f"{json_path} names {written}, which may be {best} or {others[0]}. Remove one of them.")
    return best


def _common_ending_length(path: str, other: str) -> int:
    """Count the components at the end of two paths that are the same."""
    count = 0
    for ours, theirs in zip(reversed(path_components(path)), reversed(path_components(other)), strict=False):
        if ours != theirs:
            break
        count += 1
    return count


def _file_name(path: str) -> str:
    return path_components(path)[-1]
