"""The end-to-end test set, in which specimens are laid on sheets and found by the detector."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from examples.drawn_moths import SPECIES, draw_photo, draw_sheet, draw_specimen, place
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.train.data.end_to_end import MOTH_LENGTHS, detector_crops, read_sheets
from pstn.train.data.split import Collection
from pstn.train.evaluation.end_to_end import score_end_to_end
from pstn.train.evaluation.predictors import open_predictor
from pstn.train.evaluation.summary import as_lines
from tests.helpers import call

WIDTH = 1600


@pytest.fixture
def sheet(tmp_path):
    """With a red moth on it already, and a black bar down its left."""
    random, path = np.random.default_rng(0), tmp_path / "sheets" / "a.jpg"
    frame = draw_sheet(900, WIDTH, random)
    place(frame, draw_specimen(SPECIES["narrow_red"], random), (800, 450), 200, 0)
    frame[:, :150] = 0
    path.parent.mkdir()
    Image.fromarray(frame).save(path)
    return path


def test_each_specimen_is_cut_where_it_was_laid_and_the_set_is_the_same_each_time(sheet):
    random = np.random.default_rng(0)
    photos = np.stack([draw_photo(name, random) for name in ("spotted_green", "banded_brown")])
    first, again = (list(detector_crops(photos, read_sheets([sheet]), 10)) for _ in range(2))
    assert sorted(index for index, _ in first) == [0] * 10 + [1] * 10
    for (index, crop), (_, same) in zip(first, again, strict=True):
        np.testing.assert_array_equal(crop, same)
        red, green, _ = cv2.resize(crop, (3, 3), interpolation=cv2.INTER_AREA)[1, 1]
        assert (green > red) == (index == 0)
        assert 0.7 * MOTH_LENGTHS[0] < len(crop) / WIDTH < 1.4 * MOTH_LENGTHS[1]


def test_a_specimen_that_the_detector_misses_has_no_crop(sheet):
    photo = draw_photo("banded_brown", np.random.default_rng(0))
    assert list(detector_crops(photo[None], read_sheets([sheet]), 1, (0.004, 0.005))) == [(0, None)]


def test_evaluation_scores_moths_and_counts_names_for_other_things_as_wrong(equivariant_bundle, photos, sheet):
    others = sheet.parent.with_name("others")
    others.mkdir()
    for number in range(4):
        beetle = draw_sheet(96, 96, np.random.default_rng(number))
        Image.fromarray(cv2.ellipse(beetle, (48, 48), (20, 35), 0, 0, 360, (30, 30, 30), -1)).save(
            others / f"{number}.png"
        )
    sheet.with_name("broken.jpg").write_text("no image")
    flags = ("--data", photos, "--set", "plain", "--turns", 2, "--sheets", sheet.parent, "--not-moths", others)
    result = call("pstn-eval", equivariant_bundle, *flags, "--json")
    summary = json.loads(result.stdout)
    whole, moths = summary["whole_way"], 2 * summary["photos"]
    assert result.stderr.count("broken.jpg is left out") >= 1
    assert (whole["trials"], summary["not_moths"]["species"]) == (moths, 1)
    assert whole["top1"] == pytest.approx(whole["top1_of_found"] * whole["found"])
    # Uncalibrated, it names all that is found.
    assert whole["species"] == whole["found"] > 0.9
    assert whole["not_moths"]["species"] > 0.5
    assert whole["precision"] == pytest.approx(whole["top1"] / (whole["found"] + 8 * whole["not_moths"]["any"] / moths))
    assert f"the detector found {whole['found']:.1%}" in "\n".join(as_lines(summary))


def test_a_specimen_that_the_detector_misses_counts_as_wrong(equivariant_checkpoint, photos, sheet):
    def detect_on_the_left(frame):
        return [detection for detection in SheetDetector().detect(frame) if detection.box.x < 0.5]

    with open_predictor(equivariant_checkpoint) as predictor:
        test = predictor.test_photos(Collection.read(photos), None)
        scores = score_end_to_end(predictor, test, [sheet], 2, None, SimpleNamespace(detect=detect_on_the_left))
    assert 0.2 < scores["found"] < 0.8
    assert scores["species"] == scores["found"]
    assert 0 < scores["top1"] == pytest.approx(scores["top1_of_found"] * scores["found"])


def test_sheets_without_room_are_refused(equivariant_bundle, photos, tmp_path):
    flags = (equivariant_bundle, "--data", photos, "--set", "plain", "--sheets")
    assert "holds no images" in call("pstn-eval", *flags, tmp_path / "nothing", status=1).stderr
    Image.new("RGB", (800, 600)).save(tmp_path / "dark.png")
    assert "room for a specimen" in call("pstn-eval", *flags, tmp_path / "dark.png", status=1).stderr
