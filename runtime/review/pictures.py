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
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.recutting import read_again
from pstn.runtime.store.review_store import ReviewStore

SURROUNDINGS = 3
"""A close look cuts this many times a crop's width from the frame, so that turning it leaves no empty corners."""
_TILE_SIDE = 224
_SHEET_WIDTH = 1600


class NoPictureError(PstnError):
    """A picture cannot be shown. The message says why."""


class Pictures:
    """Makes the pictures of one database, on any thread. `lock_store` holds the database for a `with` block."""

    def __init__(self, store: ReviewStore, lock_store: Callable[[], AbstractContextManager[None]]) -> None:
        self._store = store
        self._lock_store = lock_store
        # One frame is decoded at a time, and only the latest is kept, since it may take hundreds of megabytes.
        self._decoding_lock = threading.Lock()
        self._frame_pixels = lru_cache(1)(self._decode)

    def kept_jpeg(self, detection: DetectionId) -> bytes:
        """Return a crop as it is stored, with the insect as it lay."""
        with self._lock_store():
            crop = self._store.crop(detection)
        if crop is None:
            raise NoPictureError("No crop of it was kept.")
        return crop.jpeg

    def tile_webp(self, detection: DetectionId, angle: float) -> bytes:
        """Return a kept crop, turned upright."""
        return upright_webp(self.kept_jpeg(detection), angle, _TILE_SIDE)

    def grey_jpeg(self) -> bytes:
        """Return the picture of a visit that has no crop."""
        return missing_crop(0, 0, _TILE_SIDE).jpeg

    def sheet_jpeg(self, frame: int) -> bytes:
        """Return a whole frame, reduced."""
        with self._decoding_lock:
            pixels = self._frame_pixels(frame)
            scale = min(1, _SHEET_WIDTH / pixels.shape[1])
            return _jpeg(rescale(pixels, scale), quality=85)

    def original_jpeg(self, detection: DetectionId) -> bytes:
        """Cut a detection and its surroundings from its frame, at the camera's resolution."""
        with self._lock_store():
            sighting = self._store.sighting_at(detection)
        if sighting is None:
            raise NoPictureError("That detection is in no visit.")
        box = sighting.box
        margin = (SURROUNDINGS - 1) / 2
        around = Box(
            x=box.x - margin * box.width,
            y=box.y - margin * box.height,
            width=SURROUNDINGS * box.width,
            height=SURROUNDINGS * box.height,
        )
        with self._decoding_lock:
            return _jpeg(cut_crop(self._frame_pixels(sighting.frame), around), quality=97)

    def _decode(self, frame: int) -> Pixels:
        with self._lock_store():
            row = self._store.frame(frame)
        if row is None:
            raise NoPictureError("There is no such frame.")
        pixels = read_again(row)
        if pixels is None:
            raise NoPictureError(_why_unreadable(row))
        return pixels


def _why_unreadable(frame: rows.Row) -> str:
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
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return jpeg.tobytes()
