"""Plays a folder's JPEG files into a v4l2loopback device as MJPG, one a second and in a loop.

Usage: v4l2_player.py DEVICE FOLDER WIDTH HEIGHT

The folder is listed anew for each round, so it may be a link that a test points elsewhere.
"""

import fcntl
import struct
import sys
import time
from pathlib import Path

VIDIOC_S_FMT, VIDEO_OUTPUT, FIELD_NONE = 0xC0D05605, 2, 1


def play(device, folder, width, height):
    with Path(device).open("r+b", buffering=0) as camera:
        mode = struct.pack("I4xII4sI", VIDEO_OUTPUT, int(width), int(height), b"MJPG", FIELD_NONE)
        fcntl.ioctl(camera, VIDIOC_S_FMT, mode.ljust(208, b"\0"))
        while True:
            for path in sorted(Path(folder).resolve().glob("*.jpg")):
                camera.write(path.read_bytes())
                print(path.name, flush=True)
                time.sleep(1)


if __name__ == "__main__":
    play(*sys.argv[1:])
