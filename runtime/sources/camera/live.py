"""Yields a live camera's newest frames, and reconnects after an outage."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timezone, tzinfo
from functools import partial

from pstn.runtime.errors import PstnError
from pstn.runtime.sources import health
from pstn.runtime.sources.camera import gstreamer, rpicam
from pstn.runtime.sources.camera.address import is_url, without_secrets
from pstn.runtime.sources.camera.base import Capture, Picture
from pstn.runtime.sources.camera.connection import OPENING_SECONDS, Connection
from pstn.runtime.sources.camera.device import Device
from pstn.runtime.sources.camera.pi_module import PiModule
from pstn.runtime.sources.camera.seams import SeamFinder
from pstn.runtime.sources.camera.stream import StreamCapture
from pstn.runtime.sources.dating import FrameDater
from pstn.runtime.sources.frame import Frame

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 60.0


@dataclass(frozen=True)
class CameraSettings:
    """Says which camera to read, and how."""

    address: str
    resolution: tuple[int, int] | None = None
    interval: float = 0.0
    """The least time between frames, in seconds."""
    stall_seconds: float = 10.0
    zone: tzinfo = timezone.utc


class Camera:
    """A live camera of any kind.

    The constructor raises if the camera gives no first picture. A later stall or drop is reported and reconnected.
    """

    def __init__(self, settings: CameraSettings) -> None:
        self._settings = settings
        self._name = without_secrets(settings.address)
        self._open_capture, self._remedy = _choose_capture(settings)
        self._seams = SeamFinder()
        self._dater = FrameDater()
        self._connection = self._connect()
        try:
            first, _ = self._connection.take(interval=0)
        except BaseException:
            self.close()
            raise
        self._size = first.size
        self._seams.has_new_seam(first.pixels)  # Gives the next picture something to be compared with.

    def frames(self) -> Iterator[Frame]:
        """Yield frames without end. An outage gives one frame with an error, and each new cause of it is logged."""
        index = 0
        retry_seconds = _FIRST_RETRY_SECONDS
        outage_causes: set[str] = set()
        while True:
            try:
                picture, arrival = self._connection.take(self._settings.interval)
            except PstnError as error:
                failed_at = time.monotonic()
                self._connection.close()
                if not outage_causes:
                    outage = Frame(self._name, index, error=f"{error} Reconnecting.", kind="camera")
                    yield self._dated(outage, failed_at)
                    index += 1
                elif str(error) not in outage_causes:
                    logger.warning("%s Still reconnecting.", error)
                outage_causes.add(str(error))
                time.sleep(retry_seconds)
                retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)
                self._connection = self._connect()
                continue
            if outage_causes:
                logger.info("Camera %s is back.", self._name)
                outage_causes.clear()
                retry_seconds = _FIRST_RETRY_SECONDS
            yield self._dated(self._to_frame(picture, index), arrival)
            del picture  # Else two pictures are in memory while the next is decoded.
            index += 1

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> Connection:
        stall_seconds = self._settings.stall_seconds
        return Connection(self._open_capture, name=self._name, stall_seconds=stall_seconds, remedy=self._remedy)

    def _dated(self, frame: Frame, arrival: float) -> Frame:
        return self._dater.dated(frame, self._settings.zone, age=time.monotonic() - arrival)

    def _to_frame(self, picture: Picture, index: int) -> Frame:
        """Make a frame of a picture, and flag it if it is damaged or has a new size."""
        faults = []
        is_jpeg = picture.jpeg is not None
        if picture.damaged or (is_jpeg and self._seams.has_new_seam(picture.pixels)):
            faults.append(health.DAMAGED)
        if picture.size != self._size:
            logger.warning("Camera %s changed from %dx%d to %dx%d.", self._name, *self._size, *picture.size)
            self._size = picture.size
            faults.append(health.RESIZED)
        return Frame(self._name, index, pixels=picture.pixels, kind="camera", faults=tuple(faults), jpeg=picture.jpeg)


def _choose_capture(settings: CameraSettings) -> tuple[Callable[[], Capture], str]:
    """Choose between a Pi's module, a device, a stream and a GStreamer pipeline.

    Returns the function that opens the camera, and the remedy to name when it fails.
    """
    address = settings.address
    # Longer than the connection's own timeout, so that silence always gets the same message.
    timeout = max(settings.stall_seconds, OPENING_SECONDS) + 1
    if rpicam.is_module(address):
        return PiModule(address, settings.resolution, timeout).open, rpicam.REMEDY
    if not is_url(address) and not gstreamer.is_pipeline(address):
        return Device(address, settings.resolution).open, "Check its cable."
    if settings.resolution:
        logger.warning("--resolution is for V4L2 devices. A stream or a pipeline sets its own.")
    if is_url(address):
        return partial(StreamCapture, address, timeout), "Check its power and the network."
    if settings.interval >= 1 and gstreamer.converts_every_frame(address):
        logger.warning(
            "This pipeline converts frames that --interval then drops. "
            "To spare the CPU, put `videorate drop-only=true max-rate=1` before its converters."
        )
    return partial(gstreamer.open_pipeline, address), gstreamer.REMEDY
