"""The HTML report, in Chromium."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from pstn.runtime.reports import wording
from pstn.runtime.reports.page import nights
from tests.helpers import ROOT, call
from tests.runtime.bare_sheets import save_bare
from tests.runtime.cards import OTHERS, RED, THREE, Recording, name_at, save_resting
from tests.runtime.scenes import FORMULA, MARKUP
from tests.runtime.seasons import table
from tests.runtime.stored import audit, let_model_say, name

DAY, EVENING_HOURS = 86400, range(0, 2 * 3600 + 1, 1800)
LONG_NAME = "Skovbrynet_ved_Rønde_kamera_03"


@pytest.fixture(scope="module")
def shared_page(browser):
    """One page for all tests, since a new one costs the browser more than most of them do."""
    with browser.new_context(offline=True) as context:
        yield context.new_page()


@pytest.fixture
def unnamed(tmp_path):
    """A recording without a model, for tests in which no name matters."""
    return Recording("none", tmp_path / "night.sqlite")


@pytest.fixture
def open_page(shared_page, tmp_path):
    """A page that reaches for the network, fails or runs a name as a script fails its test."""
    troubles = []
    events = ("pageerror", "dialog", "console", "requestfailed")

    def note_trouble(what):
        troubles.append(what)

    def opened(db, width=1200, flags=("--deployment", ROOT / "examples/deployment.toml")):
        call("pstn-report", db, "--out", tmp_path / "night.html", *flags)
        shared_page.emulate_media(media="null")
        shared_page.set_viewport_size({"width": width, "height": 800})
        shared_page.goto((tmp_path / "night.html").as_uri())
        return shared_page

    for event in events:
        shared_page.on(event, note_trouble)
    yield opened
    for event in events:
        shared_page.remove_listener(event, note_trouble)
    assert troubles == []


def changed(survey, tmp_path, confidence, unknown=()):
    """Let the model have named each visit again, with the confidence that its id gives."""
    db = shutil.copy(survey, tmp_path / "changed.sqlite")
    for visit in range(1, 6):
        unnamed = dict.fromkeys(("label", "taxon", "rank")) if visit in unknown else {}
        let_model_say(db, visit, confidence=confidence(visit), **unnamed)
    return db


def names(page):
    return page.locator(".tile .name").all_text_contents()


def test_counts_and_health_are_told_and_names_stay_text(survey, open_page):
    page = open_page(survey)
    assert [page.inner_text(f"#{total}") for total in ("visits", "unknown")] == ["5", "0"]
    assert "1 dark frame, 1 gap, 1 unreadable file" in page.inner_text("#verdict")
    assert ". That cost" in page.inner_text("#verdict")
    assert page.locator("#nights tbody tr").count() == 2
    assert names(page)[:2] == [MARKUP, FORMULA]
    assert {MARKUP, FORMULA} <= set(page.locator("#species .name").all_text_contents())
    assert "<i>odd.pstn" in page.inner_text("#about")
    page.locator(".tile").first.click()
    assert page.inner_text("#closeup h3") == MARKUP
    assert "30 s, 3 frames" in page.inner_text("#closeup dl")


def test_the_filters(survey, open_page, tmp_path):
    page = open_page(changed(survey, tmp_path, lambda visit: visit / 10))
    page.select_option("[name=species]", label=f"{FORMULA} (2)")
    assert names(page) == [FORMULA] * 2
    page.fill("[name=confidence]", "30")
    assert page.locator(".tile b").all_text_contents() == ["50%"]
    page.select_option("[name=species]", "")
    page.select_option("[name=order]", "surest")
    assert page.locator(".tile b").all_text_contents() == ["50%", "40%", "30%"]
    page.select_option("[name=night]", "2025-07-01")
    assert (names(page), page.inner_text("#shown")) == ([], "Matching visits: 0 of 5.")
    page.locator("#species a", has_text="<b>x").click()
    assert names(page) == [MARKUP] * 2


def test_an_unknown_does_not_pass_for_a_confident_record(survey, open_page, tmp_path):
    page = open_page(changed(survey, tmp_path, lambda _: 0.9, unknown=[1]))
    assert (names(page)[0], page.locator(".tile b").all_text_contents()[:2]) == ("Unknown", ["", "90%"])
    page.locator(".tile").first.click()
    assert "No species is safe" in page.inner_text("#closeup")
    assert "%" not in page.inner_text("#closeup")
    page.keyboard.press("Escape")
    page.wait_for_function("() => history.state.closeup === undefined")
    page.fill("[name=confidence]", "50")
    assert "Unknown" not in names(page)


def test_a_moth_that_lay_on_its_side_is_shown_head_up(survey, open_page):
    source = open_page(survey).locator(".tile img").first.get_attribute("src")
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))).astype(int)
    rows, columns = np.nonzero(picture[..., 0] - picture[..., 1] > 50)
    assert np.ptp(rows) > 1.2 * np.ptp(columns)
    assert np.ptp(columns[rows > rows.mean()]) > np.ptp(columns[rows < rows.mean()])


def test_a_dead_lamp_does_not_read_as_a_night_without_moths(unnamed, card, open_page):
    unnamed.run(save_bare(card, range(0, 180, 60), is_dark=True))
    page = open_page(unnamed.db)
    assert "Counts may be too low" in page.inner_text("#verdict")
    assert page.inner_text("#watched") == "0 s"


def test_a_night_that_stopped_after_ten_minutes_is_not_called_faultless(unnamed, card, open_page):
    unnamed.run(save_bare(card, range(0, 601, 120)))
    assert "watched for only 10 min" in open_page(unnamed.db).inner_text("#verdict")
    unnamed.run(save_bare(card, range(720, 3601, 120)))
    assert "No fault was found in 31 frames, from 22:00 to 23:00" in open_page(unnamed.db).inner_text("#verdict")


def test_lost_nights_are_not_green_and_interruptions_stand_under_their_night(unnamed, card, open_page):
    evening = range(0, 4 * 3600 + 1, 1200)
    save_bare(card, [day * DAY + seconds for day in (0, 4) for seconds in evening])
    save_bare(card, [DAY, DAY + 600])
    save_bare(card, [3 * DAY + seconds for seconds in evening], is_dark=True)
    (card / name_at(3 * 3600 + 5)).write_bytes(b"garbled")
    unnamed.run(card, status=1)
    page = open_page(unnamed.db)
    assert strip_of(page, "#season-chart") == ["watched", "faulty", "unwatched", "faulty", "watched"]
    incidents = [" ".join(text.split()) for text in page.locator("#incidents li").all_text_contents()]
    assert incidents[0].startswith("Night of 1 Jul 2025, 01:00:05 Unreadable")
    assert incidents[1:] == [
        "Night of 2 Jul 2025, 22:10:00 Stopped early for 3 h 50 min",
        "Night of 4 Jul 2025, 22:00:00 Dark for 4 h, 13 frames",
    ]


def test_traps_are_shown_and_can_be_filtered(recording, card, open_page):
    recording.run(save_resting(card / "a", [0, 60]), "--trap", MARKUP)
    recording.run(save_resting(card / "b", [0, 60], OTHERS), "--trap", "south")
    page = open_page(recording.db, width=360, flags=())
    rows = [row.locator("th, td").all_text_contents() for row in page.locator("#traps tbody tr").all()]
    assert [row[:4] for row in rows] == [[MARKUP, "1", "1 min", "3"], ["south", "1", "1 min", "2"]]
    page.select_option("[name=trap]", "south")
    assert len(names(page)) == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_order_goes_by_the_whole_confidence_and_filters_outlast_a_reload(survey, open_page, tmp_path):
    page = open_page(changed(survey, tmp_path, lambda visit: 0.99 + visit / 1000))
    page.select_option("[name=order]", "surest")
    page.select_option("[name=species]", label=f"{FORMULA} (2)")
    page.locator("nav a", has_text="About").click()
    page.reload()
    assert names(page) == [FORMULA] * 2
    page.locator(".tile").first.click()
    assert page.locator("#closeup dd").first.inner_text() == "5"


def test_the_closeup_opens_at_its_top_in_a_short_window_and_steps_through_the_visits(survey, open_page):
    page = open_page(survey)
    page.set_viewport_size({"width": 800, "height": 360})
    page.locator(".tile").first.click()
    assert page.evaluate("closeup.scrollTop === 0 && closeup.scrollHeight > closeup.clientHeight")
    page.click("#next")
    page.keyboard.press("ArrowRight")
    page.click("#previous")
    assert (page.inner_text("#closeup h3"), page.locator("#closeup dd").first.inner_text()) == (FORMULA, "2")


def test_it_fits_a_phone_where_figures_need_no_mouse_and_sentences_stand_apart(survey, open_page):
    page = open_page(survey, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.inner_text("#busiest") == "The busiest hour was 22:00 to 23:00, with 2 arrivals."
    page.locator(".figures summary").first.click()
    assert sum(map(int, page.locator(".figures").first.locator("td:nth-child(2)").all_inner_texts())) == 5
    assert page.locator("[name=species]").bounding_box()["width"] > 350
    assert not re.search(r"[a-z]\.[A-Z]", page.inner_text("main"))


def test_printing_unfolds_everything(unnamed, card, open_page):
    unnamed.run(save_resting(card, range(0, 15 * DAY, DAY), (*THREE, *OTHERS)))
    page = open_page(unnamed.db)
    assert (page.locator(".tile").count(), page.locator("#nights").is_visible()) == (60, False)
    page.pdf()
    assert (page.locator(".tile").count(), page.locator("#nights").is_visible()) == (75, True)


@pytest.fixture(scope="module")
def one_trap_died(tmp_path_factory):
    """Two traps without a faulty frame. One watches five nights, and the other only the first two."""
    folder = tmp_path_factory.mktemp("died")
    recording = Recording("none", folder / "season.sqlite")
    for shift, (trap, days) in enumerate({"heath": 5, LONG_NAME: 2}.items()):
        times = [day * DAY + seconds + shift for day in range(days) for seconds in EVENING_HOURS]
        recording.run(save_resting(folder / trap, times, [RED]), "--trap", trap)
    return recording.db


def cells_of(page, selector):
    rows = page.locator(f"{selector} tbody tr").all()
    return [[" ".join(text.split()) for text in row.locator("th, td").all_text_contents()] for row in rows]


def strip_of(page, selector):
    return page.locator(f"{selector} .strip i").evaluate_all(
        "cells => cells.flatMap(cell => Array(+cell.style.flexGrow).fill(cell.className))"
    )


def test_a_trap_that_stops_for_good_is_named_and_its_nights_are_not_green(one_trap_died, open_page):
    page = open_page(one_trap_died, flags=())
    verdict = page.inner_text("#verdict")
    assert verdict.startswith("Counts may be too low. 3 nights had no frames at all.")
    assert f"nothing came from {LONG_NAME} after the night of 2 Jul 2025." in verdict
    assert strip_of(page, "#season-chart") == ["watched"] * 2 + ["faulty"] * 3
    assert page.locator("#lost li").all_inner_texts() == [f"{LONG_NAME}: 3–5 Jul 2025"]
    assert cells_of(page, "#nights")[2][:3] == [f"3–5 Jul 2025{LONG_NAME}", "no frames", "0 s"]


def test_a_trap_that_was_put_out_later_has_lost_nothing(unnamed, card, open_page):
    for first, trap in enumerate(["heath", "wood"]):
        times = [day * DAY + seconds + first for day in range(first, 2) for seconds in EVENING_HOURS]
        unnamed.run(save_bare(card / trap, times), "--trap", trap)
    page = open_page(unnamed.db, flags=())
    assert "No fault was found in 15 frames, up to the night of 2 Jul 2025" in page.inner_text("#verdict")
    assert strip_of(page, "#season-chart") == ["watched"] * 2


def test_a_long_table_drops_good_nights_and_never_bad_ones(unnamed, card, open_page, monkeypatch):
    monkeypatch.setattr(nights, "MOST_ROWS", 2)
    save_bare(card, [day * DAY + seconds for day in (0, 2, 3, 5) for seconds in EVENING_HOURS])
    save_bare(card, [2 * DAY + 1800, *(4 * DAY + seconds for seconds in EVENING_HOURS)], is_dark=True)
    unnamed.run(card)
    page = open_page(unnamed.db)
    rows = cells_of(page, "#nights")
    assert [row[:2] for row in rows] == [
        ["2 Jul 2025", "no frames"],
        ["3 Jul 2025", "1 dark frame"],
        ["5 Jul 2025", "5 dark frames"],
    ]
    assert "Not listed: 3 nights" in page.inner_text("#good-nights")
    assert page.inner_text("#lost") == "2 Jul 2025, 5 Jul 2025"
    in_matrix = [row["frames"] for row in table(unnamed.db, form="matrix")]
    assert [row[3] for row in rows] == [in_matrix[day] for day in (1, 2, 4)] == ["0", "4", "0"]


def test_a_run_of_unreadable_files_is_one_line(unnamed, card, open_page):
    save_bare(card, [0, 60, 360, 420, 540])
    for seconds in (120, 180, 240, 300, 480):
        (card / name_at(seconds)).write_bytes(b"")
    unnamed.run(card, status=1)
    lines = open_page(unnamed.db).locator("#incidents li span").all_inner_texts()
    assert [line.partition(".jpg")[0] for line in lines] == [
        "Unreadable for 4 min, 4 files, beginning with 20250701220200",
        "Unreadable for 1 min 20250701220800",
    ]


def test_per_hour_leaves_out_the_visits_of_unwatched_hours(recording, card, open_page):
    """In the first night three moths come during a gap. The second has one frame, and so no time watched."""
    recording.allow("narrow_red")
    save_resting(card / "a", range(0, 1801, 300), [RED])
    save_resting(card / "a", range(4 * 3600, 4 * 3600 + 1801, 300))
    save_resting(card / "a", [DAY])
    recording.run(card / "a", "--trap", "a")
    recording.run(save_resting(card / "b", range(DAY + 1, DAY + 3602, 600), [RED]), "--trap", "b")
    page = open_page(recording.db, flags=())
    assert cells_of(page, "#traps")[0][2:5] == ["1 h", "7", "1.0"]
    shades = page.locator("#flights .heat b").evaluate_all("cells => cells.map(cell => cell.style.opacity)")
    assert shades == ["1", "1"]


def test_an_interval_is_rounded_outward(survey, open_page, tmp_path):
    db = changed(survey, tmp_path, lambda _: 0.9)
    audit(db)
    name(db, [1, 2, 3, 4, 5], "Noctua pronuba")
    assert ["1 of 1", "0%", "0–80%"] in [row[1:4] for row in cells_of(open_page(db), "#audit")]  # It ends at 79.3.
    assert wording.interval((0.07, 0.07)) == "7–7%"


def focused(page):
    return page.evaluate("document.activeElement.textContent").strip()


def test_a_link_takes_the_focus_along_and_back_returns_to_it(survey, open_page):
    page = open_page(survey)
    page.locator("nav a", has_text="Gallery").press("Enter")
    assert focused(page) == "Gallery"
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.name") == "species"
    page.go_back()
    page.wait_for_function("() => scrollY === 0")
    assert page.evaluate("document.activeElement.matches('nav a')")
    page.locator("#species a", has_text="<b>x").click()
    assert (focused(page), names(page)) == ("Gallery", [MARKUP] * 2)
    page.go_back()
    assert len(names(page)) == 5
    assert focused(page).startswith(MARKUP)
    page.go_forward()
    assert names(page) == [MARKUP] * 2


def test_back_closes_a_closeup_and_closing_it_leaves_no_step_behind(survey, open_page, tmp_path):
    page = open_page(survey)
    page.locator("nav a", has_text="Gallery").click()
    page.locator(".tile").nth(1).click()
    page.click("#next")
    page.go_back()
    assert not page.is_visible("#closeup")
    assert page.locator(".tile").nth(1).evaluate("tile => tile === document.activeElement")
    page.locator(".tile").first.click()
    page.keyboard.press("Escape")
    page.wait_for_function("() => history.state.closeup === undefined")
    page.go_back()
    assert page.url == (tmp_path / "night.html").as_uri()


def test_a_page_without_a_visit_is_unfolded_for_print_too(unnamed, card, open_page):
    unnamed.run(save_bare(card, range(0, 15 * DAY, DAY)))
    page = open_page(unnamed.db)
    assert not page.is_visible("#nights")
    page.pdf()
    assert page.is_visible("#nights")


CRAMPED = """() => [...document.querySelectorAll("tr")].flatMap((row) => {
  const texts = [...row.children].filter((cell) => !cell.matches(".timeline") && cell.checkVisibility()).map((cell) => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    return [cell.textContent, range.getBoundingClientRect()];
  });
  const touch = (a, b) => a.left < b.right + 4 && b.left < a.right + 4 && a.top < b.bottom - 4 && b.top < a.bottom - 4;
  const isHidden = getComputedStyle(row.parentElement).clipPath !== "none";
  return isHidden ? [] : texts.filter(([, box], place) =>
    box.right > innerWidth || texts.slice(0, place).some(([, other]) => touch(box, other))
  ).map(([text]) => text);
})"""


def test_no_cell_is_cut_off_or_runs_into_another(one_trap_died, open_page):
    """A4 with margins of 15 mm is 680 px wide. The figures are those of a large season."""
    page = open_page(one_trap_died, flags=())
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    for selector, texts in {
        "#nights": ["11 h 55 min", "21,450", "1,234", "123", "123", "123"],
        "#traps": ["150", "1,234 h", "123,456", "100.0", "123", "123", "123", "1,123", "Phragmatobia fuliginosa"],
    }.items():
        cells = page.locator(f"{selector} tbody tr").first.locator("td:not(.timeline)")
        cells.evaluate_all("(cells, texts) => cells.forEach((cell, at) => cell.textContent = texts[at])", texts)
    for media, width in [("screen", 320), ("screen", 390), ("screen", 740), ("print", 680)]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CRAMPED) == [], (media, width)
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_without_a_model_nothing_is_said_to_be_a_models(one_trap_died, open_page):
    page = open_page(one_trap_died, flags=())
    assert page.inner_text("#verified").startswith("No model has run, so the visits have no names.")
    assert "by the model" not in page.inner_text("main")
    page.locator(".tile").first.click()
    assert "Nobody yet" in page.inner_text("#closeup")
    assert "Candidates" not in page.inner_text("#closeup")
