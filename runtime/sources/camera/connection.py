"""Holds one connection to a camera, from opening it until it fails."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import cv2

from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.sources.camera.base import Capture, Decode, Picture

logger = logging.getLogger(__name__)

OPENING_SECONDS = 30.0
"""How long a camera may be silent before its first picture. Some send nothing until their next keyframe."""
KEYFRAME_SECONDS = 60.0
"""How long a camera may send data that gives no picture."""
_CLOSING_SECONDS = 1.0


@dataclass(frozen=True)
class _UndecodedFrame:
    decode: Decode
    arrival: float
    """By the monotonic clock."""


class Connection:
    """Drains a capture on a thread and keeps its newest frame. The capture's own queue would serve stale ones."""

    def __init__(self, open_capture: Callable[[], Capture], *, name: str, stall_seconds: float, remedy: str) -> None:
        self._open_capture = open_capture
        self._name = name
        self._stall_seconds = stall_seconds
        self._remedy = remedy
        self._changed = threading.Condition()
        self._newest: _UndecodedFrame | None = None
        self._next_due = 0.0
        self._last_arrival = time.monotonic()
        self._failure: PstnError | None = None
        self._is_closing = False
        self._has_given_picture = False
        self._has_warned_of_unreadable = False
        # A daemon, because a read from a hung USB camera may never return.
        self._thread = threading.Thread(target=self._run, name="pstn-camera", daemon=True)
        self._thread.start()

    def take(self, interval: float) -> tuple[Picture, float]:
        """Return the newest picture and its monotonic time of arrival.

        The next call returns a picture that arrived at least `interval` seconds later.
        Raises if the camera has failed, is silent, or sends nothing that can be decoded.
        """
        timeout = max(self._stall_seconds, KEYFRAME_SECONDS)
        frame = self._wait_for_frame()
        deadline = frame.arrival + timeout
        while True:
            picture = self._decode_or_warn(frame)
            if picture:
                break
            if frame.arrival > deadline:
                raise PstnError(
                    f"Camera {self._name} sent data for {timeout:g} s, but no picture that can be decoded. "
                    f"{self._remedy} If its keyframes are that rare, make them more frequent."
                )
            frame = self._wait_for_frame()
        with self._changed:
            self._next_due = frame.arrival + interval
            self._has_given_picture = True
        return picture, frame.arrival

    def close(self) -> None:
        self._is_closing = True
        self._thread.join(_CLOSING_SECONDS)

    def _wait_for_frame(self) -> _UndecodedFrame:
        timeout = self._stall_seconds
        if not self._has_given_picture:
            timeout = max(timeout, OPENING_SECONDS)
        with self._changed:
            while self._newest is None or self._newest.arrival < self._next_due:
                if self._failure:
                    raise self._failure
                seconds_left = self._last_arrival + timeout - time.monotonic()
                if seconds_left <= 0:
                    raise PstnError(
                        f"Camera {self._name} gave no frame for {timeout:g} s. "
                        f"{self._remedy} If it is that slow, raise --stall-seconds."
                    )
                self._changed.wait(seconds_left)
            frame = self._newest
            self._newest = None
            return frame

    def _decode_or_warn(self, frame: _UndecodedFrame) -> Picture | None:
        try:
            return frame.decode()
        except UnreadableInputError as error:
            if not self._has_warned_of_unreadable:
                self._has_warned_of_unreadable = True
                logger.warning("Camera %s: %s. The next one is taken in its place.", self._name, error)
            return None

    def _run(self) -> None:
        """Read the camera until it ends, and then leave the cause for `take` to raise."""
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
        while not self._is_closing and capture.grab():
            arrival = time.monotonic()
            self._last_arrival = arrival
            # Frames that are not due are left unconverted, which spares a battery.
            if arrival >= self._next_due:
                decode = capture.retrieve()
                with self._changed:
                    self._newest = _UndecodedFrame(decode, arrival)
                    self._changed.notify()
