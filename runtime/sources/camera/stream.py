"""Reads a network camera, over RTSP or HTTP."""

from __future__ import annotations

from functools import partial

import av
import av.logging

from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera.address import HOW_TO_ESCAPE, escaped_url, without_secrets
from pstn.runtime.sources.camera.base import Decode
from pstn.runtime.sources.camera.decoding import VideoDecoder, decode_jpeg

_OPTIONS = {
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
    # FFmpeg notices a missing RTP packet only in this queue, which TCP does not have unless asked.
    "reorder_queue_size": "2",
}
# FFmpeg would study several seconds of the stream, or many frames of a slow one, before it gives the first.
_QUICK_START = {"probesize": "32", "analyzeduration": "1", "fpsprobesize": "0"}
_PACKET_LOSS_MESSAGES = ("RTP: missed", "bad cseq")


class StreamCapture:
    """A camera that PyAV reads from a URL. Raises if the URL does not open, or gives no video."""

    def __init__(self, url: str, timeout: float) -> None:
        self._name = without_secrets(url)
        # Only FFmpeg's log tells of lost packets.
        av.logging.set_level(av.logging.WARNING)
        av.logging.set_skip_repeated(False)
        options = dict(_OPTIONS)
        if url.startswith(("rtsp", "http")):
            options.update(_QUICK_START)
        try:
            with av.logging.Capture() as log:
                self._container = av.open(
                    escaped_url(url), container_options=options, timeout=timeout, metadata_errors="replace"
                )
        except av.FFmpegError as error:
            # Not chained: the error quotes the URL.
            raise PstnError(f"Camera {self._name} does not open: {_cause_and_remedy(error)}") from None
        self._lost_while_opening = _reports_packet_loss(log)
        videos = [stream for stream in self._container.streams.video if stream.codec_context]
        if not videos:
            self.release()
            raise PstnError(f"Camera {self._name} sends no video that can be decoded. Set it to H.264 or MJPEG.")
        video = videos[0]
        codec = video.codec_context
        # Each frame of MJPEG is decoded by itself.
        self._decoder = None if codec.name == "mjpeg" else VideoDecoder(codec.name, codec.extradata)
        self._packets = (packet for packet in self._container.demux(video) if packet.size)
        self._decode_jpeg: Decode = lambda: None

    def grab(self) -> bool:
        try:
            with av.logging.Capture() as log:
                packet = next(self._packets)
        except (StopIteration, av.FFmpegError):
            return False
        if self._decoder:
            damaged = self._lost_while_opening or _reports_packet_loss(log) or packet.is_corrupt
            self._decoder.add(packet, damaged=damaged)
        else:
            self._decode_jpeg = partial(decode_jpeg, bytes(packet))
        self._lost_while_opening = False
        return True

    def retrieve(self) -> Decode:
        return self._decoder.newest if self._decoder else self._decode_jpeg

    def release(self) -> None:
        self._container.close()


def _reports_packet_loss(log: list[tuple[int, str, str]]) -> bool:
    text = "\n".join(message for _level, _component, message in log)
    return any(message in text for message in _PACKET_LOSS_MESSAGES)


def _cause_and_remedy(error: av.FFmpegError) -> str:
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return f"it refuses the user or the password. {HOW_TO_ESCAPE}"
    if isinstance(error, av.HTTPNotFoundError):
        return "it has no stream at that path. Look the path up in the camera's manual."
    if isinstance(error, ConnectionRefusedError):
        return "the connection is refused. Check the port, and that the camera's streaming is turned on."
    if isinstance(error, av.ExitError | TimeoutError):
        return "it does not answer. Check its power and the network, or raise --stall-seconds."
    return f"{error.strerror}. Check the URL and the network."
