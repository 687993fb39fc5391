"""Frames from a video file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import cv2

from pstn.runtime.io.images import MAX_PIXELS
from pstn.runtime.sources.capture import retrieve_rgb, silence_capture_logs
from pstn.runtime.sources.frame import Frame

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".mjpeg", ".wmv"})

_WITH_EXACT_LENGTH = frozenset({".mp4", ".m4v", ".mov", ".avi"})
# Other containers only estimate their length, from their duration.
_LEAST_SHARE_OF_FRAMES = 0.9


def read_video(path: Path, start: Frame, skip: int = 0) -> Iterator[Frame]:
    """`start` has the source, key and time of the first frame. The first `skip` frames are passed over."""
    silence_capture_logs()
    # The file system's own bytes, since OpenCV crashes on a name that is not text.
    capture = cv2.VideoCapture(bytes(path.absolute()), cv2.CAP_FFMPEG)  # type: ignore[call-overload]
    index = 0
    try:
        promised, rate = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), capture.get(cv2.CAP_PROP_FPS)
        start = replace(start, kind="video", frame_rate=rate if rate > 0 else None)
        if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
            yield replace(start, error=f"over the limit of {MAX_PIXELS // 10**6} megapixels; reduce it")
            return
        if 0 < skip == promised and path.suffix.lower() in _WITH_EXACT_LENGTH:
            return
        while capture.grab():
            if index >= skip:
                if (pixels := retrieve_rgb(capture)) is None:
                    break
                time = start.time and _later(start.time, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
                yield replace(start, index=index, pixels=pixels, time=time)
            index += 1
    finally:
        capture.release()
    if index == 0:
        yield replace(start, error="the video has no readable frame; copy it again, or convert it to MP4")
    elif index + 1 < _LEAST_SHARE_OF_FRAMES * promised:
        yield replace(start, index=index, error=f"the video ends after {index} of {promised} frames; copy it again")


def _later(time: datetime, seconds: float) -> datetime:
    """In elapsed time. Adding to a zoned datetime moves the wall clock, which is wrong across daylight saving."""
    return datetime.fromtimestamp(time.timestamp() + seconds, time.tzinfo)
