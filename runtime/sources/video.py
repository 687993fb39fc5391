"""Frames from a video file."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import cv2

from pstn.runtime.images import MAX_PIXELS
from pstn.runtime.sources.capture import retrieve_rgb, silence_capture_logs
from pstn.runtime.sources.frame import Frame

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".mjpeg", ".wmv"})

# Some containers only estimate their length, from their duration.
_LEAST_SHARE_OF_FRAMES = 0.9


def read_video(path: Path) -> Iterator[Frame]:
    silence_capture_logs()
    source, index = str(path), 0
    try:
        # As a stream of the file system's bytes, since OpenCV crashes on a name that is not text.
        path.open("rb").close()
        capture = cv2.VideoCapture(bytes(path.absolute()), cv2.CAP_FFMPEG)  # type: ignore[call-overload]
    except OSError as error:
        yield Frame(source, error=f"{error.strerror}; check the path and its permissions")
        return
    try:
        promised = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
            yield Frame(source, error=f"over the limit of {MAX_PIXELS // 10**6} megapixels; reduce it")
            return
        while capture.grab() and (pixels := retrieve_rgb(capture)) is not None:
            yield Frame(source, index, pixels)
            index += 1
    finally:
        capture.release()
    if index == 0:
        yield Frame(source, error="the video has no readable frame; copy it again, or convert it to MP4")
    elif index + 1 < _LEAST_SHARE_OF_FRAMES * promised:
        yield Frame(source, index, error=f"the video ends after {index} of {promised} frames; copy it again")
