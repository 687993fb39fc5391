"""A picture of what training learns from, for a person to check before a long run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from pstn.runtime.arrays import Pixels
from pstn.runtime.io.images import fit_square
from pstn.runtime.io.replacing import replacing_file
from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.outlines import Outline
from pstn.train.data.photos import Photos
from pstn.train.data.posing import pack_pose, pixel_matrix
from pstn.train.recipe import Recipe

_SIDE, _CAPTION = 112, 14
_COLUMNS = 4
PHOTOS_ON_A_SHEET = 40
_BLUE = (200, 210, 255)
"""No moth has it, so a scrap of bark or sheet shows."""


def draw_specimen_sheet(photos: Photos, classes: Sequence[str], recipe: Recipe, path: Path) -> None:
    """Show the photos, each with its cut-out, head-up where the head was found, and with two training views."""
    count, views = len(photos), TrainingViews(photos, recipe)
    has_cut_outs = bool(photos.findings or recipe.trap_views or recipe.field_views or recipe.framing == "specimen")
    width, height = 4 * _SIDE + _CAPTION, _SIDE + _CAPTION
    sheet = Image.new("RGB", (_COLUMNS * width, math.ceil(count / _COLUMNS) * height), "white")
    for index in range(count):
        pictures, caption = [fit_square(photos.pixels[index], _SIDE)], classes[photos.labels[index]]
        if has_cut_outs:
            outline = photos.outline(index)
            pictures.append(cut_out(pictures[0], outline))
            if outline is None:
                caption += ": no specimen"
        pictures += [fit_square(views[index, 2 * index + number].pixels.numpy(), _SIDE) for number in range(2)]
        left, top = index % _COLUMNS * width, index // _COLUMNS * height
        sheet.paste(Image.fromarray(np.hstack(pictures)), (left, top + _CAPTION))
        ImageDraw.Draw(sheet).text((left, top + 1), caption, "black")
    with replacing_file(path) as draft:
        sheet.save(draft, "JPEG", quality=90)


def cut_out(photo: Pixels, outline: Outline | None) -> Pixels:
    """Lay the specimen of a square H×W×3 on blue, with its head up."""
    side, blue = len(photo), np.full_like(photo, _BLUE)
    if outline is None:
        return blue
    alpha = cv2.resize(outline.with_limbs, (side, side)) / np.float32(255)
    matrix = pixel_matrix(pack_pose(-(outline.angle or 0.0)), side, side)
    laid = cv2.blendLinear(photo, blue, alpha, 1 - alpha)
    return np.asarray(cv2.warpAffine(laid, matrix, (side, side), borderValue=_BLUE), np.uint8)
