import shutil

import numpy as np
import pytest
import torch

from pstn.calibration.temperature import fit_temperature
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
    answers = Answers(unused, unused, labels, (overconfidence * logits).softmax(1).numpy(), unused, unused)
    assert fit_temperature(answers) == pytest.approx(overconfidence, rel=0.06)


def test_it_is_stored_repeatable_and_blind_to_the_test_photos(checkpoint, photos, tmp_path):
    path, data = shutil.copy(checkpoint, tmp_path / "ours.pt"), shutil.copytree(photos, tmp_path / "photos")
    call("pstn-calibrate", "--checkpoint", path, "--data", data)
    first = Checkpoint.load(path)
    assert first.calibration.temperature != 1
    for photo in Collection.read(data).select(first.split.test):
        photo.path.unlink()
    call("pstn-calibrate", "--checkpoint", path, "--data", data)
    assert Checkpoint.load(path).calibration == first.calibration
