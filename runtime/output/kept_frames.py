"""Saves a camera's untouched frames within a budget of disk space, for `--keep-frames`."""

from __future__ import annotations

import logging
import re
import shutil
from pathlib import Path

import cv2

from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.sources.frame import Frame

logger = logging.getLogger(__name__)

_LEAST_FREE_BYTES = 10**9
"""Left for the database, which matters more."""


class FrameKeeper:
    """Saves frames until its budget is spent, and then counts them in `not_kept`. It never deletes to make room."""

    def __init__(self, folder: Path, gigabytes: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._budget_bytes = gigabytes * 1e9
        self._used_bytes = self._measure_folder()
        self._is_skipping = False
        self.not_kept = 0

    def keep(self, frame: Frame) -> Path | None:
        """Save the camera's own JPEG, or else a lossless PNG. Return its path, or None if it was not kept."""
        content = frame.jpeg or _as_png(frame)
        path = self._path_of(frame)
        try:
            obstacle = self._why_no_room(len(content))
            if obstacle is None:
                with replacing_file(path) as draft:
                    draft.write_bytes(content)
        except OSError as error:
            obstacle = f"{error.strerror}. Check its disk and its permissions"
        if obstacle:
            self._skip(obstacle)
            return None
        self._used_bytes += len(content)
        self._is_skipping = False
        return path

    def _path_of(self, frame: Frame) -> Path:
        """Return TRAP/NIGHT/TIME.jpg or .png, a name from which pstn-infer reads the time."""
        trap = re.sub(r"[^\w-]", "_", frame.trap or "")
        suffix = "jpg" if frame.jpeg else "png"
        return self._folder / trap / str(frame.night) / f"{frame.time:%Y%m%dT%H%M%S.%f%z}.{suffix}"

    def _why_no_room(self, size: int) -> str | None:
        if self._is_skipping:  # Someone may have taken frames away.
            self._used_bytes = self._measure_folder()
        if self._used_bytes + size > self._budget_bytes:
            return "its budget is spent. Move frames away, or raise --keep-frames-gb"
        if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
            return "its disk has under 1 GB free. Free some space"
        return None

    def _skip(self, cause: str) -> None:
        if not self._is_skipping:
            logger.warning("Frames are no longer kept in %s: %s. Recording goes on.", self._folder, cause)
        self._is_skipping = True
        self.not_kept += 1

    def _measure_folder(self) -> int:
        return sum(path.stat().st_size for path in self._folder.glob("*/*/*") if path.is_file())


def _as_png(frame: Frame) -> bytes:
    assert frame.pixels is not None
    _, png = cv2.imencode(".png", cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2BGR))
    return png.tobytes()
