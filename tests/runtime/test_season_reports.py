"""The matrix, the Darwin Core archive and the season's page."""

import json
import re
import shutil
import zipfile
from datetime import date

import pandas
import pytest

from pstn.runtime import Candidate, read_visits
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.reports.page import gallery
from pstn.runtime.reports.page.season import date_ticks
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.models import Model
from pstn.runtime.store.season_store import open_season
from pstn.runtime.store.traps import Position
from tests.helpers import call
from tests.runtime.archives import read_archive
from tests.runtime.cards import BROWN, GREEN, RED, Recording, name_at, save, save_resting
from tests.runtime.scenes import MARKUP, scene
from tests.runtime.seasons import DRAWN_NAMES, describe, table
from tests.runtime.stored import let_model_say, name_unchecked

DAY = 86400
SECOND_RED = ("narrow_red", 480, 380, 100)
TAXONOMY = {
    "pronuba": Lineage("Noctua pronuba", "Noctua", "Noctuidae", 1775201),
    "comes": Lineage("Noctua comes", "Noctua", "Noctuidae"),
    "joined": Lineage("Noctua janthina - janthe", "Noctua", "Noctuidae"),
    "tau": Lineage("Aglia tau", "Aglia", "Saturniidae"),
}


@pytest.fixture(scope="module")
def season(equivariant_bundle, tmp_path_factory):
    """Heath has moths, a bare night, no night and a dark one. Wood has the first two nights alone."""
    folder = tmp_path_factory.mktemp("season")
    heath, recording = folder / "cards" / "heath", Recording(equivariant_bundle, folder / "season.sqlite")
    for times, moths in (([0, 60], [RED, SECOND_RED]), ([120, 180, 240], []), ([300, 360], [RED, GREEN])):
        save_resting(heath, times, moths)
    save_resting(heath, [DAY, DAY + 36], [])
    save(heath / name_at(3 * DAY), scene() // 20)
    save_resting(folder / "cards" / "wood", [5, 41, DAY + 5], [BROWN])
    for trap, species in {"heath": ["narrow_red", "streaked_green"], "wood": ["banded_brown"]}.items():
        recording.allow(*species)
        recording.run("--trap", trap, folder / "cards" / trap)
    describe(folder, "heath", "wood")
    return recording.db


@pytest.fixture
def renamed(season, tmp_path):
    """The same, named by a model with a taxonomy: sure, a guess within a genus, a guess, a joined class; and people."""
    shutil.copy(season.with_name("season.toml"), tmp_path)
    tops = [{"pronuba": 0.95}, {"pronuba": 0.45, "comes": 0.4}, {"pronuba": 0.25, "tau": 0.2}, {"joined": 0.9}]
    db = shutil.copy(season, tmp_path / season.name)
    model = Model("x", "named", tuple(TAXONOMY), None, tuple(TAXONOMY.values()))
    for visit, top in enumerate(tops, 1):
        label, confidence = next(iter(top.items()))
        candidates = tuple(Candidate(*one) for one in top.items())
        let_model_say(
            db, visit, model, label=label, taxon=TAXONOMY[label].species, confidence=confidence, top=candidates
        )
    for visit, given in ((5, Name(None, "Aglia tau", "species")), (6, Name(is_moth=True))):
        name_unchecked(db, visit, given, "Åse\n<&>")
    return db


def archive(db, *flags):
    call("pstn-report", db, "--out", db.with_suffix(".zip"), "--deployment", db.with_suffix(".toml"), *flags)
    tables = read_archive(db.with_suffix(".zip"))
    return tables["events"], tables["occurrences"]


def test_the_matrix_has_zeros_where_a_trap_watched_and_nothing_where_it_did_not(season):
    table(season, form="matrix")
    matrix = pandas.read_csv(season.with_name("matrix.csv"), parse_dates=["night"]).set_index(["trap", "night"])
    assert list(matrix.columns[5:]) == ["Banded brown", "Narrow red", "Streaked green"]
    assert matrix["Narrow red"].fillna(-1).tolist() == [3, 0, -1, -1, -1, -1, -1, -1]
    assert matrix["hours_watched"].tolist() == [0.1, 0.01, 0, 0, 0.01, 0, 0, 0]
    assert matrix.iloc[0].fillna(-1).tolist() == [0.1, 7, 4, 2, 0, -1, 3, 1]


def test_a_species_is_zero_beside_other_visits_only_if_their_model_could_name_it(renamed):
    """Heath's model has all of them. In the wood, people named every visit."""
    name_unchecked(renamed, 6, Name(None, MARKUP, "species"), "Åse")
    heath, *_, wood, _, _, _ = table(renamed, form="matrix")
    assert (heath["Aglia tau"], heath[MARKUP], wood["Noctua pronuba"]) == ("0", "", "0")


def test_the_most_at_once_stands_beside_the_visits(season):
    [first, *_] = table(season, form="matrix", flags=("--count", "most-at-once"))
    assert (first["Narrow red"], first["Streaked green"], first["visits"]) == ("2", "1", "4")
    assert [visit.most_at_once for visit in read_visits(season)] == [2, 2, 2, 1, 1, 1]


def test_a_filter_says_what_it_left_out_of_a_night(renamed):
    matrix = table(renamed, form="matrix", flags=("--verified-only",))
    assert [(row["visits"], row["left_out"]) for row in (matrix[0], matrix[4])] == [("0", "4"), ("1", "0")]


def test_a_least_confidence_backs_off_to_a_genus_and_leaves_out_the_rest(renamed):
    visits = table(renamed, flags=("--min-confidence", 0.8))
    assert [(visit["visit"], visit["taxon"], visit["taxon_probability"]) for visit in visits[:3]] == [
        ("1", "Noctua pronuba", "0.95"),
        ("2", "Noctua", "0.85"),
        ("4", "Noctua janthina/janthe", "0.9"),
    ]


def test_the_archive_states_safe_scientific_names_and_who_gave_them(renamed):
    events, found = archive(renamed)
    assert [event["eventID"] for event in events] == [f"{t}:2025-07-0{d}" for t in ("heath", "wood") for d in (1, 2)]
    assert (events[0]["sampleSizeValue"], events[0]["decimalLatitude"]) == ("0.1000", "56.123")
    terms = ("scientificName", "taxonRank", "family", "identificationVerificationStatus", "identifiedBy")
    assert [tuple(row[term] for term in terms) for row in found] == [
        ("Noctua pronuba", "species", "Noctuidae", "unverified", "pstn, named"),
        ("Noctua", "genus", "Noctuidae", "unverified", "pstn, named"),
        ("Insecta", "class", "", "unverified", "pstn, named"),
        ("Noctua", "genus", "Noctuidae", "unverified", "pstn, named"),
        ("Aglia tau", "species", "Saturniidae", "verified", "Åse <&>"),
        ("Lepidoptera", "order", "", "verified", "Åse <&>"),
    ]
    assert found[0]["taxonID"] == "https://www.gbif.org/species/1775201"
    assert "Noctua janthina/janthe" in found[3]["identificationRemarks"]
    with zipfile.ZipFile(renamed.with_suffix(".zip")) as files:
        assert all(files.read(row["associatedMedia"]).startswith(b"\xff\xd8") for row in found)
    assert archive(renamed, "--verified-only")[1] == found[-2:]


def test_an_event_says_what_a_filter_left_out_and_gives_only_a_measured_interval(renamed):
    events, _ = archive(renamed, "--verified-only")
    assert "left out 4 visits" in events[0]["eventRemarks"]
    assert [json.loads(event["dynamicProperties"])["secondsBetweenFrames"] for event in events] == [60, 36, 36, None]
    call("pstn-report", renamed, "--verified-only", "--out", out := renamed.with_suffix(".json"))
    assert "not the trap's counts" in json.loads(out.read_text())["info"]["notes"]


def test_a_mistyped_trap_does_not_publish_the_position_that_it_was_to_hide(renamed, tmp_path):
    with open_season(renamed) as store:
        store.add_positions("wood", store.nights("wood"), Position(56.1712, 10.5523), corrects=False)
    toml = describe(tmp_path, "heath", "Wood", more="coarsen_degrees = 0.5")
    log = call("pstn-report", renamed, "--deployment", toml, "--out", tmp_path / "out.csv", status=1).stderr
    assert "a [[trap]] Wood, which the database lacks, and none for its trap wood" in log


def test_ids_are_unique_across_traps_and_the_same_in_another_database(season, equivariant_bundle, tmp_path):
    def ids(db):
        flags = ("--format", "camtrap-dp", "--deployment", season.with_suffix(".toml"), "--out", tmp_path / "dp")
        call("pstn-report", db, *flags, *DRAWN_NAMES)
        observations = pandas.read_csv(tmp_path / "dp" / "observations.csv")
        assert observations["observationID"].is_unique
        return observations.query("deploymentID == 'wood'")[["observationID", "eventID", "mediaID"]].to_csv(index=False)

    alone = Recording(equivariant_bundle, tmp_path / "wood.sqlite")
    alone.run("--trap", "wood", season.parent / "cards" / "wood")
    assert ids(alone.db) == ids(season)


@pytest.mark.parametrize("form", ["html", "csv", "matrix", "camtrap-dp", "darwin-core"])
def test_a_coarsened_position_is_in_no_report(renamed, tmp_path, form):
    toml = describe(tmp_path, "heath", "wood", more='coarsen_degrees = 0.5\nlocation = "Secret bog"')
    call("pstn-report", renamed, "--format", form, "--deployment", toml, "--out", out := tmp_path / "out")
    if form == "darwin-core":
        shutil.unpack_archive(out, out := tmp_path / "unpacked", "zip")
    text = b"".join(path.read_bytes() for path in (out.glob("*.*") if out.is_dir() else [out])).decode()
    assert not any(secret in text for secret in ("56.123", "10.456", "Secret"))
    assert "10.5" in text
    assert form in ("csv", "matrix") or re.search(r"\b32\d{3}\b", text)  # Half the diagonal of 56 by 31 km.


def test_the_page_compares_traps_and_shows_flights_accumulation_and_effort(season, browser, tmp_path):
    call("pstn-report", season, "--out", tmp_path / "season.html")
    with browser.new_context(offline=True) as context:
        (page := context.new_page()).goto((tmp_path / "season.html").as_uri())
        heath = page.locator("#traps tbody tr").first.locator("td").all_inner_texts()
        assert heath[2:] == ["4", "36.4", "2", "0", "0", "2", "Narrow red"]
        assert "2 at once" in page.locator(".species li").first.inner_text()
        assert page.locator("#flights .heat").count() == 3
        assert page.locator("#flights .heat").first.locator(".unwatched").count() == 2
        assert page.locator("#accumulation .unverified").first.get_attribute("points") == "0,0 1,-3 2,-3"
        states = page.eval_on_selector_all("#calendar .strip:last-child i", "all => all.map(one => one.className)")
        assert states == ["watched", "unwatched"]
        for width in (390, 1200):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width


def test_an_axis_over_several_years_names_them():
    ticks = date_ticks([date(2019, 8, 31), date(2024, 7, 8)])
    assert [label for _, label in ticks] == ["Aug 2019", "Jul 2024"]


def test_a_large_gallery_is_a_sample_that_keeps_the_rare(season, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_TILES", 3)
    call("pstn-report", season, "--out", tmp_path / "season.html")
    page = (tmp_path / "season.html").read_text()
    tiles = json.loads(page.partition('id="records">')[2].partition("</script>")[0])
    assert sorted(tile["species"] for tile in tiles) == [0, 1, 2]
    assert "It holds 3 of the 6 visits" in page
