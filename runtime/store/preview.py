"""A camera's newest frame, passed through the database from the run to the live page."""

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
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.frames import box_of

_WATCHED_SECONDS = 30
_SECONDS_APART = {True: 0.5, False: 300.0}
"""By whether someone is watching. Unwatched, each frame would wear a node's flash for nothing."""
_WIDTH, _DETAIL = 1280, 480
_NEWEST_DETECTIONS = """SELECT x, y, d.width, d.height, visit FROM frame_facts AS f JOIN links ON links.frame = f.id
JOIN detection_facts AS d ON d.frame = f.key AND d.number = links.number
WHERE f.id = (SELECT max(id) FROM frame_facts)"""


class Preview(msgspec.Struct, frozen=True):
    time: datetime | None
    width: int
    height: int
    region: Box
    health: tuple[str, ...]
    detail: Box
    sharpness: float
    """Of the detail: the contrast of its finest structure, in grey levels. It peaks in focus."""
    insects: tuple[tuple[Box, int | None], ...] = ()
    """Each box with its visit, by which review finds the name that it shows everywhere else."""


class PreviewWriter:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._written = db, -math.inf

    def offer(self, frame: Frame, region: Box, found: Sequence[tuple[Box, str]], health: tuple[str, ...]) -> None:
        is_watched = bool(self._db.execute("SELECT 1 FROM preview WHERE wanted_until > ?", [time.time()]).fetchone())
        if frame.pixels is None or time.monotonic() - self._written < _SECONDS_APART[is_watched]:
            return
        height, width = frame.pixels.shape[:2]
        # The middle, and not an insect: a place that jumps about is no help in turning a focus ring.
        side = min(_DETAIL, height, width)
        left = min(max(0, round((region.x + region.width / 2) * width - side / 2)), width - side)
        top = min(max(0, round((region.y + region.height / 2) * height - side / 2)), height - side)
        detail = frame.pixels[top : top + side, left : left + side]
        place = Box(left / width, top / height, side / width, side / height)
        visit_in = {box_of(row): row["visit"] for row in self._db.execute(_NEWEST_DETECTIONS)}
        facts = Preview(
            time=frame.time,
            width=width,
            height=height,
            region=region,
            health=health,
            detail=place,
            sharpness=_sharpness(detail),
            insects=tuple((box, visit_in.get(box)) for box, _ in found),
        )
        pictures = map(_jpeg, (rescale(frame.pixels, min(1, _WIDTH / width)), detail))
        self._db.execute(
            "REPLACE INTO preview VALUES (1, (SELECT wanted_until FROM preview), ?, ?, ?)",
            [msgspec.json.encode(facts).decode(), *pictures],
        )
        self._written = time.monotonic()


def watch(db: sqlite3.Connection) -> Preview | None:
    """Ask the run for each frame in the next half minute, and describe the newest."""
    wanted, stored = db.execute("SELECT max(wanted_until), max(json) FROM preview").fetchone()
    if abs((wanted or 0) - (until := time.time() + _WATCHED_SECONDS)) > _WATCHED_SECONDS / 2:
        with transaction(db):
            db.execute("INSERT OR IGNORE INTO preview (id) VALUES (1)")
            db.execute("UPDATE preview SET wanted_until = ?", [until])
    return msgspec.json.decode(stored, type=Preview) if stored else None


def preview_jpeg(db: sqlite3.Connection, *, detail: bool) -> bytes:
    return db.execute("SELECT max(iif(?, detail, whole)) FROM preview", [detail]).fetchone()[0] or b""


def _sharpness(pixels: Pixels) -> float:
    """Smoothing first keeps the sensor's noise from passing for detail."""
    grey = cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype("float32"), (0, 0), 1)
    return round(float(cv2.Laplacian(grey, cv2.CV_32F, ksize=3).std()), 2)


def _jpeg(pixels: Pixels) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
