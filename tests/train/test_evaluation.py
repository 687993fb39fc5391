import csv
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pstn.runtime.names.lineage import Lineage
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import TEST_SETS
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection
from pstn.train.evaluation import statistics
from pstn.train.evaluation.names import score_names
from pstn.train.evaluation.scoring import Answers, answer_test_set
from tests.helpers import call, records


def evaluate(model, photos, *flags, status=0):
    return json.loads(call("pstn-eval", model, "--data", photos, "--json", "--turns", 2, *flags, status=status).stdout)


def test_a_checkpoint_its_bundle_and_inference_score_the_same(checkpoint, bundle, photos, tmp_path):
    def confidences(model, *flags):
        summary = evaluate(model, photos, "--answers", tmp_path / "answers.csv", *flags)
        with (tmp_path / "answers.csv").open(encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        for test_set, top1 in summary["top1"].items():
            assert top1 == np.mean([row["label"] == row["named"] for row in rows if row["set"] == test_set])
        return summary["trials"], np.array([float(row["confidence"]) for row in rows])

    test = Collection.read(photos).select(Checkpoint.load(checkpoint).split.test)
    trials, of_checkpoint = confidences(checkpoint)
    assert trials.items() >= {"plain": len(test), "roto_scaled": 2 * len(test), "sheared": 2 * len(test)}.items()
    assert np.ptp(of_checkpoint) > 0.05
    _, of_bundle = confidences(bundle, "--precision", "fp32")
    np.testing.assert_allclose(of_bundle, of_checkpoint, atol=1e-4, rtol=0)
    flags = ("--model", bundle, "--precision", "fp32", "--crops", "--format", "jsonl")
    inferred = records(call("pstn-infer", *flags, *(photo.path for photo in test)).stdout)
    of_inference = [record["detections"][0]["top"][0]["probability"] for record in inferred]
    np.testing.assert_allclose(of_inference, of_bundle[: len(test)], atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def margins(checkpoint, photos):
    """For each trial of `evaluate`, the lead of the checkpoint's likeliest class over the next."""
    loaded = Checkpoint.load(checkpoint)
    test = load_photos(Collection.read(photos).select(loaded.split.test), loaded.classes, 32)
    answers = Answers.join([answer_test_set(loaded.eager(), test, name, 2) for name in TEST_SETS])
    rising = np.sort(answers.probabilities)
    return rising[:, -1] - rising[:, -2]


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_a_bundle_agrees_with_its_checkpoint(checkpoint, bundle, photos, margins, precision, limit):
    against = evaluate(bundle, photos, "--against", checkpoint, "--precision", precision)["against"]
    assert 0 < against["largest_gap"] <= against["limit"] == limit
    # A label changes only where the two likeliest classes are closer than twice the gap.
    assert against["equal_labels"] >= (margins > 2 * against["largest_gap"]).mean()


def test_another_checkpoint_fails_the_comparison(checkpoint, bundle, photos, tmp_path):
    other = Checkpoint.load(checkpoint)
    with torch.no_grad():
        other.model.head.linear.bias[0] += 0.01
    other.save(tmp_path / "other.pt")
    assert (
        evaluate(bundle, photos, "--against", tmp_path / "other.pt", "--set", "plain", status=1)["against"][
            "largest_gap"
        ]
        > 1e-4
    )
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


def test_stated_names_are_counted_by_rank_and_by_whether_they_are_right():
    taxonomy = [Lineage("Noctua comes", "Noctua"), Lineage("Xestia baja", "Xestia")]
    stated = [("Noctua comes", "species")] * 3 + [("Xestia baja", "species"), (None, None)]
    stated += [("Noctua", "genus")] * 2 + [("Xestia", "genus")]
    names = [SimpleNamespace(taxon=taxon, rank=rank) for taxon, rank in stated]
    answers = SimpleNamespace(readings=lambda _: names, labels=[0] * 8)
    shares = score_names(SimpleNamespace(name_specimen=lambda name: name), answers, taxonomy)
    assert shares == {"species": 4 / 8, "right_genus_or_family": 2 / 8, "any": 7 / 8, "precision": 5 / 7}
