"""What users stored with a release opens, whole, in this one."""

import csv
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from examples.drawn_moths import draw_folder
from pstn.calibration.cross_validation import cross_validate
from pstn.calibration.views import Views
from pstn.runtime import Classifier
from pstn.runtime.bundle import manifest
from pstn.runtime.bundle.taxonomy import format_1_taxonomy
from pstn.runtime.store import schema
from pstn.runtime.store.review_store import open_review
from pstn.train import checkpoint
from pstn.train.checkpoint import Checkpoint
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.model.readout import Readout
from pstn.train.recipe import stored_recipe
from pstn.train.specimens.finder import find_specimens
from tests.helpers import ROOT, call, records
from tests.runtime.cards import Recording

STORED = ROOT / "tests" / "format_1"
ANSWERS = json.loads((STORED / "answers.json").read_text())
FLAGS = ("--model", "equivariant.pstn", "--timezone", "Europe/Copenhagen", "--format", "jsonl", "frames")


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def assert_holds(found, stored):
    """Keys may have been added."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(found[key], value)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(stored, abs=0.011) if isinstance(stored, float) else stored)


@pytest.mark.parametrize("name", ANSWERS["checkpoints"])
def test_a_checkpoint_gives_its_stored_answers(name):
    ours = Checkpoint.load(STORED / name)
    found = ours.eager()(ours.images[::3])
    for output, stored in ANSWERS["checkpoints"][name].items():
        np.testing.assert_allclose(found[output], stored, atol=1e-4)


def test_a_bundle_gives_its_stored_records():
    assert_holds(records(call("pstn-infer", *FLAGS).stdout), ANSWERS["records"])


def test_a_checkpoint_exports_again_and_continues_its_database():
    call("pstn-export", "--checkpoint", "equivariant.pt", "--precision", "fp32")
    assert_holds(records(call("pstn-infer", *FLAGS, "--db", "night.sqlite").stdout), ANSWERS["records"][2:])


def test_the_checkpoints_of_format_3_give_their_stored_answers():
    folder = ROOT / "tests" / "format_3"
    stored, ours = json.loads((folder / "answers.json").read_text()), Checkpoint.load(folder / "ours.pt")
    for output, values in stored["ours.pt"].items():
        np.testing.assert_allclose(ours.eager()(ours.images[::3])[output], values, atol=1e-4)
    finder = DetectorCheckpoint.load(folder / "finder.pt")
    np.testing.assert_allclose(
        finder.network.answer(finder.images[:1])["scores"][0].max(1), stored["finder.pt"], atol=1e-4
    )


def test_a_checkpoint_of_format_3_can_be_taught():
    draw_folder(Path("drawn"), 5, seed=1, names=["caerulea_nova"])
    flags = ("--data", "drawn", "--out", "better.pt")
    call("pstn-teach", "--checkpoint", ROOT / "tests" / "format_3" / "ours.pt", *flags)
    assert Checkpoint.load(Path("better.pt")).classes[-1] == "caerulea_nova"


def test_a_bundle_of_format_3_that_was_never_calibrated_gives_its_stored_records_without_their_names():
    folder = ROOT / "tests" / "format_3"
    done = call("pstn-infer", *FLAGS, "--model", folder / "ours.pstn")
    assert "Detector: learned" in done.stderr
    stored = records((folder / "records.jsonl").read_text())
    for record in stored:
        for detection in record["detections"]:
            detection.update(label=None, taxon=None, rank=None)
    assert_holds(records(done.stdout), stored)


def test_a_checkpoint_of_format_4_gives_its_stored_answers_photos_and_calibration(tmp_path):
    folder = ROOT / "tests" / "format_4"
    stored, ours = json.loads((folder / "answers.json").read_text()), Checkpoint.load(folder / "ours.pt")
    photos = ours.validation.decode()
    assert photos.labels.tolist() == stored["labels"]
    np.testing.assert_allclose(ours.eager()(ours.images)["probabilities"], stored["probabilities"], atol=1e-4)
    views = Views(**ours.calibration_views)
    statistics = ours.stored_features.statistics(len(ours.classes))
    scores = cross_validate(views, statistics, ours.stored_features, ours.model.recipe).scores
    assert scores.answers().top1() == pytest.approx(stored["cross_validated_top1"], abs=0.01)


def test_a_checkpoint_of_format_5_and_its_bundle_state_aggregates_and_orders():
    folder = ROOT / "tests" / "format_5"
    stored, ours = json.loads((folder / "answers.json").read_text()), Checkpoint.load(folder / "ours.pt")
    np.testing.assert_allclose(ours.eager()(ours.images)["probabilities"], stored["probabilities"], atol=1e-4)
    with Classifier(folder / "ours.pstn") as classifier:
        names = [[one.label, one.taxon, one.rank] for one in classifier.classify(ours.images)]
    assert names == stored["names"]
    assert {"aggregate", "order"} <= {rank for _, _, rank in names}


def test_a_checkpoint_of_format_6_gives_its_stored_answers_and_finds_its_specimens():
    folder = ROOT / "tests" / "format_6"
    stored, ours = json.loads((folder / "answers.json").read_text()), Checkpoint.load(folder / "ours.pt")
    np.testing.assert_allclose(ours.eager()(ours.images)["probabilities"], stored["probabilities"], atol=1e-4)
    findings = find_specimens(ours.model, ours.lines, list(ours.images))
    assert [finding.outline().frame()[1] for finding in findings] == pytest.approx(stored["sizes"], rel=0.15)


def test_a_checkpoint_of_format_7_and_its_bundle_give_their_stored_names_and_probabilities():
    folder = ROOT / "tests" / "format_7"
    stored, ours = json.loads((folder / "answers.json").read_text()), Checkpoint.load(folder / "ours.pt")
    np.testing.assert_allclose(ours.eager()(ours.images)["probabilities"], stored["probabilities"], atol=1e-4)
    assert ours.calibration == manifest.read_manifest(folder / "ours.pstn").calibration
    with Classifier(folder / "ours.pstn") as classifier:
        names = [[one.taxon, one.rank, one.taxon_probability, one.is_moth] for one in classifier.classify(ours.images)]
    assert_holds(names, stored["names"])


def test_a_checkpoint_of_format_8_and_its_bundle_stop_early_where_they_did():
    folder = ROOT / "tests" / "format_8"
    stored = json.loads((folder / "answers.json").read_text())
    ours = Checkpoint.load(folder / "ours.pt")
    with Classifier(folder / "ours.pstn") as classifier:
        for answer in (ours.eager(), classifier.outputs):
            np.testing.assert_allclose(answer(ours.images)["probabilities"], stored["probabilities"], atol=1e-4)


def test_a_head_of_format_5_pools_as_it_did():
    """The answer is that of the readout at commit 8fe9d21."""
    recipe = stored_recipe({"token_stem": "pooled", "head_layers": [1], "head_bands": 2})
    readout, layer = Readout(2, 4, recipe.head_bands, recipe.pooling), torch.arange(32.0).sin().reshape(1, 2, 4, 4)
    readout.load_state_dict({"mask.weight": torch.tensor([3.0, -2.0]).reshape(1, 2, 1, 1), "mask.bias": torch.ones(1)})
    assert readout([layer])[0].tolist() == pytest.approx(
        [0.413732, -0.467776, 0.510399, 0.464508, 0.519275, -0.453177, 0.420788, 0.455814], abs=1e-5
    )


def test_a_file_without_a_taxonomy_still_has_its_joined_classes_as_species():
    taxonomy = format_1_taxonomy(["noctua_janthina_-_janthe", "Diptera", "mesapamea_spec"])
    expected = [("Noctua janthina - janthe", "species"), ("Diptera", "species"), ("Mesapamea", "genus")]
    assert [lineage.finest for lineage in taxonomy] == expected


def test_the_views_that_format_3_calibrated_on_are_known_by_their_photos():
    stored = torch.load(ROOT / "tests" / "format_3" / "ours.pt")

    def kept(labels):
        zeros = torch.zeros(len(labels))
        features = torch.ones(len(labels), len(stored["memory"]["spread"])).half()
        return {"labels": torch.tensor(labels), "resolution": zeros, "focus": zeros, "features": features}

    by_kind = {"clear": [3, 4, 3, 4], "poor": [3, 4], "at_trap": [3, 3, 3, 4, 4, 4], "not_moths": [0, 0]}
    stored["memory"]["calibration"] = {kind: kept(labels) for kind, labels in by_kind.items()}
    torch.save(stored, "calibrated.pt")
    views = Views(**Checkpoint.load(Path("calibrated.pt")).calibration_views)
    counts = Counter(zip(views.insects, views.labels.tolist(), strict=True))
    assert sorted((label, count) for (_, label), count in counts.items()) == [(0, 1), (0, 1), (3, 6), (4, 6)]
    assert Counter(views.kinds) == {kind: len(labels) for kind, labels in by_kind.items()}


def test_each_format_has_a_fixture_and_a_commit():
    rows = re.findall(r"^\| (\d) \| (.*) \| [0-9a-f]{7} \| `(.*)` \|$", (ROOT / "docs/formats.md").read_text(), re.M)
    assert all((ROOT / folder / "README.md").is_file() for _, _, folder in rows)
    for kind, newest in {"checkpoint": checkpoint.FORMAT, "bundle": manifest.FORMAT, "database": schema.FORMAT}.items():
        assert {int(number) for number, of, _ in rows if kind in of.lower()} == set(range(1, newest + 1))


@pytest.mark.parametrize(
    ("database", "visits"),
    [
        ("format_1/night.sqlite", 2),
        ("format_2/season.sqlite", 6),
        ("format_3/night.sqlite", 8),
        ("format_4/season.sqlite", 4),
        ("format_4/night.parcel", 4),
        ("format_7/night.sqlite", 6),
    ],
)
def test_a_database_gives_its_stored_report(tmp_path, database, visits):
    path = ROOT / "tests" / database
    call("pstn-report", shutil.copy(path, tmp_path), "--format", "csv", "--out", tmp_path / "now.csv")
    paths = (tmp_path / "now.csv", path.with_name("visits.csv"))
    now, stored = (list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())) for path in paths)
    assert len(stored) == visits
    assert_holds(now, stored)


def test_a_run_that_format_2_began_is_continued(tmp_path):
    stored = shutil.copytree(ROOT / "tests" / "format_2", tmp_path / "format_2")
    recording = Recording(stored / "ranked.pstn", stored / "season.sqlite")
    assert [record["frame"] for record in recording.run("card", status=1) if not record["error"]] == [2, 3, 4]
    assert recording.visits_by_trap == {"heath": 5, "garden": 2}
    frames = {visit.visit: visit.frames for visit in recording.visits}
    assert frames == {1: 2, 2: 2, 3: 7, 4: 6, 5: 2, 6: 1, 7: 2}
    with open_review(recording.db) as store:
        assert [(one.name, one.by_person) for one in store.names_given(1)][:2] == [
            ("Aglia tau", True),
            ("Rubra angusta", False),
        ]
    assert [(visit.taxon, visit.rank) for visit in recording.visits][:7:2] == [
        ("Aglia tau", "species"),
        ("Fictidae", "family"),
        ("Rubra angusta", "species"),
        ("Viridia striata", "species"),
    ]
