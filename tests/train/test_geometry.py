import math

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pstn.runtime.arrays import pose_angle
from pstn.train.data.posing import pack_pose, show_in_pose
from pstn.train.geometry import Pose, chain, matrix_angle, matrix_exponential, sample, square_grid


def random_pose(seed):
    random = np.random.default_rng(seed)
    return pack_pose(
        random.uniform(-3.1, 3.1),
        random.uniform(0.7, 1, 2),
        random.uniform(-0.3, 0.3, 2),
        random.uniform(-0.1, 0.1, 2),
    )


def matrix_of(packed):
    return Pose.unpack(torch.from_numpy(packed)).matrix()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("on_sheet", [False, True])
def test_undoing_a_known_pose_restores_the_image(seed, on_sheet):
    coarse = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    photo, pose = cv2.resize(coarse, (96, 96), interpolation=cv2.INTER_CUBIC), random_pose(seed)
    shown = torch.tensor(show_in_pose(photo, pose, on_sheet=on_sheet)).permute(2, 0, 1)[None].float()
    restored = sample(shown, matrix_of(pose)[None, None], square_grid(96))[0].permute(1, 2, 0).numpy()
    assert np.abs(restored - photo)[28:68, 28:68].mean() < 1.5


def test_a_positive_angle_is_counter_clockwise():
    photo = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
    pose = pack_pose(math.pi / 2)
    assert np.array_equal(show_in_pose(photo, pose), np.rot90(photo))
    assert pose_angle(matrix_of(pose).numpy()) == pytest.approx(90)


@pytest.mark.parametrize("seed", range(10))
def test_the_matrix_is_rotation_scale_shear_and_its_angle_the_nearest_rotation(seed):
    packed = random_pose(seed)
    angle, sx, sy, hx, hy, *shift = packed.tolist()
    rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    linear = rotation @ np.diag([sx, sy]) @ np.array([[1, hx], [hy, hx * hy + 1]])
    np.testing.assert_allclose(matrix_of(packed), np.column_stack([linear, shift]), atol=1e-6)
    left, _, right = np.linalg.svd(linear)
    nearest = left @ right
    assert float(matrix_angle(matrix_of(packed))) == pytest.approx(math.atan2(nearest[0, 1], nearest[0, 0]), abs=1e-5)


def test_sampling_equals_torchs_affine_grid():
    images = torch.rand(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    matrices = torch.stack([matrix_of(random_pose(seed)) for seed in range(6)])
    grid = F.affine_grid(matrices, [6, 3, 12, 12], align_corners=False)
    expected = F.grid_sample(images.repeat_interleave(3, 0), grid, padding_mode="reflection", align_corners=False)
    torch.testing.assert_close(sample(images, matrices.reshape(2, 3, 2, 3), square_grid(12)), expected)


def test_chained_matrices_map_a_point_as_two_steps_do():
    outer, inner, point = matrix_of(random_pose(1)), matrix_of(random_pose(2)), torch.tensor([0.3, -0.6, 1])
    torch.testing.assert_close(chain(outer, inner) @ point, outer @ F.pad(inner @ point, (0, 1), value=1))


@pytest.mark.parametrize("size", [1e-3, 1.0, 4.0])
def test_the_matrix_exponential_and_its_gradient_equal_torchs(size):
    generators = (size * (2 * torch.rand(200, 2, 3, generator=torch.Generator().manual_seed(0)) - 1)).requires_grad_()
    ours = matrix_exponential(generators)
    theirs = torch.linalg.matrix_exp(F.pad(generators.double(), (0, 0, 0, 1)))[:, :2].float()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4 * size)
    gradients = [torch.autograd.grad(found.sum(), generators)[0] for found in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
