"""Asks the kernel about its /dev/video nodes. No OpenCV is needed, so the doctor can ask where that is broken."""

from __future__ import annotations

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

# From linux/videodev2.h. Both structures have one layout on every architecture.
_VIDIOC_QUERYCAP = 0x80685600
_V4L2_CAPABILITY = struct.Struct("16s32s32sIII12x")
_VIDIOC_ENUM_FMT = 0xC0405602
_V4L2_FMTDESC = struct.Struct("III32s4s16x")
_CAP_VIDEO_CAPTURE = 0x1
_CAP_VIDEO_CAPTURE_MPLANE = 0x1000
_CAP_MEMORY_TO_MEMORY = 0xC000
"""Marks a codec or a scaler, which gives pictures only if it is fed with some."""
_BUF_TYPE_VIDEO_CAPTURE = 1
_BUF_TYPE_VIDEO_CAPTURE_MPLANE = 9

_BAYER_FORMAT = re.compile(r"(BA|BG|GB|RG|GR)\d\d|p[A-Za-z]{2}[A-Z]|BYR2|GBRG|GRBG|RGGB")
_PI_PARTS = re.compile(r"unicam|rp1-cfe|pispbe|bcm2835-(isp|codec)|rpivid|rpi-hevc-dec")
_SYSFS = Path("/sys/dev/char")


@dataclass(frozen=True)
class VideoNode:
    """One /dev/video file. A USB camera has at least two, of which one gives only metadata."""

    path: Path
    name: str
    port: str
    """Where the camera is plugged in, such as `usb-3610000.usb-2.1`."""
    serial: str
    """A USB camera's vendor, product and serial number. Cheap cameras of one model share it."""
    index: str
    """The node's place among its camera's nodes, which unplugging does not change."""
    captures: bool
    formats: tuple[str, ...]

    @property
    def identity(self) -> tuple[str, str, str]:
        """The fields that stay the same when a camera gets another number or another port."""
        return self.name, self.serial, self.index

    @property
    def is_part_of_a_pi(self) -> bool:
        """True for a Raspberry Pi's CSI receiver, image processor or codec. Some list formats as a camera does."""
        return _PI_PARTS.match(self.name) is not None

    @property
    def is_camera(self) -> bool:
        return self.captures and not self.is_raw_sensor and not self.is_part_of_a_pi

    @property
    def is_raw_sensor(self) -> bool:
        """True if the node gives only Bayer data, as a CSI camera's does."""
        return bool(self.formats) and all(_BAYER_FORMAT.fullmatch(name) for name in self.formats)


def node_paths(folder: Path) -> list[Path]:
    """List a folder's video nodes in the order of their numbers."""
    return sorted(folder.glob("video[0-9]*"), key=lambda path: (len(path.name), path.name))


def read_nodes(folder: Path, first: Path | None = None) -> list[VideoNode]:
    """Read the folder's video nodes, beginning with the path `first`. Those that do not answer are left out."""
    paths = node_paths(folder)
    if first:
        others = [path for path in paths if path != first]
        paths = [first, *others]
    nodes = []
    for path in paths:
        with suppress(OSError):
            nodes.append(read_node(path))
    return nodes


def read_node(path: Path) -> VideoNode:
    """Ask a video node to describe itself, which does not disturb a camera that is in use.

    Raises OSError if the path is no V4L2 device.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        answer = _ioctl(descriptor, _VIDIOC_QUERYCAP, bytes(_V4L2_CAPABILITY.size))
        _driver, name, port, _version, camera_flags, node_flags = _V4L2_CAPABILITY.unpack(answer)
        flags = node_flags or camera_flags
        formats = []
        if flags & _CAP_VIDEO_CAPTURE:
            formats += _read_formats(descriptor, _BUF_TYPE_VIDEO_CAPTURE)
        if flags & _CAP_VIDEO_CAPTURE_MPLANE:
            formats += _read_formats(descriptor, _BUF_TYPE_VIDEO_CAPTURE_MPLANE)
        device_number = os.fstat(descriptor).st_rdev
    finally:
        os.close(descriptor)
    gives_pictures = bool(flags & (_CAP_VIDEO_CAPTURE | _CAP_VIDEO_CAPTURE_MPLANE))
    is_codec = bool(flags & _CAP_MEMORY_TO_MEMORY)
    sysfs_node = _SYSFS / f"{os.major(device_number)}:{os.minor(device_number)}"
    usb_device = sysfs_node / "device" / ".."
    return VideoNode(
        path=path,
        name=_c_string(name),
        port=_c_string(port),
        serial=":".join(_read_attribute(usb_device / part) for part in ("idVendor", "idProduct", "serial")),
        index=_read_attribute(sysfs_node / "index"),
        captures=gives_pictures and not is_codec,
        formats=tuple(formats),
    )


def why_unusable(node: VideoNode, nodes: list[VideoNode]) -> str | None:
    """Return the cause and the remedy if --camera cannot use this video node, which is one of `nodes`."""
    cameras = [other for other in nodes if other.is_camera]
    if node.is_part_of_a_pi:
        others = "".join(f" {camera.path} is {camera.name}." for camera in cameras)
        return f"{node.path} ({node.name}) is part of the Pi itself. For its module, use --camera rpicam-vid.{others}"
    if node.is_raw_sensor:
        return f"{node.path} ({node.name}) gives only raw sensor data. Give --camera a pipeline: see docs/cameras.md."
    if node.captures:
        return None
    siblings = [str(camera.path) for camera in cameras if camera.port == node.port]
    if siblings:
        remedy = f"Use {' or '.join(siblings)}, which is the same camera."
    elif cameras:
        choices = " or ".join(f"{camera.path} ({camera.name})" for camera in cameras)
        remedy = f"Use {choices}."
    else:
        remedy = "No node here can: plug a camera in."
    return f"{node.path} ({node.name}) cannot capture pictures. {remedy}"


def _read_formats(descriptor: int, buffer_type: int) -> list[str]:
    """List the four-letter codes of the pixel formats that a video node offers."""
    formats = []
    with suppress(OSError):  # The driver ends the list with an error.
        for index in count():
            question = _V4L2_FMTDESC.pack(index, buffer_type, 0, b"", b"")
            answer = _ioctl(descriptor, _VIDIOC_ENUM_FMT, question)
            _index, _type, _flags, _description, pixel_format = _V4L2_FMTDESC.unpack(answer)
            formats.append(_c_string(pixel_format))
    return formats


def _ioctl(descriptor: int, request: int, argument: bytes) -> bytes:
    import fcntl  # Windows has none, and no V4L2 either.

    return fcntl.ioctl(descriptor, request, argument)


def _read_attribute(path: Path) -> str:
    """Read a file of sysfs. A missing one gives an empty string."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _c_string(field: bytes) -> str:
    text, _, _ = field.partition(b"\0")
    return text.decode(errors="replace").strip()
