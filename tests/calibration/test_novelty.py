import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from examples.drawn_moths import SPECIES, Species, draw_photo, draw_sheet, draw_specimen, place
from pstn.calibration.centres import fit_centres
from pstn.runtime import Classifier
from pstn.runtime.bundle.novelty import Centres
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection
from pstn.train.evaluation.scoring import answer_test_set, with_novelty
from pstn.train.model.network import Head
from tests.helpers import call, records


def stranger(random):
    sheet = draw_sheet(96, 96, random)
    place(sheet, draw_specimen(Species((30, 40, 220), (250, 0, 250), 0.9, "band"), random), (48, 48), 96, 30)
    return sheet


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
    assert ": unknown, turned" in call("pstn-infer", *flags).stdout


def test_keep_sets_the_share_of_validation_views_that_is_named(calibrated_bundle, photos, tmp_path):
    path = shutil.copy(calibrated_bundle.with_suffix(".pt"), tmp_path / "ours.pt")
    for keep in (0.2, 0.8):
        call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--keep", keep)
        loaded = Checkpoint.load(path)
        validation = load_photos(Collection.read(photos).select(loaded.split.validation), loaded.classes, 56)
        answer = with_novelty(loaded.eager(), loaded.centres)
        views = [answer_test_set(answer, validation, name, 1).novelty for name in ("plain", "roto_scaled", "degraded")]
        assert np.mean(np.less_equal(views, loaded.calibration.unknown_threshold)) == pytest.approx(keep, abs=0.04)
    assert (
        0
        < json.loads(call("pstn-eval", path, "--data", photos, "--json", "--set", "loose").stdout)["unknown"]["loose"]
        < 1
    )
    call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--keep", 1)
    assert Checkpoint.load(path).calibration.unknown_threshold is Checkpoint.load(path).centres is None
    assert Image.open(tmp_path / "ours.reliability.png").width > 300


def test_a_masked_species_is_strange():
    centres = Centres(np.eye(2, dtype=np.float32), np.array([[0, 0], [9, 0], [0, 20]], np.float32))
    at_first = np.zeros((1, 2), np.float32)
    assert centres.novelty(at_first) == pytest.approx([0])
    assert centres.novelty(at_first, np.array([False, True, True])) == pytest.approx([3])


@pytest.mark.parametrize(("classes", "directions"), [(3, 64), (100, 100), (600, 256)])
def test_centres_grow_no_faster_than_the_classes_and_still_tell_them_apart(classes, directions):
    torch.manual_seed(0)
    means, labels = torch.randn(classes, 300), torch.arange(classes).repeat(4)
    centres = fit_centres(Head(300, classes, 0), [(means[labels] + 0.1 * torch.randn(len(labels), 300), labels)])
    assert centres.centres.shape == (classes, directions)
    assert 2 * centres.novelty(means[:3].numpy()).max() < centres.novelty(torch.randn(9, 300).numpy()).min()
