"""What a calibrated bundle states: a species, a coarser name, "not a moth" or nothing."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from examples.drawn_moths import SPECIES, draw_photo, draw_sheet
from pstn.calibration.drawn_others import draw_other
from pstn.runtime import Classifier
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.io.images import fit_square
from pstn.train.checkpoint import Checkpoint
from tests.export.graphs import trace_as
from tests.helpers import call, records
from tests.runtime.cards import Recording, name_at, save
from tests.runtime.scenes import scene

TABLE = """class,species,genus,family,gbif_key
banded_brown,Brunnea fasciata,Brunnea,Fictidae,1
spotted_brown,Brunnea punctata,Brunnea,Fictidae,2
streaked_green,Viridia striata,Viridia,Fictidae,3
spotted_green,Viridia punctata,Viridia,Fictidae,4
narrow_red,Rubra angusta,Rubra,Rubridae,5
"""


def export_again(path, calibrated_bundle):
    """Export a copy of that bundle's checkpoint, which was calibrated anew."""
    with pytest.MonkeyPatch.context() as patch:
        trace_as(calibrated_bundle, patch)
        call("pstn-export", "--checkpoint", path, "--precision", "fp32")
    return path.with_suffix(".pstn")


@pytest.fixture(scope="module")
def ranked(calibrated_bundle, more_photos, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("ranked"), np.random.default_rng(0)
    path = shutil.copy(calibrated_bundle.with_suffix(".pt"), folder / "ours.pt")
    (folder / "taxonomy.csv").write_text(TABLE)
    (folder / "sheets").mkdir()
    for number in range(8):
        Image.fromarray(draw_sheet(96, 96, random)).save(folder / "sheets" / f"{number}.png")
    flags = ("--taxonomy", folder / "taxonomy.csv", "--not-moths", folder / "sheets")
    call("pstn-calibrate", "--checkpoint", path, "--data", more_photos, "--wanted-precision", 0.8, *flags)
    return export_again(path, calibrated_bundle)


def test_a_bundle_gives_scientific_names(ranked, photos):
    flags = ("--model", ranked, "--crops", photos / "narrow_red" / "0.png", "--format")
    [found] = records(call("pstn-infer", *flags, "jsonl").stdout)[0]["detections"]
    [row] = csv.DictReader(call("pstn-infer", *flags, "csv").stdout.splitlines())
    for name in (found, row):
        assert (name["label"], name["taxon"], name["rank"]) == ("narrow_red", "Rubra angusta", "species")
        assert 0.5 < float(name["taxon_probability"]) < 1


def test_an_aggregate_and_an_order_are_calibrated_exported_and_stated(calibrated_bundle, more_photos, photos, tmp_path):
    path = shutil.copy(calibrated_bundle.with_suffix(".pt"), tmp_path / "ours.pt")
    (tmp_path / "taxonomy.csv").write_text(
        "class,species,family,order\nnarrow_red,,,Diptera\nstreaked_green,Viridia striata agg.,Viridae,Lepidoptera\n"
    )
    flags = ("--data", more_photos, "--taxonomy", tmp_path / "taxonomy.csv", "--wanted-precision", 0.9)
    call("pstn-calibrate", "--checkpoint", path, *flags)
    export_again(path, calibrated_bundle)
    crops = [photos / name / "0.png" for name in ("narrow_red", "streaked_green")]
    done = call("pstn-infer", "--model", path.with_suffix(".pstn"), "--crops", *crops, "--format", "jsonl")
    found = [record["detections"][0] for record in records(done.stdout)]
    assert [(one["label"], one["taxon"], one["rank"], one["out_of_season"]) for one in found] == [
        (None, "Diptera", "order", False),
        (None, "Viridia striata agg.", "aggregate", False),
    ]
    assert found[0]["is_moth"] is False


def test_calibrating_again_keeps_the_taxonomy_and_the_crops_that_are_no_moths(ranked, photos, tmp_path):
    path = shutil.copy(ranked.with_suffix(".pt"), tmp_path / "ours.pt")
    result = call("pstn-calibrate", "--checkpoint", path, "--data", photos)
    assert "The 8 crops that were given as --not-moths before are used again" in result.stderr
    assert Checkpoint.load(path).calibration_views["kinds"].count("not_moths") == 8
    assert Lineage("Rubra angusta", "Rubra", "Rubridae", 5) in Checkpoint.load(path).taxonomy


def test_classes_that_the_model_lacks_are_scored_as_what_should_get_no_species(ranked, photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "photos")
    (data / "rubra_nova").mkdir()
    for number in range(4):  # They look like a known species, so each gets that false name.
        Image.open(photos / "narrow_red" / f"{number}.png").save(data / "rubra_nova" / f"{number}.jpg", quality=98)
    summary = json.loads(call("pstn-eval", ranked, "--data", data, "--set", "plain", "--json").stdout)
    unlisted = summary["unlisted"]
    assert (unlisted["classes"], unlisted["photos"], unlisted["species"], unlisted["precision"]) == (1, 4, 1, 0)
    assert summary["names"]["plain"]["precision"] >= summary["top1"]["plain"]
    assert (
        "4 photos of 1 classes that the model lacks"
        in call("pstn-eval", ranked, "--data", data, "--set", "plain").stdout
    )


def test_a_folder_of_nothing_but_classes_that_the_model_lacks_is_scored(ranked, photos, tmp_path):
    shutil.copytree(photos / "narrow_red", tmp_path / "Rubra nova")
    assert "20 photos of 1 classes that the model lacks" in call("pstn-eval", ranked, "--data", tmp_path).stdout


def beetle(random):
    sheet = draw_sheet(96, 96, random)
    axes = (int(random.integers(14, 22)), int(random.integers(30, 40)))
    return cv2.ellipse(sheet, (48, 48), axes, random.uniform(0, 180), 0, 360, (20, 25, 90), -1)


@pytest.fixture(scope="module")
def by_default(calibrated_bundle, more_photos, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("default"), np.random.default_rng(0)
    path = shutil.copy(calibrated_bundle.with_suffix(".pt"), folder / "ours.pt")
    (folder / "beetles").mkdir()
    for number in range(12):
        Image.fromarray(beetle(random)).save(folder / "beetles" / f"{number}.png")
    result = call("pstn-calibrate", "--checkpoint", path, "--data", more_photos, "--not-moths", folder / "beetles")
    assert "states names for a precision of 0.97" in result.stdout
    return export_again(path, calibrated_bundle)


def test_moths_are_told_from_things_like_those_that_were_given(by_default):
    random = np.random.default_rng(1)
    with Classifier(by_default) as classifier:
        moths = classifier.classify(draw_photo(name, random, random.uniform(0, 360)) for name in [*SPECIES] * 8)
        beetles = classifier.classify(beetle(random) for _ in range(20))
    assert np.mean([name.is_moth for name in moths]) >= 0.95
    assert {(name.is_moth, name.taxon, str(name)) for name in beetles} == {(False, None, "not a moth")}


def test_a_speck_gets_no_name_however_much_it_looks_like_a_species(by_default, tmp_path):
    photo = draw_photo("narrow_red", np.random.default_rng(1))
    for side in (10, 96):
        Image.fromarray(fit_square(photo, side)).save(tmp_path / f"{side}.png")
    found = records(call("pstn-infer", "--model", by_default, "--crops", tmp_path, "--format", "jsonl").stdout)
    speck, moth = (record["detections"][0] for record in found)
    assert (speck["taxon"], speck["is_moth"]) == (None, None)
    assert (moth["label"], moth["is_moth"]) == ("narrow_red", True)


def test_a_visit_that_is_no_moth_says_so_in_the_reports_unless_it_was_cut(by_default, tmp_path):
    frame = scene(("streaked_green", 150, 150, 30))  # Of the drawn moths, it is least like a dark beetle.
    cv2.ellipse(frame, (400, 300), (16, 32), 20, 0, 360, (20, 25, 90), -1)
    cv2.ellipse(frame, (635, 200), (32, 16), 0, 0, 360, (20, 25, 90), -1)
    recording = Recording(by_default, tmp_path / "night.sqlite")
    recording.run(save(tmp_path / "card" / name_at(0), frame))
    assert [visit.is_moth for visit in recording.visits] == [True, False, None]
    assert ">Not a moth<" in recording.report("html").read_text()


def test_without_given_crops_other_drawn_clutter_gets_no_name(calibrated_bundle):
    random = np.random.default_rng(2)
    with Classifier(calibrated_bundle) as classifier:
        clutter = classifier.classify(crop for number in range(1000, 1060) if len(crop := draw_other(number)) >= 40)
        moths = classifier.classify(draw_photo(name, random, random.uniform(0, 360)) for name in [*SPECIES] * 8)
    assert any(name.is_moth is False for name in clutter)
    assert np.mean([name.taxon is None for name in clutter]) >= 0.9
    assert np.mean([name.is_moth for name in moths]) >= 0.95
