"""The HTML report, in Chromium."""

import base64
import io
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.helpers import ROOT, call
from tests.runtime.scenes import FORMULA, MARKUP


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser, tmp_path):
    """A page that reaches for the network, fails or runs a name as a script fails its test."""
    context, troubles = browser.new_context(offline=True), []

    def opened(db, width=1200):
        call("pstn-report", db, "--out", tmp_path / "night.html", "--deployment", ROOT / "examples/deployment.toml")
        page = context.new_page()
        page.set_default_timeout(10_000)
        page.set_viewport_size({"width": width, "height": 800})
        for event in ("pageerror", "dialog", "console", "requestfailed"):
            page.on(event, lambda what: troubles.append(what))
        page.goto((tmp_path / "night.html").as_uri())
        return page

    yield opened
    context.close()
    assert troubles == []


def changed(survey, tmp_path, script):
    db = shutil.copy(survey, tmp_path / "changed.sqlite")
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript(script)
    return db


def names(page):
    return page.locator(".card .name").all_text_contents()


def test_counts_and_health_are_told_and_names_stay_text(survey, open_page):
    page = open_page(survey)
    assert [page.inner_text(f"#{total}") for total in ("visits", "unknown")] == ["5", "0"]
    assert "1 dark frame, 1 gap, 1 unreadable file" in page.inner_text("#verdict")
    assert page.locator("#nights tbody tr").count() == 2
    assert names(page)[:2] == [MARKUP, FORMULA]
    assert {MARKUP, FORMULA} <= set(page.locator("#species .name").all_text_contents())
    assert "<i>odd.pstn" in page.inner_text("#about")
    page.locator(".card").first.click()
    assert page.inner_text("#closeup h3") == MARKUP
    assert "30 s, 3 frames" in page.inner_text("#closeup dl")


def test_the_filters(survey, open_page, tmp_path):
    page = open_page(changed(survey, tmp_path, "UPDATE visits SET confidence = id / 10.0"))
    page.select_option("[name=species]", label=f"{FORMULA} (2)")
    assert names(page) == [FORMULA] * 2
    page.fill("[name=confidence]", "30")
    assert page.locator(".card b").all_text_contents() == ["50%"]
    page.select_option("[name=species]", "")
    page.select_option("[name=order]", "surest")
    assert page.locator(".card b").all_text_contents() == ["50%", "40%", "30%"]
    page.select_option("[name=night]", "2025-07-01")
    assert (names(page), page.inner_text("#shown")) == ([], "Matching visits: 0 of 5.")
    page.locator("#species a", has_text="<b>x").click()
    assert names(page) == [MARKUP] * 2


def test_an_unknown_does_not_pass_for_a_confident_record(survey, open_page, tmp_path):
    page = open_page(changed(survey, tmp_path, "UPDATE visits SET confidence = 0.9, label = iif(id = 1, NULL, label)"))
    assert (names(page)[0], page.locator(".card b").all_text_contents()[:2]) == ("Unknown", ["", "90%"])
    page.fill("[name=confidence]", "50")
    assert "Unknown" not in names(page)


def test_a_moth_that_lay_on_its_side_is_shown_head_up(survey, open_page):
    source = open_page(survey).locator(".card img").first.get_attribute("src")
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))).astype(int)
    rows, columns = np.nonzero(picture[..., 0] - picture[..., 1] > 50)
    assert np.ptp(rows) > 1.2 * np.ptp(columns)
    assert np.ptp(columns[rows > rows.mean()]) > np.ptp(columns[rows < rows.mean()])


def test_it_fits_a_phone(survey, open_page):
    assert open_page(survey, width=360).evaluate("document.documentElement.scrollWidth") == 360


def test_a_dead_lamp_does_not_read_as_a_night_without_moths(survey, open_page, tmp_path):
    script = "DELETE FROM detections; DELETE FROM visits; UPDATE frames SET health = 'dark' WHERE error IS NULL"
    page = open_page(changed(survey, tmp_path, script))
    assert "Counts may be too low" in page.inner_text("#verdict")
    assert page.inner_text("#watched") == "0 s"
