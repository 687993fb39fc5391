import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image

from examples.drawn_moths import SPECIES, Species, draw_photo, draw_sheet, draw_specimen, place
from pstn.calibration.centres import fit_centres
from pstn.runtime import Classifier
from pstn.runtime.bundle.calibration import Calibration, Logistic
from pstn.runtime.bundle.novelty import Centres, distance_scores
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection
from pstn.train.model.network import Head
from tests.helpers import call, records, stating


def stranger(random):
    sheet = draw_sheet(96, 96, random)
    place(sheet, draw_specimen(Species((30, 40, 220), (250, 0, 250), 0.9, "band"), random), (48, 48), 96, 30)
    return sheet


def novelty_of(centres, features, allowed=None):
    return distance_scores(centres.distances(features), allowed)["novelty"]


def share_unknown(bundle, crops):
    with Classifier(bundle) as classifier:
        return np.mean([prediction.label is None for prediction in classifier.classify(crops)])


def test_known_moths_are_named_and_others_are_not(calibrated_bundle, equivariant_bundle):
    random = np.random.default_rng(5)
    known = [draw_photo(name, random, random.uniform(0, 360)) for name in SPECIES for _ in range(8)]
    others = [stranger(random) for _ in range(8)] + [draw_sheet(96, 96, random) for _ in range(8)]
    assert share_unknown(calibrated_bundle, known) <= 0.1
    assert share_unknown(calibrated_bundle, others) >= 0.9
    assert share_unknown(equivariant_bundle, others) == 0


def test_an_unknown_record_has_a_null_label_and_its_candidates(calibrated_bundle, tmp_path):
    Image.fromarray(stranger(np.random.default_rng(0))).save(tmp_path / "a.png")
    flags = ("--model", calibrated_bundle, "--crops", tmp_path / "a.png")
    [detection] = records(call("pstn-infer", *flags, "--format", "jsonl").stdout)[0]["detections"]
    assert (detection["label"], len(detection["top"])) == (None, 5)
    said = "not a moth" if detection["is_moth"] is False else "unknown"
    assert f": {said}, turned" in call("pstn-infer", *flags).stdout


def test_an_evaluation_gives_the_share_that_is_unknown(calibrated_bundle, photos, tmp_path):
    path = calibrated_bundle.with_suffix(".pt")
    assert Image.open(path.with_suffix(".reliability.png")).width > 300
    loaded = Checkpoint.load(path)
    test = load_photos(Collection.read(photos).select(loaded.split.test), loaded.classes, 56)
    novelty = np.sort(novelty_of(loaded.centres, loaded.eager()(test.pixels)["features"]))
    between = float(novelty[-5:-3].mean())  # Four photos lie beyond it.
    naming = msgspec.structs.replace(stating("species").naming, listed=Logistic(1e6 * between, {"novelty": -1e6}))
    replace(loaded, calibration=Calibration(naming=naming), outliers=None).save(tmp_path / "ours.pt")
    result = call("pstn-eval", tmp_path / "ours.pt", "--data", photos, "--json", "--set", "plain")
    assert json.loads(result.stdout)["unknown"]["plain"] == pytest.approx(4 / len(novelty))


def test_a_masked_species_is_strange():
    centres = Centres(np.eye(2, dtype=np.float32), np.array([[0, 0], [9, 0], [0, 20]], np.float32))
    at_first = np.zeros((1, 2), np.float32)
    assert novelty_of(centres, at_first) == pytest.approx([0])
    assert novelty_of(centres, at_first, np.array([False, True, True])) == pytest.approx([3])


@pytest.mark.parametrize(("classes", "directions"), [(3, 64), (100, 100), (600, 256)])
def test_centres_grow_no_faster_than_the_classes_and_still_tell_them_apart(classes, directions):
    torch.manual_seed(0)
    means, labels = torch.randn(classes, 300), torch.arange(classes).repeat(4)
    centres = fit_centres(Head(300, classes, 0), [(means[labels] + 0.1 * torch.randn(len(labels), 300), labels)])
    assert centres.centres.shape == (classes, directions)
    assert 2 * novelty_of(centres, means[:3].numpy()).max() < novelty_of(centres, torch.randn(9, 300).numpy()).min()
