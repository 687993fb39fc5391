"""Opens a GStreamer pipeline, which is how a Jetson's CSI camera is read."""

from __future__ import annotations

import cv2

from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera.address import without_secrets
from pstn.runtime.sources.camera.opencv import OpenCvCapture
from pstn.runtime.sources.capture import has_gstreamer, silence_capture_logs

REMEDY = "Try the pipeline with gst-launch-1.0. It must end in `video/x-raw,format=BGR ! appsink`."


def is_pipeline(address: str) -> bool:
    return "!" in address


def open_pipeline(pipeline: str) -> OpenCvCapture:
    if not has_gstreamer():
        raise PstnError("This OpenCV was built without GStreamer. Use JetPack's, or Debian's python3-opencv.")
    silence_capture_logs()
    capture = cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER)
    if not capture.isOpened():
        raise PstnError(f"Camera {without_secrets(pipeline)} does not open. {REMEDY}")
    return OpenCvCapture(capture)


def converts_every_frame(pipeline: str) -> bool:
    """True if the pipeline has a `videoconvert`, which runs on the CPU, and no `videorate` to drop frames first."""
    before, converter, _ = pipeline.partition("videoconvert")
    return bool(converter) and "videorate" not in before
