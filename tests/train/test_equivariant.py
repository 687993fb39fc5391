import copy
import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image

from examples.drawn_moths import draw_folder
from pstn.export.gate import without_ties
from pstn.runtime import Classifier
from pstn.runtime.arrays import pose_angle
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.bundle.parity import LIMITS
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import load_photos
from pstn.train.data.posing import pack_pose, show_in_pose
from pstn.train.data.split import Collection
from pstn.train.evaluation.statistics import degrees_apart
from pstn.train.fitting import training
from pstn.train.geometry import Pose
from pstn.train.model.network import Model
from pstn.train.model.readout import Readout
from pstn.train.recipe import Recipe
from tests.helpers import SMALL_CONVNET, be_terminated, call, train_to_name_anything, write_recipe
from tests.train.specimens import turned_on_a_still_background


@pytest.mark.parametrize("seed", range(3))
def test_an_untrained_localizer_follows_a_quarter_turn(seed):
    torch.manual_seed(seed)
    model = Model(msgspec.convert(SMALL_CONVNET, Recipe), 2)
    images = model.normalize(torch.tensor(turned_on_a_still_background(2)[0][0][None, 20:76, 10:66]))
    before, after = (model.localize(x, model.frozen_noise()) for x in (images, images.rot90(1, (2, 3))))
    assert np.ptp(before.log_posterior.detach().numpy()) > 1e-3
    torch.testing.assert_close(after.log_posterior, before.log_posterior.roll(12, 1), atol=1e-5, rtol=0)
    torch.testing.assert_close(after.centre, before.centre.flip(1) * torch.tensor([1, -1]))


def test_it_reads_the_moth_and_not_the_corners(equivariant_bundle):
    photos, angles = turned_on_a_still_background(50)
    with Classifier(equivariant_bundle) as classifier:
        found = [prediction.angle for prediction in classifier.classify(photos)]
    assert (degrees_apart(found, angles) < 15).mean() >= 0.95


def test_it_finds_the_centre_and_size_in_a_loose_box(equivariant_bundle):
    photos, _ = turned_on_a_still_background(20, centre=(57, 42), size=72)
    with Classifier(equivariant_bundle) as classifier:
        pose = classifier.outputs(photos)["pose"][:, 0]
    assert np.median(pose[:, :, 2], axis=0) == pytest.approx([9 / 48, -6 / 48], abs=0.05)
    assert np.median(np.sqrt(np.linalg.det(pose[:, :, :2]))) == pytest.approx(0.75, abs=0.07)


def test_it_learns_head_up_from_photos_that_nobody_aligned(tmp_path):
    data = draw_folder(tmp_path / "photos", 20, seed=0, turned=True)
    train_to_name_anything(data, tmp_path / "ours.pt", SMALL_CONVNET | {"localizer_steps": 400, "probe_views": 0})
    photos, angles = turned_on_a_still_background(50)
    small = np.stack([np.asarray(Image.fromarray(photo).resize((56, 56))) for photo in photos])
    found = pose_angle(Checkpoint.load(tmp_path / "ours.pt").eager()(small)["pose"][:, 0])
    assert (degrees_apart(found, angles) < 15).mean() >= 0.9


def two_headed(checkpoint):
    """Images that are the same upside down, so that head and tail tie."""
    return np.minimum(checkpoint.images, checkpoint.images[:, ::-1, ::-1])


def test_two_samples_cover_head_and_tail_with_their_weights(equivariant_checkpoint):
    loaded = Checkpoint.load(equivariant_checkpoint)
    model, pixels = loaded.model, torch.tensor(two_headed(loaded))
    estimate = model(pixels, model.frozen_noise(2)).estimate
    angles = pose_angle(estimate.poses.detach().numpy())
    assert degrees_apart(angles[:, 0], angles[:, 1]).min() > 179
    torch.testing.assert_close(estimate.weights, torch.full((8, 2), 0.5), atol=1e-3, rtol=0)
    assert model(torch.tensor(loaded.images), model.frozen_noise(2)).estimate.weights[:, 0].min() > 0.9


def test_the_gate_accepts_a_tied_pose_and_no_other(equivariant_checkpoint):
    loaded = Checkpoint.load(equivariant_checkpoint)
    eager = loaded.eager()

    def with_the_opposite_pose(images):
        posterior = eager(images)["posterior"]
        rows, best = np.arange(len(images)), posterior.argmax(1)

        def taking(angle):  # Both sides are told which, since an exact tie may be broken either way.
            ranking = posterior.copy()
            ranking[rows, angle] = posterior[rows, best] + 1e-6
            return eager(images, ranking) | {"posterior": ranking}

        return eager.gaps(images, taking(best), taking((best + 24) % 48))

    gaps, ties = with_the_opposite_pose(two_headed(loaded))
    assert (gaps.fault(LIMITS["fp32"]), ties) == (None, 8)
    assert "localizer" in with_the_opposite_pose(loaded.images)[0].fault(LIMITS["fp32"])


def test_a_node_is_not_checked_on_tied_images(equivariant_checkpoint):
    loaded = Checkpoint.load(equivariant_checkpoint)
    images = np.concatenate([two_headed(loaded), loaded.images])
    kept = without_ties(loaded.eager(), Reference(images, loaded.eager()(images))).images
    assert len(kept) >= 6
    assert all(any(np.array_equal(image, clear) for clear in loaded.images) for image in kept)


@pytest.fixture(scope="module")
def handful(tmp_path_factory):
    """Photos for a training whose model need not be good."""
    return draw_folder(tmp_path_factory.mktemp("equivariant") / "photos", 6, seed=0)


def test_several_samples_with_an_early_stop_and_a_layered_head_pass_the_gate(handful, tmp_path):
    settings = SMALL_CONVNET | {"head_layers": [2, 3], "localizer_steps": 40, "probe_views": 1, "samples": 3}
    train_to_name_anything(handful, tmp_path / "ours.pt", settings | {"epochs": 1, "pose_jitter": 5, "far_poses": 0.1})
    replace(Checkpoint.load(tmp_path / "ours.pt"), early_stop_lead=1.0).save(tmp_path / "ours.pt")
    log = call("pstn-export", "--checkpoint", tmp_path / "ours.pt").stderr
    assert "tied poses" in log
    assert "Parity in fp32 with the first sample alone" in log
    with Classifier(tmp_path / "ours.pstn") as classifier:
        assert classifier.outputs(turned_on_a_still_background(2)[0])["pose"].shape == (2, 3, 2, 3)


def test_the_readout_pools_the_specimens_inside_wherever_it_lies():
    def scene(top):
        """Channels: specimen, background, and the specimen's rim."""
        layer = torch.zeros(1, 3, 16, 16)
        layer[:, 1] = 1
        layer[0, :, top : top + 6, 5:11] = torch.tensor([1.0, 0.0, 1.0])[:, None, None]
        layer[0, 2, top + 1 : top + 5, 6:10] = 0
        return layer

    readout = Readout(3, 16)
    readout.fit_mask(scene(5))
    specimen, _, rim = readout([scene(9)])[0, :3]
    assert specimen > 0.99
    assert rim < 0.4  # It is 20 of the 36 tokens.


REFITTED = SMALL_CONVNET | {"localizer_steps": 5, "probe_views": 2, "refit": True}


def test_a_refit_trains_on_validation_photos_and_calibration_does_not_use_it(handful, tmp_path):
    recipe = write_recipe(tmp_path / "r.toml", REFITTED)
    call("pstn-train", "--data", handful, "--out", tmp_path / "refitted.pt", "--recipe", recipe)
    loaded = Checkpoint.load(tmp_path / "refitted.pt")
    validation = load_photos(Collection.read(handful).select(loaded.split.validation), loaded.classes, 56)
    seen, unseen = (eager(validation.pixels)["probabilities"] for eager in (loaded.eager(), loaded.held_out_eager()))
    assert not np.allclose(seen, unseen, atol=1e-3)

    spoiled = replace(loaded, model=copy.deepcopy(loaded.model))
    torch.nn.init.zeros_(spoiled.model.head.linear.weight)
    spoiled.save(tmp_path / "spoiled.pt")
    paths = [tmp_path / "refitted.pt", tmp_path / "spoiled.pt"]
    for path in paths:
        call("pstn-calibrate", "--checkpoint", path, "--data", handful)
    assert Checkpoint.load(paths[0]).calibration == Checkpoint.load(paths[1]).calibration == loaded.calibration


def test_an_interrupted_probe_resumes_to_the_same_head(handful, tmp_path, monkeypatch):
    flags = ("--data", handful, "--recipe", write_recipe(tmp_path / "r.toml", REFITTED), "--out")
    call("pstn-train", *flags, tmp_path / "unbroken.pt")
    with monkeypatch.context() as patch:
        patch.setattr(training, "fit_heads", be_terminated)
        call("pstn-train", *flags, tmp_path / "stopped.pt", status=143)
    assert "Views" not in call("pstn-train", *flags, tmp_path / "stopped.pt", "--resume").stderr
    stopped, unbroken = (Checkpoint.load(tmp_path / n).model.state_dict() for n in ("stopped.pt", "unbroken.pt"))
    torch.testing.assert_close(stopped, unbroken)


def test_evaluation_measures_and_draws_the_pose(equivariant_bundle, photos, tmp_path):
    flags = ("--json", "--turns", 4, "--pictures", tmp_path / "new", "--answers", tmp_path / "answers.csv")
    summary = json.loads(call("pstn-eval", equivariant_bundle, "--data", photos, *flags).stdout)
    assert summary["angle_follows"]["roto_scaled"] >= 0.95
    assert all(low <= summary["top1"][name] <= high for name, (low, high) in summary["top1_interval"].items())
    assert len((tmp_path / "answers.csv").read_text().splitlines()) == 1 + sum(summary["trials"].values())
    assert all(np.asarray(Image.open(tmp_path / "new" / n)).std() > 10 for n in ("poses.png", "accuracy-by-angle.png"))


@pytest.mark.slow
def test_a_straightener_undoes_shear_and_its_graph_passes_the_gate(photos, tmp_path):
    settings = {"straighten": True, "shear_range": 0.25, "sheared": 0.6, "loose_boxes": 0.0, "probe_views": 1}
    recipe = write_recipe(tmp_path / "r.toml", SMALL_CONVNET | settings | {"localizer_steps": 400})
    call("pstn-train", "--data", photos, "--out", tmp_path / "ours.pt", "--recipe", recipe)
    call("pstn-export", "--checkpoint", tmp_path / "ours.pt")
    upright, _ = turned_on_a_still_background(30)
    poses = [pack_pose(shear=shear) for shear in np.random.default_rng(0).uniform(-0.7, 0.7, (30, 2))]
    with Classifier(tmp_path / "ours.pstn") as classifier:
        found = torch.tensor(classifier.outputs(map(show_in_pose, upright, poses))["pose"][:, 0])
    applied = Pose.unpack(torch.tensor(np.stack(poses))).matrix()
    left, at_first = (
        torch.linalg.cond(m[..., :2]).log().median() for m in (applied[..., :2].inverse() @ found, applied)
    )
    assert left < 0.6 * at_first
