"""Opens a V4L2 camera, such as one on USB, and finds it again when it comes back under another number."""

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
_BEYOND_ANY_CAMERA = (16384, 16384)
"""A driver answers a request for too large a mode with the largest that it has."""


class Device:
    """Follows the camera that is at `address` now to wherever it is later. Raises if there is none."""

    def __init__(self, address: str, resolution: tuple[int, int] | None) -> None:
        self._name = without_secrets(address)
        self._resolution = resolution
        path = _DEVICES / f"video{address}" if address.isdecimal() else Path(address)
        self._node = _usable_node(path, self._name)
        self._has_seen_identical_camera = False

    def open(self) -> OpenCvCapture:
        silence_capture_logs()
        self._update_node()
        capture = cv2.VideoCapture(str(self._node.path), cv2.CAP_V4L2)
        if not capture.isOpened():
            raise PstnError(f"Camera {self._name} does not open. Stop any program that uses it, or plug it in again.")
        encoding = self._choose_mode(capture)
        gives_jpeg = encoding in ("MJPG", "JPEG")
        if gives_jpeg:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        return OpenCvCapture(capture, gives_jpeg=gives_jpeg)

    def _update_node(self) -> None:
        """Find this camera's present node. Another camera that took its number would film another sheet."""
        previous = self._node
        identical = [node for node in v4l2.read_nodes(_DEVICES, previous.path) if node.identity == previous.identity]
        if not identical:
            raise PstnError(
                f"Camera {self._name} ({previous.name}) is unplugged. Plug it in again, or restart to use another."
            )
        at_same_port = [node for node in identical if node.port == previous.port]
        if at_same_port:
            self._node = at_same_port[0]
            if len(identical) > len(at_same_port):
                self._has_seen_identical_camera = True
        elif len(identical) == 1 and not self._has_seen_identical_camera:
            self._node = identical[0]
        else:
            raise PstnError(
                f"Camera {self._name} ({previous.name}) is not at {previous.port}, and cannot be told from others of "
                "its model. Plug it into that port again."
            )
        if self._node.path != previous.path:
            logger.warning("Camera %s is now %s.", self._name, self._node.path)

    def _choose_mode(self, capture: cv2.VideoCapture) -> str:
        """Ask for the resolution in MJPG, and return the encoding that the driver settled on."""
        # Uncompressed modes exceed USB's bandwidth, and the default of 640×480 leaves a moth a few dozen pixels.
        capture.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))
        wanted_width, wanted_height = self._resolution or _BEYOND_ANY_CAMERA
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, wanted_width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, wanted_height)

        width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        fourcc = int(capture.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF
        encoding = fourcc.to_bytes(4, "little").decode("latin-1")
        logger.info("Camera %s gives %dx%d in %s.", self._name, width, height, encoding)
        if self._resolution and (width, height) != self._resolution:
            logger.warning(
                "Camera %s has no %dx%d mode. `v4l2-ctl --list-formats-ext` lists them.", self._name, *self._resolution
            )
        return encoding


def _usable_node(path: Path, name: str) -> v4l2.VideoNode:
    """Read the video node at a path, or raise with the reason why it cannot be used."""
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name, and quotes it)
        cameras = [str(node.path) for node in v4l2.read_nodes(_DEVICES) if node.is_camera]
        present = ", ".join(cameras) or "none"
        # A URL that was typed without its scheme ends up here, with its password.
        _, _, shown = name.rpartition("@")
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
