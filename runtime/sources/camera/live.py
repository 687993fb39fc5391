"""A live camera: its newest frames, through outages."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timezone, tzinfo
from functools import partial
from importlib.util import find_spec

from pstn.runtime.errors import PstnError
from pstn.runtime.sources import health
from pstn.runtime.sources.camera.address import is_url, without_secrets
from pstn.runtime.sources.camera.base import Picture
from pstn.runtime.sources.camera.connection import OPENING_SECONDS, Connection
from pstn.runtime.sources.camera.seams import SeamFinder
from pstn.runtime.sources.dating import FrameDater
from pstn.runtime.sources.frame import Frame

logger = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0


@dataclass(frozen=True)
class CameraSettings:
    address: str
    resolution: tuple[int, int] | None = None
    interval: float = 0.0
    """The least time between frames."""
    stall_seconds: float = 10.0
    zone: tzinfo = timezone.utc


class Camera:
    """Raises if the camera gives no first picture. After that, a stall or a drop is reported and reconnected."""

    def __init__(self, settings: CameraSettings) -> None:
        self._settings, self._name = settings, without_secrets(settings.address)
        self._connect = _connector(settings)
        self._seams = SeamFinder()
        self._dater = FrameDater()
        self._connection = self._connect()
        try:
            first, _ = self._connection.take(interval=0)
        except BaseException:
            self.close()
            raise
        self._size = _size(first)
        self._seams.has_new_seam(first.pixels)

    def frames(self) -> Iterator[Frame]:
        """Yield frames without end. An outage gives one frame with an error, and each new cause of it is logged."""
        index, pause = 0, 0.0
        causes: set[str] = set()
        while True:
            try:
                picture, arrival = self._connection.take(self._settings.interval)
            except PstnError as error:
                failed = time.monotonic()
                self._connection.close()
                if not causes:
                    outage = Frame(self._name, index, error=f"{error} Reconnecting.", kind="camera")
                    yield self._dater.dated(outage, self._settings.zone, age=time.monotonic() - failed)
                    index += 1
                elif str(error) not in causes:
                    logger.warning("%s Still reconnecting.", error)
                causes.add(str(error))
                pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
                time.sleep(pause)
                self._connection = self._connect()
                continue
            if causes:
                logger.info("Camera %s is back.", self._name)
            frame = self._frame(index, picture)
            yield self._dater.dated(frame, self._settings.zone, age=time.monotonic() - arrival)
            index, pause, causes = index + 1, 0.0, set()

    def close(self) -> None:
        self._connection.close()

    def _frame(self, index: int, picture: Picture) -> Frame:
        damaged = picture.damaged or (picture.jpeg is not None and self._seams.has_new_seam(picture.pixels))
        faults = [health.DAMAGED] if damaged else []
        if _size(picture) != self._size:
            logger.warning("Camera %s changed from %dx%d to %dx%d.", self._name, *self._size, *_size(picture))
            self._size = _size(picture)
            faults.append(health.RESIZED)
        return Frame(self._name, index, picture.pixels, kind="camera", faults=tuple(faults), jpeg=picture.jpeg)


def _size(picture: Picture) -> tuple[int, int]:
    return picture.pixels.shape[1], picture.pixels.shape[0]


def _connector(settings: CameraSettings) -> Callable[[], Connection]:
    """Choose between a device, a Pi's module, a stream and a GStreamer pipeline, and return what connects to it."""
    if find_spec("av") is None:
        raise PstnError("Reading a camera needs PyAV, which is not installed. Run `pip install av`.")
    # Imported here, so that a run on files does not load a second FFmpeg.
    from pstn.runtime.sources.camera import gstreamer, rpicam
    from pstn.runtime.sources.camera.device import Device
    from pstn.runtime.sources.camera.pi_module import PiModule
    from pstn.runtime.sources.camera.stream import StreamCapture

    address = settings.address
    connect = partial(Connection, without_secrets(address), settings.stall_seconds)
    # Longer than the connection's own patience, so that silence always gets the same message.
    timeout = max(settings.stall_seconds, OPENING_SECONDS) + 1
    if rpicam.is_module(address):
        return partial(connect, PiModule(address, settings.resolution, timeout).open, rpicam.REMEDY)
    if not is_url(address) and "!" not in address:
        return partial(connect, Device(address, settings.resolution).open, "Check its cable.")
    if settings.resolution:
        logger.warning("--resolution is for V4L2 devices. A stream or a pipeline sets its own.")
    if is_url(address):
        return partial(connect, partial(StreamCapture, address, timeout), "Check its power and the network.")
    if settings.interval >= 1 and gstreamer.converts_every_frame(address):
        logger.warning(
            "This pipeline converts frames that --interval then drops. "
            "To spare the CPU, put `videorate drop-only=true max-rate=1` before its converters."
        )
    return partial(connect, partial(gstreamer.open_pipeline, address), gstreamer.REMEDY)
