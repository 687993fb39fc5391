"""Loads what a detector is trained on: photos, a trap's frames, and drawn boxes."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pstn.runtime.detection.learned.tiles import Shape, fitting_scale
from pstn.runtime.detection.scaling import rescale
from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.io.images import fit_square, open_image, read_image
from pstn.train.data.split import Collection, not_for_testing
from pstn.train.detector.boxed_images import BoxedImage
from pstn.train.detector.composing import SceneDataset
from pstn.train.detector.cutouts import CUTOUT_SIDE, Cutout
from pstn.train.detector.drawn_boxes import read_boxes
from pstn.train.detector.recipe import MIN_SIDE, SIDE_MULTIPLE, DetectorRecipe, padded_side
from pstn.train.detector.sampling import evenly_spaced
from pstn.train.detector.scene import CompressedScene, Scene, as_corners
from pstn.train.detector.sheets import Sheets, list_frames, read_sheets

logger = logging.getLogger(__name__)

_MAX_PHOTOS = 800
_MAX_HELD_OUT = 30
_NEVER_HELD_OUT = 4
_IMAGES_PER_HELD_OUT = 10
_USUAL_TILE_WIDTH = 960
_MAX_TILE_WIDTH = 1600
_USUAL_ASPECT = 9 / 16
_SMALL_BOX_QUANTILE = 0.1
_SMALL_BOX_PIXELS = 10
"""Nine drawn boxes in ten should have this many at the detector's scale."""


@dataclass(frozen=True)
class TrainingData:
    """All that a detector is trained and validated on."""

    tile: Shape
    scenes: SceneDataset
    held_out: list[CompressedScene]
    """Boxed images that are not trained on."""
    unreadable: int
    """How many images were left out."""

    def digest(self) -> str:
        """Hash all that a scene can be made of, so that a resumed run notices other data."""
        digest = hashlib.sha256(repr(self.tile).encode())
        sheets = self.scenes.sheets
        for cutout in (*self.scenes.specimens, *sheets.cutouts):
            digest.update(cutout.pixels.tobytes())
        for frames in (self.scenes.boxed, *sheets.nights):
            for frame in frames:
                digest.update(frame.jpeg + frame.insects.tobytes())
        return digest.hexdigest()


def load_training_data(
    recipe: DetectorRecipe, data: Sequence[Path], frames: Sequence[Path], boxes: Sequence[Path], fold: int | None
) -> TrainingData:
    """Load the folders that were given as --data, --frames and --boxes."""
    boxed_images = []
    for root in boxes:
        boxed_images += read_boxes(root, ["train"])
    frame_files = list_frames(frames)
    collection = Collection.read(*data) if data else None
    # The test photos are left out, since detecting and naming together are scored on them.
    photos = not_for_testing(collection, fold, recipe.seed) if collection else []
    tile = _tile_shape([file.size for file in frame_files if file.size], boxed_images, recipe.side)
    sheets = read_sheets(frame_files, tile) if frames else Sheets()
    specimens, unreadable_photos = _cut_out([photo.path for photo in evenly_spaced(photos, _MAX_PHOTOS)])
    boxed = _read_at_scale(boxed_images, tile)
    if collection and not specimens:
        raise PstnError(
            f"In no photo of {collection.name} does a specimen stand out. Give photos with a plain background."
        )
    if not (specimens or sheets.cutouts or any(len(scene.insects) for scene in boxed)):
        raise PstnError("There is no insect to learn from. Add photos with --data, or drawn boxes with --boxes.")
    training, held_out = _hold_out(boxed)
    height, width = tile
    logger.info(
        "Tiles of %d×%d. %d specimens from photos; from %d nights, %d insects and %d pieces of hardware; "
        "%d boxed images, and %d more held out.",
        width,
        height,
        len(specimens),
        len(sheets.nights),
        len(sheets.cutouts),
        sheets.hardware,
        len(training),
        len(held_out),
    )
    unreadable = unreadable_photos + sheets.unreadable + len(boxed_images) - len(boxed)
    if collection:
        unreadable += collection.unreadable
    scenes = SceneDataset(side=recipe.crop, specimens=specimens, sheets=sheets, boxed=training)
    return TrainingData(tile=tile, scenes=scenes, held_out=held_out, unreadable=unreadable)


def _cut_out(photos: Sequence[Path]) -> tuple[list[Cutout], int]:
    """Return the specimens that stand out in the photos, and how many photos could not be read."""
    specimens = []
    unreadable = 0
    for path in tqdm(photos, "Cutting out", disable=None):
        try:
            pixels = read_image(path)
        except UnreadableInputError as error:
            logger.warning("%s is left out: %s.", path, error)
            unreadable += 1
            continue
        if cutout := Cutout.from_photo(fit_square(pixels, CUTOUT_SIDE)):
            specimens.append(cutout)
    return specimens, unreadable


def _read_at_scale(images: Sequence[BoxedImage], tile: Shape) -> list[CompressedScene]:
    """Read the images that can be read, each scaled to fit a tile."""
    scenes = []
    for image in tqdm(images, "Reading boxes", disable=None):
        try:
            pixels = image.read()
        except UnreadableInputError as error:
            logger.warning("%s is left out: %s.", image.path, error)
            continue
        scaled = rescale(pixels, fitting_scale(pixels.shape, tile))
        insects = as_corners(image.insects, scaled.shape)
        crowds = as_corners(image.crowds, scaled.shape)
        scenes.append(CompressedScene.of(Scene(scaled, insects=insects, unsure=crowds)))
    return scenes


def _hold_out(boxed: list[CompressedScene]) -> tuple[list[CompressedScene], list[CompressedScene]]:
    """Split boxed images into those for training and those for validation."""
    count = min(_MAX_HELD_OUT, math.ceil((len(boxed) - _NEVER_HELD_OUT) / _IMAGES_PER_HELD_OUT))
    held_indexes = evenly_spaced(range(len(boxed)), count)
    training = [scene for index, scene in enumerate(boxed) if index not in held_indexes]
    return training, [boxed[index] for index in held_indexes]


def _tile_shape(frame_sizes: list[tuple[int, int]], images: Sequence[BoxedImage], width: int | None) -> Shape:
    """Give a tile the shape of the usual frame. Unless `width` is set, it has enough pixels for small drawn boxes."""
    sizes = list(frame_sizes)
    box_shares = []  # Each box's longer side, as a share of its image's.
    for image in images:
        try:
            with open_image(image.path) as opened:
                sizes.append(opened.size)
        except UnreadableInputError:  # It is named when it is read.
            continue
        aspect = image.aspect or opened.height / opened.width
        box_shares += [max(box.width, box.height * aspect) / max(1, aspect) for box in image.insects]
    if width is None:
        width = _width_for_boxes(box_shares)
    aspects = [min(size) / max(size) for size in sizes]
    usual_aspect = float(np.median(aspects)) if aspects else _USUAL_ASPECT
    return max(MIN_SIDE, padded_side(width * usual_aspect)), width


def _width_for_boxes(box_shares: list[float]) -> int:
    if not box_shares:
        return _USUAL_TILE_WIDTH
    needed = _SMALL_BOX_PIXELS / float(np.quantile(box_shares, _SMALL_BOX_QUANTILE))
    width = min(_MAX_TILE_WIDTH, max(_USUAL_TILE_WIDTH, needed))
    return SIDE_MULTIPLE * round(width / SIDE_MULTIPLE)
