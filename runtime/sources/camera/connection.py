"""One connection to a camera, from opening it until it fails."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import cv2

from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.sources.camera.base import Capture, Decode, Picture

logger = logging.getLogger(__name__)

OPENING_SECONDS = 30.0
"""How long a camera may be silent before its first picture. Some send nothing until their next keyframe."""
KEYFRAME_SECONDS = 60.0
"""How long a camera may send data that gives no picture."""
_CLOSING_SECONDS = 1.0


class Connection:
    """Drains a capture on a thread and keeps its newest frame. The capture's own queue would serve stale ones."""

    def __init__(self, name: str, stall_seconds: float, open_capture: Callable[[], Capture], remedy: str) -> None:
        self._name, self._stall_seconds, self._open_capture, self._remedy = name, stall_seconds, open_capture, remedy
        self._changed = threading.Condition()
        self._newest: tuple[Decode, float] | None = None
        self._due = 0.0
        self._heard_at = time.monotonic()
        self._failure: PstnError | None = None
        self._closing = self._gave_picture = self._told_of_unreadable = False
        # A daemon, because a read from a hung USB camera may never return.
        self._thread = threading.Thread(target=self._run, name="pstn-camera", daemon=True)
        self._thread.start()

    def take(self, interval: float) -> tuple[Picture, float]:
        """Return the newest picture and its monotonic time of arrival. The next will have arrived `interval` later.

        Raises if the camera has failed, is silent, or sends nothing that can be decoded.
        """
        patience, first_arrival = max(self._stall_seconds, KEYFRAME_SECONDS), None
        while True:
            decode, arrival = self._next_frame()
            if picture := self._decoded(decode):
                with self._changed:
                    self._due, self._gave_picture = arrival + interval, True
                return picture, arrival
            first_arrival = first_arrival or arrival
            if arrival - first_arrival > patience:
                raise PstnError(
                    f"Camera {self._name} sent data for {patience:g} s, but no picture that can be decoded. "
                    f"{self._remedy} If its keyframes are that rare, make them more frequent."
                )

    def close(self) -> None:
        self._closing = True
        self._thread.join(_CLOSING_SECONDS)

    def _next_frame(self) -> tuple[Decode, float]:
        patience = max(self._stall_seconds, 0 if self._gave_picture else OPENING_SECONDS)
        with self._changed:
            while self._newest is None or self._newest[1] < self._due:
                if self._failure:
                    raise self._failure
                left = self._heard_at + patience - time.monotonic()
                if left <= 0:
                    raise PstnError(
                        f"Camera {self._name} gave no frame for {patience:g} s. "
                        f"{self._remedy} If it is that slow, raise --stall-seconds."
                    )
                self._changed.wait(left)
            newest, self._newest = self._newest, None
            return newest

    def _decoded(self, decode: Decode) -> Picture | None:
        try:
            return decode()
        except UnreadableInputError as error:
            if not self._told_of_unreadable:
                self._told_of_unreadable = True
                logger.warning("Camera %s: %s. The next one is taken in its place.", self._name, error)
            return None

    def _run(self) -> None:
        failure = PstnError(f"Camera {self._name} stopped sending frames. {self._remedy}")
        try:
            # OpenCV's errors may quote the address, with the password.
            with suppress(cv2.error):
                capture = self._open_capture()
                try:
                    self._drain(capture)
                finally:
                    capture.release()
        except PstnError as error:
            failure = error
        with self._changed:
            self._failure = failure
            self._changed.notify()

    def _drain(self, capture: Capture) -> None:
        while not self._closing and capture.grab():
            self._heard_at = arrival = time.monotonic()
            # Frames that are not due are left unconverted, which spares a battery.
            if arrival >= self._due:
                decode = capture.retrieve()
                with self._changed:
                    self._newest = decode, arrival
                    self._changed.notify()
