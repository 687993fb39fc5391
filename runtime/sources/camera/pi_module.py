"""Adapts a Raspberry Pi's camera module to `Capture`."""

from __future__ import annotations

from functools import partial

from pstn.runtime.sources.camera.base import Decode
from pstn.runtime.sources.camera.decoding import decode_jpeg
from pstn.runtime.sources.camera.rpicam import JpegPipe, command_for


class PiModule:
    """Opens the camera module that an rpicam-vid command line names. Raises if there is none."""

    def __init__(self, address: str, resolution: tuple[int, int] | None, timeout: float) -> None:
        self._command = command_for(address, resolution)
        self._timeout = timeout
        self._pipe: JpegPipe | None = None

    def open(self) -> PipeCapture:
        # An earlier rpicam-vid that hangs still holds the camera.
        if self._pipe:
            self._pipe.stop()
        self._pipe = JpegPipe(self._command, self._timeout)
        return PipeCapture(self._pipe)


class PipeCapture:
    """A camera whose frames are the JPEGs of a running rpicam-vid."""

    def __init__(self, pipe: JpegPipe) -> None:
        self._pipe = pipe
        self._jpeg: bytes | None = None

    def grab(self) -> bool:
        self._jpeg = self._pipe.next_jpeg()
        return self._jpeg is not None

    def retrieve(self) -> Decode:
        return partial(decode_jpeg, self._jpeg or b"")

    def release(self) -> None:
        self._pipe.close()
