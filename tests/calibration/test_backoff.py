"""Stating a species, a genus, a family or nothing, for the precision that is wanted."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from examples.drawn_moths import draw_sheet
from pstn.calibration.backoff import UNLISTED_SHARE, fit_backoff, trap_cases
from pstn.runtime import PstnError
from pstn.runtime.bundle.manifest import Calibration
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.naming import Namer
from pstn.train.checkpoint import Checkpoint
from tests.helpers import call, records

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
        pose = np.tile(np.eye(2, 3, dtype=np.float32), (len(species), 1, 1, 1))
        return {
            "features": features,
            "probabilities": probabilities / probabilities.sum(1, keepdims=True),
            "pose": pose,
        }

    def namer(self, wanted):
        labels = np.arange(4000) % len(self.known)
        cases = trap_cases(self.outputs(self.known[labels]), labels, None, self.taxonomy, self.centres)
        calibration = Calibration(backoff=fit_backoff(cases, self.taxonomy, None, wanted))
        return Namer(tuple(lineage.species for lineage in self.taxonomy), self.taxonomy, calibration, self.centres)

    def night(self, namer):
        """Return the ranks of 5,000 names, and the share of them that is right."""
        unlisted = round(5000 * UNLISTED_SHARE)
        species = np.concatenate([np.resize(self.known, 5000 - unlisted), np.resize(self.unlisted, unlisted)])
        names = [namer.name(reading) for reading in namer.readings(self.outputs(species))]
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
