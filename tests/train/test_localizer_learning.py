"""The localizers that regress learn a pose from drawn specimens, and a run says when one has not."""

import math

import msgspec
import numpy as np
import pytest
import torch

from pstn.runtime.io.images import fit_square
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.posing import pack_pose, show_in_pose
from pstn.train.evaluation.following import reported_angles
from pstn.train.evaluation.statistics import degrees_apart
from pstn.train.fitting.muon import orthogonalized
from pstn.train.geometry import Pose, matrix_angle, rotation
from pstn.train.model.localizers.forms import residual_distance, residuals
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe, load_recipe
from tests.helpers import SMALL_SWIN, call, train_uncalibrated, write_recipe
from tests.train.specimens import turned_on_a_still_background

LOCALIZER_ALONE = SMALL_SWIN | {"localizer_steps": 500, "shear_range": 0.15, "probe_views": 0, "epochs": 0}
del LOCALIZER_ALONE["coarse_angle"]


def train(photos, folder, **settings):
    recipe = write_recipe(folder / "r.toml", LOCALIZER_ALONE | settings)
    told = train_uncalibrated("--data", photos, "--out", folder / "ours.pt", "--recipe", recipe).stderr
    return Checkpoint.load(folder / "ours.pt"), told


def share_followed(model):
    photos, angles = turned_on_a_still_background(100)
    found = reported_angles(model, np.stack([fit_square(photo, 32) for photo in photos]))
    return (degrees_apart(found, angles) < 15).mean()


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    return train(photos, tmp_path_factory.mktemp("token-gauss"))


def test_the_token_localizer_follows_turns_on_a_still_background(trained):
    checkpoint, told = trained
    assert share_followed(checkpoint.model) >= 0.95
    assert "The localizer's angle follows" in told
    assert "has not learned" not in told


def test_it_undoes_shear(trained):
    model, random = trained[0].model, np.random.default_rng(0)
    poses = [pack_pose(random.uniform(-3, 3), (0.9, 0.9), [random.choice([-0.3, 0.3])] * 2) for _ in range(64)]
    views = np.stack([show_in_pose(random.choice(trained[0].images), pose) for pose in poses])
    applied = Pose.unpack(torch.tensor(np.stack(poses)))
    with torch.no_grad():
        found = model.localize(model.normalize(torch.tensor(views)), model.frozen_noise(1)).poses
    left, exact = (residuals(matrices, applied.matrix()) for matrices in (found, applied.matrix()[:, None]))
    error = residual_distance(left[:, :1], exact)
    assert error < 0.5 * residual_distance(residuals(rotation(applied.angle)[:, None], applied.matrix()), exact)


@pytest.mark.parametrize(("fit_spread", "least", "most"), [(True, 0.12, 0.18), (False, 0, 0.04)])
def test_samples_are_spread_as_the_errors_are_and_the_papers_loss_collapses_them(fit_spread, least, most):
    torch.manual_seed(0)
    settings = {"fit_spread": fit_spread, "scale_range": 0.0}
    localizer = Model(msgspec.convert(SMALL_SWIN | settings, Recipe), 2).localizer.requires_grad_(False)
    localizer.stages[0].reader.forward = lambda images: images[:, 0, 0]
    optimizer = torch.optim.Adam([localizer.stages[0].variance_head.bias.requires_grad_()], 0.05, (0.9, 0.9))
    for _ in range(200):
        estimate = localizer(torch.zeros(64, 3, 32, 32), localizer.draw_noise(64, 4))
        unforeseen = Pose.similarity(0.15 * torch.randn(64), torch.ones(64), torch.zeros(64, 2))
        optimizer.zero_grad()
        localizer.loss(estimate, unforeseen).backward()
        optimizer.step()
    assert least < matrix_angle(estimate.sampled).std() < most


@pytest.mark.parametrize(("method", "steps"), [("token-gamma", 300), ("head-stn", 300), ("pstn-gauss", 240)])
@pytest.mark.slow
def test_other_localizers_learn_from_an_alignment_loss(photos, tmp_path, method, steps):
    checkpoint, _ = train(photos, tmp_path, method=method, alignment_weight=1, localizer_steps=steps, shear_range=0.05)
    assert share_followed(checkpoint.model) >= 0.8


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"localizer_steps": 1}, "Raise localizer_steps"),
        ({"method": "stn", "epochs": 1}, "Set alignment_weight = 1"),
    ],
)
def test_a_run_warns_of_a_localizer_that_has_not_learned(few_photos, tmp_path, settings, remedy):
    _, told = train(few_photos, tmp_path, **settings)
    assert told.count("Warning: The localizer has not learned") == 1
    assert remedy in told


def test_poses_that_give_one_image_are_no_distance_apart():
    shear = 0.6
    sheared = Pose.unpack(torch.from_numpy(pack_pose(0.0, (1, 1), (shear, 0)))[None]).matrix()
    length = math.hypot(1, shear)
    other = pack_pose(math.atan(shear), (1 / length, length), (0, shear / length**2))
    same = Pose.unpack(torch.from_numpy(other)[None, None]).matrix()
    assert float(residual_distance(residuals(same, sheared), residuals(sheared[:, None], sheared))) < 1e-5


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muons_update_has_the_gradients_directions_at_one_length(shape):
    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(1, 20, shape[1])
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    torch.testing.assert_close(left.T @ orthogonalized(gradient) @ right.T, torch.eye(16), atol=0.35, rtol=0)


@pytest.mark.parametrize(("backbone", "blocks"), [("base", range(2, 25, 2)), ("tiny", range(1, 13))])
def test_paper_cpu_reads_twelve_blocks_of_either_swin(backbone, blocks):
    narrow = {"embed_dim": 8, "num_heads": [1, 1, 1, 1]}
    recipe = load_recipe("paper-cpu", backbone=f"swin_{backbone}_patch4_window7_224", backbone_options=narrow)
    model = Model(recipe, 2)
    assert [index + 1 for index in model.backbone.layers] == list(blocks)
    assert (len(model.frozen_noise()), recipe.views) == (8, 1)


def test_paper_cpu_trains_the_last_blocks_alone_and_exports_a_head_that_reads_inside_a_stage(few_photos, tmp_path):
    small = {name: value for name, value in SMALL_SWIN.items() if name in ("backbone", "backbone_options", "weights")}
    settings = small | {"base": "paper-cpu", "input_size": 32, "localizer_steps": 5, "probe_views": 1, "head_blocks": 3}
    recipe = write_recipe(tmp_path / "r.toml", settings | {"trainable_blocks": 1})
    train_uncalibrated("--data", few_photos, "--out", tmp_path / "ours.pt", "--recipe", recipe, "--epochs", 1)
    before = torch.load(tmp_path / "ours.run" / "started.pt")["model"]
    after = torch.load(tmp_path / "ours.run" / "last.ckpt")["state_dict"]
    changed = {name for name in before if not torch.equal(before[name], after[f"model.{name}"])}
    assert "backbone.network.layers.2.blocks.0.mlp.fc1.weight" in changed
    frozen = ("localizer", "backbone.network.layers.0", "backbone.network.layers.1")
    assert not [name for name in changed if name.startswith(frozen)]
    assert "Parity in fp16" in call("pstn-export", "--checkpoint", tmp_path / "ours.pt").stderr
