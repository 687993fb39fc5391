"""A Raspberry Pi's camera module, through a stand-in for rpicam-vid."""

import ast
import fcntl
import json
import os
import signal
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from pstn.runtime.doctor.cameras import cameras
from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera import connection, v4l2
from pstn.runtime.sources.camera.live import Camera, CameraSettings
from tests.helpers import finish, start
from tests.runtime.rpicam import install_stand_in
from tests.runtime.scenes import as_jpeg, first, scene

JPEG = as_jpeg(scene(("narrow_red", 320, 240, 0)))
UNICAM = v4l2.VideoNode(Path("/dev/null"), "unicam", "platform:fe801000.csi", "::", "0", True, ("YUYV", "pBAA"))


@pytest.fixture(autouse=True)
def pi(tmp_path, monkeypatch):
    install_stand_in(tmp_path, JPEG)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


def test_a_run_finds_the_moth_and_lets_go_of_a_hung_camera_when_it_stops(pi):
    process = start("pstn-infer", "--model", "none", "--camera", "rpicam-vid", "--format", "jsonl")
    record = json.loads(process.stdout.readline())
    (pi / "hang").touch()
    process.send_signal(signal.SIGTERM)
    finish(process)
    assert len(record["detections"]) == 1
    with (pi / "camera").open() as camera:
        # The program has been killed, and may take a moment to end.
        locking = threading.Thread(target=fcntl.flock, args=(camera, fcntl.LOCK_EX), daemon=True)
        locking.start()
        locking.join(60)
        assert not locking.is_alive()


@pytest.mark.parametrize(
    ("address", "resolution", "asked"),
    [
        ("rpicam-vid", None, "4608 2592 90 1"),
        ("rpicam-vid --camera 1 -q 95 --framerate 2", None, "4056 3040 95 2"),
        ("rpicam-vid --lens-position 3.3", (2304, 1296), "2304 1296 90 1"),
    ],
)
def test_it_is_asked_for_its_whole_sensor_and_gives_whole_jpegs(pi, address, resolution, asked):
    with closing(Camera(CameraSettings(address, resolution))) as camera:
        frames = camera.frames()
        assert [(frame.jpeg, frame.faults) for frame in (next(frames), next(frames))] == [(JPEG, ())] * 2
    options = ast.literal_eval((pi / "options").read_text())
    assert [options[name] for name in ("--width", "--height", "--quality", "--framerate")] == asked.split()


def test_a_program_that_hangs_is_ended_so_that_the_next_gets_the_camera(pi, caplog, monkeypatch):
    monkeypatch.setattr(connection, "_CLOSING_SECONDS", 0)
    with closing(Camera(CameraSettings("rpicam-vid", stall_seconds=1))) as camera:
        frames = camera.frames()
        (pi / "hang").touch()
        assert "gave no frame for 1 s" in first(frames, lambda frame: frame.error).error
        assert next(frames).jpeg == JPEG
    assert "failed to acquire" not in caplog.text


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("rpicam-vid --lens 3", "rpicam-vid failed: unrecognised option '--lens'"),
        ("rpicam-vid --camera=2", r"no camera module 2 \(modules here: 0, 1\)"),
        ("rpicam-vid -t 0", "sets rpicam-vid's --timeout itself"),
        ("rpicam-vid --width 800", "--resolution WxH"),
        ("rpicam-vid --gain '1", "Check its quotes"),
    ],
)
def test_a_wrong_line_is_refused_with_its_cause(address, message):
    with pytest.raises(PstnError, match=message):
        Camera(CameraSettings(address))


def test_a_missing_module_or_program_has_its_remedy(pi, monkeypatch):
    (pi / "modules").write_text("No cameras available!")
    with pytest.raises(PstnError, match=r"modules here: none.*ribbon cable"):
        Camera(CameraSettings("rpicam-vid"))
    monkeypatch.setenv("PATH", str(pi / "nothing"))
    with pytest.raises(PstnError, match="apt install rpicam-apps-lite"):
        Camera(CameraSettings("rpicam-vid"))


def test_the_pis_own_video_nodes_are_no_cameras(monkeypatch):
    nodes = {node.path: node for node in (UNICAM, replace(UNICAM, path=Path("/dev/zero"), name="bcm2835-isp"))}
    monkeypatch.setattr(v4l2, "node_paths", lambda _: list(nodes))
    monkeypatch.setattr(v4l2, "read_node", nodes.__getitem__)
    with pytest.raises(PstnError, match="use --camera rpicam-vid"):
        Camera(CameraSettings("/dev/null"))
    monkeypatch.setattr("pstn.runtime.doctor.cameras.node_paths", v4l2.node_paths)
    monkeypatch.setattr("pstn.runtime.doctor.cameras.read_node", v4l2.read_node)
    assert [(finding.status, finding.text) for finding in cameras(Path("/dev"))] == [
        ("ok", "Module 0: imx708, 4608x2592. Use --camera rpicam-vid."),
        ("ok", "Module 1: imx477, 4056x3040. Use --camera 'rpicam-vid --camera 1'."),
    ]
