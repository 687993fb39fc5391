import json
import shutil

import numpy as np
import pytest
from PIL import Image

from examples.drawn_moths import SPECIES, Species, draw_photo, draw_sheet, draw_specimen, place
from pstn.runtime import Classifier
from pstn.runtime.unknown import Centres
from pstn.train.checkpoint import Checkpoint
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
    assert ": unknown" in call("pstn-infer", *flags).stdout


def test_keep_sets_the_share_that_is_named(calibrated_bundle, photos, tmp_path):
    path, unknown = shutil.copy(calibrated_bundle.with_suffix(".pt"), tmp_path / "ours.pt"), {}
    for keep in (0.2, 0.95, 1):
        call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--keep", keep)
        summary = json.loads(call("pstn-eval", path, "--data", photos, "--json", "--set", "roto_scaled").stdout)
        unknown[keep] = summary.get("unknown", {}).get("roto_scaled")
    assert unknown[0.2] > 0.5 > 0.1 > unknown[0.95]
    assert unknown[1] is Checkpoint.load(path).centres is None
    assert Image.open(tmp_path / "ours.reliability.png").width > 300


def test_a_masked_species_is_strange():
    centres = Centres(np.eye(2, dtype=np.float32), np.array([[0, 0], [9, 0], [0, 20]], np.float32))
    at_first = np.zeros((1, 2), np.float32)
    assert centres.strangeness(at_first) == pytest.approx([0])
    assert centres.strangeness(at_first, np.array([False, True, True])) == pytest.approx([3])
