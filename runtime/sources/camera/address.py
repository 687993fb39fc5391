"""Opening what --camera names: a V4L2 device, a stream's URL or a GStreamer pipeline."""

from __future__ import annotations

import logging
import os
import re
from itertools import groupby
from pathlib import Path

import cv2

from pstn.runtime.errors import PstnError
from pstn.runtime.sources.capture import has_gstreamer, silence_capture_logs

logger = logging.getLogger(__name__)

# A driver answers a request for too large a mode with the largest that it has.
_BEYOND_ANY_CAMERA = (16384, 16384)
_SECRETS = (
    # Up to the last @, since people type passwords with @, / and spaces unescaped.
    re.compile(r"(?s)://(.*)@"),
    re.compile(r"""(?i)(?:pass\w*|pwd?|token|secret|key|auth\w*|loginpas)\s*=\s*("[^"]*"|'[^']*'|[^\s&]*)"""),
)


def without_secrets(address: str) -> str:
    """The only form of a camera's address that may reach a log or a record."""
    hidden: set[int] = set()
    for secret in _SECRETS:
        for match in secret.finditer(address):
            hidden.update(range(*match.span(1)))
    runs = groupby(enumerate(address), lambda entry: entry[0] in hidden)
    return "".join("***" if secret else "".join(letter for _, letter in run) for secret, run in runs)


def open_capture(address: str, resolution: tuple[int, int] | None, timeout: float) -> cv2.VideoCapture:
    silence_capture_logs()
    name = without_secrets(address)
    if re.match(r"\w+://", address):
        limits = [
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
            int(1000 * timeout),
            cv2.CAP_PROP_READ_TIMEOUT_MSEC,
            int(1000 * timeout),
        ]
        capture = cv2.VideoCapture(address, cv2.CAP_FFMPEG, limits)
        remedy = "Check the URL, its password and the network."
    elif "!" in address:
        if not has_gstreamer():
            raise PstnError("This OpenCV was built without GStreamer. Use JetPack's, or Debian's python3-opencv.")
        capture = cv2.VideoCapture(address, cv2.CAP_GSTREAMER)
        remedy = "Try the pipeline with gst-launch-1.0. It must end in `video/x-raw,format=BGR ! appsink`."
    else:
        return _open_device(Path(f"/dev/video{address}" if address.isdecimal() else address), name, resolution)
    if not capture.isOpened():
        raise PstnError(f"Camera {name} does not open. {remedy}")
    if resolution:
        logger.warning("--resolution is for V4L2 devices. A stream or a pipeline sets its own.")
    return capture


def _open_device(device: Path, name: str, resolution: tuple[int, int] | None) -> cv2.VideoCapture:
    if not device.exists():
        present = ", ".join(map(str, sorted(Path("/dev").glob("video*")))) or "none"
        # A URL that was typed without its scheme ends up here, with its password.
        shown = name.rpartition("@")[2]
        raise PstnError(f"There is no camera at {shown} (cameras here: {present}). Plug it in, or name another.")
    if not device.is_char_device():
        raise PstnError(f"{name} is not a camera. To read a file or a folder, leave out --camera.")
    if not os.access(device, os.R_OK | os.W_OK):
        raise PstnError(f"No permission to use camera {name}. Add this user to the `video` group, and log in again.")
    capture = cv2.VideoCapture(str(device), cv2.CAP_V4L2)
    if not capture.isOpened():
        raise PstnError(f"Camera {name} does not open. Stop any program that uses it, or try the next /dev/video*.")
    # Uncompressed modes exceed USB's bandwidth, and the default of 640×480 leaves a moth a few dozen pixels.
    capture.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))
    sides = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)
    for side, wanted in zip(sides, resolution or _BEYOND_ANY_CAMERA, strict=True):
        capture.set(side, wanted)
    given = tuple(int(capture.get(side)) for side in sides)
    encoding = (int(capture.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF).to_bytes(4, "little").decode("latin-1")
    logger.info("Camera %s gives %dx%d in %s.", name, *given, encoding)
    if resolution and given != resolution:
        logger.warning("Camera %s has no %dx%d mode. `v4l2-ctl --list-formats-ext` lists them.", name, *resolution)
    return capture
