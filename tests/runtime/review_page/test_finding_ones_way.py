"""What tiles, the sidebar and the history say, where Back and the focus go, and a first card without a model."""

import pytest
from playwright.sync_api import expect

from pstn.runtime import read_visits
from tests.runtime.cards import query
from tests.runtime.review_page.crowd import AT_WOOD, EARLY, LATE, LESSER, LONG, UNDERWING, decided, take_model_away
from tests.runtime.reviewers import reviewing


def sidebar(tab):
    rows = tab.page.locator("#names a").evaluate_all(
        "all => all.map(row => [...row.children].map(one => one.textContent))"
    )
    return dict(rows)


def choose_filter(tab, key, value):
    tab.page.select_option(f"#view [name={key}]", value)
    tab.settle()


def test_tiles_give_night_trap_and_arrival_and_come_in_its_order(server, open_tab):
    anna = open_tab(server)
    assert list(anna.names())[:6] == [LONG, EARLY, AT_WOOD, AT_WOOD + 1, AT_WOOD + 2, LATE]
    said = anna.page.locator(f".tile[data-visit='{LATE}'] small > *").all_inner_texts()
    assert said == ["1–2 Jul 2025", "heath", "00:20"]


def test_the_sidebars_counts_follow_the_filters(server, open_tab):
    server.name(None, LONG)
    anna = open_tab(server, path="?name=")
    assert sidebar(anna) == {"All names": "35", UNDERWING: "31", LESSER: "4"}
    choose_filter(anna, "night", "2025-07-01")
    assert sidebar(anna) == {"All names": "5", UNDERWING: "1", LESSER: "4"}
    choose_filter(anna, "trap", "wood")
    assert sidebar(anna) == {"All names": "3", LESSER: "3"}
    assert anna.page.locator("#progress, #unverified").all_inner_texts() == ["0 of 3 reviewed", "Species (1)"]
    choose_filter(anna, "trap", "heath")
    choose_filter(anna, "show", "done")
    assert (sidebar(anna), list(anna.names())) == ({"All names": "1", UNDERWING: "1"}, [LONG])


def test_history_shows_each_decisions_pictures_and_leads_to_them(server, open_tab):
    server.name("Not a moth", EARLY, AT_WOOD)
    server.name(None, *range(10, 20))
    anna = open_tab(server, path=f"?name={LESSER}&trap=heath")
    anna.press("h")
    expect(anna.page.locator("#history .strip").first).to_have_text("+4")
    row = "#history li:last-child"
    pictures = anna.page.locator(f"{row} img").evaluate_all("all => all.map(image => image.getAttribute('src'))")
    assert pictures == [server.tiles()[visit]["picture"] for visit in (EARLY, AT_WOOD)]
    anna.click(f"{row} .decision")
    assert anna.names() == {EARLY: "Not a moth", AT_WOOD: "Not a moth"}
    anna.click("#leave")
    assert len(anna.names()) == 24


def test_back_closes_the_close_look_and_closing_leaves_no_step_behind(server, open_tab):
    anna = open_tab(server, path=f"?name={UNDERWING}")

    def go(step):
        anna.page.evaluate(
            f"() => new Promise(done => (addEventListener('popstate', () => done()), history.go({step})))"
        )
        anna.settle()

    anna.press("n", "Enter", "ArrowRight")
    second = anna.looked_at
    go(-1)
    assert (anna.looked_at, set(anna.names().values())) == (None, {LESSER})
    assert anna.has_focus(f".tile[data-visit='{second}']")
    go(1)
    assert anna.looked_at == second
    anna.press("r")
    go(-1)
    assert (anna.looked_at, anna.is_open("rename")) == (None, False)
    anna.press("Enter", "Escape")
    go(-1)
    assert (anna.looked_at, set(anna.names().values())) == (None, {UNDERWING})


def test_focus_stays_where_the_person_put_it(server, db, open_tab):
    anna = open_tab(server, path="?name=")
    link = f"#names [data-key='{LESSER}']"
    anna.page.focus(link)
    anna.press("Enter")
    assert (anna.has_focus(link), len(anna.names())) == (True, 4)
    anna.page.focus("[name=order]")
    anna.press("ArrowDown")
    assert (anna.has_focus("[name=order]"), "order=doubtful" in anna.page.url) == (True, True)
    anna.choose(LATE)
    for command in ("confirm", "history", "look"):
        anna.page.focus(button := anna.button(command))
        anna.press("Enter", "Escape")
        assert anna.has_focus(button)
    anna.press("Enter")
    for button in ("#look [data-do=next]", "#look .candidate"):
        anna.page.focus(button)
        anna.press("Enter")
        assert anna.has_focus(button)
    assert len(decided(db)) == 2


def test_after_a_decision_the_page_stays_where_the_person_was(server, open_tab):
    anna = open_tab(server, path="?name=&trap=heath&order=time")
    anna.click(".tile[data-visit='22']")
    before = anna.page.evaluate("scrollY")
    anna.click(anna.button("confirm"))
    assert anna.page.evaluate("scrollY") == pytest.approx(before, abs=2)
    assert before > 100
    assert anna.visits(".tile[tabindex='0']") == [23]


def test_nothing_is_cut_off_at_320_pixels(db, open_tab):
    person = "Wilhelmina Featherstonehaugh-Cholmondeley"
    query(db, "UPDATE traps SET name = 'Nationalpark_Mols_Bjerge_north_slope' WHERE name = 'heath'")
    with reviewing(db) as server:
        server.name("Thaumetopoea processionea/pityocampa", EARLY, person=person)
        server.name(None, *range(4, 14), person=person)
        server.decide("audit")
        server.name(None, *server.tiles(show="audit"))
        anna = open_tab(server, person, is_phone=True)
        assert anna.cut_off() == []
        ways = (["a", "c"], ["r"], ["h"], ["t"], ["?"], ["Enter", "e"], ["Enter", "s"])
        for keys in ways:
            anna.press(*keys)
            assert anna.page.locator("dialog[open]").count() > 0
            assert anna.cut_off() == [], keys
            anna.press("Escape")


def test_a_first_card_opens_on_groups_that_look_alike_and_each_is_named_at_once(db, open_tab):
    take_model_away(db)
    with reviewing(db) as server:
        anna = open_tab(server, path="")
        assert set(anna.names().values()) == {"Unknown"}
        groups = [[tile["id"] for tile in group] for group in server.get("visits")["groups"]]
        places = dict(query(db, "SELECT visit, round(x, 1) || round(y, 1) FROM detections"))
        assert [len({places[visit] for visit in group}) for group in groups] == [1] * 5
        assert anna.page.locator("[data-model]:visible").count() == 0
        anna.press("g", "r")
        anna.click(f"#rename [data-visit='{groups[0][0]}']")
        anna.page.keyboard.type("Aglia tau")
        anna.press("Enter")
        expect(anna.page.locator("#status")).to_contain_text("Named")
        anna.settle()
        assert decided(db) == dict.fromkeys(sorted(groups[0][1:]), "Aglia tau")
        server.name("Diptera", *groups[1], insist=False)
        # With no candidates, the close look offers what the most alike were called.
        anna.press("Enter")
        assert anna.page.locator(".candidate .name").all_inner_texts() == ["Aglia tau", "Diptera"]
        assert "model" not in anna.page.inner_text("#look dl")
        anna.press("1", "Escape")
        anna.click("#names [data-key='Aglia tau']")
        anna.click("#finished")
        assert sorted(anna.names()) == sorted(groups[0])
    assert sum(visit.taxon == "Aglia tau" for visit in read_visits(db)) == len(groups[0])
