"""Stating a species, a genus, a family or nothing, for the precision that is wanted."""

import csv
import json
import shutil
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image

from examples.drawn_moths import SPECIES, draw_photo, draw_sheet
from pstn.calibration.backoff import UNLISTED_SHARE, fit_backoff, trap_cases
from pstn.runtime import Classifier, PstnError
from pstn.runtime.bundle.manifest import Calibration
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.naming import Namer, Reading, feature_scores
from pstn.runtime.io.images import fit_square
from pstn.train.checkpoint import Checkpoint
from tests.helpers import SMALL_CONVNET, call, records, write_recipe
from tests.runtime.cards import RED, Recording, name_at, save
from tests.runtime.scenes import scene

TABLE = """class,species,genus,family,gbif_key
banded_brown,Brunnea fasciata,Brunnea,Fictidae,1
spotted_brown,Brunnea punctata,Brunnea,Fictidae,2
streaked_green,Viridia striata,Viridia,Fictidae,3
spotted_green,Viridia punctata,Viridia,Fictidae,4
narrow_red,Rubra angusta,Rubra,Rubridae,5
"""


class Fauna:
    """Features of 4 families of 5 genera of 5 species, of which relatives lie close. The model lacks one in 5."""

    def __init__(self, seed):
        self._random = random = np.random.default_rng(seed)
        places = [
            random.normal(0, spread, (*shape, 16))
            for spread, shape in ((2, (4, 1, 1)), (1.2, (4, 5, 1)), (0.7, (4, 5, 5)))
        ]
        self._places = sum(places).reshape(100, 16).astype(np.float32)
        self.lineages = [Lineage(f"S{index}", f"G{index // 5}", f"F{index // 25}") for index in range(100)]
        self.known, self.unlisted = np.flatnonzero(np.arange(100) % 5), np.arange(0, 100, 5)
        self.taxonomy = [self.lineages[index] for index in self.known]
        self.centres = Centres(np.eye(16, dtype=np.float32), self._places[self.known])

    def outputs(self, species):
        features = self._places[species] + self._random.normal(size=(len(species), 16)).astype(np.float32)
        logits = -0.5 * self.centres.distances(features) ** 2
        probabilities = np.exp(logits - logits.max(1, keepdims=True))
        return {"features": features, "probabilities": probabilities / probabilities.sum(1, keepdims=True)}

    def namer(self, wanted):
        labels = np.arange(4000) % len(self.known)
        cases = trap_cases(self.outputs(self.known[labels]), labels, None, self.taxonomy, self.centres)
        calibration = Calibration(backoff=fit_backoff(cases, self.taxonomy, None, wanted))
        return Namer(tuple(lineage.species for lineage in self.taxonomy), self.taxonomy, calibration)

    def night(self, namer):
        """Return the ranks of 5,000 names, and the share of them that is right."""
        unlisted = round(5000 * UNLISTED_SHARE)
        species = np.concatenate([np.resize(self.known, 5000 - unlisted), np.resize(self.unlisted, unlisted)])
        outputs, zeros = self.outputs(species), np.zeros(len(species))
        scores = feature_scores(outputs["features"], self.centres, None) | {"resolution": zeros}
        names = [namer.name(reading) for reading in namer.readings(outputs["probabilities"], zeros, scores)]
        assert all((name.label is not None) == (name.rank == "species") for name in names)
        right = [
            name.taxon == self.lineages[one].at(name.rank)
            for name, one in zip(names, species, strict=True)
            if name.rank
        ]
        return Counter(name.rank for name in names), np.mean(right)


@pytest.mark.parametrize("seed", range(3))
def test_the_wanted_precision_holds_among_species_that_fitting_never_saw(seed):
    fauna = Fauna(seed)
    (bold, bold_precision), (shy, shy_precision) = (fauna.night(fauna.namer(wanted)) for wanted in (0.92, 0.98))
    assert bold_precision == pytest.approx(0.92, abs=0.02)
    assert shy_precision == pytest.approx(0.98, abs=0.01)
    assert bold["species"] > shy["species"] > 0
    assert shy["genus"] > bold["genus"] > 0
    assert shy[None] < shy["genus"] + shy["family"]


def test_a_surer_answer_is_never_less_safe():
    taxonomy, labels = [Lineage(name) for name in "ab"], (np.arange(200) < 4).astype(int)
    first = np.where(labels, 0.999, np.linspace(0.6, 0.99, 200))  # The only mistakes are the surest answers.
    cases = trap_cases({"probabilities": np.stack([first, 1 - first], 1)}, labels, None, taxonomy, None)
    assert fit_backoff(cases, taxonomy, None, 0.97).weights["species"][0] == 0


def test_a_precision_beyond_the_model_is_refused():
    taxonomy, random = [Lineage(name) for name in "abc"], np.random.default_rng(0)
    guesses = {"probabilities": random.dirichlet([1, 1, 1], 300).astype(np.float32)}
    with pytest.raises(PstnError, match="Lower --wanted-precision"):
        fit_backoff(trap_cases(guesses, np.arange(300) % 3, None, taxonomy, None), taxonomy, None, 0.9)


@pytest.fixture(scope="module")
def ranked(calibrated_bundle, photos, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("ranked"), np.random.default_rng(0)
    path = shutil.copy(calibrated_bundle.with_suffix(".pt"), folder / "ours.pt")
    (folder / "taxonomy.csv").write_text(TABLE)
    (folder / "sheets").mkdir()
    for number in range(8):
        Image.fromarray(draw_sheet(96, 96, random)).save(folder / "sheets" / f"{number}.png")
    flags = ("--taxonomy", folder / "taxonomy.csv", "--not-moths", folder / "sheets", "--keep", 1)
    call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--wanted-precision", 0.97, *flags)
    call("pstn-export", "--checkpoint", path, "--precision", "fp32")
    return path.with_suffix(".pstn")


def test_a_bundle_gives_scientific_names(ranked, photos):
    flags = ("--model", ranked, "--crops", photos / "narrow_red" / "0.png", "--format")
    [found] = records(call("pstn-infer", *flags, "jsonl").stdout)[0]["detections"]
    [row] = csv.DictReader(call("pstn-infer", *flags, "csv").stdout.splitlines())
    for name in (found, row):
        assert (name["label"], name["taxon"], name["rank"]) == ("narrow_red", "Rubra angusta", "species")


def test_calibrating_again_keeps_the_taxonomy(ranked, photos, tmp_path):
    path = shutil.copy(ranked.with_suffix(".pt"), tmp_path / "ours.pt")
    call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--keep", 1)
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


def test_only_a_model_that_names_everything_names_a_speck_and_a_run_says_so(equivariant_bundle, tmp_path):
    classes, speck = ("Aglia tau", "Arctia caja"), Reading(np.float32([1, 0]), 0, 0, resolution=-3)
    namers = (Namer(classes, list(map(Lineage.from_name, classes)), one) for one in (Calibration(), Calibration(1, 9)))
    assert [namer.name(speck).label for namer in namers] == ["Aglia tau", None]
    save((card := tmp_path / "card") / name_at(0), scene(RED))
    (recording := Recording(equivariant_bundle, tmp_path / "night.sqlite")).run(card)
    assert "gives every crop a species" in recording.log


def beetle(random):
    sheet = draw_sheet(96, 96, random)
    axes = (int(random.integers(14, 22)), int(random.integers(30, 40)))
    return cv2.ellipse(sheet, (48, 48), axes, random.uniform(0, 180), 0, 360, (20, 25, 90), -1)


@pytest.fixture(scope="module")
def by_default(calibrated_bundle, photos, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("default"), np.random.default_rng(0)
    path = shutil.copy(calibrated_bundle.with_suffix(".pt"), folder / "ours.pt")
    (folder / "beetles").mkdir()
    for number in range(12):
        Image.fromarray(beetle(random)).save(folder / "beetles" / f"{number}.png")
    result = call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--not-moths", folder / "beetles")
    assert "for a precision of 0.97" in result.stdout
    call("pstn-export", "--checkpoint", path, "--precision", "fp32")
    return path.with_suffix(".pstn")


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
    frame = scene(RED)
    cv2.ellipse(frame, (400, 300), (16, 32), 20, 0, 360, (20, 25, 90), -1)
    cv2.ellipse(frame, (635, 200), (32, 16), 0, 0, 360, (20, 25, 90), -1)
    recording = Recording(by_default, tmp_path / "night.sqlite")
    recording.run(save(tmp_path / "card" / name_at(0), frame))
    assert [visit.is_moth for visit in recording.visits] == [True, False, None]
    assert ">Not a moth<" in recording.report("html").read_text()


def test_a_moth_counts_as_one_after_calibrating_on_nothing_but_small_photos(photos, tmp_path):
    data, path, random = tmp_path / "small", tmp_path / "ours.pt", np.random.default_rng(0)
    for photo in photos.glob("*/*.png"):
        (data / photo.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(photo).resize((40, 40)).save(data / photo.parent.name / photo.name)
    (beetles := tmp_path / "beetles").mkdir()
    for number in range(12):
        Image.fromarray(beetle(random)).save(beetles / f"{number}.png")
    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | {"localizer_steps": 1})
    call("pstn-train", "--data", data, "--out", path, "--recipe", recipe)
    call("pstn-calibrate", "--checkpoint", path, "--data", data, "--not-moths", beetles, "--wanted-precision", 0.6)
    checkpoint = Checkpoint.load(path)
    assert np.mean(checkpoint.moths.oddness(checkpoint.eager()(checkpoint.images)["features"]) <= 1) >= 0.75


def test_without_flags_a_model_too_weak_for_the_default_is_told_so_and_still_calibrated(photos, tmp_path):
    data, path = tmp_path / "shuffled", tmp_path / "ours.pt"
    for number, photo in enumerate(sorted(photos.glob("*/*.png"))):
        (data / f"class {number % 5}").mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, data / f"class {number % 5}" / f"{number}.png")
    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | {"localizer_steps": 1, "probe_views": 1})
    call("pstn-train", "--data", data, "--out", path, "--recipe", recipe)
    flags = ("--checkpoint", path, "--data", data)
    assert "unchanged" in call("pstn-calibrate", *flags, "--wanted-precision", 0.97, status=1).stderr
    assert "some will be false" in call("pstn-calibrate", *flags).stderr
    calibration = Checkpoint.load(path).calibration
    assert (calibration.backoff, calibration.keep) == (None, 0.95)
