"""GStreamer pipelines. PyPI's OpenCV has none, so tests/opencv_versions.py runs these on Debian's."""

import re
from contextlib import closing

import numpy as np
import pytest

from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera import connection
from pstn.runtime.sources.camera.live import Camera, CameraSettings
from pstn.runtime.sources.capture import has_gstreamer
from tests.helpers import ROOT
from tests.runtime.scenes import first

pytestmark = pytest.mark.skipif(not has_gstreamer(), reason="this OpenCV has no GStreamer")

TO_BGR = "videoconvert ! video/x-raw,format=BGR ! appsink"


def test_the_manuals_csi_pipeline_drops_frames_before_it_converts_them(tmp_path, caplog):
    [pipeline] = re.findall(r"'(nvarguscamerasrc .*?)'", (ROOT / "docs" / "cameras.md").read_text(encoding="utf-8"))
    # NVIDIA's two elements have stand-ins: 120 frames of a test pattern, and one that saves each frame that reaches it.
    stand_ins = {
        "nvarguscamerasrc": "videotestsrc num-buffers=120 pattern=red",
        "(memory:NVMM),width=3840,height=2160": ",width=64,height=48",
        "nvvidconv": f"tee name=t ! queue ! multifilesink async=false location={tmp_path}/%d.raw t. ! queue",
    }
    for element, stand_in in stand_ins.items():
        assert element in pipeline
        pipeline = pipeline.replace(element, stand_in)
    with closing(Camera(CameraSettings(pipeline, interval=60))) as camera:
        first(camera.frames(), lambda frame: frame.error)
    assert 4 <= len(list(tmp_path.glob("*.raw"))) <= 5
    assert "videorate" not in caplog.text


def test_a_pipeline_that_converts_every_frame_works_and_is_told_how_not_to(caplog):
    with closing(Camera(CameraSettings(f"videotestsrc is-live=true pattern=red ! {TO_BGR}", interval=60))) as camera:
        assert np.abs(next(camera.frames()).pixels - np.array([255, 0, 0])).max() < 4
    assert "videorate drop-only=true" in caplog.text


@pytest.mark.parametrize("source", ["filesrc location=/missing/key=hunter2", "videotestsrc user-pw=hunter2"])
def test_a_pipeline_that_does_not_open_has_a_remedy_and_shows_no_password(source, monkeypatch, capfd):
    # On a pipeline with a mistake in it, such as the second, OpenCV waits for ever.
    monkeypatch.setattr(connection, "OPENING_SECONDS", 0)
    with pytest.raises(PstnError, match="Try the pipeline with gst-launch") as refusal:
        Camera(CameraSettings(f"{source} ! {TO_BGR}", stall_seconds=1))
    assert "hunter2" not in "".join([str(refusal.value), *capfd.readouterr()])
