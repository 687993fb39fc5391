"""Decodes a camera's frames with FFmpeg, through PyAV. OpenCV hides whether a frame was damaged or changed size."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import av
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io.images import MAX_PIXELS
from pstn.runtime.sources.camera.base import JPEG_END, JPEG_START_OF_SCAN, Picture

_MOST_PENDING_BYTES = 256 * 2**20

# FFmpeg's log quotes addresses with their passwords.
logging.getLogger("libav").addHandler(logging.NullHandler())
logging.getLogger("libav").propagate = False


def decode_jpeg(jpeg: bytes) -> Picture:
    """Decode a JPEG, and mark it damaged if it has no end, an impossible code, or too little data for its size."""
    has_end = jpeg.find(JPEG_END, jpeg.find(JPEG_START_OF_SCAN)) > 0
    if has_end:
        frame = _jpeg_frame(jpeg, strict=True)
        if frame:
            return Picture(_rgb(frame), jpeg=jpeg)
    frame = _jpeg_frame(jpeg, strict=False)
    if frame:
        return Picture(_rgb(frame), damaged=True, jpeg=jpeg)
    raise UnreadableInputError("a frame is too damaged to decode")


@dataclass(frozen=True)
class _PendingPacket:
    packet: av.Packet[av.VideoStream]
    damaged: bool


class VideoDecoder:
    """Decodes a codec such as H.264, in which each frame builds on those before it, back to a keyframe.

    Packets wait undecoded until a picture is wanted, and each keyframe replaces those that wait. So a long
    --interval costs little, and a decoder that is too slow for the stream does not fall behind it.
    One thread may call `add` while another calls `newest`.
    """

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._context = _codec_context(codec)
        self._context.extradata = extradata
        self._lock = threading.Lock()
        self._pending: list[_PendingPacket] = []
        self._pending_bytes = 0
        self._needs_keyframe = True
        self._has_skipped_packets = True
        self._is_damaged = False

    def add(self, packet: av.Packet[av.VideoStream], *, damaged: bool) -> None:
        """Queue a packet. `damaged` says that data was lost in it or beside it."""
        with self._lock:
            if packet.is_keyframe or self._pending_bytes > _MOST_PENDING_BYTES:
                dropped = self._take_pending()
                if dropped:
                    self._has_skipped_packets = True
                self._needs_keyframe = not packet.is_keyframe
            if not self._needs_keyframe:
                self._pending.append(_PendingPacket(packet, damaged))
                self._pending_bytes += packet.size

    def newest(self) -> Picture | None:
        """Decode the queued packets, and return the last picture that they give.

        Damage lasts until the next keyframe, since each frame copies it from the one before.
        """
        with self._lock:
            pending = self._take_pending()
            if not pending:
                return None
            has_skipped_packets = self._has_skipped_packets
            self._has_skipped_packets = False
        last_frame = None
        for queued in pending:
            if queued.packet.is_keyframe and (has_skipped_packets or self._is_damaged):
                # The decoder may still hold frames from before, which are stale or damaged.
                self._context.flush_buffers()
                self._is_damaged = False
            frames = self._decode(queued)
            if frames:
                last_frame = frames[-1]
        if last_frame is None:
            return None
        return Picture(_rgb(last_frame), damaged=self._is_damaged)

    def _take_pending(self) -> list[_PendingPacket]:
        """Empty the queue, and return what it held. The caller holds the lock."""
        pending = self._pending
        self._pending = []
        self._pending_bytes = 0
        return pending

    def _decode(self, queued: _PendingPacket) -> list[av.VideoFrame]:
        """Decode one packet, and remember any damage."""
        try:
            frames = self._context.decode(queued.packet)
        except av.FFmpegError:
            self._is_damaged = True
            return []
        if queued.damaged or any(frame.is_corrupt for frame in frames):
            self._is_damaged = True
        return frames


def _jpeg_frame(jpeg: bytes, *, strict: bool) -> av.VideoFrame | None:
    """Decode a JPEG, or return None. A `strict` decoder gives up at any error, and the other conceals it."""
    with suppress(av.FFmpegError):
        # A new decoder each time, since a used one fills what is missing with an older frame.
        context = _codec_context("mjpeg", err_detect="explode" if strict else "0")
        frames = context.decode(av.Packet(jpeg))
        if frames:
            return frames[0]
    return None


def _codec_context(codec: str, **options: str) -> av.VideoCodecContext:
    context = cast(av.VideoCodecContext, av.CodecContext.create(codec, "r"))
    # With threads, FFmpeg either holds frames back or stops reporting damage.
    context.thread_count = 1
    context.options = {"max_pixels": str(MAX_PIXELS), **options}
    return context


def _rgb(frame: av.VideoFrame) -> Pixels:
    """Convert a frame to H×W×3. Its rows may be padded, and are left so, since a copy of 64 MP takes 190 MB."""
    return np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
