import json
import signal
import time
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

import cv2
import pytest

from pstn.runtime.sources.camera import address
from pstn.runtime.sources.camera.address import open_capture, without_secrets
from pstn.runtime.sources.camera.live import Camera, CameraSettings
from tests.helpers import finish, start
from tests.runtime.scenes import LoopbackCamera, scene

RED_MOTH = scene(("narrow_red", 320, 240, 0))


def test_a_stream_is_classified_until_sigterm_and_its_password_is_kept(equivariant_bundle):
    with LoopbackCamera(RED_MOTH) as camera:
        url = camera.url.replace("//", "//trap:hunter2@")
        process = start("pstn-infer", "--model", equivariant_bundle, "--camera", url, "--format", "jsonl")
        lines = [process.stdout.readline() for _ in range(3)]
        process.send_signal(signal.SIGTERM)
        out, err = finish(process)
    found = [json.loads(line) for line in lines]
    assert [(record["frame"], record["detections"][0]["label"]) for record in found] == [
        (n, "narrow_red") for n in range(3)
    ]
    assert abs(datetime.fromisoformat(found[0]["time"]) - datetime.now(timezone.utc)).total_seconds() < 600
    assert "hunter2" not in "".join([*lines, out, err])


def test_a_slow_reader_gets_the_newest_frame():
    with LoopbackCamera(RED_MOTH) as served, closing(Camera(CameraSettings(served.url))) as camera:
        frames = camera.frames()
        assert next(frames).pixels.mean() > 150
        time.sleep(0.5)
        served.frame = RED_MOTH // 4
        time.sleep(1.5)
        assert next(frames).pixels.mean() < 100


@pytest.mark.skipif(Path("/dev/video0").exists(), reason="this machine has a camera")
def test_a_missing_camera_is_one_message(bundle):
    out, err = finish(start("pstn-infer", "--camera", "/dev/video0", cwd=bundle.parent), 1)
    assert (out, len(err.splitlines())) == ("", 1)
    assert "no camera at /dev/video0" in err


def test_a_stream_that_never_opens_is_one_message_without_its_password(bundle):
    with LoopbackCamera(RED_MOTH) as camera:
        camera.state = "dropped"
        _, err = finish(start("pstn-infer", "--model", bundle, "--camera", f"{camera.url}?password=hunter2"), 1)
    assert len(err.splitlines()) == 1
    assert "does not open" in err
    assert "hunter2" not in err


@pytest.mark.parametrize(
    "typed",
    [
        "rtsp://admin:hunter2@camera/live",
        "rtsp://admin:p@ss/w hunter2@camera/live",
        "rtsp://admin:key=hunter2@camera/live",
        "rtsp://admin:hunter2key=x@camera/live",
        "http://camera/video?user=admin&pwd=hunter2&size=3",
        "http://camera/video?password=a@hunter2",
        "rtsp://camera/user=admin_password=hunter2_channel=1",
        'rtspsrc location=rtsp://camera user-pw="my hunter2" ! decodebin ! appsink',
    ],
)
def test_no_form_of_password_is_shown(typed):
    assert "hunter2" not in without_secrets(typed)


def test_the_rest_of_an_address_is_shown():
    assert (
        without_secrets("rtsp://admin:hunter2@camera:554/live?pwd=x&size=3")
        == "rtsp://***@camera:554/live?pwd=***&size=3"
    )


class StandInV4l2:
    """Stands in for a USB camera, whose driver clamps a request to its modes and has large ones in MJPG only."""

    def __init__(self, *_):
        self.values = {cv2.CAP_PROP_FOURCC: cv2.VideoWriter_fourcc(*"YUYV")}

    def isOpened(self):  # noqa: N802
        return True

    def set(self, name, value):
        compressed = self.values[cv2.CAP_PROP_FOURCC] == cv2.VideoWriter_fourcc(*"MJPG")
        largest = {cv2.CAP_PROP_FRAME_WIDTH: (640, 3840), cv2.CAP_PROP_FRAME_HEIGHT: (480, 2160)}
        self.values[name] = min(value, largest[name][compressed]) if name in largest else value

    def get(self, name):
        return float(self.values[name])


@pytest.mark.parametrize(
    ("asked", "logged"),
    [(None, "3840x2160 in MJPG"), ((1280, 720), "1280x720"), ((8000, 6000), "no 8000x6000 mode")],
)
def test_a_device_is_asked_for_its_largest_mjpg_mode(monkeypatch, caplog, asked, logged):
    monkeypatch.setattr(address.cv2, "VideoCapture", StandInV4l2)
    caplog.set_level("INFO", "pstn")
    open_capture("/dev/null", asked, 1)
    assert logged in caplog.text
