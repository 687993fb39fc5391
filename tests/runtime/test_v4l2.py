"""Choosing and following V4L2 nodes, on stand-ins. tests/node/test_v4l2_driver.py has real drivers."""

import errno
from dataclasses import replace
from pathlib import Path

import cv2
import pytest

from pstn.runtime.doctor.cameras import cameras
from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera import device, v4l2
from pstn.runtime.sources.camera.device import Device

# Any character device will do for the path that is typed.
BRIO = v4l2.VideoNode(
    Path("/dev/null"),
    name="BRIO",
    port="usb-1",
    serial="046d:085e:A1",
    index="0",
    captures=True,
    formats=("MJPG", "YUYV"),
)
METADATA = replace(BRIO, path=Path("/dev/zero"), index="1", captures=False, formats=())
VIDEO3, VIDEO5 = Path("/dev/video3"), Path("/dev/video5")
MJPG = int.from_bytes(b"MJPG", "little")


class StandInKernel:
    """Stands in for the nodes of /dev, and notes which of them OpenCV opens."""

    def __init__(self):
        self.nodes, self.opened = [BRIO, METADATA], []

    def read_node(self, path):
        for node in self.nodes:
            if node.path == path:
                return node
        raise OSError(errno.ENOENT, "No such file or directory")

    def open(self, path, _):
        self.opened.append(Path(path))
        return StandInCapture()


class StandInCapture:
    """Stands in for a USB camera, whose driver clamps a request to its modes and has large ones in MJPG only."""

    def __init__(self):
        self.values = {cv2.CAP_PROP_FOURCC: int.from_bytes(b"YUYV", "little")}

    def isOpened(self):  # noqa: N802
        return True

    def set(self, name, value):
        compressed = self.values[cv2.CAP_PROP_FOURCC] == MJPG
        largest = {cv2.CAP_PROP_FRAME_WIDTH: (640, 3840), cv2.CAP_PROP_FRAME_HEIGHT: (480, 2160)}
        self.values[name] = min(value, largest[name][compressed]) if name in largest else value

    def get(self, name):
        return float(self.values[name])


@pytest.fixture
def kernel(monkeypatch):
    kernel = StandInKernel()
    monkeypatch.setattr(v4l2, "read_node", kernel.read_node)
    monkeypatch.setattr(v4l2, "node_paths", lambda _: [node.path for node in kernel.nodes])
    monkeypatch.setattr(device.cv2, "VideoCapture", kernel.open)
    return kernel


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize(
    ("asked", "logged"),
    [(None, "3840x2160 in MJPG"), ((1280, 720), "1280x720"), ((8000, 6000), "no 8000x6000 mode")],
)
def test_a_device_is_asked_for_its_largest_mjpg_mode(caplog, asked, logged):
    caplog.set_level("INFO", "pstn")
    Device("/dev/null", asked).open()
    assert logged in caplog.text


@pytest.mark.parametrize("port", ["usb-1", "usb-2"])
def test_a_camera_is_followed_to_another_number_past_one_that_took_its_own(kernel, caplog, port):
    camera = Device("/dev/null", None)
    camera.open()
    kernel.nodes = [replace(BRIO, serial="046d:085e:B2", port="usb-3")]
    with pytest.raises(PstnError, match="is unplugged"):
        camera.open()
    kernel.nodes += [replace(METADATA, port=port), replace(BRIO, path=VIDEO3, port=port)]
    camera.open()
    assert kernel.opened == [BRIO.path, VIDEO3]
    assert "is now /dev/video3" in caplog.text


def test_cameras_with_one_serial_number_are_told_apart_by_their_ports(kernel):
    twin = replace(BRIO, path=VIDEO5, port="usb-2")
    kernel.nodes.append(twin)
    camera = Device("/dev/null", None)
    camera.open()
    kernel.nodes = [replace(twin, path=BRIO.path)]
    with pytest.raises(PstnError, match="Plug it into that port again"):
        camera.open()
    kernel.nodes.append(replace(BRIO, path=VIDEO3))
    camera.open()
    assert kernel.opened == [BRIO.path, VIDEO3]


def test_a_node_that_cannot_capture_names_the_one_that_can(kernel):
    kernel.nodes.append(replace(BRIO, path=VIDEO5, port="usb-2"))
    with pytest.raises(PstnError, match=r"cannot capture pictures\. Use /dev/null, which is the same camera"):
        Device("/dev/zero", None)


def test_a_raw_sensor_is_sent_to_a_pipeline(kernel):
    kernel.nodes = [replace(BRIO, name="vi-output, imx477", formats=("RG10", "pRAA"))]
    with pytest.raises(PstnError, match="Give --camera a pipeline"):
        Device("/dev/null", None)


def test_what_is_no_v4l2_device_is_refused_by_the_run_and_by_the_doctor(tmp_path):
    (tmp_path / "video0").symlink_to("/dev/null")
    with pytest.raises(PstnError, match="not a V4L2 camera"):
        Device(str(tmp_path / "video0"), None)
    assert [finding.status for finding in cameras(tmp_path)] == ["fault"]
