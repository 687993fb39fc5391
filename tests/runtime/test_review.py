"""People's decisions: what is stored, what reports say of it, and that no run takes it back."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from pstn.runtime import Pipeline, PstnError, read_visits
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.review.lookalikes import LARGEST_GROUP, group_lookalikes
from pstn.runtime.review.vocabulary import Vocabulary
from pstn.runtime.store.audits import Precision
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.models import Model
from pstn.train.data.layouts import find_photos
from tests.helpers import ROOT, call
from tests.runtime.cards import BROWN, GREEN, RED, THREE, ZONE, Recording, at, query, save_resting
from tests.runtime.reviewers import reviewing, reviewing_by_command
from tests.runtime.scenes import FORMULA, MARKUP, scene
from tests.runtime.seasons import DRAWN_NAMES
from tests.runtime.stored import join, name

DETECTIONS = "SELECT frame, visit, x FROM detections ORDER BY 1, 3"


@pytest.fixture
def db(survey, tmp_path):
    return shutil.copy(survey, tmp_path / "own.sqlite")


def by_id(db):
    return {visit.visit: visit for visit in read_visits(db)}


def test_every_report_uses_peoples_names_and_says_whose_they_are(db, tmp_path):
    with reviewing(db) as server:
        server.name("aglia  TAU", 1)
        server.name(None, 2, person=FORMULA)
        server.name("Not an insect", 3)
        server.name("Tortricidae", 4)
    visits = by_id(db)
    assert [(visit.taxon, visit.rank, visit.model, visit.verified) for visit in visits.values()][:3] == [
        ("Aglia tau", "species", "Anna", True),
        (FORMULA, "species", FORMULA, True),
        ("Tortricidae", "family", "Anna", True),
    ]
    assert (list(visits), visits[5].verified) == ([1, 2, 4, 5], False)

    def report(form, *flags):
        call("pstn-report", db, "--format", form, "--out", tmp_path / form, *flags)
        return tmp_path / form

    page = " ".join(report("html").read_text().split())
    assert "People have named 3 of 4 visits:</strong> Anna 2," in page
    assert "Left out: 1 visit in which a person saw no insect" in page
    package = report("camtrap-dp", "--deployment", ROOT / "examples/deployment.toml", *DRAWN_NAMES)
    first = next(csv.DictReader((package / "observations.csv").read_text().splitlines()))
    assert [first[key] for key in ("scientificName", "classificationMethod", "classifiedBy")] == [
        "Aglia tau",
        "human",
        "Anna",
    ]
    assert json.loads(report("megadetector").read_text())["images"][0]["detections"][0]["verified_by"] == "Anna"
    rows = list(csv.DictReader(report("csv", "--verified-only").read_text("utf-8-sig").splitlines()))
    assert [row["model"] for row in rows] == ["Anna", f"'{FORMULA}", "Anna"]


def test_crops_are_a_training_folder_that_is_replaced_only_while_it_is_as_written(db, tmp_path):
    with reviewing(db) as server:
        server.name("Aglia tau", 1, 3)
        server.name("../../escape me", 2)
    flags = (db, "--format", "crops", "--out", out := tmp_path / "deep" / "crops")
    assert "mistakes and all" in call("pstn-report", *flags, "--with-unverified").stderr
    call("pstn-report", *flags)
    labels = sorted(photo.label for photo in find_photos(out))
    assert (len(labels), labels[:2]) == (3, ["Aglia tau"] * 2)
    next((out / "Aglia tau").iterdir()).rename(out / "Aglia tau" / "mine.jpg")
    assert "holds more than pstn-report wrote" in call("pstn-report", *flags, status=1).stderr


def test_any_decision_can_be_undone_and_no_identification_is_lost(db):
    before = read_visits(db)
    with reviewing(db) as server:
        server.name("Aglia tau", 1, 2)
        server.name("Not a moth", 1, person="Bo")
        server.decide("undo")
        assert [tile["name"] for tile in server.tiles().values()][:2] == ["Not a moth", FORMULA]
        server.decide("undo", decision=server.get("history")[0]["uid"])
        assert "no decision that is left" in server.decide("undo", status=409)["error"]
    assert read_visits(db) == before
    assert query(db, "SELECT count(*) FROM marks") == [(3,)]
    assert query(db, "SELECT label FROM visits WHERE id = 1") == [(MARKUP,)]


def test_nobody_overrides_a_name_that_they_have_not_seen_and_a_repeat_is_one_decision(db):
    with reviewing(db) as server:
        seen = [tile["shown"] for tile in server.tiles().values()][:2]
        server.name("Aglia tau", 1, person="Bo")
        for _ in range(2):
            answer = server.decide("name", visits=seen, name="Noctua", insist=True, uid="a" * 32)
            assert answer["done"] == "Named 1 visit Noctua sp."
        assert "just named by Bo" in server.decide("name", visits=seen[:1], status=409)["error"]
    assert [visit.taxon for visit in read_visits(db)][:2] == ["Aglia tau", "Noctua"]
    assert query(db, "SELECT count(*) FROM decisions") == [(2,)]


def test_joins_and_splits_hold_while_a_run_goes_on_and_when_late_frames_come(recording, card):
    recording.run(save_resting(card, [0, 20, 40, 60]))
    before = query(recording.db, DETECTIONS)
    with reviewing(recording.db) as server:
        server.name("Aglia tau", 2)
        server.join(1, 2)
        server.decide("split", visit=3, frame=3)
        assert {visit: one.frames for visit, one in by_id(recording.db).items()} == {1: 4, 3: 2, 4: 2}
        assert {tile["name"] for tile in server.tiles().values()} >= {"Aglia tau", "Unknown"}
        for _ in range(2):
            server.decide("undo")
        assert query(recording.db, DETECTIONS) == before
        server.join(1, 2)
        server.decide("split", visit=3, frame=3)
        recording.run(save_resting(card, [80]))
        recording.run(save_resting(card, [10, 50]))
        recording.run(save_resting(card, [100]))
        assert sorted(server.tiles()) == [1, 3, 4]
    visits = by_id(recording.db)
    assert (visits[1].taxon, visits[1].frames) == ("Aglia tau", 8)
    package = recording.report("camtrap-dp", "--deployment", ROOT / "examples/deployment.toml", *DRAWN_NAMES)
    ids = [row["observationID"] for row in csv.DictReader((package / "observations.csv").read_text().splitlines())]
    assert len(set(ids)) == len(ids) == 3 + 3 * 8
    assert sorted((visit.first_seen.second, visit.frames) for visit in (visits[3], visits[4])) == [(0, 3), (40, 5)]


def test_decisions_are_saved_beside_a_run_and_no_model_overrides_them(equivariant_bundle, bundle, tmp_path):
    db = tmp_path / "night.sqlite"
    with Pipeline(equivariant_bundle, db=db, timezone=ZONE) as pipeline:
        for seconds in (0, 10):
            pipeline.process(scene(RED, GREEN, seed=seconds), at(seconds))
        with reviewing(db) as server:
            server.name("Aglia tau", 1)
            server.decide("split", visit=2, frame=2)
            pipeline.process(scene((*RED[:3], 120), GREEN, BROWN, seed=20), at(20))
            assert len(server.tiles()) == 4
    call("pstn-infer", "--db", db, "--reidentify", "--model", bundle)
    visits = by_id(db)
    assert (visits[1].taxon, visits[1].model, visits[1].frames) == ("Aglia tau", "Anna", 3)
    assert sorted(visit.frames for visit in visits.values()) == [1, 1, 2, 3]


def test_what_cannot_be_joined_or_split_is_refused_with_the_reason(db):
    with reviewing(db) as server:
        assert "one trap and night" in server.decide("join", visits=[1, 5], status=409)["error"]
        assert "at least two" in server.decide("join", visits=[1, 1], status=409)["error"]
        assert "after its first" in server.decide("split", visit=1, frame=1, status=409)["error"]
        server.join(1, 2, uid="a" * 32)
        server.decide("split", visit=1, frame=2)
        assert "Undo that first" in server.decide("undo", decision="a" * 32, status=409)["error"]


def test_an_experts_copy_is_brought_back_once_and_the_later_name_counts(db, survey, tmp_path):
    call("pstn-review", db, "--copy-to", copy := tmp_path / "expert.sqlite")
    assert "may hold someone's decisions" in call("pstn-review", db, "--copy-to", copy, status=1).stderr
    with reviewing(copy) as server:
        server.name("Aglia tau", 1, 3, person="Eva")
        server.join(1, 2, person="Eva")
        server.name("Not a moth", 4, person="Eva")
        server.decide("undo", person="Eva")
    name(copy, 5, "Noctua comes", "Eva")
    name(db, 3, "Noctua fimbriata", "Bo")
    assert "Brought in 5 decisions. 0 were" in call("pstn-review", db, "--import", copy).stdout
    assert "Brought in 0 decisions. 5 were" in call("pstn-review", db, "--import", copy).stdout
    assert {visit: (one.taxon, one.verified) for visit, one in by_id(db).items()} == {
        1: ("Aglia tau", True),
        3: ("Noctua fimbriata", True),
        4: (by_id(survey)[4].taxon, False),
        5: ("Noctua comes", True),
    }
    stranger = shutil.copy(ROOT / "tests/format_2/season.sqlite", tmp_path)
    assert "no visit in common" in call("pstn-review", db, "--import", stranger, status=1).stderr


def test_an_audit_gives_each_species_precision_with_an_interval(recording, card):
    recording.allow("narrow_red", "streaked_green")
    recording.run(save_resting(card, range(0, 12 * 86400, 86400), [RED]))
    with reviewing(recording.db) as server:
        server.decide("audit", size=8)
        sample = list(server.tiles(show="audit"))
        server.name(None, *sample[:6])
        server.name("Aglia tau", sample[6])
        assert "not yet all checked" in recording.report("html").read_text()
        server.name("Noctuidae", *server.tiles(show="audit"))
    red = next(visit for visit in recording.visits if visit.label == "narrow_red")
    assert (red.audit_checked, red.audit_precision, red.audit_low, red.audit_high) == (8, 0.75, 0.409, 0.929)
    page = recording.report("html").read_text()
    assert '"Right">75%<' in page
    assert '"Interval">40–93%<' in page
    assert Precision(10, 10, 10).interval == pytest.approx((0.722, 1), abs=1e-3)


def test_an_audit_follows_its_trap_and_lapses_with_its_model(recording, card, bundle):
    recording.run(save_resting(card, [0], [RED]))
    with reviewing(recording.db) as server:
        server.decide("audit", size=8)
        query(recording.db, "UPDATE traps SET name = 'heath'")
        assert server.decide("audit", size=8, status=409)["confirmation"]["title"] == "Replace the audit?"
        server.decide("audit", size=8, replaces=True)
        server.name(None, 1)
    assert [visit.audit_checked for visit in recording.visits] == [1]
    call("pstn-infer", "--db", recording.db, "--reidentify", "--model", bundle)
    assert [visit.audit_checked for visit in recording.visits] == [None]


def test_an_audit_says_nothing_of_a_model_that_took_over_after_it(recording, card, bundle):
    recording.run(save_resting(card, [0], [RED]))
    with reviewing(recording.db) as server:
        server.decide("audit", size=8)
        server.name(None, 1)
    Recording(bundle, recording.db).run(save_resting(card, [86400], [RED]))
    assert [visit.audit_checked for visit in recording.visits] == [None, None]


def test_visits_that_people_named_differently_are_not_joined(db):
    with reviewing(db) as server:
        server.name("Aglia tau", 1)
        server.name("Not an insect", 2)
        assert "Aglia tau and Not an insect" in server.decide("join", visits=[1, 2], status=409)["error"]
        server.name("Aglia tau", 2)
        server.join(1, 2)


def test_a_name_for_what_has_become_a_part_of_a_named_visit_is_a_disagreement(db, tmp_path):
    call("pstn-review", db, "--copy-to", copy := tmp_path / "expert.sqlite")
    name(copy, [2, 3], "Not an insect", "Eva")
    name(db, 1, "Aglia tau")
    join(db, 1, 2)
    said = call("pstn-review", db, "--import", copy).stdout
    assert "Visit 1: Eva says Not an insect, and Anna says Aglia tau" in said
    assert (by_id(db)[1].taxon, 3 in by_id(db)) == ("Aglia tau", False)


def test_the_second_insect_of_a_split_is_named_by_its_own_pictures(equivariant_bundle, tmp_path):
    db = tmp_path / "night.sqlite"
    shown = [("banded_brown", 30 + 40 * step) for step in range(4)] + [("spotted_brown", 190)] * 3
    frames = [(scene((name, 150, 150, turn), seed=step), at(10 * step)) for step, (name, turn) in enumerate(shown)]
    with Pipeline(equivariant_bundle, db=db, timezone=ZONE) as pipeline:
        for frame in frames[:5]:
            pipeline.process(*frame)
        with reviewing(db) as server:
            server.decide("split", visit=1, frame=5)
        for frame in frames[5:]:  # It rests, and the model has had enough of its track.
            pipeline.process(*frame)
    with Pipeline(equivariant_bundle, timezone=ZONE) as pipeline:
        [alone] = pipeline.process(*frames[-1]).detections
    first, second = read_visits(db)
    assert (first.frames, second.frames) == (4, 3)
    assert second.confidence == pytest.approx(alone.confidence, abs=1e-4)


def test_a_split_is_not_undone_from_under_someones_name(recording, card):
    recording.run(save_resting(card, [0, 20], [RED]))
    with reviewing(recording.db) as server:
        server.decide("split", visit=1, frame=2)
        server.name("Aglia tau", max(server.tiles()), person="Eva")
        assert "Eva has named one of its parts" in server.decide("undo", status=409)["error"]


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_where_late_frames_make_two_visits_one_the_later_name_counts(recording, card, order):
    recording.run(save_resting(card, [0, 4 * 3600], [RED]))
    with reviewing(recording.db) as server:
        server.name("Aglia tau", order[0])
        server.name("Noctua comes", order[1], person="Eva")
    recording.run(save_resting(card, range(600, 4 * 3600, 600), [RED]))
    assert [visit.taxon for visit in recording.visits] == ["Noctua comes"]
    with reviewing(recording.db) as server:
        assert list(server.tiles(show="disputed")) == [1]


@pytest.mark.parametrize("stored", ["format_1/night.sqlite", "format_2/season.sqlite"])
def test_an_older_database_can_be_reviewed(stored, tmp_path):
    before = read_visits(db := shutil.copy(ROOT / "tests" / stored, tmp_path))
    with reviewing(db) as server:
        assert sorted(server.tiles(order="alike")) == [visit.visit for visit in before]
        assert read_visits(db) == before
        assert server.get("visits/2")["candidates"]
        server.name("Aglia tau", 2)
    assert by_id(db)[2].taxon == "Aglia tau"


def test_a_users_own_table_and_column_survive_the_upgrade_from_format_2(tmp_path):
    db = shutil.copy(ROOT / "tests/format_2/season.sqlite", tmp_path)
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript("CREATE TABLE decisions AS SELECT 7 AS mine; ALTER TABLE settings ADD COLUMN detector")
    assert "yours becomes old_decisions" in call("pstn-review", db, "--import", shutil.copy(db, tmp_path / "b")).stderr
    assert query(db, "SELECT mine, detector FROM old_decisions, old_settings LIMIT 1") == [(7, None)]


def test_visits_of_one_species_come_together_whatever_they_are_called(calibrated_bundle, card, tmp_path):
    recording = Recording(calibrated_bundle, tmp_path / "night.sqlite")
    recording.allow("spotted_green")
    recording.run(save_resting(card, range(0, 8 * 86400, 86400), THREE))
    with reviewing(recording.db) as server:
        groups = server.get("visits")["groups"]
    assert sum(map(len, groups)) == 24
    assert len(groups) <= 6
    assert [len({tile["id"] % 3 for tile in group}) for group in groups] == [1] * len(groups)


@pytest.mark.parametrize("seed", range(4))
def test_groups_are_pure_few_and_no_larger_than_a_page(seed):
    random = np.random.default_rng(seed)
    species = random.permutation(np.repeat(np.arange(8), [500, 200, 50, 50, 30, 20, 10, 10]))
    points = (random.normal(0, 1, (8, 64))[species] + random.normal(0, 0.7, (len(species), 64))).astype(np.float32)
    groups = group_lookalikes(points)
    assert sorted(row for group in groups for row in group) == list(range(len(species)))
    assert sum(np.bincount(species[group]).max() for group in groups) >= 0.98 * len(species)
    assert max(map(len, groups)) <= LARGEST_GROUP
    assert len(groups) <= 22
    assert sum(map(len, group_lookalikes(np.ones((300, 4), np.float32)))) == 300


@pytest.mark.parametrize(
    ("typed", "label", "taxon", "rank"),
    [
        ("\u200b noctua\u00a0PRONUBA ", "yellow_underwing", "Noctua pronuba", "species"),
        ("Yellow underwing", "yellow_underwing", "Noctua pronuba", "species"),
        ("noctua", None, "Noctua", "genus"),
        ("NOCTUIDAE", None, "Noctuidae", "family"),
        ("Xestia C-Nigrum", "Xestia c-nigrum", "Xestia c-nigrum", "species"),
        ("xestia spp.", None, "Xestia", "genus"),
        ("tortricidae", None, "Tortricidae", "family"),
        ("not a MOTH", None, None, None),
    ],
)
def test_a_name_as_people_type_it(typed, label, taxon, rank):
    model = Model("", "", ("yellow_underwing",), None, (Lineage("Noctua pronuba", "Noctua", "Noctuidae"),))
    found = Vocabulary([model], ()).name(typed)
    assert (found.label, found.taxon, found.rank) == (label, taxon, rank)


@pytest.mark.parametrize("author", ["(Linnaeus, 1758)", "Hübner, [1813]", "([Denis & Schiffermüller], 1775)"])
def test_an_author_makes_no_other_species(author):
    assert Vocabulary([], ()).name(f"Noctua comes {author}").taxon == "Noctua comes"


@pytest.mark.parametrize(
    ("typed", "taxon", "rank"),
    [
        *((f"Noctua comes{more}", "Noctua comes", "species") for more in (" L.", " (L.)", ", Hübner 1813", " male")),
        *((f"Noctua comes{more}", "Noctua comes", "species") for more in (" f. curtisii", " Hbn. ♀", " de Geer")),
        ("Noctua (Noctua) comes", "Noctua comes", "species"),
        ("Tethea or (Denis & Schiffermüller, 1775)", "Tethea or", "species"),
        ("Apamea spa", "Apamea spa", "species"),
        *(
            (f"Eupithecia {more}", "Eupithecia", "genus")
            for more in ("sp. 1", "sp1", "species", "Curtis, 1825", "agg.")
        ),
        ("Noctuidae sp. A", "Noctuidae", "family"),
        ("diptera", "Diptera", "order"),
        ("Oligia strigilis s.l.", "Oligia strigilis agg.", "aggregate"),
        ("Noctua comes / orbona", "Noctua comes/orbona", "aggregate"),
    ],
)
def test_what_people_add_to_a_name_makes_no_other_taxon(typed, taxon, rank):
    found = Vocabulary([], ()).name(typed)
    assert (found.taxon, found.rank) == (taxon, rank)


def test_the_genus_of_a_species_that_a_person_brought_in_is_offered():
    offers = Vocabulary([], []).complete("idi", in_use=[Name("Idia aemula", "Idia aemula", "species")])
    assert [offer.name.heading for offer in offers] == ["Idia aemula", "Idia sp."]


@pytest.mark.parametrize(
    "typed",
    [
        *(" ", "x" * 201, "Insecta", "arctiinae", "Crambinae sp.", "micro moth", "not moth", "Noctua or Xestia"),
        *("Noctua comes?", "Noctua comes L.?", "Noctua cf. comes"),
    ],
)
def test_what_is_no_name_is_refused(typed):
    with pytest.raises(PstnError, match="Give"):
        Vocabulary([], ()).name(typed)


def test_another_site_can_neither_read_nor_change_anything(db):
    with reviewing(db) as server:
        body = json.dumps({"do": "join", "person": "x", "uid": "a" * 32, "visits": [1, 2]})
        assert server.send("crops/1/0", Sec_Fetch_Site="same-site")[0] == 403
        assert server.send("api/decide", body, Origin="http://127.0.0.1:1")[0] == 403
        assert server.send("api/decide", body, Origin="null")[0] == 403
        assert server.send("api/decide", body, Content_Type="text/plain")[0] == 415
        assert server.send("api/decide", "{}", Content_Length=str(1 << 30))[0] == 413
        assert [server.send("api/decide", text)[0] for text in (body[:-1], "[" * 100_000)] == [400, 400]
        assert server.send(f"crops/{10**30}/0")[0] == server.send("api/visits?page=-1")[0] == 400
        assert "frame-ancestors 'none'" in server.send("")[1]["Content-Security-Policy"]
    assert query(db, "SELECT count(*) FROM decisions") == [(0,)]


@pytest.mark.parametrize(("flags", "host"), [((), "127.0.0.1"), (("--host", "127.0.0.2"), "127.0.0.2")])
def test_every_address_needs_the_token(db, flags, host):
    with reviewing_by_command(db, *flags) as server:
        assert server.address.hostname == host
        paths = ("", "live", "api/overview", "crops/1/0", "frames/1", "live/whole.jpg", "static/review.js")
        for wrong in ("/", "/%C3%A5/", f"{server.address.path[:-2]}/", f"/x{server.address.path}"):
            assert {server.send(wrong + path)[0] for path in paths} == {401}
        assert server.send("/api/decide", json.dumps({"do": "audit", "person": "x", "uid": "a" * 32}))[0] == 401
        assert {server.send(path)[0] for path in paths} <= {200, 204}
        taken = ("--host", host, "--port", server.address.port)
        assert "Choose another --host or --port" in call("pstn-review", db, *taken, status=1).stderr
    assert query(db, "SELECT count(*) FROM decisions") == [(0,)]
