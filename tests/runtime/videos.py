"""Writes videos as cameras and editors do, with PyAV."""

from fractions import Fraction
from itertools import islice

import av

_PIXEL_FORMATS = {"libx264": "yuv420p", "mjpeg": "yuvj420p"}
_CODEC_OPTIONS = {
    # One keyframe, at the start. B-frames make the order of packets differ from that of the frames.
    "libx264": {"crf": "18", "preset": "veryfast", "sc_threshold": "0"},
    "mjpeg": {"qmin": "2", "qmax": "2"},
}


def encode(path, frames, *, codec="libx264", rate=1, created=None, positions=None, **codec_options):
    """Write RGB frames as a video, in the container that the path's suffix names.

    `created` is the container's time, in ISO 8601. `positions` gives each frame's time in steps of 1/`rate`, and is
    by default 0, 1, 2 and so on.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # With faststart an MP4's index comes first, so that the file opens though its end is lost.
    container_options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", container_options=container_options) as container:
        if created:
            container.metadata["creation_time"] = created
        stream = container.add_stream(codec, rate=Fraction(rate), options=_CODEC_OPTIONS[codec] | codec_options)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = _PIXEL_FORMATS[codec]
        stream.thread_count = 1
        for pixels, position in zip(frames, positions or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = position
            frame.time_base = 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def copy_packets(source, target, *, count=None, trim_seconds=0):
    """Copy a video's first `count` packets, or all, without decoding them.

    `trim_seconds` hides the start as an editor does: the packets stay, and the container says to skip them.
    """
    with av.open(str(source)) as reading, av.open(str(target), "w") as writing:
        stream = writing.add_stream_from_template(reading.streams.video[0])
        packets = (packet for packet in reading.demux() if packet.size)
        for packet in islice(packets, count):
            shift = int(trim_seconds / packet.time_base)
            packet.pts -= shift
            if packet.dts is not None:
                packet.dts -= shift
            packet.stream = stream
            writing.mux(packet)
    return target
