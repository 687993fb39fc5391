"""The close look: its size, its zoom, its examples, and splitting from it."""

import shutil

import pytest
from playwright.sync_api import expect

from pstn.runtime import Pipeline
from tests.runtime.cards import RED, ZONE, at, query, save_resting
from tests.runtime.review_page.crowd import AT_WOOD, LESSER, LONG, LONG_FRAMES, frames_by_visit, kinds_decided
from tests.runtime.reviewers import reviewing
from tests.runtime.scenes import scene

ORIGINAL = "#stage img[src^=frames]"
_ON_SCREEN = "all => all.map(image => parseFloat(getComputedStyle(image).width) / image.naturalWidth)"


def magnifications(tab, count):
    """Give the screen's pixels for one of the frame's, in each pane."""
    expect(tab.page.locator(ORIGINAL)).to_have_count(count)
    return tab.page.locator(ORIGINAL).evaluate_all(_ON_SCREEN)


@pytest.mark.parametrize("is_phone", [False, True])
def test_the_insect_is_as_large_as_the_screen_and_cut_from_its_frame(server, open_tab, is_phone):
    anna = open_tab(server, path=f"?visit={LONG}", is_phone=is_phone)
    [crop, *_] = server.get(f"visits/{LONG}")["crops"]
    [magnification] = magnifications(anna, 1)
    assert crop["side"] * magnification > 0.7 * min(anna.page.viewport_size.values())
    assert anna.page.locator(ORIGINAL).evaluate("image => image.naturalWidth") == round(crop["original_side"])


def test_it_zooms_by_key_wheel_and_double_click_and_is_dragged(server, open_tab):
    anna = open_tab(server, path=f"?visit={LONG}")
    [whole] = magnifications(anna, 1)
    anna.press("+", "+")
    assert magnifications(anna, 1) == [pytest.approx(2.25 * whole, rel=0.01)]
    anna.press("0")
    anna.click("#stage", times=2)
    assert magnifications(anna, 1) == [pytest.approx(3 * whole, rel=0.01)]
    left = anna.page.locator(ORIGINAL).bounding_box()["x"]
    anna.page.mouse.move(400, 400)
    anna.page.mouse.down()
    anna.page.mouse.move(500, 400)
    anna.page.mouse.up()
    assert anna.page.locator(ORIGINAL).bounding_box()["x"] == pytest.approx(left + 100, abs=1)
    anna.page.mouse.wheel(0, 2000)
    expect(anna.page.locator("#stage")).not_to_have_class("stage zoomed")


def test_examples_are_beside_it_at_the_same_scale_or_say_that_they_are_not(server, db, open_tab):
    [(largest,)] = query(
        db, "SELECT visit FROM detections WHERE visit BETWEEN 4 AND 33 ORDER BY max(width * 4, height * 3) DESC LIMIT 1"
    )
    server.name(None, largest, person="Bo")
    server.name(LESSER, AT_WOOD, person="Eva")
    look = server.get(f"visits/{LONG}")
    assert look["candidates"][0]["examples"][0]["side"] > 1.03 * look["crops"][0]["side"]
    anna = open_tab(server, path=f"?visit={LONG}")
    anna.press("+")
    own, example = magnifications(anna, 2)
    assert example == pytest.approx(own, rel=0.01)
    expect(anna.page.locator("#stage figcaption").last).to_have_text("Noctua pronuba ✓ Bo, same scale")
    anna.press("e")
    expect(anna.page.locator("#stage figcaption").last).to_have_text("Noctua comes ✓ Eva, at wood, not to scale")
    anna.press("e")
    expect(anna.page.locator("#stage figure")).to_have_count(1)


def test_traps_with_sheets_of_known_width_are_shown_at_one_scale(recording, tmp_path, open_tab):
    for trap, seconds, width in (("near", 0, 200), ("far", 10, 400)):
        recording.run("--trap", trap, "--sheet-width-mm", width, save_resting(tmp_path / trap, [seconds], [RED]))
    with reviewing(recording.db) as server:
        server.name("Aglia tau", 1, 2)
        own, example = magnifications(open_tab(server, path="?visit=1"), 2)
    assert example == pytest.approx(2 * own, rel=0.01)


def test_a_split_begins_at_any_frame_and_takes_a_second_step(server, db, open_tab):
    anna = open_tab(server, path=f"?visit={LONG}")
    anna.press("s", "Home")
    for frame in range(2, LONG_FRAMES + 1):
        expect(anna.page.locator("#split output")).to_have_text(f"Frame {frame} of {LONG_FRAMES}")
        anna.press("ArrowRight")
    anna.click("#earlier", times=2)
    expect(anna.page.locator("#split figcaption").last).to_have_text("Second insect, 00:10:00")
    assert kinds_decided(db) == []
    anna.press("Escape")
    assert (anna.looked_at, kinds_decided(db)) == (LONG, [])
    anna.press("s", "End", "ArrowLeft")
    expect(anna.page.locator("#split output")).to_contain_text(f"Frame {LONG_FRAMES - 1} of")
    anna.press("Enter")
    assert (frames_by_visit(db)[LONG], frames_by_visit(db)[37]) == (LONG_FRAMES - 2, 2)


def test_it_says_why_a_sheet_is_missing_and_shows_the_kept_crop(recording, equivariant_bundle, card, open_tab):
    recording.run(save_resting(card, [0, 86400], [RED]))
    gone, changed = sorted(card.iterdir())
    shutil.move(gone, changed)
    with Pipeline(equivariant_bundle, db=recording.db, timezone=ZONE) as pipeline:
        pipeline.process(scene(RED), at(2 * 86400))
    reasons = (f"{gone} is not on this machine", f"{changed} is no longer the file", "--keep-frames keeps them")
    with reviewing(recording.db) as server:
        anna = open_tab(server, path="?order=time&visit=1")
        for reason in reasons:
            expect(anna.page.locator("#place")).to_contain_text(reason)
            expect(anna.page.locator("#stage figcaption")).to_contain_text("Kept crop")
            expect(anna.page.locator("#stage img[src^=crops]")).to_be_visible()
            anna.press("ArrowRight")
