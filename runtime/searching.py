"""Runs the detector over each night's frames in their order, on whichever thread reads them."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import cv2

from pstn.runtime.detection.base import Detector
from pstn.runtime.detection.stillness import Stillness
from pstn.runtime.sources import health
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.media import OUT_OF_MEMORY
from pstn.runtime.store.searches import Search


class Searched(NamedTuple):
    frame: Frame
    stillness: Stillness = Stillness()


class Searcher:
    """Searches frames, and carries what each search leaves to the next frame of its night."""

    def __init__(self, detector: Detector) -> None:
        self.least_side = detector.least_side
        self._detector = detector
        self._lock = threading.Lock()
        self._night: tuple[object, ...] = ()
        self._stillness = Stillness()
        self._stored: Mapping[tuple[object, ...], Search] = {}

    def continue_from(self, stored: Mapping[tuple[object, ...], Search]) -> None:
        """Forget what was searched since. `stored` is by trap and night."""
        self._night = ()
        self._stored = stored

    def stored(self, frame: Frame) -> Search:
        return self._stored.get(frame.trap_night) or Search(Stillness())

    def search(self, frame: Frame) -> Searched:
        """Find a frame's insects. A damaged frame is not searched, since what is found may well be the damage."""
        if frame.pixels is None or health.DAMAGED in frame.faults:
            return Searched(frame)
        try:
            with self._lock:
                is_new_night = frame.trap_night != self._night
                if is_new_night:
                    self._night = frame.trap_night
                    self._stillness = self.stored(frame).stillness
                # What a detector remembers is not stored, so with it a card that is continued would get other boxes.
                if is_new_night or frame.kind != "camera":
                    self._detector.forget()
                self._stillness = self._stillness.after(frame.pixels, self._detector)
                return Searched(frame, self._stillness)
        except (MemoryError, cv2.error) as error:
            if isinstance(error, cv2.error) and "alloc" not in str(error):
                raise
            return Searched(replace(frame, pixels=None, original=None, error=OUT_OF_MEMORY))
