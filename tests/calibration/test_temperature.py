import shutil

import cv2
import numpy as np
import pytest
import torch

from examples.drawn_moths import draw_photo
from pstn.calibration.temperature import at_temperature, fit_quality_temperature, fit_temperature
from pstn.runtime.classification.quality import picture_quality
from pstn.runtime.io.images import fit_square
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.split import Collection
from pstn.train.evaluation.scoring import Answers
from tests.helpers import call


@pytest.mark.parametrize("overconfidence", [0.5, 3.0])
def test_a_known_temperature_is_recovered(overconfidence):
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 5)
    labels = torch.distributions.Categorical(logits=logits).sample().numpy()
    unused = np.zeros(4000)
    answers = Answers(unused, unused, labels, (overconfidence * logits).softmax(1).numpy(), *[unused] * 7)
    assert fit_temperature(answers) == pytest.approx(overconfidence, rel=0.06)


def test_a_few_views_without_a_mistake_do_not_make_a_model_certain():
    unused = np.zeros(22)
    answers = Answers(unused, unused, np.zeros(22, int), np.tile(np.float32([0.8, 0.1, 0.1]), (22, 1)), *[unused] * 7)
    assert at_temperature(answers, fit_temperature(answers)).probabilities.max() == pytest.approx(23 / 24, abs=2e-3)


def test_it_is_stored_repeatable_and_blind_to_the_test_photos(checkpoint, photos, tmp_path):
    path, data = shutil.copy(checkpoint, tmp_path / "ours.pt"), shutil.copytree(photos, tmp_path / "photos")
    call("pstn-calibrate", "--checkpoint", path, "--data", data)
    first = Checkpoint.load(path)
    assert first.calibration.temperature != 1
    for photo in Collection.read(data).select(first.split.test):
        photo.path.unlink()
    call("pstn-calibrate", "--checkpoint", path, "--data", data)
    assert Checkpoint.load(path).calibration == first.calibration


@pytest.mark.parametrize("flaw", ["resolution", "focus"])
def test_confidence_is_softened_where_poor_pictures_are_overconfident_and_only_there(flaw):
    torch.manual_seed(0)
    logits, is_poor = 3 * torch.randn(6000, 10), np.arange(6000) % 3 == 0
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0].numpy()
    stated = (logits * torch.tensor(1.0 + is_poor)[:, None]).softmax(1).float().numpy()
    zeros = np.zeros(6000, np.float32)
    quality = {"resolution": zeros, "focus": zeros, flaw: -is_poor.astype(np.float32)}
    softening = fit_quality_temperature(Answers(zeros, zeros, labels, stated, *[zeros] * 5, **quality))
    np.testing.assert_allclose(softening.applied(stated, **quality), logits.softmax(1), atol=1e-4)


def test_fewer_pixels_and_blur_each_lower_a_crops_quality():
    photo = draw_photo("banded_brown", np.random.default_rng(0), size=160)
    images = np.stack([photo, cv2.GaussianBlur(photo, (0, 0), 3), fit_square(fit_square(photo, 20), 160)])
    quality = picture_quality(images, [640, 160, 20])
    assert quality["resolution"] == pytest.approx([0, 0, np.log(1 / 8)])
    assert quality["focus"][0] > quality["focus"][1:].max() + 0.2
