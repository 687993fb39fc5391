"""The live page follows a camera, and says so when it no longer can."""

import re
import signal
from contextlib import contextmanager
from datetime import datetime
from zoneinfo import ZoneInfo

import cv2
from playwright.sync_api import expect

from tests.helpers import finish, start
from tests.runtime.cards import ZONE
from tests.runtime.reviewers import reviewing
from tests.runtime.scenes import LoopbackCamera, scene

IN_CORNERS = (("narrow_red", 55, 55, 30), ("streaked_green", 560, 430, 0))


@contextmanager
def watching(recording):
    """Give the camera, the run and the server. The machine's own zone is not the trap's."""
    with LoopbackCamera(scene(*IN_CORNERS)) as camera:
        flags = ("--camera", camera.url, "--interval", 0.3, "--region", "0,0,0.98,1")
        run = start("pstn-infer", *recording.flags, *flags)
        try:
            run.stdout.readline()
            with reviewing(recording.db) as server:
                yield camera, run, server
        finally:
            run.kill()


def test_it_follows_a_camera_with_proper_names_inside_the_picture_and_the_traps_time(recording, open_tab, monkeypatch):
    monkeypatch.setenv("TZ", "America/Lima")
    with watching(recording) as (camera, run, server):
        anna = open_tab(server, path="live", is_phone=True)
        page = anna.page
        expect(page.locator("#state")).to_contain_text("Recording. This frame is")
        names = sorted(card["name"] for card in server.cards().values())
        assert (sorted(page.locator(".label").all_inner_texts()), "_" in "".join(names)) == (names, False)
        server.name("Thaumetopoea processionea", 1, 2)
        expect(page.locator(".label")).to_have_text(["Thaumetopoea processionea"] * 2)
        outside = """sheet => [...sheet.querySelectorAll(".label")].filter((label) => {
            const [inner, outer] = [label, sheet].map((part) => part.getBoundingClientRect());
            return inner.left < outer.left || inner.right > outer.right || inner.bottom > outer.bottom + 0.5;
        }).length"""
        assert page.locator("#sheet").evaluate(outside) == 0
        assert page.locator(".box.region").evaluate("box => box.style.width") == "98%"
        assert anna.fits()
        sharp = server.get("live")["frame"]["sharpness"]
        camera.frame = cv2.GaussianBlur(camera.frame, (0, 0), 5)
        expect(page.locator("#focus")).not_to_contain_text(f"Sharpness {sharp:.1f};")
        assert server.get("live")["frame"]["sharpness"] < sharp / 2
        run.send_signal(signal.SIGTERM)
        finish(run)
        expect(page.locator("#state")).to_contain_text("Not recording. The run stopped")
        now = datetime.now(ZoneInfo(ZONE)).replace(tzinfo=None)
        times = re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", page.inner_text("main"))
        assert [abs(datetime.fromisoformat(time) - now).total_seconds() < 600 for time in times] == [True] * 3


def test_with_a_silent_server_the_age_runs_on_and_it_no_longer_says_recording(recording, open_tab):
    with watching(recording) as (_, _, server):
        page = open_tab(server, path="live").page
        expect(page.locator("#state")).to_contain_text("Recording. This frame is")
        server.process.send_signal(signal.SIGSTOP)  # It neither answers nor refuses.
        try:
            with page.expect_request("**/api/live"):
                page.clock.fast_forward(15_000)
                page.clock.run_for(1000)
            page.clock.fast_forward(59_000)
            expect(page.locator("#state")).to_contain_text("The node does not answer")
            assert 75 <= int(re.search(r"is (\d+) s old", page.inner_text("#state"))[1]) < 120
        finally:
            server.process.send_signal(signal.SIGCONT)
        expect(page.locator("#state")).to_contain_text("Recording. This frame is")
