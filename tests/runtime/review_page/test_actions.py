"""Each action of the review app, by keyboard at a desk or by touch on a phone. `test_each_action` tries both."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pstn.runtime import Review, read_visits
from tests.runtime.cards import query
from tests.runtime.checklisted import CHECKLIST, record_two_traps
from tests.runtime.reviewers import reviewing, reviewing_by_command
from tests.runtime.scenes import FORMULA, MARKUP

STORE, FIRST_MATCH, CANCEL = ("s", "#store"), ("1", "#near button"), ("Escape", "#insist [data-close]")


@pytest.fixture
def db(survey, tmp_path):
    return Path(shutil.copy(survey, tmp_path / "own.sqlite"))


@pytest.mark.parametrize("is_phone", [False, True], ids=["desk", "phone"])
def test_each_action(server, db, open_tab, is_phone):
    anna = open_tab(server, person=None, is_phone=is_phone)
    page, start_names = anna.page, anna.names()
    assert list(start_names.values())[:2] == [MARKUP, FORMULA]
    anna.choose(1)
    anna.do("confirm")
    page.keyboard.type("<i>Anna")
    page.keyboard.press("Enter")
    expect(page.locator(".tile b").first).to_have_text("✓ <i>Anna")
    anna.settle()
    anna.choose(2, 3)
    anna.rename("ban br")
    anna.choose(4)
    anna.rename("aglia tau", then=STORE)
    anna.choose(5)
    anna.do("notMoth")
    assert list(anna.names().values()) == [MARKUP, "Banded brown", "Banded brown", "Aglia tau", "Not a moth"]
    anna.choose(5)
    anna.do("notInsect")
    assert (anna.names()[5], len(read_visits(db))) == ("Not an insect", 4)
    anna.choose(1, 2)
    anna.do("join")
    expect(page.locator("#status")).to_contain_text("Give them one name, then join")
    anna.choose(2)
    anna.rename("ban br")
    anna.choose(1, 2)
    anna.do("join")
    anna.answer("y", "#yes")
    assert list(anna.names()) == [1, 3, 4, 5]
    anna.do("undo")
    expect(page.locator("#status")).to_contain_text("Undone: Joined 2 visits")
    anna.do("history")
    assert anna.fits()
    page.locator("#history li", has_text="Aglia tau").get_by_text("Undo").press("Enter")
    expect(page.locator("[data-visit='4'] .name")).to_have_text(start_names[4])
    assert anna.fits()
    assert [visit.model for visit in read_visits(db)][:3] == ["<i>Anna"] * 3


def test_a_close_look_compares_names_and_splits(server, db, open_tab):
    server.name(MARKUP, 3, person="Bo")
    anna = open_tab(server, is_phone=True)
    page = anna.page
    anna.do("look")
    expect(page.locator("#look h3")).to_have_text(MARKUP)
    assert "3 frames" in page.inner_text("#look dl")
    expect(page.locator("#candidates li").first.locator("img")).to_have_attribute("alt", "Confirmed by Bo")
    expect(page.locator("#place img")).to_have_js_property("naturalWidth", 640)
    assert anna.fits()
    anna.do("split")
    anna.answer("Enter", "#split .primary")
    assert sorted(visit.frames for visit in read_visits(db) if visit.visit in (1, 6)) == [1, 2]
    anna.do("next")
    second = page.locator("#candidates .name").nth(1).inner_text()
    anna.answer("2", "#candidates li:nth-child(2) .candidate")
    expect(page.locator("#look h3")).to_have_text(f"{second} ✓ Anna")


def test_an_evening_goes_from_name_to_name_and_then_to_an_audit(server, open_tab):
    anna = open_tab(server, path="")
    anna.do("audit")
    anna.page.keyboard.press("Enter")
    anna.page.wait_for_url("**show=audit**")
    anna.settle()
    assert len(anna.names()) == 5
    anna.do("doubtful")
    sure = [tile["confidence"] for tile in map(server.tiles().get, anna.names())]
    assert sure == sorted(sure)
    anna.open(server, "")
    for _ in range(3):
        assert len(set(anna.names().values())) == 1
        anna.do("all")
        anna.do("confirm")
    expect(anna.page.locator("#progress")).to_have_text("5 of 5 reviewed")
    anna.do("audit")
    expect(anna.page.locator("#audit tbody tr").first).to_contain_text("100%")


@pytest.fixture(scope="session")
def two_traps(equivariant_bundle, tmp_path_factory):
    db = record_two_traps(equivariant_bundle, tmp_path_factory.mktemp("listed"))
    db.with_name("checklist.csv").write_text(CHECKLIST)
    Review(db, person="Anna", species=db.with_name("checklist.csv")).close()
    return db


@pytest.fixture
def listed(two_traps, tmp_path):
    """A server with a checklist, for three nights at one trap and one at another."""
    with reviewing(Path(shutil.copy(two_traps, tmp_path))) as server:
        yield server


def test_names_are_completed_from_the_checklist_and_others_need_a_second_step(listed, open_tab):
    anna = open_tab(listed)
    page, [first, *_] = anna.page, anna.names()
    anna.choose(first)
    anna.do("rename")
    page.keyboard.type("yellow und")
    expect(page.locator("#completions li").first).to_have_text("Noctua pronubaLarge Yellow Underwing · species")
    anna.press("Enter")
    assert anna.names()[first] == "Noctua pronuba"
    anna.choose(first)
    anna.rename("Spilosoma lutae", then=CANCEL)
    assert page.text_content("#stored") == "It would be stored as the species Spilosoma lutae"
    assert (anna.names()[first], page.inner_text("#status")) == ("Noctua pronuba", "Nothing was stored.")
    anna.press("Enter")
    anna.answer(*FIRST_MATCH)
    assert anna.names()[first] == "Spilosoma lutea"
    anna.choose(first)
    anna.rename("Spilosoma lutae", then=STORE)
    assert anna.names()[first] == "Spilosoma lutae"
    anna.do("undo")
    anna.rename("spilosoma lu")
    assert anna.names()[first] == "Spilosoma lutea"


def test_only_what_is_latin_up_to_a_genus_is_in_italics(listed, open_tab):
    names = ("Diptera", "Mesapamea secalis agg.", "Noctua", "Noctuidae", "Not a moth")
    for visit, name in enumerate(names, 1):
        listed.name(name, visit)
    in_italics = """names => names.map(name => [...name.childNodes]
        .filter(node => getComputedStyle(node.tagName ? node : name).fontStyle === 'italic')
        .map(node => node.textContent).join(''))"""
    page = open_tab(listed).page
    found = [page.locator(f"[data-visit='{visit}'] > .name").evaluate_all(in_italics) for visit in range(1, 6)]
    assert found == [[""], ["Mesapamea secalis"], ["Noctua"], [""], [""]]


def test_the_species_queue_takes_one_decision_for_each_species_of_each_trap(listed, open_tab):
    anna = open_tab(listed)
    anna.do("species")
    assert "show=species" in anna.page.url
    before = anna.names()
    assert list(before.values()) == ["Cirrhia icteritia", "Noctua pronuba"] * 2
    assert "best of 3" in anna.page.locator(".tile").first.inner_text()
    assert anna.fits()
    anna.choose(next(iter(before)))
    anna.do("notMoth")
    assert list(anna.names().values()) == list(before.values())
    assert next(iter(anna.names())) not in before
    for _ in range(4):
        anna.choose(next(iter(anna.names())))
        anna.do("confirm")
    expect(anna.page.locator("#groups")).to_have_text("No species is left to verify here.")
    expect(anna.page.locator("#unverified")).to_have_text("Species (0)")


def test_a_name_that_is_out_of_season_is_flagged_and_has_a_view(listed, open_tab):
    anna = open_tab(listed, is_phone=True)
    assert anna.page.locator(".tile:has(.season) > .name").all_inner_texts() == ["Cirrhia icteritia"] * 3
    anna.do("outOfSeason")
    assert list(anna.names().values()) == ["Cirrhia icteritia"] * 3
    anna.do("look")
    expect(anna.page.locator("#look h3")).to_contain_text("Out of season")
    expect(anna.page.locator("#look dl")).to_contain_text("Aug, Sep, Oct")
    assert anna.fits()
    anna.do("confirm")
    expect(anna.page.locator("#unseasonal")).to_have_text("Out of season (2)")


def test_two_people_at_once(server, open_tab):
    anna, bo = open_tab(server), open_tab(server, "Bo")
    bo.choose(1)
    bo.rename("Aglia tau", then=STORE)
    anna.choose(1, 2)
    anna.do("notMoth")
    expect(anna.page.locator("#status")).to_contain_text("1 visit was just named by Bo")
    assert list(anna.names().values())[:2] == ["Aglia tau", "Not a moth"]
    bo.do("undo")
    assert list(bo.names().values())[:2] == [MARKUP, "Not a moth"]


def test_a_server_that_is_killed_mid_decision_loses_nothing_silently(db, open_tab):
    with reviewing_by_command(db) as server:
        anna = open_tab(server)
        anna.do("all")
        with closing(sqlite3.connect(db, isolation_level=None)) as holder:
            holder.execute("BEGIN IMMEDIATE")  # The decision waits for this.
            with anna.page.expect_request("**/decide"):
                anna.page.keyboard.press("m")
            server.process.kill()
            anna.settle()
    expect(anna.page.locator("#status")).to_contain_text("may not be saved")
    anna.do("confirm")
    assert query(db, "SELECT count(*) FROM decisions") == [(0,)]
    with reviewing(db, port=server.address.port) as again:
        anna.click("[data-do=tryAgain]")
        expect(anna.page.locator("#status")).to_contain_text("Open the link that it printed last")
        anna.open(again, "?show=all")
        expect(anna.page.locator("#status")).to_contain_text("may not be saved")
        anna.click("[data-do=tryAgain]")
        assert set(anna.names().values()) == {"Not a moth"}
    assert query(db, "SELECT count(*) FROM decisions") == [(1,)]
