"""Passes a camera's newest frame through the database, from the run to the live page."""

from __future__ import annotations

import math
import sqlite3
import time
from collections.abc import Sequence
from datetime import datetime

import cv2
import msgspec

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.scaling import rescale
from pstn.runtime.sources.frame import Frame
from pstn.runtime.store import rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.frames import box_of

_WATCHED_SECONDS = 30
"""How long the run takes someone to be watching, after the live page has asked."""
_WATCHED_INTERVAL = 0.5
_UNWATCHED_INTERVAL = 300.0
"""The seconds between previews while nobody looks. Writing each frame would wear a node's flash for nothing."""
_WHOLE_WIDTH = 1280
_DETAIL_SIDE = 480
_JPEG_QUALITY = 85
_NEWEST_DETECTIONS = """SELECT x, y, d.width, d.height, visit FROM frame_facts AS f JOIN links ON links.frame = f.id
JOIN detection_facts AS d ON d.frame = f.key AND d.number = links.number
WHERE f.id = (SELECT max(id) FROM frame_facts)"""


class Preview(msgspec.Struct, frozen=True):
    """What is known of the newest frame, beside its two pictures."""

    time: datetime | None
    width: int
    height: int
    region: Box
    health: tuple[str, ...]
    detail: Box
    """The part of the frame that is also kept at the camera's resolution."""
    sharpness: float
    """Of the detail: the contrast of its finest structure, in grey levels. It peaks in focus."""
    insects: tuple[tuple[Box, int | None], ...] = ()
    """Each box with its visit, by which review finds the name that it shows everywhere else."""


class PreviewWriter:
    """Stores a camera's frames for the live page: often while someone watches, and else seldom."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._written_at = -math.inf

    def offer(self, frame: Frame, region: Box, boxes: Sequence[Box], health: tuple[str, ...]) -> None:
        """Store the frame that was just recorded, if a preview is due."""
        if frame.pixels is None or not self._is_due():
            return
        height, width = frame.pixels.shape[:2]
        detail, detail_box = _cut_detail(frame.pixels, region)
        whole = rescale(frame.pixels, min(1, _WHOLE_WIDTH / width))
        visit_in = {box_of(row): row["visit"] for row in self._db.execute(_NEWEST_DETECTIONS)}
        preview = Preview(
            time=frame.time,
            width=width,
            height=height,
            region=region,
            health=health,
            detail=detail_box,
            sharpness=_sharpness(detail),
            insects=tuple((box, visit_in.get(box)) for box in boxes),
        )
        self._db.execute(
            "REPLACE INTO preview VALUES (1, (SELECT wanted_until FROM preview), :json, :whole, :detail)",
            {"json": rows.as_json(preview), "whole": _jpeg(whole), "detail": _jpeg(detail)},
        )
        self._written_at = time.monotonic()

    def _is_due(self) -> bool:
        is_watched = rows.exists(self._db, "SELECT 1 FROM preview WHERE wanted_until > ?", time.time())
        interval = _WATCHED_INTERVAL if is_watched else _UNWATCHED_INTERVAL
        return time.monotonic() - self._written_at >= interval


def watch(db: sqlite3.Connection) -> Preview | None:
    """Ask the run for each frame in the next half minute, and describe the newest."""
    stored = rows.value_of(db, "SELECT json FROM preview")
    asked_until = rows.value_of(db, "SELECT wanted_until FROM preview") or 0
    until = time.time() + _WATCHED_SECONDS
    if abs(until - asked_until) > _WATCHED_SECONDS / 2:  # So that most requests write nothing.
        with transaction(db):
            db.execute("INSERT OR IGNORE INTO preview (id) VALUES (1)")
            db.execute("UPDATE preview SET wanted_until = ?", [until])
    return msgspec.json.decode(stored, type=Preview) if stored else None


def preview_jpeg(db: sqlite3.Connection, *, detail: bool) -> bytes:
    """Return the newest frame, or its detail. The JPEG is empty if there is none yet."""
    column = "detail" if detail else "whole"
    return rows.value_of(db, f"SELECT {column} FROM preview") or b""


def _cut_detail(pixels: Pixels, region: Box) -> tuple[Pixels, Box]:
    """Cut a square from the region's middle. One that followed an insect would be no help in turning a focus ring."""
    height, width = pixels.shape[:2]
    side = min(_DETAIL_SIDE, height, width)
    middle_x = (region.x + region.width / 2) * width
    middle_y = (region.y + region.height / 2) * height
    left = min(max(0, round(middle_x - side / 2)), width - side)
    top = min(max(0, round(middle_y - side / 2)), height - side)
    box = Box(x=left / width, y=top / height, width=side / width, height=side / height)
    return pixels[top : top + side, left : left + side], box


def _sharpness(pixels: Pixels) -> float:
    """Measure the contrast of the finest structure. Smoothing first keeps the sensor's noise from passing for it."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype("float32")
    smooth = cv2.GaussianBlur(grey, ksize=(0, 0), sigmaX=1)
    edges = cv2.Laplacian(smooth, cv2.CV_32F, ksize=3)
    return round(float(edges.std()), 2)


def _jpeg(pixels: Pixels) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return jpeg.tobytes()
