"""A decision goes only to what the person chose, whatever slip they make."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.runtime.cards import query
from tests.runtime.review_page.crowd import (
    AT_WOOD,
    EARLY,
    LATE,
    LESSER,
    LONG,
    UNDERWING,
    decided,
    frames_by_visit,
    kinds_decided,
    put_last_crop_everywhere,
)
from tests.runtime.reviewers import reviewing, reviewing_by_command
from tests.runtime.stored import audit, let_model_say

TO_REVIEW = "?name=&trap=heath&order=time"


def test_a_double_click_in_the_grid_is_one_decision(server, db, open_tab):
    anna = open_tab(server, path=TO_REVIEW)
    for visit, command in ((LONG, "confirm"), (EARLY, "notInsect"), (LATE, "notMoth")):
        anna.click(f".tile[data-visit='{visit}']")
        anna.click(anna.button(command), times=2)
    assert list(decided(db)) == [LONG, EARLY, LATE]
    anna.click(anna.button("undo"), times=2)
    assert list(decided(db)) == [LONG, EARLY]


def test_a_double_click_in_the_close_look_is_one_decision_however_slow(server, db, open_tab):
    anna = open_tab(server, path=f"{TO_REVIEW}&visit={LONG}")
    for count, button in enumerate(("[data-do=confirm]", "[data-do=notInsect]", ".candidate"), 1):
        anna.click(f"#look {button}", times=2)
        assert list(decided(db)) == [LONG, EARLY, LATE][:count]


def test_a_key_that_comes_before_the_next_visit_can_have_been_seen_is_lost(server, db, open_tab):
    anna = open_tab(server, path=f"{TO_REVIEW}&visit={LONG}")
    anna.stop_clock()
    anna.press("c", "c", "x", "1")
    assert (list(decided(db)), anna.looked_at) == ([LONG], EARLY)
    anna.glance()
    anna.press("c")
    assert list(decided(db)) == [LONG, EARLY]


def test_a_double_click_on_split_or_on_its_frame_splits_once(server, db, open_tab):
    anna = open_tab(server, path=f"{TO_REVIEW}&visit={LONG}")
    anna.click("#splitting", times=2)
    anna.click("#split figure", times=2)
    assert (anna.is_open("split"), kinds_decided(db)) == (True, [])
    anna.click("#split .primary", times=2)
    assert (anna.looked_at, kinds_decided(db)) == (LONG, ["split"])


def test_two_taps_that_the_browser_does_not_count_are_one_too(server, db, open_tab):
    server.name(None, LONG)
    server.name(None, EARLY)
    anna = open_tab(server, path=TO_REVIEW, is_phone=True)
    anna.stop_clock()
    for _ in range(2):
        anna.page.click(anna.button("undo"))
        anna.settle()
    assert list(decided(db)) == [LONG]


def test_enter_that_is_held_down_answers_no_question_that_it_opens(server, db, open_tab):
    anna = open_tab(server, path=TO_REVIEW)
    anna.press("a")
    anna.page.focus(anna.button("confirm"))
    for _ in range(3):
        anna.page.keyboard.down("Enter")
        anna.settle()
    anna.page.keyboard.up("Enter")
    assert (anna.is_open("question"), decided(db)) == (True, {})


def test_nothing_is_decided_while_nothing_is_selected(server, db, open_tab):
    anna = open_tab(server, path=TO_REVIEW)
    for command in ("confirm", "rename", "notMoth", "notInsect", "join"):
        expect(anna.page.locator(anna.button(command))).to_be_disabled()
        anna.click(anna.button(command))
    anna.press("c", "m", "x")
    expect(anna.page.locator("#status")).to_contain_text("Select a visit first")
    # The letters of this name would select all and confirm them, if R opened nothing.
    anna.page.keyboard.type("racronicta")
    assert (anna.page.input_value("#rename input"), anna.selected, decided(db)) == ("acronicta", [LONG], {})


def test_visits_that_are_out_of_sight_are_shown_first_and_any_can_be_left_out(server, db, open_tab):
    anna = open_tab(server, path=TO_REVIEW)
    anna.click(f".tile[data-visit='{LONG}']")
    anna.click(".tile[data-visit='33']")
    anna.click(anna.button("notInsect"))
    assert (anna.visits("#question img"), decided(db)) == ([LONG, 33], {})
    anna.press("Escape")
    assert (anna.selected, decided(db)) == ([LONG, 33], {})
    anna.press("x")
    anna.click(f"#question [data-visit='{LONG}']")
    anna.press("Enter")
    assert (anna.selected, list(decided(db))) == ([], [33])


def test_undo_returns_to_its_visit_so_that_the_next_name_is_for_that(server, db, open_tab):
    anna = open_tab(server, path=TO_REVIEW)
    anna.choose(EARLY)
    anna.press("x", "u")
    assert (anna.selected, anna.has_focus(f".tile[data-visit='{EARLY}']")) == ([EARLY], True)
    anna.rename("noc com")
    assert decided(db) == {EARLY: LESSER}
    anna.press("Enter", "x")
    assert anna.looked_at == 4
    anna.press("u", "2")
    assert decided(db) == {EARLY: LESSER, LATE: UNDERWING}


def test_undo_finds_its_visits_from_another_name_and_after_a_reload(server, open_tab):
    anna = open_tab(server, path=f"?name={LESSER}")
    lesser = list(anna.names())
    anna.do("all")
    anna.do("confirm")
    assert set(anna.names().values()) == {UNDERWING}
    anna.do("undo")
    assert (anna.selected, "Noctua+comes" in anna.page.url) == (lesser, True)
    anna.do("confirm")
    anna.page.reload()
    anna.settle()
    anna.do("undo")
    assert sorted(anna.selected) == sorted(lesser)


def test_another_database_on_the_same_port_shares_nothing_with_the_first(db, tmp_path, open_tab):
    pixels = """async (image) => {
        await image.decode();
        const canvas = Object.assign(document.createElement("canvas"), {width: 32, height: 32});
        canvas.getContext("2d").drawImage(image, 0, 0, 32, 32);
        return canvas.toDataURL();
    }"""
    # A copy has the same addresses for its pictures, which here are another moth's.
    other = shutil.copy(db, tmp_path / "other.sqlite")
    put_last_crop_everywhere(other)
    with reviewing(db) as first:
        old = open_tab(first)
        before = old.page.locator(".tile img").first.evaluate(pixels)
    with reviewing(other, port=first.address.port) as second:
        new = open_tab(second, beside=old)
        assert new.page.locator(".tile img").first.evaluate(pixels) != before
        old.page.bring_to_front()
        old.choose(LONG)
        old.do("confirm")
        expect(old.page.locator("#status")).to_contain_text("Nothing was stored. This page is from an earlier start")
    assert kinds_decided(db) == kinds_decided(other) == []


def test_enter_in_the_empty_box_names_nothing(server, db, open_tab):
    anna = open_tab(server, path=TO_REVIEW)
    anna.choose(LATE)
    for typed in ("", " -"):
        anna.rename(typed)
        assert (anna.is_open("rename"), decided(db)) == (True, {})
        anna.press("Escape")
    anna.press("r", "ArrowDown", "Enter")
    expect(anna.page.locator("#status")).to_have_text(f"Named 1 visit {UNDERWING}.", use_inner_text=True)


def test_a_refusal_keeps_the_selection_and_the_text(server, db, open_tab):
    anna = open_tab(server, path="?name=&order=time")
    anna.choose(LONG, AT_WOOD)
    anna.do("join")
    expect(anna.page.locator("#status")).to_contain_text("one trap and night")
    anna.rename("Noctua cf. comes")
    expect(anna.page.locator("#refusal")).to_contain_text("Give the genus or family")
    assert (anna.page.input_value("#rename input"), anna.selected) == ("Noctua cf. comes", [LONG, AT_WOOD])
    anna.page.fill("#rename input", "Noctua")
    anna.press("Enter")
    expect(anna.page.locator("#status")).to_contain_text("Named 2 visits")
    assert decided(db) == {LONG: "Noctua", AT_WOOD: "Noctua"}


def test_a_close_look_at_one_tile_keeps_the_selection(server, db, open_tab):
    anna = open_tab(server, path=TO_REVIEW)
    anna.choose(LONG, EARLY)
    anna.click(f".tile[data-visit='{LATE}']", times=2)
    assert anna.looked_at == LATE
    anna.press("x", "Escape")
    assert (anna.selected, list(decided(db))) == ([LONG, EARLY], [LATE])


def test_visits_that_are_on_the_sheet_together_are_joined_only_after_a_question(server, db, open_tab):
    anna = open_tab(server, path=TO_REVIEW)
    anna.choose(LONG, EARLY)
    anna.press("j")
    expect(anna.page.locator("#question")).to_contain_text("on the sheet together in 2 frames")
    anna.press("Enter")
    assert (anna.selected, kinds_decided(db)) == ([LONG, EARLY], [])
    anna.press("j", "y")
    assert EARLY not in frames_by_visit(db)


@pytest.mark.parametrize("confirmed", [False, True])
def test_a_join_that_changes_a_name_says_which_will_stand(server, db, open_tab, confirmed):
    let_model_say(db, LATE, label=None, taxon=None, rank=None, is_moth=None)
    if confirmed:
        server.name(None, EARLY, person="Bo")
    anna = open_tab(server, path=f"{TO_REVIEW}&show=all")
    anna.choose(EARLY, LATE)
    anna.press("j")
    name, source = (UNDERWING, "Bo") if confirmed else ("Unknown", "the model")
    said = f"They are now called {UNDERWING} and Unknown. The name that will stand is {name}, from {source}."
    expect(anna.page.locator("#question")).to_contain_text(said)
    assert LATE in frames_by_visit(db)
    anna.press("y")
    assert (anna.names()[EARLY], LATE in anna.names()) == (name, False)


def test_a_join_that_changes_nothing_else_needs_no_question(server, db, open_tab):
    server.name(LESSER, EARLY)
    anna = open_tab(server, path=f"{TO_REVIEW}&show=all")
    anna.choose(EARLY, LATE)
    anna.press("j")
    assert frames_by_visit(db)[EARLY] == 4


def test_a_name_that_the_browser_remembers_never_takes_the_place_of_the_flags(db, open_tab):
    with reviewing_by_command(db, "--person", "Eva") as server:
        for visit, remembered in ((LONG, None), (EARLY, "Anna")):
            tab = open_tab(server, person=remembered, path=TO_REVIEW)
            tab.choose(visit)
            tab.press("c")
            if remembered:
                expect(tab.page.locator("#who")).to_contain_text(
                    "started for Eva, and this browser was last used by Anna"
                )
                tab.press("Enter")
    assert query(db, "SELECT person FROM decisions") == [("Eva",), ("Eva",)]


def test_an_audit_goes_on_and_is_replaced_only_after_a_question(server, db, open_tab):
    audit(db, size=2)
    eva = open_tab(server, "Eva", path="")
    eva.press("t", "Enter")
    sample = list(eva.names())
    assert ("show=audit" in eva.page.url, len(sample), kinds_decided(db)) == (True, 5, ["audit"])
    eva.do("all")
    eva.do("confirm")
    eva.press("t", "Enter", "t")
    eva.click("#deal")
    expect(eva.page.locator("#question")).to_contain_text("people have checked 5")
    eva.press("Enter")
    assert kinds_decided(db) == ["audit", "name"]
    eva.press("t")
    eva.click("#deal")
    eva.press("y")
    assert kinds_decided(db) == ["audit", "name", "audit"]


def test_the_port_alone_shows_and_takes_nothing_even_in_the_reviewers_browser(server, db, open_tab):
    page = open_tab(server).page
    assert page.goto(f"http://{server.address.netloc}/").status == 401
    expect(page.locator("body")).to_contain_text("Open the link that pstn-review printed")
    statuses = """async () => {
        const body = JSON.stringify({do: "audit", person: "x", uid: "a".repeat(32)});
        const deciding = {method: "POST", headers: {"Content-Type": "application/json"}, body};
        const answers = [await fetch("/api/visits"), await fetch("/crops/1/0"), await fetch("/api/decide", deciding)];
        return answers.map((answer) => answer.status);
    }"""
    assert (page.evaluate(statuses), kinds_decided(db)) == ([401] * 3, [])
