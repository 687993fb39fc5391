"""Keeping a camera's untouched frames, within a budget of disk space."""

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
    """Nothing is deleted to make room. Once the budget is spent, frames are counted and not kept."""

    def __init__(self, folder: Path, gigabytes: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._budget = folder, gigabytes * 1e9
        self._used = self._measure()
        self._is_full = False
        self.not_kept = 0

    def keep(self, frame: Frame) -> Path | None:
        """Save the camera's own JPEG, else a lossless PNG, under a name that `pstn-infer` reads the time from."""
        assert frame.pixels is not None
        content = frame.jpeg or cv2.imencode(".png", cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
        trap = re.sub(r"[^\w-]", "_", frame.trap or "")
        path = (
            self._folder / trap / str(frame.night) / f"{frame.time:%Y%m%dT%H%M%S.%f%z}.{'jpg' if frame.jpeg else 'png'}"
        )
        try:
            if self._is_full:  # Someone may have taken frames away.
                self._used = self._measure()
            if self._used + len(content) > self._budget:
                return self._pass_over("its budget is spent. Move frames away, or raise --keep-frames-gb")
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
                return self._pass_over("its disk has under 1 GB free. Free some space")
            with replacing_file(path) as draft:
                draft.write_bytes(content)
        except OSError as error:
            return self._pass_over(f"{error.strerror}. Check its disk and its permissions")
        self._used, self._is_full = self._used + len(content), False
        return path

    def _pass_over(self, cause: str) -> Path | None:
        if not self._is_full:
            logger.warning("Frames are no longer kept in %s: %s. Recording goes on.", self._folder, cause)
        self._is_full, self.not_kept = True, self.not_kept + 1
        return None

    def _measure(self) -> int:
        return sum(path.stat().st_size for path in self._folder.glob("*/*/*") if path.is_file())
