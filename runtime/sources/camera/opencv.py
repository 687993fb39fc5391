"""Adapts OpenCV's VideoCapture to `Capture`, for devices and GStreamer pipelines."""

from __future__ import annotations

from functools import partial

import cv2

from pstn.runtime.sources.camera.base import Decode, Picture
from pstn.runtime.sources.camera.decoding import decode_jpeg
from pstn.runtime.sources.capture import retrieve_rgb


class OpenCvCapture:
    """A camera that OpenCV reads. With `gives_jpeg`, OpenCV has been told to hand over its bytes undecoded."""

    def __init__(self, capture: cv2.VideoCapture, *, gives_jpeg: bool = False) -> None:
        self._capture = capture
        self._gives_jpeg = gives_jpeg

    def grab(self) -> bool:
        return self._capture.grab()

    def retrieve(self) -> Decode:
        if self._gives_jpeg:
            _, data = self._capture.retrieve()
            jpeg = b"" if data is None else data.tobytes()
            return partial(decode_jpeg, jpeg)
        pixels = retrieve_rgb(self._capture)
        picture = None if pixels is None else Picture(pixels)
        return lambda: picture

    def release(self) -> None:
        self._capture.release()
