"""Choosing the lead at which to stop, and calibrating for what then runs, on drawn features whose truth is known."""

import shutil
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest
import torch

from pstn.calibration import fitting, other_samples
from pstn.calibration.cases import LISTED, UNLISTED, trap_cases
from pstn.calibration.early_stop import FEWEST_INSECTS, fit_early_stop
from pstn.calibration.fitting import fit_calibration
from pstn.calibration.other_samples import calibrated_for_samples
from pstn.calibration.scores import Scores
from pstn.calibration.views import Views
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.calibration import CLUES, Calibration
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.parity import PROVEN_TOP1_LOSS
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.train.checkpoint import Checkpoint
from pstn.train.model.network import Head
from pstn.train.recipe import Recipe
from tests.helpers import call, write_recipe

CLASSES = 20
TAXONOMY = [Lineage(f"S{number}", f"G{number // 2}") for number in range(CLASSES)]


def drawn_scores(seed, count=1000, samples=8, strength=5.5, wild_share=0.0):
    """Each feature is a class's logit. A photo has its own errors, and so has each of its samples.

    In a `wild_share` of the photos, the first sample is sure of a wrong class.
    """
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % CLASSES
    means = strength * torch.eye(CLASSES)
    photos = means[labels] + torch.randn(count, CLASSES, generator=generator)
    features = photos[:, None] + 0.8 * torch.randn(count, samples, CLASSES, generator=generator)
    is_wild = torch.rand(count, generator=generator) < wild_share
    features[is_wild, 0] = 2 * means[labels[is_wild] - 1]
    views = Views.of_features(photos, labels, [str(number) for number in range(count)], "clear")
    views = replace(views, features=features.half(), sample_weights=torch.full((count, samples), 1 / samples))
    head = Head(CLASSES, CLASSES, dropout=0)
    head.linear.weight.data = torch.eye(CLASSES)
    head.linear.bias.data.zero_()
    return Scores.of(views, head, Centres(np.eye(CLASSES, dtype=np.float32), means.numpy()))


def calibrated(scores, **options):
    classes = tuple(lineage.species for lineage in TAXONOMY)
    checkpoint = Checkpoint(SimpleNamespace(recipe=Recipe()), classes, None, None, Calibration(), TAXONOMY)
    return fit_calibration(checkpoint, scores, 0.9, by_strangers=1.0, **options).checkpoint


def test_the_stop_saves_half_of_the_work_and_keeps_top1_on_other_photos():
    others = drawn_scores(seed=100, count=20_000)
    with_all = others.answers().top1()
    assert with_all - others.stopping_at(0.0).answers().top1() > 2 * PROVEN_TOP1_LOSS, "one sample is enough here"
    for seed in range(5):
        fit = fit_early_stop(drawn_scores(seed))
        assert fit.mean_passes < 4
        assert with_all - others.stopping_at(fit.lead).answers().top1() < PROVEN_TOP1_LOSS


@pytest.mark.parametrize(
    "settings",
    [{"count": FEWEST_INSECTS - 1}, {"samples": 1}, {"wild_share": 0.03}, {"samples": 2, "strength": 2.5}],
    ids=["few insects", "one sample", "sure and wrong", "little to gain"],
)
def test_there_is_no_stop_without_evidence_or_gain(settings):
    assert fit_early_stop(drawn_scores(0, **settings)) is None


def test_a_view_that_stops_has_the_answer_and_distances_of_its_first_sample():
    scores = drawn_scores(0, count=40)
    lead = float(np.median(scores.first_leads()))
    stops = scores.first_leads() >= lead
    stopped = scores.stopping_at(lead)
    first = scores.logits[:, 0].softmax(1).numpy()
    expected = np.where(stops[:, None], first, scores.answers().probabilities)
    np.testing.assert_allclose(stopped.answers().probabilities, expected, atol=1e-6)
    to_own_centre = stopped.views.mean_features() - 5.5 * torch.eye(CLASSES)[scores.views.labels]
    np.testing.assert_allclose(stopped.distances[range(40), scores.views.labels], to_own_centre.norm(dim=1), rtol=1e-4)


def test_a_moth_whose_class_is_left_out_decides_anew_whether_to_stop():
    """With its class every view here stops, and without it none does. One sample lies farther from every centre."""
    scores = drawn_scores(0, count=100, strength=30)

    def remoteness(lead, kind):
        cases = trap_cases(scores, np.zeros(100, np.float32), TAXONOMY, lambda some: some.answers().probabilities, lead)
        return cases.likeliest.clues[cases.kinds == kind, 0, CLUES.index("remoteness")]

    assert remoteness(15.0, LISTED).mean() > remoteness(None, LISTED).mean() + 0.1
    np.testing.assert_array_equal(remoteness(15.0, UNLISTED), remoteness(None, UNLISTED))


def test_calibration_is_fitted_on_the_answers_with_the_stop(monkeypatch):
    scores = drawn_scores(0, count=FEWEST_INSECTS)
    fit = SimpleNamespace(lead=0.0, log=lambda: None)
    monkeypatch.setattr(fitting, "fit_early_stop", lambda _: fit)
    always_stopping = calibrated(scores)
    with_all = calibrated(scores, may_stop_early=False)
    with_one = calibrated(scores.stopping_at(0.0), may_stop_early=False)
    assert (always_stopping.early_stop_lead, with_all.early_stop_lead) == (0.0, None)
    assert always_stopping.calibration == with_one.calibration != with_all.calibration


@pytest.fixture(scope="module")
def three_samples(photos, tmp_path_factory):
    """A calibrated checkpoint with S = 3 and a closed-form head. It states names, whatever its photos support."""
    path = tmp_path_factory.mktemp("three") / "ours.pt"
    settings = {"method": "pstn-gauss", "backbone": "test_resnet", "weights": "none", "input_size": 32, "samples": 3}
    settings |= {"localizer_width": 8, "probe_views": 2, "epochs": 0, "refit": True, "views_at_once": 64}
    call("pstn-train", "--data", photos, "--out", path, "--recipe", write_recipe(path.with_name("r.toml"), settings))
    trained = Checkpoint.load(path)
    naming = msgspec.structs.replace(trained.calibration.naming, threshold=0.5)
    replace(trained, calibration=msgspec.structs.replace(trained.calibration, naming=naming)).save(path)
    return path


def test_fewer_samples_are_exported_with_their_own_calibration_and_the_same_head(three_samples, tmp_path):
    flags = ("--out", tmp_path / "one.pstn", "--precision", "fp32", "--samples", 1)
    assert "Calibrating for S = 1" in call("pstn-export", "--checkpoint", three_samples, *flags).stderr
    bundle = Bundle.open(tmp_path / "one.pstn")
    trained = Checkpoint.load(three_samples)
    assert bundle.manifest.calibration.naming.listed != trained.calibration.naming.listed
    reference = bundle.reference()
    found = trained.eager_as_exported(bundle.manifest)(reference.images)
    np.testing.assert_allclose(found["probabilities"], reference.outputs["probabilities"], atol=1e-5)


def test_without_its_early_stop_a_model_is_calibrated_as_if_it_never_had_one(three_samples):
    trained = Checkpoint.load(three_samples)
    stopping = replace(
        trained, early_stop_lead=1.0, calibration=msgspec.structs.replace(trained.calibration, temperature=9)
    )
    without = calibrated_for_samples(stopping, 3)
    assert without.early_stop_lead is None
    assert without.calibration.temperature == pytest.approx(trained.calibration.temperature, rel=0.03)


def test_fewer_samples_are_calibrated_on_logits_as_large_as_the_exported_heads(three_samples, monkeypatch):
    trained = Checkpoint.load(three_samples)
    fit = Mock()
    monkeypatch.setattr(other_samples, "fit_calibration", fit)
    calibrated_for_samples(trained, 2)
    trained.model.head.linear.weight.data *= 3
    calibrated_for_samples(trained, 2)
    as_trained, tripled = (fitted.args[1].logits for fitted in fit.call_args_list)
    assert as_trained.shape[1] == 2
    torch.testing.assert_close(tripled, 3 * as_trained)


def test_more_samples_than_were_calibrated_are_refused_until_they_are(three_samples, photos, tmp_path):
    path = shutil.copy(three_samples, tmp_path / "ours.pt")
    refusal = call("pstn-export", "--checkpoint", path, "--samples", 4, status=1).stderr
    assert "Run pstn-calibrate with its --data and --samples 4" in refusal
    call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--samples", 4)
    again = Checkpoint.load(path)
    assert len(again.eager().noise) == Views(**again.calibration_views).samples == 4
    assert calibrated_for_samples(again, 4) is again
