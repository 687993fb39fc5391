"""Review with a checklist: completion, the second step for other names, ranks, flight months and the species queue."""

import itertools
import json
import shutil
import time

import pytest

from pstn.runtime import PstnError, Review, read_visits
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import parse_name
from pstn.runtime.review.vocabulary import Vocabulary
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.models import Model
from pstn.runtime.store.review_store import open_review
from tests.helpers import REAL_DATA, call
from tests.runtime.cards import RED, query, save_resting
from tests.runtime.checklisted import CHECKLIST, TAXONOMY, record_two_traps
from tests.runtime.reviewers import reviewing, reviewing_by_command

SALLOW, UNDERWING = "Cirrhia icteritia", "Noctua pronuba"
MODEL = Model("", "", tuple(TAXONOMY), None, tuple(TAXONOMY.values()))
TYPED_NAMES = REAL_DATA / "cases" / "review-typed-names" / "names.txt"


@pytest.fixture(scope="module")
def recorded(equivariant_bundle, tmp_path_factory):
    return record_two_traps(equivariant_bundle, tmp_path_factory.mktemp("listed"))


@pytest.fixture
def db(recorded, tmp_path):
    return shutil.copy(recorded, tmp_path / "own.sqlite")


@pytest.fixture
def checklist(tmp_path):
    (tmp_path / "checklist.csv").write_text(CHECKLIST)
    return tmp_path / "checklist.csv"


@pytest.fixture
def server(db, checklist):
    Review(db, person="Anna", species=checklist).close()
    with reviewing(db) as running:
        yield running


def stored(db, visit):
    [row] = query(db, f"SELECT label, taxon, rank, is_moth FROM night_visits WHERE visit = {visit}")
    return row


def offered(server, typed):
    return [one["name"] for one in server.get("names", typed=typed)]


def headings(server):
    return [one["name"] for one in server.get("overview")["names"]]


def test_a_checklist_is_kept_for_later_reviews_and_an_experts_copy(db, checklist, tmp_path):
    call("pstn-review", db, "--species", checklist, "--copy-to", copy := tmp_path / "expert.sqlite")
    checklist.unlink()
    for path in (db, copy):
        with Review(path, person="Eva") as review:
            review.name(1, "buff ermine")
        assert stored(path, 1) == ("Spilosoma lutea", "Spilosoma lutea", "species", None)


def test_a_file_that_is_no_checklist_is_refused_and_not_kept(db, checklist):
    checklist.write_text("x,y\n1,2\n")
    assert "has no scientific names" in call("pstn-review", db, "--port", 0, "--species", checklist, status=1).stderr
    with pytest.raises(PstnError, match="There is no species list"):
        Review(db, person="Anna", species=checklist.with_name("absent.csv"))
    assert query(db, "SELECT count(*) FROM checklists") == [(0,)]


def test_months_that_cannot_be_read_are_told(db, checklist, tmp_path):
    checklist.write_text(CHECKLIST.replace("5-7", "early"))
    said = call("pstn-review", db, "--species", checklist, "--copy-to", tmp_path / "copy.sqlite").stderr
    assert "such as 'early' on line 5" in said


def test_the_command_serves_the_checklist_of_its_flag(db, checklist):
    with reviewing_by_command(db, "--species", checklist) as server:
        assert offered(server, "buff")[0] == "Spilosoma lutea"


def test_completion_is_by_scientific_name_common_name_and_synonym(server):
    assert offered(server, "spi lute")[0] == offered(server, "buff")[0] == "Spilosoma lutea"
    first = server.get("names", typed="spilarc")[0]
    assert (first["name"], first["matched"], first["is_known"]) == ("Spilosoma lutea", "Spilarctia luteum", True)
    assert offered(server, "Xanthia icteritia (Hufnagel, 1766)") == [SALLOW]
    assert {SALLOW, "Spilosoma lutea"} <= set(offered(server, "s")[:5])
    assert offered(server, "caddis")[0] == "Trichoptera"
    assert offered(server, "Aglia tau") == ["Aglia tau"]


def test_one_species_is_one_heading_and_right_in_an_audit_by_any_of_its_names(server, db):
    assert sorted(headings(server)) == [SALLOW, UNDERWING]
    server.decide("audit")
    visits = list(server.tiles(name=SALLOW, trap="heath"))
    for visit, typed in zip(visits, (None, "sallow", "Xanthia icteritia"), strict=True):
        server.name(typed, visit, insist=False)
        assert stored(db, visit)[:3] == ("narrow_red", SALLOW, "species")
    assert sorted(headings(server)) == [SALLOW, UNDERWING]
    server.name("Large Yellow Underwing", *server.tiles(name=SALLOW, trap="wood"))
    audit = {one["trap"]: (one["checked"], one["right"]) for one in server.get("audit") if one["name"] == SALLOW}
    assert audit == {"heath": (3, 3), "wood": (1, 0)}


def test_a_checklist_that_comes_while_a_server_runs_counts_at_once(db, checklist):
    with reviewing(db) as server:
        server.name(None, next(iter(server.tiles(name="Xanthia icteritia"))))
        Review(db, person="Bo", species=checklist).close()
        names = {one["name"]: (one["todo"], one["done"]) for one in server.get("overview")["names"]}
    assert names == {SALLOW: (3, 1), UNDERWING: (4, 0)}


def test_a_name_on_no_list_needs_a_second_step_and_is_not_offered_once_undone(server, db):
    question = server.name("spilosoma  LUTAE L.", 1, insist=False, status=409)["question"]
    assert (question["name"], question["rank"]) == ("Spilosoma lutae", "species")
    assert question["near_matches"][0]["name"] == "Spilosoma lutea"
    assert query(db, "SELECT count(*) FROM decisions") == [(0,)]
    server.name("Spilosoma lutae", 1, insist=True)
    assert "Spilosoma lutae" in offered(server, "spi lu")
    assert "question" in server.name("Spilosoma lutae", 2, insist=False, status=409)
    shown = server.tiles()[1]["shown"]
    server.decide("undo")
    assert offered(server, "spi lu") == ["Spilosoma lutea", "spi lu"]
    assert "out of date" in server.decide("name", visits=[shown], status=409)["error"]


TYPED = {
    "Cirrhia icteritia": (SALLOW, "species"),
    "Noctua pronuba (Linnaeus, 1758)": (UNDERWING, "species"),
    "Large Yellow Underwing": (UNDERWING, "species"),
    "Buff ermine": ("Spilosoma lutea", "species"),
    "Sallow": (SALLOW, "species"),
    "Mesapamea secalis s.l.": ("Mesapamea secalis agg.", "aggregate"),
    "Xanthia icteritia agg.": ("Cirrhia icteritia agg.", "aggregate"),
    "Noctuidae": ("Noctuidae", "family"),
    "Culicidae": ("Culicidae", "family"),
    "Crane fly": ("Diptera", "order"),
    "Opiliones": ("Opiliones", "order"),
}


def test_what_recorders_type_has_its_true_rank_or_is_questioned(server, db):
    for typed, taxon in TYPED.items():
        server.name(typed, 1, insist=False)
        assert stored(db, 1)[1:3] == taxon
    for typed, rank in {"Insecta": "class", "Hadeninae": "subfamily"}.items():
        assert f"is of the rank {rank}" in server.name(typed, 1, insist=True, status=409)["error"]
    for typed, taxon in {
        "Idia BioLep3": ("Idia BioLep3", "species", True),
        "Arctia (Arctia) caja americana": ("Arctia caja", "species", True),
        "Apamea furva s.l.": ("Apamea furva agg.", "aggregate", True),
        "White ermine": ("White ermine", "species", False),
    }.items():
        question = server.name(typed, 1, insist=False, status=409)["question"]
        assert (question["name"], question["rank"], question["looks_scientific"]) == taxon


def test_python_insists_where_there_is_a_checklist(db, checklist):
    with Review(db, person="Anna", species=checklist) as review:
        with pytest.raises(PstnError, match=r"Did you mean Noctua pronuba.*insist=True"):
            review.name(1, "Noctua pronubba")
        review.name(1, "Noctua pronubba", insist=True)
    assert stored(db, 1)[1] == "Noctua pronubba"


def test_python_goes_by_a_names_form_where_there_is_no_checklist(recording, card):
    recording.run(save_resting(card, [0], [RED]))
    with Review(recording.db, person="Anna") as review:
        for typed in ("Noctua pronuba", "Aglia tau", "Eupithecia", "Diptera", "Mesapamea secalis agg."):
            review.name([1], typed)
            assert stored(recording.db, 1)[1] == typed
        for typed in ("Buff ermine", "Buff Ermine", "Large Yellow Underwing", "Sallow"):
            with pytest.raises(PstnError, match="does not look like a scientific name"):
                review.name([1], typed)


def test_other_insects_are_no_moths_and_come_after_them(server, db):
    names = ["Not a moth", "Diptera", "Tipula paludosa", "Unknown", "Noctuidae", "Noctua", "Mesapamea secalis agg."]
    for visit, name in enumerate(names, 1):
        server.name(name, visit, insist=False)
    assert [stored(db, visit)[3] for visit in range(1, 8)] == [0, 0, 0, None, None, None, None]
    assert headings(server)[1:] == [
        *("Mesapamea secalis agg.", "Noctua sp.", "Noctuidae"),
        *("Tipula paludosa", "Diptera", "Unknown", "Not a moth"),
    ]


def test_eval_scores_a_checklists_name_as_its_class_and_a_moths_name_for_a_fly_as_false(recorded, server, db):
    server.name("Sallow", *server.tiles(name=SALLOW))
    server.name("Diptera", *server.tiles(name=UNDERWING, trap="wood"))
    (allowed := db.with_name("allowed.txt")).write_text("\n".join(TAXONOMY))
    flags = ("--db", db, "--species", allowed, "--json")
    summary = json.loads(call("pstn-eval", recorded.with_name("named.pstn"), *flags).stdout)
    assert (summary["visits"], summary["right"], summary["false"]) == (5, 4, 1)


def test_a_visit_is_out_of_season_by_its_nights_month_and_its_present_name(server):
    flagged = server.tiles(show="out-of-season")
    assert [(one["name"], one["arrival"][5:10]) for one in flagged.values()] == [
        (SALLOW, day) for day in ("07-01", "07-02", "08-01")
    ]
    first, second, third = flagged
    assert server.get(f"visits/{first}")["months"] == [8, 9, 10]
    server.name(None, first)
    server.name("Buff Ermine", second)
    assert [visit for visit, one in server.tiles().items() if one["out_of_season"]] == [first, third]
    assert (list(server.tiles(show="out-of-season")), server.get("overview")["out_of_season"]) == ([third], 1)


def test_a_night_of_a_clock_that_was_never_set_is_not_out_of_season():
    vocabulary = Vocabulary([], ["species,months\nNoctua pronuba,6-10\n"])
    nights = ("1969-12-31", "2000-01-01", "2025-01-01")
    assert [vocabulary.is_out_of_season(vocabulary.name("Noctua pronuba"), one) for one in nights] == [0, 0, 1]


def test_the_queue_has_the_best_visit_of_each_species_that_is_unverified_at_its_trap(server):
    def queue(**view):
        return {(one["trap"], one["name"]): visit for visit, one in server.tiles(show="species", **view).items()}

    assert list(queue()) == list(itertools.product(("heath", "wood"), (SALLOW, UNDERWING)))
    assert list(queue(trap="wood")) == [("wood", SALLOW), ("wood", UNDERWING)]
    tiles = server.tiles(name=SALLOW, trap="heath")
    best, second, third = sorted(tiles, key=lambda visit: -tiles[visit]["confidence"])
    assert queue()["heath", SALLOW] == best
    server.name("Noctuidae", best)
    assert queue()["heath", SALLOW] == second
    server.name(None, second)
    assert list(queue()) == [("heath", UNDERWING), ("wood", SALLOW), ("wood", UNDERWING)]
    server.decide("undo")
    server.name(UNDERWING, second)
    assert (queue()["heath", SALLOW], ("heath", UNDERWING) in queue()) == (third, False)
    server.name("Not a moth", third)
    assert (len(queue()), server.get("overview")["unverified_species"]) == (2, 2)


def test_a_list_of_class_labels_renames_no_species():
    vocabulary = Vocabulary([MODEL], ["narrow_red\nStreaked green, 20-30 mm\n"])
    assert vocabulary.name("streaked green") == Name("streaked_green", UNDERWING, "species")
    assert vocabulary.name("narrow_red").taxon == "Xanthia icteritia"
    assert vocabulary.find("Narrow") is None


def test_the_list_that_is_passed_counts_before_the_others_though_it_was_stored_first(db):
    older = "species,synonyms\nSpilarctia luteum,Spilosoma lutea\n"
    for text, accepted in ((CHECKLIST, "Spilosoma lutea"), (older, "Spilarctia luteum")) * 2:
        with Review(db, person="Anna", species=text.splitlines()) as review:
            review.name(1, "Buff Ermine")
        assert read_visits(db)[0].verified
        assert stored(db, 1)[1] == accepted
    with open_review(db) as store:
        assert store.checklists()[1:] == [CHECKLIST, older]


def test_two_species_of_one_common_name_are_both_offered_and_neither_is_taken():
    vocabulary = Vocabulary([], ["species,common_name\nAmphipyra pyramidea,Copper\nLycaena phlaeas,Copper\n"])
    question = vocabulary.unknown_name_error(name := vocabulary.name("Copper"), "")
    assert not vocabulary.knows(name)
    assert {one.name.taxon for one in question.near_matches} == {"Amphipyra pyramidea", "Lycaena phlaeas"}


def test_the_same_epithet_in_another_genus_is_a_near_match():
    vocabulary = Vocabulary([], [CHECKLIST])
    assert f"Did you mean {SALLOW}?" in str(vocabulary.unknown_name_error(vocabulary.name("Xanthia icteritia"), ""))


def test_a_member_of_a_joined_class_needs_no_second_step():
    vocabulary = Vocabulary([Model("", "", ("acronicta_psi_-_tridens",), None)], [CHECKLIST])
    assert vocabulary.find("Acronicta tridens") == Name("Acronicta tridens", "Acronicta tridens", "species")


def test_an_aggregate_flies_when_any_of_its_members_does():
    model = Model("", "", ("a",), None, (Lineage.from_name("Acronicta psi/tridens"),))
    for models in ([], [model]):
        vocabulary = Vocabulary(models, ["species,months\nAcronicta psi,5-6\nAcronicta tridens,8\n"])
        assert vocabulary.months(vocabulary.name("Acronicta tridens/psi")) == (5, 6, 8)


def test_completion_is_quick_among_thirty_thousand_rows():
    words = ["".join(letters) for letters in itertools.product("bcdfglmnprst", "aeiou", "lmnrst")]
    names = itertools.islice(itertools.product(words, words[:100]), 30_000)
    rows = (
        f"Lepidoptera,Noctuidae,{genus.title()}ia {epithet}ata,{epithet} {genus} moth,," for genus, epithet in names
    )
    vocabulary = Vocabulary([MODEL], [CHECKLIST + "\n".join(rows)])
    vocabulary.complete("a")  # The server does this as it starts.
    started = time.process_time()  # Unlike the wall clock, this does not count what else the machine is doing.
    found = [vocabulary.complete("buff ermine"[:length]) for length in range(1, 11)]
    assert time.process_time() - started < 5
    assert found[-1][0].name.taxon == "Spilosoma lutea"


@pytest.mark.skipif(not TYPED_NAMES.exists(), reason="The names that recorders typed are not here")
@pytest.mark.parametrize("table", [None, "denmark.csv", "british-traits.csv"])
def test_no_name_that_recorders_typed_is_taken_at_a_false_rank(table):
    encoding = "cp1252" if table == "british-traits.csv" else "utf-8"
    vocabulary = Vocabulary([], [(REAL_DATA / "checklists" / table).read_text(encoding)] if table else [])
    lines = TYPED_NAMES.read_text().splitlines()
    ranks = [*["species"] * 8, *["aggregate"] * 3, *["species"] * 3, "class", "class", *["order"] * 3]
    for typed, rank in zip(lines, [*ranks, "subfamily", "family"], strict=True):
        if rank in ("class", "subfamily"):
            with pytest.raises(PstnError, match=f"is of the rank {rank}"):
                vocabulary.name(typed)
        elif (
            vocabulary.knows(name := vocabulary.name(typed)) or vocabulary.unknown_name_error(name, "").looks_scientific
        ):
            assert (name.rank, parse_name(name.taxon).looks_scientific) == (rank, True), typed
        else:
            assert (typed in lines[11:14], table != "british-traits.csv") == (True, True), typed
