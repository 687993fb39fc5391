"""OpenCV's capture as a `Capture`, for devices and GStreamer pipelines."""

from __future__ import annotations

from functools import partial

import cv2

from pstn.runtime.sources.camera.base import Decode, Picture
from pstn.runtime.sources.camera.decoding import decode_jpeg
from pstn.runtime.sources.capture import retrieve_rgb


class OpenCvCapture:
    """With `gives_jpeg`, OpenCV has been told to hand over the camera's bytes undecoded."""

    def __init__(self, capture: cv2.VideoCapture, *, gives_jpeg: bool = False) -> None:
        self._capture, self._gives_jpeg = capture, gives_jpeg

    def grab(self) -> bool:
        return self._capture.grab()

    def retrieve(self) -> Decode:
        if self._gives_jpeg:
            _, data = self._capture.retrieve()
            return partial(decode_jpeg, b"" if data is None else data.tobytes())
        pixels = retrieve_rgb(self._capture)
        return lambda: None if pixels is None else Picture(pixels)

    def release(self) -> None:
        self._capture.release()
