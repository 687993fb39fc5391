"""A live camera: always its newest frame."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo

import cv2

from pstn.runtime.arrays import Pixels
from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera.address import open_capture, without_secrets
from pstn.runtime.sources.capture import retrieve_rgb
from pstn.runtime.sources.frame import Frame

logger = logging.getLogger(__name__)

OPENING_SECONDS = 8.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0
_CLOSING_SECONDS = 1.0


@dataclass(frozen=True)
class CameraSettings:
    address: str
    resolution: tuple[int, int] | None = None
    interval: float = 0.0
    """The least time between frames."""
    stall_seconds: float = 10.0
    zone: tzinfo = timezone.utc


class Camera:
    """Raises if the camera does not open. Once it has, a stall or a drop is reported and reconnected."""

    def __init__(self, settings: CameraSettings) -> None:
        self._settings, self._name = settings, without_secrets(settings.address)
        self._connection = _Connection(settings)
        try:
            self._connection.wait(OPENING_SECONDS)
        except BaseException:
            self.close()
            raise

    def frames(self) -> Iterator[Frame]:
        index, pause = 0, 0.0
        while True:
            try:
                pixels, taken = self._connection.take()
            except PstnError as error:
                self._connection.close()
                if not pause:
                    now = datetime.now(self._settings.zone)
                    yield Frame(self._name, index, None, f"{error} Reconnecting.", now, "clock", "camera")
                    index += 1
                pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
                time.sleep(pause)
                self._connection = _Connection(self._settings)
                continue
            if pause:
                logger.info("Camera %s is back.", self._name)
            yield Frame(self._name, index, pixels, None, taken, "clock", "camera")
            index, pause = index + 1, 0.0

    def close(self) -> None:
        self._connection.close()


class _Connection:
    """A thread that keeps draining one capture, whose own queue would serve stale frames."""

    def __init__(self, settings: CameraSettings) -> None:
        self._settings, self._name = settings, without_secrets(settings.address)
        self._changed = threading.Condition()
        self._newest: tuple[Pixels, datetime] | None = None
        self._newest_at = self._due = 0.0
        self._heard_at = time.monotonic()
        self._failure: PstnError | None = None
        self._closing = False
        # A daemon, because a read from a hung USB camera may never return.
        self._thread = threading.Thread(target=self._run, name="pstn-camera", daemon=True)
        self._thread.start()

    def wait(self, patience: float) -> tuple[Pixels, datetime]:
        with self._changed:
            while self._newest is None:
                if self._failure:
                    raise self._failure
                left = self._heard_at + patience - time.monotonic()
                if left <= 0:
                    raise PstnError(
                        f"Camera {self._name} gave no frame for {patience:g} s. Check its cable or network."
                    )
                self._changed.wait(left)
            return self._newest

    def take(self) -> tuple[Pixels, datetime]:
        with self._changed:
            newest = self.wait(max(self._settings.stall_seconds, 0 if self._newest_at else OPENING_SECONDS))
            self._newest, self._due = None, self._newest_at + self._settings.interval
            return newest

    def close(self) -> None:
        self._closing = True
        self._thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        failure = PstnError(f"Camera {self._name} stopped sending frames. Check its cable or network.")
        try:
            timeout = max(self._settings.stall_seconds, OPENING_SECONDS)
            capture = open_capture(self._settings.address, self._settings.resolution, timeout)
            try:
                self._drain(capture)
            finally:
                capture.release()
        except PstnError as error:
            failure = error
        except cv2.error:
            pass  # Its text may quote the address, with the password.
        with self._changed:
            self._failure = failure
            self._changed.notify()

    def _drain(self, capture: cv2.VideoCapture) -> None:
        while not self._closing and capture.grab():
            now = time.monotonic()
            # Frames that are not due are left undecoded, which spares a battery.
            if now >= self._due:
                taken, pixels = datetime.now(self._settings.zone), retrieve_rgb(capture)
                if pixels is None:
                    continue
                with self._changed:
                    if now >= self._due:
                        self._newest, self._newest_at = (pixels, taken), now
                        self._changed.notify()
            self._heard_at = now
