"""How a pose is written as numbers. In every form, zeros are the identity, and noise is added to those numbers."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pstn.train.geometry import Pose, matrix_angle, matrix_exponential, rotation
from pstn.train.recipe import Recipe

ANGLE_WEIGHT = 2.0
SCALE_WEIGHT = 0.5
SHEAR_WEIGHT = 0.5
_RESIDUAL_WEIGHT = 2.0
_SMOOTHING = 0.01
_LARGEST_GENERATOR = 4.0
"""A little over a half turn."""


class Matrix:
    """A pose as its matrix's six entries, less the identity's."""

    start: tuple[float, ...] = (0.0,) * 6
    """What the head gives before training."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def bounded(self, raw: Tensor) -> Tensor:
        """Map the head's N×P into the range of the form's numbers."""
        return raw

    def matrices(self, numbers: Tensor) -> Tensor:
        """Turn numbers …×P into matrices …×2×3."""
        return numbers.unflatten(-1, (2, 3)) + torch.eye(2, 3, device=numbers.device)  # type: ignore[no-any-return]

    def misalignment(self, numbers: Tensor, applied: Pose) -> Tensor:
        """Return the mean distance of N×S×P from the N applied poses."""
        return matrix_distance(self.matrices(numbers), applied)


class Exponential(Matrix):
    """A pose as its matrix's logarithm. Whatever the entries, the pose is invertible, and never a reflection."""

    def bounded(self, raw: Tensor) -> Tensor:
        return _LARGEST_GENERATOR * (raw / _LARGEST_GENERATOR).tanh()

    def matrices(self, numbers: Tensor) -> Tensor:
        return matrix_exponential(numbers.unflatten(-1, (2, 3)))


class Components(Matrix):
    """A pose as an angle, the logarithms of two scales, and two shears. So every sampled scale is positive."""

    # A scale of 0.99: near the identity, but short of where its gradient vanishes.
    start = (0.0, -3.0, -3.0, 0.0, 0.0)

    def bounded(self, raw: Tensor) -> Tensor:
        angle = math.pi * raw[:, :1].tanh()
        scale = 1 - self.recipe.scale_range * raw[:, 1:3].sigmoid()
        shear = self.recipe.shear_range * math.pi * raw[:, 3:].tanh()
        return torch.cat([angle, scale.log(), shear], 1)

    def matrices(self, numbers: Tensor) -> Tensor:
        return _to_pose(numbers).matrix()

    def misalignment(self, numbers: Tensor, applied: Pose) -> Tensor:
        return alignment_loss(_to_pose(numbers), applied)


FORMS = {"matrix": Matrix, "exponential": Exponential, "components": Components}


def alignment_loss(drawn: Pose, applied: Pose) -> Tensor:
    """Return the paper's mean distance of N×S drawn poses from the N applied ones."""
    angle = 1 - (drawn.angle - applied.angle[:, None]).cos()
    scale = torch.linalg.vector_norm(drawn.scale - applied.scale[:, None], dim=-1)
    shear = (1 - (drawn.shear - applied.shear[:, None]).cos()).sum(-1)
    total: Tensor = ANGLE_WEIGHT * angle + SCALE_WEIGHT * scale + SHEAR_WEIGHT * shear
    return total.mean()


def matrix_distance(matrices: Tensor, applied: Pose) -> Tensor:
    """Return half the squared distance of N×S×2×3 from N poses. For a turn alone it equals `alignment_loss`."""
    return 3 * F.mse_loss(matrices, applied.matrix()[:, None].expand_as(matrices))


def residuals(matrices: Tensor, applied: Tensor) -> Tensor:
    """Describe what is left of the N×2×3 applied poses once N×K×2×3 have undone them, as N×K×8.

    The numbers are a turn's cosine and sine, the four entries of a stretch, and a shift. Components cannot be compared
    in this way one by one, since opposite shears make a turn, and so many sets of components give one image.
    """
    left = torch.linalg.inv(applied[:, None, :, :2]) @ matrices[..., :2]
    angle = matrix_angle(left)
    stretch = rotation(-angle)[..., :2] @ left
    shift = matrices[..., 2] - applied[:, None, :, 2]
    return torch.cat([torch.stack([angle.cos(), angle.sin()], -1), stretch.flatten(2), shift], -1)


def residual_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean distance between residuals …×8. It is not squared, so that a wrong label pulls little."""
    parts = (first - second).split([2, 4, 2], -1)
    lengths = [(part.square().sum(-1) + _SMOOTHING**2).sqrt() - _SMOOTHING for part in parts]
    return _RESIDUAL_WEIGHT * torch.stack(lengths).sum(0).mean()


def _to_pose(components: Tensor) -> Pose:
    shear = components[..., 3:]
    return Pose(angle=components[..., 0], scale=components[..., 1:3].exp(), shear=shear, shift=torch.zeros_like(shear))
