"""Decoding a camera's frames with FFmpeg, through PyAV. OpenCV hides whether a frame was damaged or changed size."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from typing import cast

import av
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io.images import MAX_PIXELS
from pstn.runtime.sources.camera.base import Picture

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_MOST_PENDING_BYTES = 256 << 20

# FFmpeg's log quotes addresses with their passwords.
logging.getLogger("libav").addHandler(logging.NullHandler())
logging.getLogger("libav").propagate = False


def decode_jpeg(jpeg: bytes) -> Picture:
    """A JPEG is damaged if it has no end, holds an impossible code, or has too little data for its size."""
    if jpeg.find(_END_OF_IMAGE, jpeg.find(_START_OF_SCAN)) > 0 and (frame := _jpeg_frame(jpeg, strict=True)):
        return Picture(_rgb(frame), jpeg=jpeg)
    if frame := _jpeg_frame(jpeg, strict=False):
        return Picture(_rgb(frame), damaged=True, jpeg=jpeg)
    raise UnreadableInputError("a frame is too damaged to decode")


class VideoDecoder:
    """Decodes a codec such as H.264, in which each frame builds on those before it, back to a keyframe.

    Packets wait undecoded until a picture is wanted, and each keyframe replaces those that wait. So a long
    --interval costs little, and a decoder that is too slow for the stream does not fall behind it.
    One thread may call `add` while another calls `newest`.
    """

    def __init__(self, codec: str, parameters: bytes | None) -> None:
        self._context = _context(codec)
        self._context.extradata = parameters
        self._lock = threading.Lock()
        self._pending: list[tuple[av.Packet[av.VideoStream], bool]] = []
        self._pending_bytes = 0
        self._needs_keyframe = self._skipped = True
        self._damaged = False

    def add(self, packet: av.Packet[av.VideoStream], *, damaged: bool) -> None:
        """`damaged` says that data was lost in or beside this packet."""
        with self._lock:
            overflows = self._pending_bytes > _MOST_PENDING_BYTES
            if packet.is_keyframe or overflows:
                self._skipped |= bool(self._pending) or overflows
                self._pending, self._pending_bytes, self._needs_keyframe = [], 0, not packet.is_keyframe
            if not self._needs_keyframe:
                self._pending.append((packet, damaged))
                self._pending_bytes += packet.size

    def newest(self) -> Picture | None:
        """Damage lasts until the next keyframe, since each frame copies it from the one before."""
        with self._lock:
            pending, skipped = self._pending, self._skipped
            self._pending, self._pending_bytes, self._skipped = [], 0, skipped and not pending
        frame = None
        for packet, damaged in pending:
            if packet.is_keyframe and (skipped or self._damaged):
                # The decoder may still hold frames from before, which are stale or damaged.
                self._context.flush_buffers()
                self._damaged = False
            self._damaged |= damaged
            try:
                for frame in self._context.decode(packet):
                    self._damaged |= frame.is_corrupt
            except av.FFmpegError:
                self._damaged = True
        return Picture(_rgb(frame), self._damaged) if frame else None


def _jpeg_frame(jpeg: bytes, *, strict: bool) -> av.VideoFrame | None:
    # A new decoder each time, since a used one fills what is missing with an older frame.
    with suppress(av.FFmpegError):
        for frame in _context("mjpeg", err_detect="explode" if strict else "0").decode(av.Packet(jpeg)):
            return frame
    return None


def _context(codec: str, **options: str) -> av.VideoCodecContext:
    context = cast(av.VideoCodecContext, av.CodecContext.create(codec, "r"))
    # With threads, FFmpeg either holds frames back or stops reporting damage.
    context.thread_count = 1
    context.options = {"max_pixels": str(MAX_PIXELS), **options}
    return context


def _rgb(frame: av.VideoFrame) -> Pixels:
    return np.ascontiguousarray(frame.to_ndarray(format="rgb24"), np.uint8)
