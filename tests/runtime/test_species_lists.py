"""Reports under the checklist's names: the species list, flight months, and the ranks aggregate and order."""

import json
import re

import msgspec
import pytest

from pstn.runtime import read_visits
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import Taxon
from pstn.runtime.names.resolver import NameResolver
from pstn.runtime.reports.page import species_lists
from pstn.runtime.review.species_queue import SpeciesQueue
from pstn.runtime.store.report_reader import open_reader
from pstn.runtime.store.review_store import open_review
from tests.runtime.cards import RED, save_resting
from tests.runtime.named_season import CHECKLIST, MODEL, NamedSeason, columns
from tests.runtime.scenes import FORMULA, MARKUP
from tests.runtime.seasons import describe
from tests.runtime.stored import audit


@pytest.fixture
def reviewed(named):
    """The heath has two verified species and an unverified one. The wood has one of each, and an aggregate."""
    named.store_checklist()
    named.model_says(1, "xanthia_icteritia", 0.99)
    named.person_says(4, "Cirrhia icteritia")
    named.model_says(3, "noctua_pronuba", 0.97)
    named.person_says(5, "Aglia tau", person=FORMULA)
    named.person_says(7, "Noctua pronuba")
    named.model_says(8, "Mesapamea secalis agg.")
    named.model_says(9, "noctua_comes", 0.6)
    return named


def first_classifications(named):
    results = json.loads(named.report("megadetector").read_text())
    detections = [found for image in results["images"][::2] for found in image["detections"]]
    names = results["classification_categories"]
    return [names[found["classifications"][0][0]] if "classifications" in found else None for found in detections]


def totals(named):
    return dict(re.findall(r'<dd id="([\w-]+)">(\d+)<', named.report("html").read_text()))


def test_the_list_has_a_row_for_each_trap_and_species(reviewed):
    table = reviewed.table("species")
    assert list(table[0])[:6] == ["trap", "species", "first_night", "last_night", "visits", "verified"]
    assert columns(table, *list(table[0])[:6], "flags", "best_visit") == [
        ("heath", "Cirrhia icteritia", "2025-07-01", "2025-08-01", "2", "True", "out of season", "4"),
        ("heath", "Aglia tau", "2025-08-01", "2025-08-01", "1", "True", "not on the checklist; single visit", "5"),
        ("heath", "Noctua pronuba", "2025-07-01", "2025-08-01", "3", "False", "", "3"),
        ("wood", "Noctua pronuba", "2025-07-01", "2025-07-01", "1", "True", "single visit", "7"),
        ("wood", "Mesapamea secalis agg.", "2025-07-01", "2025-07-01", "1", "False", "single visit", "8"),
        ("wood", "Noctua comes", "2025-07-01", "2025-07-01", "1", "False", "single visit", "9"),
    ]
    more = ("rank", "family", "common_name", "nights", "verified_visits", "verified_by", "first_verified_night")
    assert columns(table, *more)[0] == ("species", "Noctuidae", "Sallow", "2", "1", "Anna", "2025-08-01")
    assert (table[1]["verified_by"], table[4]["rank"]) == (f"'{FORMULA}", "aggregate")
    assert "Verified: 3 species. Unverified: 1 species and 1 aggregate." in reviewed.log
    assert reviewed.table("species") == table


def test_the_best_picture_is_of_a_whole_moth_though_the_model_is_surer_of_a_cut_one(recording, card):
    recording.run("--trap", "heath", save_resting(card, [0, 60], [RED]))
    recording.run("--trap", "heath", save_resting(card, [3600, 3660], [("streaked_green", 400, 470, 0)]))
    describe(recording.db.parent, "heath")
    season = NamedSeason(recording.db)
    season.model_says(1, "noctua_pronuba", 0.9)
    season.model_says(2, "noctua_pronuba", 0.99)
    assert columns(season.table("species"), "visits", "best_visit") == [("2", "1")]
    queue = SpeciesQueue()
    with open_review(recording.db) as store:
        for tile in store.changes().values():
            queue.add(tile)
    assert queue.best_visit("heath", "Noctua pronuba").id == 1


def test_without_a_checklist_names_stay_and_none_is_flagged_as_missing_from_it(named):
    named.model_says(1, "xanthia_icteritia")
    assert ("Xanthia icteritia", "single visit") in columns(named.table("species"), "species", "flags")


def test_a_models_and_a_persons_name_for_one_species_are_one_in_every_report(reviewed):
    assert columns(reviewed.table("csv")[0:4:3], "species", "label") == [("Cirrhia icteritia", "xanthia_icteritia")] * 2
    assert "Xanthia icteritia as Cirrhia icteritia" in reviewed.log
    assert first_classifications(reviewed).count("Cirrhia icteritia") == 2
    matrix = [row for row in reviewed.table("matrix") if row["frames"] != "0"]
    assert [row["Cirrhia icteritia"] for row in matrix] == ["1", "1", "0"]
    audit(reviewed.db)
    for form in ("html", "matrix", "megadetector", "species"):
        assert "xanthia" not in reviewed.report(form).read_text().lower()


def test_teaching_and_evaluation_still_read_the_models_own_names(reviewed):
    with open_reader(reviewed.db) as reader:
        assert next(reader.visits()).taxon == "Xanthia icteritia"


def test_the_latest_checklist_names_a_species_whatever_it_was_called_before(reviewed):
    reviewed.checklist.write_text("species,family\nTiliacea icteritia,Noctuidae\n")
    visits = read_visits(reviewed.db, species=reviewed.checklist)
    assert (visits[0].taxon, visits[3].taxon) == ("Tiliacea icteritia", "Tiliacea icteritia")


def test_one_species_under_the_names_of_two_checklists_counts_once(named):
    named.store_checklist(CHECKLIST.replace("Spilosoma lutea", "Spilarctia lutea").replace(",15,", ",,"))
    named.person_says(1, "Spilarctia lutea")
    named.store_checklist()
    named.person_says(2, "Spilosoma lutea")
    listed = dict(columns(named.table("species"), "species", "verified_visits"))
    assert (listed["Spilosoma lutea"], "Spilarctia lutea" in listed) == ("2", False)
    assert "Spilarctia lutea as Spilosoma lutea" in named.log
    assert "two species" not in named.log


@pytest.mark.parametrize(
    ("earlier", "later", "are_one"),
    [
        ("Aus albus,Noctuidae,,Bus niger", "Bus niger,Noctuidae,,", True),
        ("Aus albus,Noctuidae,,", "Bus niger,Noctuidae,,Aus albus", True),
        ("Aus albus,Noctuidae,7,", "Bus niger,Noctuidae,7,", True),
        ("Aus albus,Noctuidae,,", "Bus alba,Noctuidae,,", True),
        ("Aus albus,Noctuidae,,", "Bus alba,Geometridae,,", False),
        ("Aus albus,Noctuidae,,", "Bus alba,Noctuidae,,\nCus albus,Noctuidae,,", False),
        ("Aus albus,Noctuidae,,", "Bus alba,Noctuidae,,\nnot Aus albus", False),
        ("Aus albus,Noctuidae,7,\nBus niger,Noctuidae,7,", "Bus niger,Noctuidae,7,", False),
    ],
)
def test_two_lists_names_are_one_species_only_on_evidence(earlier, later, are_one):
    shared = "species,family,gbif_key,synonyms\nAglia tau,Saturniidae,,\nSphinx ligustri,Sphingidae,,\n"
    lists = [shared + earlier, shared + later]
    names = NameResolver(lists, [])
    old, new = (Taxon(rows.partition(",")[0], "species") for rows in (earlier, later))
    assert (names.accepted(old), names.accepted(new)) == (new if are_one else old, new)
    if are_one:  # So it is on the list of a trap that ran with the earlier one.
        assert names.listing(new, ignored=frozenset(lists[1:])).is_on_checklist


def test_two_classes_of_a_model_stay_two_though_each_list_has_one_of_them():
    lists = [f"species,family\nAglia tau,Saturniidae\n{genus} alba,Noctuidae\n" for genus in ("Aus", "Bus")]
    classes = {f"{genus} alba": Lineage(f"{genus} alba", genus, "Noctuidae") for genus in ("Aus", "Bus")}
    names = NameResolver(lists, [classes])
    assert [names.accepted(one.finest).name for one in classes.values()] == list(classes)


def test_like_names_on_the_lists_of_two_faunas_are_told_and_a_line_makes_them_one(named):
    named.store_checklist("family,species\nNoctuidae,Xanthia ocellaris\nGeometridae,Idaea ocellaris\n")
    latest = "family,species\nNoctuidae,Cirrhia ocellaris\nNoctuidae,Noctua pronuba\nNoctuidae,Aus pronuba\n"
    named.checklist.write_text(latest)
    for visit, name in enumerate(["Xanthia ocellaris", "Cirrhia ocellaris", "Idaea ocellaris", "Aus pronuba"], 1):
        named.person_says(visit, name)
    named.report("species", "--species", named.checklist)
    [line] = re.findall(r"add the line `(.*)`", named.log)
    named.checklist.write_text(latest + line)
    listed = dict(columns(named.table("species", "--species", named.checklist), "species", "verified_visits"))
    assert (listed["Cirrhia ocellaris"], "Xanthia ocellaris" in listed) == ("2", False)
    assert "two species" not in named.log


def test_a_genus_follows_its_classes_and_no_name_becomes_finer_than_the_model_gave_it():
    taxonomy = (Lineage(genus="Zebra", gbif_key=7), Lineage("Xanthia icteritia", "Xanthia", "Noctuidae"))
    table = "species,family,gbif_key,common_name\nCirrhia icteritia,Noctuidae,,\nMelanchra picta,Noctuidae,7,Zebra\n"
    names = NameResolver([table], [dict(zip("ab", taxonomy, strict=True))])
    assert [names.accepted(Taxon(genus, "genus")).name for genus in ("Xanthia", "Zebra")] == ["Cirrhia", "Zebra"]


def test_a_visit_out_of_season_is_flagged_by_its_own_night_whoever_named_it(named):
    for visit in (1, 4):
        named.model_says(visit, "xanthia_icteritia")
    for visit in (2, 5):
        named.person_says(visit, "Spilosoma lutea")
    assert not any(visit.out_of_season for visit in read_visits(named.db))
    flagged = [
        row["visit"] for row in named.table("csv", "--species", named.checklist) if row["out_of_season"] == "True"
    ]
    assert flagged == ["1", "5"]
    named.store_checklist()
    assert [visit.visit for visit in read_visits(named.db) if visit.out_of_season] == [1, 5]


def test_another_traps_list_gives_no_flight_months(named):
    for visit, months in {1: "6-10", 7: "11-1"}.items():
        model = msgspec.structs.replace(MODEL, species_list=CHECKLIST.replace("6-10", months))
        named.model_says(visit, "noctua_pronuba", model=model)
    assert [visit.visit for visit in read_visits(named.db) if visit.out_of_season] == [7, 8, 9]


def test_months_that_cannot_be_read_are_not_ignored_in_silence(named):
    named.checklist.write_text(CHECKLIST.replace("6-10", "summer"))
    named.report("species", "--species", named.checklist)
    assert "line 2: 'summer' is not flight months" in named.log


@pytest.mark.parametrize(("text", "message"), [(None, "There is no checklist"), ("1,2\n3,4\n", "no scientific name")])
def test_a_file_that_is_no_checklist_is_refused(named, tmp_path, text, message):
    if text:
        (tmp_path / "other.csv").write_text(text)
    named.report("species", "--species", tmp_path / "other.csv", status=1)
    assert message in named.log


def test_aggregates_and_orders_are_counted_and_no_report_calls_a_fly_unknown(named):
    named.model_says(1, "Mesapamea secalis agg.")
    named.person_says(2, "Diptera", "order", is_moth=False)
    named.person_says(3, None, None, is_moth=False)
    named.model_cannot_name(4, is_moth=False)
    named.model_cannot_name(5, is_moth=None)
    aggregate = "Mesapamea secalis agg."
    assert columns(named.table("csv")[:5], "species", "taxon", "rank") == [
        (aggregate, aggregate, "aggregate"),
        ("not a moth", "Diptera", "order"),
        *[("not a moth", "", "")] * 2,
        ("unknown", "", ""),
    ]
    assert first_classifications(named)[:5] == [aggregate, "Diptera", "not a moth", "not a moth", None]
    assert totals(named).items() >= {"aggregate": "1", "order": "1", "not-moths": "2", "unknown": "1"}.items()
    matrix = [row for row in named.table("matrix") if row["frames"] != "0"]
    # The model has no class for flies, so a night in which it named visits has no zero for them.
    assert columns(matrix, aggregate, "Diptera", "Not a moth") == [("1", "1", "1"), ("0", "", "1"), ("0", "", "0")]


@pytest.mark.parametrize("width", [360, 1200])
def test_the_page_never_adds_verified_and_unverified_species(reviewed, browser, width):
    reviewed.person_says(5, MARKUP, person=MARKUP)
    out = reviewed.report("html").rename(reviewed.db.with_suffix(".html"))
    with browser.new_context(offline=True, viewport={"width": width, "height": 800}) as context:
        (page := context.new_page()).goto(out.as_uri())

        def texts(selector):
            return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]

        assert texts("#verified-species, #unverified-species") == ["3", "1"]
        assert texts("#traps td:nth-child(n+7):nth-child(-n+9)") == ["2", "2", "1", "1", "0", "1"]
        assert texts("#nights td:nth-child(n+7)") == ["0", "2", "–", "–", "2", "1", "1", "1", "–", "–"]
        assert texts("#accumulation .key span")[0] == "all traps: 3 verified and 1 unverified, in 2 nights"
        assert texts("#lists summary")[1] == "wood Verified: 1 species. Unverified: 1 species and 1 aggregate."
        assert texts("#lists .verified .name") == ["Cirrhia icteritia", MARKUP, "Noctua pronuba"]
        assert texts("#lists .flag")[:2] == ["out of season", "not on the checklist"]
        assert texts(".tile .flag") == ["out of season"]
        assert page.eval_on_selector_all("#lists img", "all => all.map(one => one.naturalWidth)") == [128] * 6
        assert page.evaluate("document.documentElement.scrollWidth") == width
        # A long reviewer's name leaves the time beside it on one line.
        assert len(set(page.eval_on_selector_all(".tile small", "all => all.map(one => one.offsetHeight)"))) == 1


def test_a_page_without_room_for_a_traps_list_says_where_it_is(reviewed, monkeypatch):
    monkeypatch.setattr(species_lists, "MOST_ROWS", 4)
    page = reviewed.report("html").read_text()
    assert (page.count('alt="Visit '), page.count("has no room for this list")) == (3, 1)
