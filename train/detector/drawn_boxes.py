"""Reads the boxes that people drew, in COCO or YOLO format, as Roboflow, CVAT and Label Studio export them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.folders import walk_files
from pstn.runtime.io.images import IMAGE_SUFFIXES
from pstn.train.data.layouts import Part
from pstn.train.detector.boxed_images import BoxedImage
from pstn.train.detector.coco import read_coco
from pstn.train.detector.yolo import read_yolo

logger = logging.getLogger(__name__)


def read_boxes(root: Path, parts: Sequence[Part]) -> list[BoxedImage]:
    """List the images of the first of `parts` that a data set has, or all if it has no parts. Every class counts.

    `root` is an export's folder, or one of its COCO files.
    """
    images = _read_export(root)
    if not any(image.insects for image in images):
        raise PstnError(
            f"{root} has no boxes. Give --boxes a COCO export (a JSON file with `images` and `annotations`) "
            "or a YOLO export (a .txt file for each image), together with its images."
        )
    present_parts = {image.part for image in images}
    if len(present_parts) == 1:
        if "train" not in parts and present_parts.isdisjoint(parts):
            logger.warning("%s has no test or valid part. A detector that was trained on it is flattered here.", root)
        return images
    for part in parts:
        if part in present_parts:
            chosen = [image for image in images if image.part == part]
            logger.info("Using the %s part of %s: %d of its %d images.", part, root, len(chosen), len(images))
            return chosen
    raise PstnError(f"{root} has parts, but no {' or '.join(parts)} part. Give --boxes the part's own folder.")


def _read_export(root: Path) -> list[BoxedImage]:
    """Read all parts of an export: as COCO if it has such a file, and otherwise as YOLO."""
    if not root.exists():
        raise PstnError(f"{root} does not exist. Give --boxes the folder of a COCO or YOLO export.")
    if not root.is_dir() and root.suffix.lower() != ".json":
        raise PstnError(f"{root} is neither a folder nor COCO's JSON. Unpack the export, and give --boxes its folder.")
    folder = _export_folder(root)
    files = list(walk_files(folder, lambda error: logger.warning("Left out: %s", error)))
    image_paths = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    json_paths = [path for path in files if path.suffix.lower() == ".json"] if root.is_dir() else [root]
    images = []
    for json_path in json_paths:
        images += read_coco(json_path, folder, image_paths)
    if images:
        return images
    text_paths = [path for path in files if path.suffix.lower() == ".txt"]
    return read_yolo(folder, text_paths, image_paths)


def _export_folder(root: Path) -> Path:
    if root.is_dir():
        return root
    if root.parent.name == "annotations":  # CVAT puts the images beside that folder.
        return root.parent.parent
    return root.parent
