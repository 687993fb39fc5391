import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from pstn.train.checkpoint import Checkpoint
from pstn.train.data.split import Collection
from pstn.train.evaluation import statistics
from pstn.train.evaluation.scoring import Answers
from tests.helpers import SMALL_SWIN, call, records, write_recipe


def evaluate(model, photos, *flags, status=0):
    return json.loads(call("pstn-eval", model, "--data", photos, "--json", "--turns", 2, *flags, status=status).stdout)


def test_a_checkpoint_its_bundle_and_inference_score_the_same(photos, tmp_path):
    # With this head, an untrained backbone tells the drawn species apart.
    recipe = write_recipe(tmp_path / "r.toml", SMALL_SWIN | {"head_blocks": 2, "localizer_steps": 10})
    checkpoint, bundle = tmp_path / "ours.pt", tmp_path / "ours.pstn"
    call("pstn-train", "--data", photos, "--out", checkpoint, "--recipe", recipe)
    call("pstn-export", "--checkpoint", checkpoint, "--precision", "fp32")
    ours = evaluate(checkpoint, photos)
    assert evaluate(bundle, photos)["top1"] == ours["top1"]
    test = Collection.read(photos).select(Checkpoint.load(checkpoint).split.test)
    assert (
        ours["trials"].items() >= {"plain": len(test), "roto_scaled": 2 * len(test), "sheared": 2 * len(test)}.items()
    )
    named = records(
        call("pstn-infer", "--model", bundle, "--crops", "--format", "jsonl", *(p.path for p in test)).stdout
    )
    right = sum(
        record["detections"][0]["top"][0]["label"] == photo.label for record, photo in zip(named, test, strict=True)
    )
    assert right / len(test) == ours["top1"]["plain"] > 0.5


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_a_bundle_agrees_with_its_checkpoint(checkpoint, bundle, photos, precision, limit):
    against = evaluate(bundle, photos, "--against", checkpoint, "--precision", precision)["against"]
    assert 0 < against["largest_gap"] <= against["limit"] == limit
    assert against["equal_labels"] >= 0.99


def test_another_checkpoint_fails_the_comparison(checkpoint, bundle, photos, tmp_path):
    other = Checkpoint.load(checkpoint)
    with torch.no_grad():
        other.model.head.linear.bias[0] += 0.01
    other.save(tmp_path / "other.pt")
    assert evaluate(bundle, photos, "--against", tmp_path / "other.pt", status=1)["against"]["largest_gap"] > 1e-4
    replace(other, classes=other.classes[::-1]).save(tmp_path / "other.pt")
    result = call("pstn-eval", bundle, "--data", photos, "--against", tmp_path / "other.pt", status=1)
    assert "differ in classes" in result.stderr


def test_the_figures_of_known_answers():
    labels, nothing = np.array([0, 0, 1, 5]), np.zeros(4)
    probabilities = np.array([[0.9, 0.03, 0.025, 0.02, 0.015, 0.01]] * 3 + [[0.5, 0.3, 0.1, 0.05, 0.04, 0.01]])
    answers = Answers(np.arange(4), nothing, labels, probabilities, *[nothing] * 7)
    assert statistics.top5(answers) == 0.75
    assert statistics.per_class(answers) == {0: 1, 1: 0, 5: 0}
    assert statistics.confusions(answers) == {(1, 0): 1, (5, 0): 1}
    assert statistics.Reliability.of(answers).error() == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.5)
