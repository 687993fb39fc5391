"""A V4L2 camera, such as one on USB, found again when it comes back under another number."""

from __future__ import annotations

import logging
import os
from pathlib import Path

import cv2

from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera import v4l2
from pstn.runtime.sources.camera.address import without_secrets
from pstn.runtime.sources.camera.opencv import OpenCvCapture
from pstn.runtime.sources.capture import silence_capture_logs

logger = logging.getLogger(__name__)

_DEVICES = Path("/dev")
# A driver answers a request for too large a mode with the largest that it has.
_BEYOND_ANY_CAMERA = (16384, 16384)


class Device:
    """The camera that is at `address` now, wherever it may be later. Raises if there is none."""

    def __init__(self, address: str, resolution: tuple[int, int] | None) -> None:
        self._name, self._resolution = without_secrets(address), resolution
        self._node = _usable_node(_DEVICES / f"video{address}" if address.isdecimal() else Path(address), self._name)
        self._has_twin = False

    def open(self) -> OpenCvCapture:
        silence_capture_logs()
        capture = cv2.VideoCapture(str(self._find()), cv2.CAP_V4L2)
        if not capture.isOpened():
            raise PstnError(f"Camera {self._name} does not open. Stop any program that uses it, or plug it in again.")
        gives_jpeg = self._choose_mode(capture) in ("MJPG", "JPEG")
        if gives_jpeg:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        return OpenCvCapture(capture, gives_jpeg=gives_jpeg)

    def _find(self) -> Path:
        """Return this camera's node. Another camera that took its number would film another sheet."""
        known = self._node
        alike = [node for node in v4l2.read_nodes(_DEVICES, known.path) if node.identity == known.identity]
        if found := [node for node in alike if node.port == known.port]:
            self._has_twin |= len(alike) > len(found)
        elif not alike:
            raise PstnError(
                f"Camera {self._name} ({known.name}) is unplugged. Plug it in again, or restart to use another."
            )
        elif self._has_twin or len(alike) > 1:
            raise PstnError(
                f"Camera {self._name} ({known.name}) is not at {known.port}, and cannot be told from others of its "
                "model. Plug it into that port again."
            )
        self._node = (found or alike)[0]
        if self._node.path != known.path:
            logger.warning("Camera %s is now %s.", self._name, self._node.path)
        return self._node.path

    def _choose_mode(self, capture: cv2.VideoCapture) -> str:
        """Ask for the resolution in MJPG, and return the encoding that the driver settled on."""
        # Uncompressed modes exceed USB's bandwidth, and the default of 640×480 leaves a moth a few dozen pixels.
        capture.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))
        sides = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)
        for side, wanted in zip(sides, self._resolution or _BEYOND_ANY_CAMERA, strict=True):
            capture.set(side, wanted)
        given = tuple(int(capture.get(side)) for side in sides)
        encoding = (int(capture.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF).to_bytes(4, "little").decode("latin-1")
        logger.info("Camera %s gives %dx%d in %s.", self._name, *given, encoding)
        if self._resolution and given != self._resolution:
            logger.warning(
                "Camera %s has no %dx%d mode. `v4l2-ctl --list-formats-ext` lists them.", self._name, *self._resolution
            )
        return encoding


def _usable_node(path: Path, name: str) -> v4l2.Node:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name, and quotes it)
        present = ", ".join(str(node.path) for node in v4l2.read_nodes(_DEVICES) if node.is_camera) or "none"
        # A URL that was typed without its scheme ends up here, with its password.
        shown = name.rpartition("@")[2]
        raise PstnError(f"There is no camera at {shown} (cameras here: {present}). Plug it in, or name another.")
    if not path.is_char_device():
        raise PstnError(f"{name} is not a camera. To read a file or a folder, leave out --camera.")
    if not os.access(path, os.R_OK | os.W_OK):
        raise PstnError(f"No permission to use camera {name}. Add this user to the `video` group, and log in again.")
    try:
        node = v4l2.read_node(path.resolve())
    except OSError as error:
        raise PstnError(f"{name} is not a V4L2 camera ({error.strerror}). `pstn-doctor` lists the cameras.") from None
    if reason := v4l2.why_unusable(node, v4l2.read_nodes(_DEVICES)):
        raise PstnError(reason)
    return node
