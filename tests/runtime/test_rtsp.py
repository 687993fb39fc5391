"""H.264 and its kin from a real RTSP server. The slow cases are marked `node`."""

from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera.live import Camera, CameraSettings
from pstn.runtime.sources.health import DAMAGED, RESIZED
from tests.runtime.rtsp import NEVER, RtspCamera, h264
from tests.runtime.scenes import first, scene

RED_MOTH = scene(("narrow_red", 200, 120, 0))[:240, :400]
H265 = f"x265enc tune=zerolatency speed-preset=ultrafast key-int-max={NEVER} ! rtph265pay config-interval=-1"
ONE_PACKET, WHOLE_FRAME, LAST_PACKET = slice(1, 2), slice(None), slice(-1, None)


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.node, **options)


def opened(url, **settings):
    return closing(Camera(CameraSettings(url, **settings)))


def shows(frame, expected):
    return frame.faults == () and np.abs(frame.pixels.astype(int) - expected).mean() < 5


def test_a_camera_with_one_frame_a_second_opens(tmp_path):
    with RtspCamera(tmp_path, RED_MOTH, h264(1), rate=1) as served, opened(served.direct_url) as camera:
        assert shows(next(camera.frames()), RED_MOTH)


@pytest.mark.parametrize(("rate", "keyframe_every"), [(20, 20), slow(25, 250), slow(1, 10), slow(5, 200)])
def test_a_camera_opens_however_rare_its_keyframes(tmp_path, rate, keyframe_every):
    # The first viewer gets a keyframe at once, so the second has the longest wait for one.
    with (
        RtspCamera(tmp_path, RED_MOTH, h264(keyframe_every), rate=rate) as served,
        opened(served.direct_url),
        opened(served.direct_url) as camera,
    ):
        assert shows(next(camera.frames()), RED_MOTH)


@pytest.mark.parametrize(
    ("encoder", "packets"),
    [
        pytest.param(h264(NEVER), ONE_PACKET, id="one packet"),
        pytest.param(h264(NEVER), WHOLE_FRAME, id="a whole frame"),
        slow(h264(NEVER), LAST_PACKET, id="a frame's last packet"),
        slow(h264(NEVER, "bframes=2 b-adapt=false"), WHOLE_FRAME, id="with B-frames"),
        slow(H265, ONE_PACKET, id="H.265"),
    ],
)
def test_frames_are_damaged_from_a_loss_until_the_next_keyframe(tmp_path, encoder, packets):
    with RtspCamera(tmp_path, RED_MOTH, encoder) as served, opened(served.url) as camera:
        frames = camera.frames()
        assert all(shows(frame, RED_MOTH) for frame in islice(frames, 3))
        served.lose(packets)
        first(frames, lambda frame: frame.faults, within=100)
        assert [frame.faults for frame in islice(frames, 5)] == [(DAMAGED,)] * 5
        served.send_keyframe()
        assert shows(first(frames, lambda frame: not frame.faults, within=100), RED_MOTH)


def test_a_loss_between_the_frames_that_are_taken_is_found(tmp_path):
    with RtspCamera(tmp_path, RED_MOTH, h264(NEVER)) as served, opened(served.url, interval=0.3) as camera:
        frames = camera.frames()
        assert shows(next(frames), RED_MOTH)
        served.lose(WHOLE_FRAME)
        assert first(frames, lambda frame: frame.faults, within=100).faults == (DAMAGED,)


@pytest.mark.parametrize(
    ("encoder", "protocol"),
    [
        pytest.param(h264(4), "TCP", id="H.264"),
        slow(h264(6, "bframes=2 b-adapt=false"), "TCP", id="with B-frames"),
        slow(h264(4), "UDP", id="over UDP"),
        slow("jpegenc ! rtpjpegpay", "TCP", id="MJPEG"),
    ],
)
def test_passing_over_keyframes_damages_nothing(tmp_path, encoder, protocol):
    with (
        RtspCamera(tmp_path, RED_MOTH, encoder, protocol=protocol) as served,
        opened(served.direct_url, interval=0.45) as camera,
    ):
        frames = camera.frames()
        assert all(shows(frame, RED_MOTH) for frame in islice(frames, 3))
        served.show(RED_MOTH // 2)
        first(frames, lambda frame: shows(frame, RED_MOTH // 2), within=100)


def test_a_new_resolution_is_kept_and_flagged(tmp_path):
    with RtspCamera(tmp_path, RED_MOTH, h264(NEVER)) as served, opened(served.url) as camera:
        served.show(RED_MOTH[:160, :320])
        frame = first(camera.frames(), lambda frame: frame.faults, within=100)
    assert (frame.pixels.shape, frame.faults) == ((160, 320, 3), (RESIZED,))


def test_a_password_works_as_typed_or_escaped_and_a_wrong_one_is_explained(tmp_path, caplog, capfd):
    caplog.set_level("DEBUG")
    with RtspCamera(tmp_path, RED_MOTH, h264(4), password="hunter2/a#b?c+d e%") as served:
        for password in ("hunter2/a#b?c+d e%", "hunter2%2Fa%23b%3Fc%2Bd%20e%25"):
            with opened(served.direct_url.replace("//", f"//trap:{password}@")) as camera:
                frame = next(camera.frames())
                assert shows(frame, RED_MOTH)
        wrong = served.direct_url.replace("//", "//trap:hunter2@")
        with pytest.raises(PstnError, match=r"refuses the user or the password.*%2F") as refusal:
            opened(wrong)
    assert "hunter2" not in "".join([frame.source, str(refusal.value), caplog.text, *capfd.readouterr()])
