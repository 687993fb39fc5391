"""A first card, with `--model none`."""

import json
import shutil

import numpy as np
import pytest

from examples.drawn_moths import SPECIES, draw_sheet, draw_specimen, place
from pstn.runtime import Pipeline, PstnError, read_visits
from pstn.runtime.classification.descriptors import descriptor_of
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.views import View, page_of
from pstn.runtime.store.review_store import open_review
from pstn.train.data.layouts import find_photos
from tests.helpers import call
from tests.runtime.cards import THREE, ZONE, Recording, at, query, save_resting
from tests.runtime.scenes import scene
from tests.runtime.seasons import DRAWN_NAMES, describe, every_report, table
from tests.runtime.stored import by_uid, delete_derived, name


@pytest.fixture
def unnamed(tmp_path):
    return Recording("none", tmp_path / "night.sqlite")


def groups_in_review(db):
    with open_review(db) as store:
        groups = page_of(store, Catalogue(store), View()).groups
    return [{tile.id for tile in group} for group in groups]


def drawn_crop(species, degrees, length=90, seed=0):
    random = np.random.default_rng(seed)
    side = round(1.25 * length)
    crop = draw_sheet(side, side, random)
    place(crop, draw_specimen(SPECIES[species], random), (side / 2, side / 2), length, degrees)
    return crop


def apart(first, second):
    return np.linalg.norm(descriptor_of(first, len(first)) - descriptor_of(second, len(second)))


@pytest.mark.parametrize("species", SPECIES)
def test_a_turn_or_another_lamp_changes_a_look_less_than_another_species_or_size(species):
    crop = drawn_crop(species, 0)
    same = [drawn_crop(species, degrees) for degrees in (37, 90, 200)] + [(crop * (0.6, 0.7, 0.8)).astype(np.uint8)]
    others = [drawn_crop(other, 0) for other in SPECIES if other != species] + [drawn_crop(species, 0, length=150)]
    assert max(apart(crop, one) for one in same) < min(apart(crop, one) for one in others)


@pytest.mark.parametrize("crop", [np.zeros((2, 2)), np.ones((50, 50)), np.eye(96)])
def test_a_crop_without_an_insect_has_a_look_too(crop):
    crop = np.dstack([255 * crop] * 3).astype(np.uint8)
    assert np.isfinite(descriptor_of(crop, len(crop))).all()


def test_it_counts_what_a_model_counts_and_names_nothing(unnamed, card, equivariant_bundle, tmp_path):
    records = unnamed.run(save_resting(card, [0, 60, 120]))
    named = Recording(equivariant_bundle, tmp_path / "named.sqlite").run(card)

    def sightings(run):
        return [[(found["box"], found["visit"]) for found in record["detections"]] for record in run]

    assert sightings(records) == sightings(named)
    names = [(one["label"], one["taxon"], one["top"], one["confidence"]) for one in records[-1]["detections"]]
    assert names == [(None, None, [], 0)] * 3
    assert [(one.species, one.candidate_1, one.model) for one in unnamed.visits] == [("unknown", None, "no model")] * 3
    assert query(unnamed.db, "SELECT count(crop) FROM visits") == [(3,)]


@pytest.mark.parametrize("model", [None, "none"])
def test_a_pipeline_needs_neither_a_model_nor_a_database(model):
    with Pipeline(model, timezone=ZONE) as pipeline:
        for seconds in (0, 10):
            record = pipeline.process(scene(*THREE, seed=seconds), at(seconds))
    assert sorted((found.visit, found.top) for found in record.detections) == [(1, ()), (2, ()), (3, ())]


def test_a_card_in_parts_and_out_of_order_gives_the_same_visits(unnamed, card, tmp_path):
    frames = sorted(save_resting(card, [0, 60, 120, 180]).iterdir())
    for part in (frames[:1], frames[2:], frames[1:2]):
        unnamed.run(*part, "--trap", "card")
    whole = Recording("none", tmp_path / "whole.sqlite")
    whole.run(card, "--trap", "card")
    assert [(one.uid, one.frames) for one in unnamed.visits] == [(one.uid, 4) for one in whole.visits]
    before = by_uid(unnamed.db), query(unnamed.db, "SELECT count(*) FROM readings")
    delete_derived(unnamed.db)
    unnamed.run(card)
    assert (by_uid(unnamed.db), query(unnamed.db, "SELECT count(*) FROM readings")) == before


def test_review_groups_the_visits_by_look(unnamed):
    kinds = ["narrow_red", "streaked_green"] * 6
    moths = [(kind, 90 + 150 * (at_ % 4), 90 + 150 * (at_ // 4), 47 * at_) for at_, kind in enumerate(kinds)]
    with Pipeline(None, timezone=ZONE, db=unnamed.db) as pipeline:
        found = pipeline.process(scene(*moths), at(0)).detections
    red = {one.visit for one in found if int(640 * (one.box.x + one.box.width / 2) // 160) % 2 == 0}
    assert len(red) == 6
    assert sorted(groups_in_review(unnamed.db), key=red.__eq__) == [set(range(1, 13)) - red, red]


def test_people_name_groups_whose_crops_are_a_training_folder_and_a_model_names_the_rest(
    unnamed, card, equivariant_bundle
):
    unnamed.allow("narrow_red", "streaked_green", "banded_brown")
    unnamed.run(save_resting(card, [0, 60]))
    unnamed.report("crops", status=1)
    assert "Name some in pstn-review" in unnamed.log
    name(unnamed.db, [1], "Noctua pronuba")
    name(unnamed.db, [2], "Diptera")
    assert [photo.label for photo in find_photos(unnamed.report("crops"))] == ["Diptera", "Noctua pronuba"]
    call("pstn-infer", "--db", unnamed.db, "--reidentify", "--model", equivariant_bundle)
    first, second, third = unnamed.visits
    assert (first.taxon, second.taxon, third.verified) == ("Noctua pronuba", "Diptera", False)
    assert third.label in ("narrow_red", "streaked_green", "banded_brown")


def test_a_season_runs_without_a_model_and_every_report_works(tmp_path):
    for trap in ("heath", "wood"):
        save_resting(tmp_path / "cards" / trap, [len(trap), 60, 86400, 86460])
    season, db = describe(tmp_path, "heath", "wood"), tmp_path / "season.sqlite"
    assert "no picture" not in call("pstn-season", season, "--db", db, "--model", "none", "--workers", 1).stderr
    assert [(row["visits"], row["Unknown"]) for row in table(db, form="matrix")] == [("3", "3")] * 4
    reports = every_report(season, db)
    assert not any("classifications" in one for one in json.loads(reports["megadetector"])["images"][0]["detections"])
    assert b"names are a model" not in reports["html"]

    name(db, [1], "Narrow red")
    matrix = table(db, form="matrix", flags=DRAWN_NAMES)
    assert [row["Narrow red"] for row in matrix] == ["1", "", "", ""]  # Nobody has looked for it among the others.
    assert [row["visits"] for row in table(db, form="species", flags=("--min-confidence", 0.5))] == ["1"]
    shutil.copy(db, copy := tmp_path / "copy.sqlite")
    assert len(table(db, copy)) == len(read_visits(db)) == 12


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("runs", [1, 2])
def test_a_merge_with_a_reading_without_a_model_keeps_the_models_names(
    unnamed, card, equivariant_bundle, tmp_path, order, runs
):
    for seconds in range(runs):
        unnamed.run(save_resting(card, [60 * seconds]))
    (named := Recording(equivariant_bundle, tmp_path / "named.sqlite")).run(card)
    call("pstn-season", "--db", tmp_path / "both.sqlite", "--merge", *[unnamed.db, named.db][::order])
    assert [one.candidate_1 for one in read_visits(tmp_path / "both.sqlite")] == [
        one.candidate_1 for one in named.visits
    ]


def test_a_missing_model_is_met_with_the_offer(card, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "--model none" in call("pstn-infer", save_resting(card, [0]), status=1).stderr
    assert "--model none" not in call("pstn-infer", card, "--crops", status=1).stderr


@pytest.mark.parametrize("flags", [("--crops",), ("--detector", "learned"), ("--sheet-width-mm", "400")])
def test_what_needs_a_model_is_refused(card, flags):
    log = call("pstn-infer", save_resting(card, [0]), "--model", "none", *flags, status=1).stderr
    assert flags[0] in log


def test_a_models_names_are_not_lost_to_a_run_without_one(recording, card, tmp_path):
    recording.run(save_resting(tmp_path / "cards" / "heath", [0]))
    before = recording.visits
    save_resting(tmp_path / "cards" / "heath", [60])
    flags = ("--db", recording.db, "--model", "none")
    assert "cannot go on without one" in call("pstn-infer", tmp_path / "cards", *flags, status=1).stderr
    assert "cannot go on without one" in call("pstn-season", describe(tmp_path, "heath"), *flags, status=1).stderr
    assert "needs a model" in call("pstn-infer", "--reidentify", *flags, status=1).stderr
    with Pipeline(None, db=tmp_path / "other.sqlite") as pipeline, pytest.raises(PstnError, match="needs a model"):
        pipeline.reidentify()
    assert recording.visits == before
