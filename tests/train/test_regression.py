"""The parts that the paper's spatial transformers are composed of."""

import math

import msgspec
import pytest
import torch
from torch.distributions import Gamma, Normal, kl_divergence

from pstn.runtime import PstnError
from pstn.train.data.posing import pack_pose
from pstn.train.geometry import Pose, chain, sample
from pstn.train.model.localizers.forms import alignment_loss, matrix_distance
from pstn.train.model.localizers.posteriors import GAMMA_SHAPE, POSTERIORS
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe, load_recipe

PIXELS = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
MEAN, LOG_VARIANCE = torch.tensor([0.5, -1.0]), torch.tensor([-2.0, 0.3])


def model_of(**settings):
    torch.manual_seed(0)
    small = {"input_size": 32, "backbone": "test_resnet", "localizer_width": 16, "samples": 2}
    return Model(msgspec.convert(small | settings, Recipe), 4)


def pose_of(*pose):
    return Pose.unpack(torch.from_numpy(pack_pose(*pose))[None])


def test_alignment_has_the_papers_weights_and_no_seam():
    def loss(*pose):
        return float(alignment_loss(Pose.unpack(torch.from_numpy(pack_pose(*pose))[None, None]), pose_of(math.pi)))

    assert loss(-math.pi) == pytest.approx(0, abs=1e-6)
    assert loss(0, (0.7, 0.6), (math.pi / 3, 0)) == pytest.approx(2 * 2 + 0.5 * 0.5 + 0.5 * 0.5)
    assert float(matrix_distance(pose_of(1.0).matrix()[None], pose_of(math.pi))) == pytest.approx(loss(1.0))


def test_each_kl_equals_torchs():
    gauss = kl_divergence(Normal(MEAN, (LOG_VARIANCE / 2).exp()), Normal(0, 1))
    gamma = kl_divergence(Gamma(GAMMA_SHAPE, GAMMA_SHAPE * LOG_VARIANCE.exp()), Gamma(GAMMA_SHAPE, GAMMA_SHAPE))
    torch.testing.assert_close(POSTERIORS["gauss"].divergence(MEAN, LOG_VARIANCE), gauss)
    torch.testing.assert_close(POSTERIORS["gamma"].divergence(MEAN, LOG_VARIANCE), gamma)


def test_gamma_poses_are_spread_as_a_gaussian_with_a_gamma_precision():
    model = model_of(method="pstn-gamma")
    with torch.no_grad():
        estimate = model.localize(model.normalize(PIXELS[:1]), model.localizer.draw_noise(40_000))
    precision = Gamma(GAMMA_SHAPE, GAMMA_SHAPE * estimate.stages[0].log_variance[0, 2].exp()).sample((40_000,))
    shares = torch.tensor([0.005, 0.05, 0.25, 0.75, 0.95, 0.995])
    expected = Normal(0, precision.rsqrt()).sample().quantile(shares)
    torch.testing.assert_close(estimate.sampled[0, :, 0, 2].quantile(shares), expected, rtol=0.08, atol=0)


@pytest.mark.parametrize("method", ["stn", "polar", "log-polar", "diffeo", "pstn-gauss"])
def test_a_matrix_starts_as_the_identity_and_all_six_entries_learn(method):
    model = model_of(method=method)
    trace = model(PIXELS, model.frozen_noise())
    assert torch.equal(trace.estimate.poses[0, 0], torch.eye(2, 3))
    trace.logits[..., 0].sum().backward()
    gradient = model.localizer.stages[0].mean_head.bias.grad
    assert len(gradient) == 6
    assert gradient.abs().min() > 0


@pytest.mark.parametrize("method", ["polar", "log-polar"])
def test_a_polar_reader_sees_a_turn_as_a_shift(method):
    grid, images = model_of(method=method).localizer.stages[0].reader.grid, PIXELS.permute(0, 3, 1, 2).float()
    plain, turned = (sample(one, torch.eye(2, 3).expand(2, 1, 2, 3), grid) for one in (images, images.rot90(1, (2, 3))))
    torch.testing.assert_close(turned, plain.roll(16, -1), atol=0.01, rtol=0)
    radii = grid[:2, :, 0].norm(dim=0)
    steps = (radii.log() if method == "log-polar" else radii).diff()
    torch.testing.assert_close(steps, steps[0].expand_as(steps), atol=1e-5, rtol=0)


def test_stacked_stages_compose_their_matrices_and_resample_once():
    model, matrices, seen = model_of(method="stn", stages=2), [pose_of(0.4).matrix()], []
    matrices.append(pose_of(0.3, (0.7, 0.9), (0, 0), (0.2, 0)).matrix())
    for stage, matrix in zip(model.localizer.stages, matrices, strict=True):
        stage.mean_head.bias.data = (matrix[0] - torch.eye(2, 3)).flatten()
        stage.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    trace, images = model(PIXELS, model.frozen_noise()), model.normalize(PIXELS)
    for found, matrix in ((seen[1], matrices[0]), (trace.views, chain(*matrices))):
        torch.testing.assert_close(found, sample(images, matrix.expand(2, 1, 2, 3), model.grid), atol=1e-4, rtol=0)


def test_glimpses_look_at_different_places_and_their_features_are_joined():
    model = model_of(method="pstn-gauss", glimpses=3)
    trace = model(PIXELS, torch.zeros_like(model.frozen_noise()))
    assert trace.logits.shape == (2, 2, 4)
    assert len(trace.estimate.sampled[0, :3, :, 2].unique(dim=0)) == 3
    torch.testing.assert_close(trace.view_features[2], model.backbone(trace.views[6:9]).flatten())


def localizer_loss(progress=1.0, **settings):
    model = model_of(**settings)
    estimate = model.localize(model.normalize(PIXELS[:1]), model.frozen_noise())
    return model.localizer.loss(estimate, pose_of(2.0), progress).item()


def test_the_losses_can_be_switched_weighted_and_annealed():
    assert localizer_loss(alignment_weight=0) == localizer_loss(method="head-stn") == 0
    assert localizer_loss() > 1 < localizer_loss(method="head-stn", alignment_weight=1, stages=2)
    whole = localizer_loss(alignment_weight=0, kl_weight=1)
    assert localizer_loss(alignment_weight=0, kl_weight=0.1) == pytest.approx(whole / 10)
    annealed = [localizer_loss(done, alignment_weight=0, kl_weight=1, kl_cycles=2) for done in (0, 0.125, 0.4, 0.5)]
    assert annealed == pytest.approx([0, whole / 2, whole, 0])


def test_the_loss_stays_fp32_under_mixed_precision():
    plain = localizer_loss()
    with torch.autocast("cpu", torch.bfloat16):
        assert localizer_loss() == plain


def test_a_coarse_angle_follows_a_quarter_turn_before_any_training():
    model = model_of()
    torch.nn.init.normal_(model.localizer.coarse.angle_head.weight, std=10)
    images = model.normalize(PIXELS)
    before, after = (model.localize(x, model.frozen_noise()).coarse_logits for x in (images, images.rot90(1, (2, 3))))
    assert before.std() > 0.1
    torch.testing.assert_close(after, before.roll(9, 1), atol=1e-3, rtol=0)


def test_an_ablation_replaces_one_part():
    ablated = model_of(posterior="point", localizer_reads="pixels", coarse_angle=False)
    assert ablated.recipe.views == 1
    torch.testing.assert_close(ablated.state_dict(), model_of(method="head-stn").state_dict())
    with pytest.raises(PstnError, match="regresses no pose"):
        load_recipe("fast", stages=2)
