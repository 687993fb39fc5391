"""Cameras over HTTP, and their addresses. test_rtsp.py, test_v4l2.py and test_gstreamer.py have the other kinds."""

import json
import signal
import socket
import threading
import time
import traceback
from contextlib import closing
from datetime import datetime, timezone
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.sources.camera import connection, live
from pstn.runtime.sources.camera.address import escaped_url, without_secrets
from pstn.runtime.sources.camera.base import Picture
from pstn.runtime.sources.camera.decoding import decode_jpeg
from pstn.runtime.sources.camera.live import Camera, CameraSettings
from pstn.runtime.sources.camera.seams import SeamFinder
from pstn.runtime.sources.health import DAMAGED, RESIZED
from tests.helpers import REAL_DATA, call, finish, needs_real_data, start
from tests.runtime.scenes import LoopbackCamera, as_jpeg, first, scene, with_a_hole

RED_MOTH = scene(("narrow_red", 320, 240, 0))
JPEG_WITHOUT_A_PICTURE = as_jpeg(RED_MOTH)[:100]


def test_a_stream_is_classified_until_sigterm_and_its_password_is_kept(equivariant_bundle, tmp_path):
    (tmp_path / "species.txt").write_text("narrow_red\nstreaked_green")  # Which even a tiny model tells apart.
    flags = ("--model", equivariant_bundle, "--species", tmp_path / "species.txt", "--format", "jsonl")
    with LoopbackCamera(RED_MOTH) as camera:
        url = camera.url.replace("//", "//trap:hunter2@")
        process = start("pstn-infer", "--camera", url, *flags)
        lines = [process.stdout.readline() for _ in range(3)]
        process.send_signal(signal.SIGTERM)
        out, err = finish(process)
    found = [json.loads(line) for line in lines]
    assert [(record["frame"], record["detections"][0]["label"]) for record in found] == [
        (n, "narrow_red") for n in range(3)
    ]
    assert abs(datetime.fromisoformat(found[0]["time"]) - datetime.now(timezone.utc)).total_seconds() < 600
    assert "hunter2" not in "".join([*lines, out, err])


class ScriptedCapture:
    """Gives one frame for each of the `decodes`, and then stops. Its clock is the connection's, and ticks per frame."""

    def __init__(self, monkeypatch, decodes):
        self._decodes = iter(decodes)
        self.seconds = 0
        self.released = threading.Event()
        monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: self.seconds))

    def connect(self):
        return closing(connection.Connection(lambda: self, name="scripted", stall_seconds=10, remedy="Check it."))

    def grab(self):
        self._decode = next(self._decodes, None)
        self.seconds += 1
        return self._decode is not None

    def retrieve(self):
        return self._decode

    def release(self):
        self.released.set()


def test_a_slow_reader_gets_the_newest_frame(monkeypatch):
    capture = ScriptedCapture(monkeypatch, [partial(Picture, np.full((8, 8, 3), number)) for number in range(5)])
    with capture.connect() as connected:
        assert capture.released.wait(60)
        picture, _ = connected.take(interval=0)
        assert picture.pixels.mean() == 4
        with pytest.raises(PstnError, match="stopped sending"):
            connected.take(interval=0)


def test_a_frame_has_the_bytes_that_were_sent_and_their_colours():
    with LoopbackCamera(RED_MOTH) as served, closing(Camera(CameraSettings(served.url))) as camera:
        frame = next(camera.frames())
    assert (frame.jpeg, frame.faults) == (as_jpeg(RED_MOTH), ())
    assert np.abs(frame.pixels.astype(int) - RED_MOTH).mean() < 3


def test_damaged_frames_are_flagged_and_the_sound_ones_after_them_are_not():
    with LoopbackCamera(RED_MOTH) as served, closing(Camera(CameraSettings(served.url))) as camera:
        frames, sound = camera.frames(), as_jpeg(RED_MOTH)
        served.encode = lambda _: with_a_hole(sound)
        assert first(frames, lambda frame: frame.jpeg != sound).faults == (DAMAGED,)
        served.encode = as_jpeg
        assert first(frames, lambda frame: frame.jpeg == sound).faults == ()


def passes_unnoticed(jpeg, sound):
    """Whether a JPEG that follows a sound one is taken for sound too, though it looks different."""
    try:
        picture = decode_jpeg(jpeg)
    except UnreadableInputError:
        return False
    seams = SeamFinder()
    seams.has_new_seam(sound)
    differs = (np.abs(picture.pixels.astype(int) - sound) > 30).mean() > 0.01
    return differs and not picture.damaged and not seams.has_new_seam(picture.pixels)


DAMAGES = {
    "cut short": lambda jpeg, at: jpeg[:at],
    "cut short, with its end": lambda jpeg, at: jpeg[:at] + jpeg[-2:],
    "cut short, in a buffer of zeros": lambda jpeg, at: jpeg[:at].ljust(4 * len(jpeg), b"\0"),
    "a lost transfer": lambda jpeg, at: jpeg[:at] + jpeg[at + 3000 : -2] + jpeg[-2:],
    "a small lost transfer": lambda jpeg, at: jpeg[:at] + jpeg[at + 188 :],
    "overwritten": lambda jpeg, at: jpeg[:at] + jpeg[-900:-880] + jpeg[at + 20 :],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_found_wherever_it_was(damage):
    jpeg = as_jpeg(RED_MOTH)
    sound = decode_jpeg(jpeg).pixels
    assert passes_unnoticed(as_jpeg(RED_MOTH // 2), sound)
    places = range(1000, len(jpeg) - 1000, len(jpeg) // 15)
    assert [at for at in places if passes_unnoticed(DAMAGES[damage](jpeg, at), sound)] == []


def test_a_step_between_blocks_is_damage_until_it_has_stayed_for_three_frames():
    with_a_banner = RED_MOTH.copy()
    with_a_banner[:32] = 0
    with LoopbackCamera(RED_MOTH) as served, closing(Camera(CameraSettings(served.url))) as camera:
        frames, served.frame = camera.frames(), with_a_banner
        changed = first(frames, lambda frame: frame.jpeg == as_jpeg(with_a_banner))
        assert [frame.faults for frame in (changed, *islice(frames, 4))] == [(DAMAGED,)] * 3 + [()] * 2


def test_the_habits_of_usb_cameras_are_not_damage():
    jpeg = as_jpeg(RED_MOTH)
    without_tables = jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]
    for habit in (without_tables, jpeg + bytes(500), jpeg[:-2] + bytes(7) + jpeg[-2:]):
        picture = decode_jpeg(habit)
        assert not picture.damaged
        assert np.array_equal(picture.pixels, decode_jpeg(jpeg).pixels)


@needs_real_data
def test_real_frames_are_not_taken_for_damaged():
    frames = REAL_DATA / "frames"
    paths = [frames / "unusable" / "truncated.jpg", *(frames / "more-traps").iterdir()]
    assert [decode_jpeg(path.read_bytes()).damaged for path in paths] == [True] + [False] * 6
    seams = SeamFinder()
    night = sorted((frames / "ami-irregular").iterdir())[:8]
    assert not any(seams.has_new_seam(decode_jpeg(path.read_bytes()).pixels) for path in night)


def test_a_camera_whose_frames_cannot_be_decoded_is_an_outage(monkeypatch, caplog):
    is_decoded = threading.Semaphore(0)

    def decode():
        is_decoded.release()
        return decode_jpeg(JPEG_WITHOUT_A_PICTURE)

    def one_at_a_time():
        for _ in range(62):
            yield decode
            is_decoded.acquire(timeout=60)

    with (
        ScriptedCapture(monkeypatch, one_at_a_time()).connect() as connected,
        pytest.raises(PstnError, match="sent data for 60 s, but no picture that can be decoded"),
    ):
        connected.take(interval=0)
    assert caplog.text.count("too damaged to decode") == 1


@pytest.mark.parametrize("during_an_outage", [False, True])
def test_a_new_resolution_is_kept_said_and_flagged_once(caplog, monkeypatch, during_an_outage):
    monkeypatch.setattr(live, "_FIRST_RETRY_SECONDS", 0.01)
    with LoopbackCamera(RED_MOTH) as served, closing(Camera(CameraSettings(served.url))) as camera:
        frames = camera.frames()
        if during_an_outage:
            served.state = "dropped"
            first(frames, lambda frame: frame.error)
        served.frame, served.state = RED_MOTH[:240, :400], "live"
        changed, following = first(frames, lambda frame: frame.faults), next(frames)
    assert (changed.pixels.shape, changed.faults) == ((240, 400, 3), (RESIZED,))
    assert (following.pixels.shape, following.faults) == ((240, 400, 3), ())
    assert "changed from 640x480 to 400x240" in caplog.text


def test_each_cause_of_an_outage_is_logged_once(monkeypatch, caplog):
    with LoopbackCamera(RED_MOTH) as served, closing(Camera(CameraSettings(served.url))) as camera:
        frames, statuses = camera.frames(), iter([404, 404, 403, 404, 200])
        served.state = "dropped"
        assert "stopped sending" in first(frames, lambda frame: frame.error).error
        served.state = "live"
        pauses = []

        def sleep(seconds):
            pauses.append(seconds)
            served.status = next(statuses)

        monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=time.monotonic, sleep=sleep))
        assert next(frames).error is None
    assert [caplog.text.count(cause) for cause in ("no stream at that path", "refuses the user")] == [1, 1]
    assert pauses == [0.5, 1, 2, 4, 8]


def test_a_refused_connection_fails_at_the_first_try_and_shows_no_password(caplog):
    caplog.set_level("DEBUG")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"rtsp://trap:hunter2@127.0.0.1:{unused.getsockname()[1]}/live"
        with pytest.raises(PstnError, match="connection is refused") as refusal:
            Camera(CameraSettings(url))
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value)) + caplog.text


@pytest.mark.skipif(Path("/dev/video0").exists(), reason="this machine has a camera")
def test_a_missing_camera_is_one_message(equivariant_bundle, monkeypatch, capfd):
    monkeypatch.chdir(equivariant_bundle.parent)
    result = call("pstn-infer", "--camera", "/dev/video0", status=1)
    [message] = result.output.splitlines() + capfd.readouterr().err.splitlines()
    assert "no camera at /dev/video0" in message


def test_a_stream_that_never_opens_is_one_message_without_its_password(equivariant_bundle, capfd):
    with LoopbackCamera(RED_MOTH) as camera:
        camera.state = "dropped"
        result = call(
            "pstn-infer", "--model", equivariant_bundle, "--camera", f"{camera.url}?password=hunter2", status=1
        )
    # FFmpeg would write past Python's stderr.
    [message] = result.output.splitlines() + capfd.readouterr().err.splitlines()
    assert "does not open" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "typed",
    [
        "rtsp://admin:hunter2@camera/live",
        "rtsp://admin:p@ss/w hunter2@camera/live",
        "admin:hunter2!@camera/live",
        "rtsp:/admin:hunter2@camera/live",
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


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("rtsp://admin:a/b#c?d@camera:554/live", "rtsp://admin:a%2Fb%23c%3Fd@camera:554/live"),
        ("rtsp://admin:a@b 5%@camera/live", "rtsp://admin:a%40b%205%25@camera/live"),
        ("rtsp://admin:a%2Fb@[::1]:554/live", "rtsp://admin:a%2Fb@[::1]:554/live"),
        ("http://camera:80/video?user=a@b.org&pwd=c#d", "http://camera:80/video?user=a@b.org&pwd=c%23d"),
        ("http://camera/video@2x", "http://camera/video@2x"),
    ],
)
def test_a_password_is_escaped_and_nothing_else(typed, sent):
    assert escaped_url(typed) == sent


@pytest.mark.parametrize("password", ["12/hunter2", "12#hunter2", "a@b/hunter2", "12/a=hunter2"])
def test_a_url_that_reads_in_two_ways_is_refused_with_how_to_write_it(password):
    with pytest.raises(PstnError, match="/ as %2F") as refusal:
        escaped_url(f"rtsp://admin:{password}@camera/live")
    assert "hunter2" not in str(refusal.value)
