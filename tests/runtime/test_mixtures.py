"""A trap's later nights are named for the mixture of its earlier ones, and reports give each name's probability."""

import csv
import json
import re
import shutil

import msgspec
import pytest

from pstn.runtime import read_visits
from pstn.runtime.bundle.calibration import UNLISTED_SHARES, Calibration, Logistic
from pstn.runtime.bundle.manifest import read_manifest, write_manifest
from pstn.runtime.classification import mixture
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.store.database import open_for_run
from pstn.runtime.store.models import add_model, read_models
from pstn.runtime.store.recording import _StoredSeries
from tests.helpers import ROOT, call, stating
from tests.runtime.cards import OTHERS, THREE, Recording, query, save_resting
from tests.runtime.stored import audit, by_uid, join, name

DAY = 86400


@pytest.fixture(autouse=True)
def _learning_from_few(monkeypatch):
    monkeypatch.setattr(mixture, "FEWEST_VISITS", 3)


@pytest.fixture(scope="module")
def learning(equivariant_bundle, tmp_path_factory):
    """A bundle to which every moth looks listed. Until a trap has learned that, it states only a genus."""
    out = shutil.copytree(equivariant_bundle, tmp_path_factory.mktemp("learning") / "ours.pstn")
    sure = Logistic(40.0)
    naming = msgspec.structs.replace(
        stating().naming,
        threshold=0.955,
        thresholds=(0.955,) * len(UNLISTED_SHARES),
        listed=Logistic(3.0),
        right_if_listed={"species": sure, "genus": sure},
        right_if_unlisted={"genus": Logistic(0.0)},
        familiar=1.0,
    )
    manifest = read_manifest(out)
    provenance = manifest.provenance | {"checkpoint_sha256": "learning"}
    write_manifest(
        out, msgspec.structs.replace(manifest, calibration=Calibration(naming=naming), provenance=provenance)
    )
    return out


def of_one_species(bundle, db):
    """A mixture is learned class by class. With one class allowed, the tiny model's close calls cannot matter."""
    recording = Recording(bundle, db)
    recording.allow("narrow_red")
    return recording


def night(folder, days, moths=THREE):
    return save_resting(folder, [days * DAY, days * DAY + 60], moths)


def ranks_by_night(db):
    nights = sorted({visit.night for visit in read_visits(db)})
    return [{visit.rank for visit in read_visits(db) if visit.night == date} for date in nights]


def test_a_first_night_is_cautious_and_a_week_later_all_is_forgotten(learning, card, tmp_path):
    for days in (0, 1, 8, 16):
        night(card, days)
    recording = of_one_species(learning, tmp_path / "night.sqlite")
    records = recording.run(card)
    assert ranks_by_night(recording.db) == [{"genus"}, {"species"}, {"species"}, {"genus"}]
    assert [record["detections"][0]["rank"] for record in records[::2]] == ["genus", "species", "species", "genus"]
    before = by_uid(recording.db)
    query(recording.db, "DELETE FROM night_frames")
    query(recording.db, "DELETE FROM progress")
    assert by_uid(recording.db) == before


def test_the_order_in_which_nights_and_their_frames_come_does_not_matter(learning, tmp_path):
    card = tmp_path / "card"
    late = of_one_species(learning, tmp_path / "late.sqlite")
    late.run(night(card, 1))
    assert ranks_by_night(late.db) == [{"genus"}]
    late.run(night(card, 0))
    late.run(save_resting(card, [120], THREE + OTHERS))  # These extend the first night in place.

    whole = of_one_species(learning, tmp_path / "whole.sqlite")
    whole.run(card)
    assert ranks_by_night(whole.db) == [{"genus"}, {"species"}]
    assert by_uid(late.db) == by_uid(whole.db)

    (season := tmp_path / "season.toml").write_text(
        '[[trap]]\nname = "card"\nframes = "card"\ntimezone = "Europe/Copenhagen"\nspecies = "allowed.txt"\n'
    )
    call("pstn-season", "--db", tmp_path / "merged.sqlite", "--merge", late.db)
    assert by_uid(tmp_path / "merged.sqlite") == by_uid(whole.db)
    call("pstn-season", season, "--db", tmp_path / "season.sqlite", "--model", learning, "--workers", 1)
    assert ranks_by_night(tmp_path / "season.sqlite") == [{"genus"}, {"species"}]


def test_another_trap_learns_nothing_from_this_one(learning, tmp_path):
    recording = of_one_species(learning, tmp_path / "night.sqlite")
    recording.run(night(tmp_path / "heath", 0), "--trap", "heath")
    recording.run(night(tmp_path / "wood", 1), "--trap", "wood")
    assert ranks_by_night(recording.db) == [{"genus"}, {"genus"}]


def test_no_decision_changes_another_nights_names(learning, card, tmp_path):
    recording = of_one_species(learning, tmp_path / "night.sqlite")
    night(card, 0)
    recording.run(night(card, 1))
    second = recording.visits[3:]
    join(recording.db, 1, 2, 3)
    name(recording.db, [1], "Not an insect")
    assert recording.visits == second


def test_naming_again_learns_from_the_new_models_own_readings(learning, equivariant_bundle, card, tmp_path):
    recording = of_one_species(equivariant_bundle, tmp_path / "night.sqlite")
    night(card, 0)
    recording.run(night(card, 1))
    done = call("pstn-infer", "--db", recording.db, "--reidentify", "--model", learning)
    assert "Named 6 visits again, and 3 of them changed" in done.stdout
    assert ranks_by_night(recording.db) == [{"genus"}, {"species"}]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE readings SET evidence = x'c1' WHERE rowid = 1",
        "UPDATE progress SET state = x'c1' WHERE part = 'samples'",
    ],
)
def test_damage_to_one_night_does_not_stop_the_next_from_learning(learning, card, tmp_path, damage):
    recording = of_one_species(learning, tmp_path / "night.sqlite")
    recording.run(night(card, 0, THREE + OTHERS))
    if "progress" in damage:
        name(recording.db, [1], "Noctua comes")  # Opening the database takes the samples.
    query(recording.db, damage)
    [record, _] = recording.run(night(card, 1))
    assert {found["rank"] for found in record["detections"]} == {"species"}


def test_a_report_does_not_wait_for_a_killed_runs_later_nights_to_learn(learning, card, tmp_path, monkeypatch):
    recording = of_one_species(learning, tmp_path / "night.sqlite")
    recording.run(night(card, 1))
    monkeypatch.setattr(_StoredSeries, "finish", lambda _: [])
    recording.run(night(card, 0))
    assert ranks_by_night(recording.db) == [{"genus"}, {"species"}]


def test_every_report_gives_a_genus_its_own_probability(learning, card, tmp_path):
    recording = of_one_species(learning, tmp_path / "night.sqlite")
    [record, _] = recording.run(night(card, 0))
    genus = pytest.approx(0.9763, abs=1e-4)
    assert [found["taxon_probability"] for found in record["detections"]] == [genus] * 3
    assert [visit.taxon_probability for visit in recording.visits] == [genus] * 3
    [image, _] = json.loads(recording.report("megadetector").read_text())["images"]
    assert [found["classifications"][0][1] for found in image["detections"]] == [genus] * 3
    assert "It expects 97% of its names to be right." in recording.report("html").read_text()


def test_a_least_confidence_chooses_among_the_same_probabilities(learning, card, tmp_path):
    recording = of_one_species(learning, tmp_path / "night.sqlite")
    night(card, 0)
    recording.run(night(card, 1))
    species = max(visit.taxon_probability for visit in recording.visits[3:])
    text = recording.report("csv", "--min-confidence", species + 0.001).read_text("utf-8-sig")
    rows = [row for row in csv.DictReader(text.splitlines()) if int(row["visit"]) > 3]
    assert [(row["rank"], row["label"]) for row in rows] == [("genus", "")] * 3
    assert all(float(row["taxon_probability"]) > species for row in rows)


def test_the_page_gives_the_expected_share_beside_the_audited_one(learning, card, tmp_path):
    recording = of_one_species(learning, tmp_path / "night.sqlite")
    night(card, 0)
    recording.run(night(card, 1, THREE[:1]))
    audit(recording.db)
    name(recording.db, [4], "Noctua pronuba")
    table = recording.report("html").read_text().partition('id="audit"')[2].partition("</section>")[0]
    # Three visits that look listed lower the unlisted share from 0.44 to 0.32, and so raise 95.3% to 97.1%.
    assert re.findall(r">(\d+)%<", table) == ["0", "97"]


@pytest.mark.parametrize(("strangeness", "is_warned"), [(0.5, False), (2.0, True)])
def test_the_page_warns_of_pictures_unlike_those_of_the_calibration(
    learning, card, tmp_path, monkeypatch, strangeness, is_warned
):
    read = Classifier.read
    scores = {"strangeness": strangeness, "otherness": 0.1}
    monkeypatch.setattr(Classifier, "read", lambda *given: (one._replace(**scores) for one in read(*given)))
    for days in range(7):
        night(card, days)
    recording = of_one_species(learning, tmp_path / "night.sqlite")
    recording.run(card)
    assert ("unlike anything that the model was calibrated on" in recording.report("html").read_text()) == is_warned


def test_a_database_of_format_4_gains_its_probabilities(tmp_path):
    db = shutil.copy(ROOT / "tests" / "format_4" / "season.sqlite", tmp_path)
    before = read_visits(db)
    name(db, [before[0].visit], "Noctua comes")
    assert query(db, "PRAGMA user_version") == [(5,)]
    assert read_visits(db)[1:] == before[1:]
    assert all((visit.taxon is None) == (visit.taxon_probability is None) for visit in before)


def test_a_database_of_format_4_goes_on_with_its_own_model_though_a_crop_is_damaged(tmp_path):
    db = shutil.copy(ROOT / "tests" / "format_4" / "season.sqlite", tmp_path / "season.sqlite")
    query(db, "UPDATE crops SET jpeg = x'00' WHERE rowid = 1")
    with open_for_run(db) as connection:
        models = read_models(connection)
        assert [add_model(connection, model) for model in models.values()] == list(models)
