"""The live page follows a camera, and says so when it no longer can."""

import re
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import cv2
from playwright.sync_api import expect

from pstn.runtime import Pipeline
from pstn.runtime.store import heartbeat
from tests.runtime.cards import ZONE
from tests.runtime.reviewers import reviewing
from tests.runtime.scenes import LoopbackCamera, as_jpeg, first, scene

IN_CORNERS = (("narrow_red", 55, 55, 30), ("streaked_green", 560, 430, 0))
_LABELS_OUTSIDE = """sheet => [...sheet.querySelectorAll(".label")].filter((label) => {
    const [inner, outer] = [label, sheet].map((part) => part.getBoundingClientRect());
    return inner.left < outer.left || inner.right > outer.right || inner.bottom > outer.bottom + 0.5;
}).length"""


def test_it_follows_a_camera_with_proper_names_inside_the_picture_and_the_traps_time(
    equivariant_bundle, tmp_path, open_tab, monkeypatch
):
    """The run takes a frame only when the test asks for one, so nothing changes between a look and its check."""
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 1.0)
    db = tmp_path / "night.sqlite"
    with (
        LoopbackCamera(scene(*IN_CORNERS)) as camera,
        Pipeline(equivariant_bundle, db=db, timezone=ZONE, region=(0, 0, 0.98, 1)) as pipeline,
        closing(pipeline.watch(camera.url, interval=0.3)) as records,
    ):
        next(records)
        with reviewing(db) as server:
            anna = open_tab(server, path="live", is_phone=True)
            page = anna.page
            expect(page.locator("#state")).to_contain_text("Recording. This frame is")
            names = sorted(tile["name"] for tile in server.tiles().values())
            assert sorted(page.locator(".label").all_inner_texts()) == names
            assert len(names) == 2
            assert "_" not in "".join(names)

            server.name("Thaumetopoea processionea", 1, 2)
            sharp = server.get("live")["frame"]["sharpness"]
            camera.frame = cv2.GaussianBlur(camera.frame, (0, 0), 1)
            first(records, lambda _: server.get("live")["frame"]["sharpness"] < 0.8 * sharp)
            less_sharp = server.get("live")["frame"]["sharpness"]
            expect(page.locator("#focus")).to_have_text(f"Sharpness {less_sharp:.1f}; best {sharp:.1f}")
            expect(page.locator(".label")).to_have_text(["Thaumetopoea processionea"] * 2)
            assert page.locator("#sheet").evaluate(_LABELS_OUTSIDE) == 0
            assert page.locator(".box.region").evaluate("box => box.style.width") == "98%"
            assert anna.cut_off() == []

            records.close()
            pipeline.close()
            expect(page.locator("#state")).to_contain_text("Not recording. The run stopped")
    # The run's end, the frame and the heartbeat are in the trap's zone, which is an hour or two from UTC.
    now = datetime.now(ZoneInfo(ZONE)).replace(tzinfo=None)
    times = re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", page.inner_text("main"))
    assert [abs(datetime.fromisoformat(time) - now).total_seconds() < 600 for time in times] == [True] * 3


def test_with_a_silent_server_the_age_runs_on_and_it_no_longer_says_recording(server, open_tab):
    """The page's clock stands still but for the steps below, and the test answers in the server's place."""
    box = [0, 0, 1, 1]
    frame = {"time": "2025-07-01T22:00:00+02:00", "width": 640, "height": 480, "region": box, "detail": box}
    frame |= {"health": [], "sharpness": 1.0}
    live = server.get("live") | {"frame": frame, "age_seconds": 3, "fault": None}
    is_silent = False

    def answer(route):
        if not is_silent:  # A silent one neither answers nor refuses.
            route.fulfill(json=live)

    anna = open_tab(server, path="live")
    page = anna.page
    page.route("**/api/live", answer)
    page.route("**/live/*.jpg*", lambda route: route.fulfill(body=as_jpeg(scene())))
    anna.stop_clock()
    page.reload()
    expect(page.locator("#state")).to_have_text("Recording. This frame is 3 s old.")

    # It asks after 1 s, gives up on an answer after 15 s, and so asks again at 17, 33, 49 and 65 s.
    is_silent = True
    page.clock.run_for(64_000)
    silence = "The node does not answer, so it may have stopped. This frame is 67 s old."
    expect(page.locator("#state")).to_have_text(silence)
    is_silent = False
    page.clock.run_for(1000)
    expect(page.locator("#state")).to_have_text("Recording. This frame is 68 s old.")
