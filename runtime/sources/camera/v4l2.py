"""What the kernel says of its /dev/video nodes. It needs no OpenCV, so that the doctor can use it on a broken node."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

# From linux/videodev2.h. Both structures have one layout on every architecture.
_QUERYCAP, _CAPABILITY = 0x80685600, struct.Struct("16s32s32sIII12x")
_ENUM_FMT, _FORMAT = 0xC0405602, struct.Struct("III32s4s16x")
_CAPTURE_FLAG_OF_BUFFER_TYPE = {1: 0x1, 9: 0x1000}
_CODEC_FLAGS = 0xC000
_BAYER = re.compile(r"(BA|BG|GB|RG|GR)\d\d|p[A-Za-z]{2}[A-Z]|BYR2|GBRG|GRBG|RGGB")
_PI_PARTS = re.compile(r"unicam|rp1-cfe|pispbe|bcm2835-(isp|codec)|rpivid|rpi-hevc-dec")
_SYSFS = Path("/sys/dev/char")


@dataclass(frozen=True)
class Node:
    """One /dev/video file. A USB camera has at least two, of which one gives only metadata."""

    path: Path
    name: str
    port: str
    """Where it is plugged in, such as `usb-3610000.usb-2.1`."""
    serial: str
    """A USB camera's vendor, product and serial number. Cheap cameras of one model share it."""
    index: str
    """Its place among its camera's nodes, which unplugging does not change."""
    captures: bool
    formats: tuple[str, ...]

    @property
    def identity(self) -> tuple[str, str, str]:
        """All that stays the same when a camera gets another number or another port."""
        return self.name, self.serial, self.index

    @property
    def is_part_of_a_pi(self) -> bool:
        """Whether it is a Raspberry Pi's CSI receiver, image processor or codec. Some list formats as a camera does."""
        return _PI_PARTS.match(self.name) is not None

    @property
    def is_camera(self) -> bool:
        return self.captures and not self.is_raw_sensor and not self.is_part_of_a_pi

    @property
    def is_raw_sensor(self) -> bool:
        """Whether it gives only Bayer data, as a CSI camera's node does."""
        return bool(self.formats) and all(_BAYER.fullmatch(name) for name in self.formats)


def node_paths(folder: Path) -> list[Path]:
    """In the order of their numbers."""
    return sorted(folder.glob("video[0-9]*"), key=lambda path: (len(path.name), path.name))


def read_nodes(folder: Path, *first: Path) -> list[Node]:
    """Those that answer, of the paths `first` and the folder's video nodes."""
    nodes = []
    for path in dict.fromkeys([*first, *node_paths(folder)]):
        with suppress(OSError):
            nodes.append(read_node(path))
    return nodes


def read_node(path: Path) -> Node:
    """Raises OSError if it is no V4L2 device. Asking does not disturb a camera that is in use."""
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        answer = _ioctl(descriptor, _QUERYCAP, bytes(_CAPABILITY.size))
        _, name, port, _, camera_flags, node_flags = _CAPABILITY.unpack(answer)
        flags = node_flags or camera_flags
        types = [kind for kind, flag in _CAPTURE_FLAG_OF_BUFFER_TYPE.items() if flags & flag]
        formats = tuple(name for kind in types for name in _formats(descriptor, kind))
        number = os.fstat(descriptor).st_rdev
    finally:
        os.close(descriptor)
    described = _SYSFS / f"{os.major(number)}:{os.minor(number)}"
    serial = ":".join(_attribute(described / "device" / ".." / part) for part in ("idVendor", "idProduct", "serial"))
    captures = bool(types) and not flags & _CODEC_FLAGS
    return Node(path, _text(name), _text(port), serial, _attribute(described / "index"), captures, formats)


def why_unusable(node: Node, nodes: list[Node]) -> str | None:
    """The cause and the remedy if --camera cannot use this node, which is one of `nodes`."""
    if node.is_part_of_a_pi:
        cameras = "".join(f" {other.path} is {other.name}." for other in nodes if other.is_camera)
        return f"{node.path} ({node.name}) is part of the Pi itself. For its module, use --camera rpicam-vid.{cameras}"
    if node.is_raw_sensor:
        return f"{node.path} ({node.name}) gives only raw sensor data. Give --camera a pipeline: see docs/cameras.md."
    if node.captures:
        return None
    usable = [other for other in nodes if other.is_camera]
    if siblings := [str(other.path) for other in usable if other.port == node.port]:
        remedy = f"Use {' or '.join(siblings)}, which is the same camera."
    elif usable:
        remedy = f"Use {' or '.join(f'{other.path} ({other.name})' for other in usable)}."
    else:
        remedy = "No node here can: plug a camera in."
    return f"{node.path} ({node.name}) cannot capture pictures. {remedy}"


def _formats(descriptor: int, buffer_type: int) -> Iterator[str]:
    # The driver ends the list with an error.
    with suppress(OSError):
        for index in count():
            yield _text(_FORMAT.unpack(_ioctl(descriptor, _ENUM_FMT, _FORMAT.pack(index, buffer_type, 0, b"", b"")))[4])


def _ioctl(descriptor: int, request: int, argument: bytes) -> bytes:
    import fcntl  # Windows has none, and no V4L2 either.

    return fcntl.ioctl(descriptor, request, argument)


def _attribute(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace").strip()
