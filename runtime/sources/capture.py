"""Helpers for OpenCV's VideoCapture, which videos and cameras both use."""

from __future__ import annotations

import os
from typing import Any

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels


def silence_capture_logs() -> None:
    """Turn off the logs of OpenCV and its FFmpeg, which print a failing address with its password."""
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
    library: Any = cv2
    # OpenCV moved this function in 4.13.
    (library.utils.logging if hasattr(library.utils, "logging") else library).setLogLevel(0)


def retrieve_rgb(capture: cv2.VideoCapture) -> Pixels | None:
    """Decode the frame that was grabbed last."""
    retrieved, image = capture.retrieve()
    if not retrieved or image is None or image.size == 0:
        return None
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB), np.uint8)


def has_gstreamer() -> bool:
    return bool(cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER))
