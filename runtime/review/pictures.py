"""Makes the pictures that the pages show: of kept crops, and of frames whose files are still at hand.

A picture's address names its detection and not its visit, so that no join or split can put another insect there.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path

import cv2

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.kept_crops import missing_crop
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.crops import cut_crop
from pstn.runtime.detection.scaling import rescale
from pstn.runtime.errors import PstnError
from pstn.runtime.reports.page.thumbnails import upright_webp
from pstn.runtime.store import rows
from pstn.runtime.store.deriving.facts import Place
from pstn.runtime.store.recutting import read_again
from pstn.runtime.store.review_store import ReviewStore

SURROUNDINGS = 3
"""A close look cuts this many times a crop's width from the frame, so that turning it leaves no empty corners."""
_TILE_SIDE, _SHEET_WIDTH = 224, 1600


class NoPictureError(PstnError):
    """Says why there is none."""


class Pictures:
    """Its methods run on several threads. `turn` waits for the database."""

    def __init__(self, store: ReviewStore, turn: Callable[[], AbstractContextManager[None]]) -> None:
        self._store = store
        self._turn = turn
        # One at a time, and only the latest is kept, since a frame may take hundreds of megabytes.
        self._decoding = threading.Lock()
        self._pixels = lru_cache(1)(self._decode)

    def kept_jpeg(self, place: Place) -> bytes:
        """Give a crop as it is stored, with the insect as it lay."""
        with self._turn():
            crop = self._store.crop(place)
        if crop is None:
            raise NoPictureError("No crop of it was kept.")
        return crop.jpeg

    def tile_webp(self, place: Place, angle: float) -> bytes:
        return upright_webp(self.kept_jpeg(place), angle, _TILE_SIDE)

    def grey_jpeg(self) -> bytes:
        """Give the picture of a visit that has no crop."""
        return missing_crop(0, 0, _TILE_SIDE).jpeg

    def sheet_jpeg(self, frame: int) -> bytes:
        with self._decoding:
            pixels = self._pixels(frame)
            return _jpeg(rescale(pixels, min(1, _SHEET_WIDTH / pixels.shape[1])), quality=85)

    def original_jpeg(self, place: Place) -> bytes:
        """Cut a detection and its surroundings from its frame, at the camera's resolution."""
        with self._turn():
            sighting = self._store.sighting_at(place)
        if sighting is None:
            raise NoPictureError("That detection is in no visit.")
        x, y, width, height = sighting.box
        more = (SURROUNDINGS - 1) / 2
        around = Box(x - more * width, y - more * height, SURROUNDINGS * width, SURROUNDINGS * height)
        with self._decoding:
            return _jpeg(cut_crop(self._pixels(sighting.frame), around), quality=97)

    def _decode(self, frame: int) -> Pixels:
        with self._turn():
            row = self._store.frame(frame)
        if row is None:
            raise NoPictureError("There is no such frame.")
        pixels = read_again(row)
        if pixels is None:
            raise NoPictureError(_why_unread(row))
        return pixels


def _why_unread(frame: rows.Row) -> str:
    if frame["kind"] != "camera":
        path = Path(frame["folder"], Path(frame["source"]).name)
    elif frame["kept"]:
        path = Path(frame["kept"])
    else:
        return "This frame came from a camera, and was not kept. pstn-infer --keep-frames keeps them."
    if path.is_file():
        return f"{path} is no longer the file that was read, or cannot be opened. Put the original there to see it."
    return f"The database holds crops and no frames, and {path} is not on this machine. Put it there to see it."


def _jpeg(pixels: Pixels, quality: int) -> bytes:
    settings = [cv2.IMWRITE_JPEG_QUALITY, quality]
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), settings)[1].tobytes()
