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

_SIDE = 112
_CAPTION_HEIGHT = 14
_GAP = 14
_PICTURES_PER_PHOTO = 4
_COLUMNS = 4
PHOTOS_ON_A_SHEET = 40
_BLUE = (200, 210, 255)
"""No moth has it, so a scrap of bark or sheet shows."""


def draw_specimen_sheet(photos: Photos, classes: Sequence[str], recipe: Recipe, path: Path) -> None:
    """Show the photos, each with its cut-out, head-up where the head was found, and with two training views."""
    views = TrainingViews(photos, recipe)
    has_cut_outs = bool(photos.findings or recipe.trap_views or recipe.field_views or recipe.framing == "specimen")
    width = _PICTURES_PER_PHOTO * _SIDE + _GAP
    height = _SIDE + _CAPTION_HEIGHT
    sheet = Image.new("RGB", (_COLUMNS * width, math.ceil(len(photos) / _COLUMNS) * height), "white")
    for index in range(len(photos)):
        photo = fit_square(photos.pixels[index], _SIDE)
        pictures = [photo]
        caption = classes[photos.labels[index]]
        if has_cut_outs:
            outline = photos.outline(index)
            pictures.append(cut_out(photo, outline))
            if outline is None:
                caption += ": no specimen"
        for seed in (2 * index, 2 * index + 1):
            pictures.append(fit_square(views[index, seed].pixels.numpy(), _SIDE))
        row, column = divmod(index, _COLUMNS)
        left = column * width
        top = row * height
        sheet.paste(Image.fromarray(np.hstack(pictures)), (left, top + _CAPTION_HEIGHT))
        ImageDraw.Draw(sheet).text((left, top + 1), caption, "black")
    with replacing_file(path) as draft:
        sheet.save(draft, "JPEG", quality=90)


def cut_out(photo: Pixels, outline: Outline | None) -> Pixels:
    """Lay the specimen of a square H×W×3 on blue, with its head up."""
    side = len(photo)
    blue = np.full_like(photo, _BLUE)
    if outline is None:
        return blue
    alpha = cv2.resize(outline.with_limbs, (side, side)) / np.float32(255)
    matrix = pixel_matrix(pack_pose(-(outline.angle or 0.0)), side, side)
    laid = cv2.blendLinear(photo, blue, alpha, 1 - alpha)
    return np.asarray(cv2.warpAffine(laid, matrix, (side, side), borderValue=_BLUE), np.uint8)
