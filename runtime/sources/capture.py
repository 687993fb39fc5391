"""Wraps OpenCV's VideoCapture, which videos and cameras both use."""

from __future__ import annotations

import os
from typing import Any

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels

_FFMPEG_LOG_QUIET = "-8"
_OPENCV_LOG_SILENT = 0


def silence_capture_logs() -> None:
    """Turn off the logs of OpenCV and its FFmpeg, which print a failing address with its password."""
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = _FFMPEG_LOG_QUIET
    opencv: Any = cv2
    if hasattr(opencv.utils, "logging"):  # OpenCV moved the function here in 4.13.
        opencv.utils.logging.setLogLevel(_OPENCV_LOG_SILENT)
    else:
        opencv.setLogLevel(_OPENCV_LOG_SILENT)


def retrieve_rgb(capture: cv2.VideoCapture) -> Pixels | None:
    """Decode the frame that was grabbed last, as H×W×3. Return None if that fails."""
    retrieved, image = capture.retrieve()
    if not retrieved or image is None or image.size == 0:
        return None
    conversion = cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB
    return np.asarray(cv2.cvtColor(image, conversion), np.uint8)


def has_gstreamer() -> bool:
    return bool(cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER))
