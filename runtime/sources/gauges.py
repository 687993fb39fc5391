"""Measures a camera's lamp and focus through a night, so that a slow decline shows before frames are flagged."""

from __future__ import annotations

from datetime import date, datetime
from statistics import median

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.sources import health
from pstn.runtime.sources.timestamps import night_of

_DARK_HOURS = (21, 22, 23, 0, 1, 2)
"""On the trap's clock. In other hours the picture may show the weather more than the lamp."""
_SECONDS_APART = 60
_SAMPLES_ACROSS = 160


class Gauges:
    """Holds the medians of the latest night that was measured."""

    def __init__(self) -> None:
        self._night: date | None = None
        self._last = 0.0
        self._lamps: list[float] = []
        self._focuses: list[float] = []

    @property
    def lamp(self) -> float | None:
        """The grey level of the lit sheet."""
        return round(median(self._lamps), 1) if self._lamps else None

    @property
    def focus(self) -> float | None:
        """As `health.sharpness` gives it."""
        return round(median(self._focuses), 3) if self._focuses else None

    def measure(self, pixels: Pixels, time: datetime) -> None:
        if time.hour not in _DARK_HOURS or abs(time.timestamp() - self._last) < _SECONDS_APART:
            return
        self._last = time.timestamp()
        if night_of(time) != self._night:
            self._night = night_of(time)
            self._lamps = []
            self._focuses = []
        if health.DARK in health.picture_faults(pixels):  # A lamp on a timer gives these too. They are counted apart.
            return
        step = max(1, pixels.shape[1] // _SAMPLES_ACROSS)
        grey = cv2.cvtColor(np.ascontiguousarray(pixels[::step, ::step]), cv2.COLOR_RGB2GRAY)
        self._lamps.append(float(np.percentile(grey, 90)))
        sharpness = health.sharpness(pixels)
        if sharpness < 1:  # A bare sheet has no edge to judge by.
            self._focuses.append(sharpness)
