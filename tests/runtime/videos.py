"""Videos as cameras and editors write them, made with FFmpeg's own program."""

import shutil
import subprocess

import pytest

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not on the PATH")
H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-crf", 18, "-preset", "veryfast")


def ffmpeg(*arguments, **options):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True, **options)


def encode(path, frames, *options, rate=1, created=None):
    """H.264, unless there are `options`. `created` is the container's time, in ISO 8601."""
    path.parent.mkdir(parents=True, exist_ok=True)
    size = "{1}x{0}".format(*frames[0].shape)
    stamp = ("-metadata", f"creation_time={created}") if created else ()
    source = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", rate, "-i", "-")
    ffmpeg(*source, *(options or H264), *stamp, path, input=b"".join(frame.tobytes() for frame in frames))
    return path
