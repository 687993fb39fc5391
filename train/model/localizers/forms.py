"""How a pose is written as numbers. In every form, zeros are the identity, and noise is added to those numbers."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pstn.train.geometry import Pose, matrix_exponential
from pstn.train.recipe import Recipe

ANGLE_WEIGHT, SCALE_WEIGHT, SHEAR_WEIGHT = 2.0, 0.5, 0.5
_LARGEST_GENERATOR = 4.0
"""A little over a half turn."""


class Matrix:
    """The six entries, less the identity's."""

    start: tuple[float, ...] = (0.0,) * 6
    """What the head gives before training."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def bounded(self, raw: Tensor) -> Tensor:
        """From the head's N×P to the form's numbers."""
        return raw

    def matrices(self, numbers: Tensor) -> Tensor:
        """…×P to …×2×3."""
        return numbers.unflatten(-1, (2, 3)) + torch.eye(2, 3, device=numbers.device)  # type: ignore[no-any-return]

    def misalignment(self, numbers: Tensor, applied: Pose) -> Tensor:
        """The mean distance of N×S×P from the N applied poses."""
        return matrix_distance(self.matrices(numbers), applied)


class Exponential(Matrix):
    """The matrix's logarithm. Whatever its entries, the transformation is invertible, and never a reflection."""

    def bounded(self, raw: Tensor) -> Tensor:
        return _LARGEST_GENERATOR * (raw / _LARGEST_GENERATOR).tanh()

    def matrices(self, numbers: Tensor) -> Tensor:
        return matrix_exponential(numbers.unflatten(-1, (2, 3)))


class Components(Matrix):
    """The angle, two shears, and the logarithms of two scales, so that every sampled scale is positive."""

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
    """The paper's mean distance of N×S drawn poses from the N applied ones."""
    angle = 1 - (drawn.angle - applied.angle[:, None]).cos()
    scale = torch.linalg.vector_norm(drawn.scale - applied.scale[:, None], dim=-1)
    shear = (1 - (drawn.shear - applied.shear[:, None]).cos()).sum(-1)
    total: Tensor = ANGLE_WEIGHT * angle + SCALE_WEIGHT * scale + SHEAR_WEIGHT * shear
    return total.mean()


def matrix_distance(matrices: Tensor, applied: Pose) -> Tensor:
    """Half the squared distance of N×S×2×3 from N poses. For a turn alone it equals `alignment_loss`."""
    return 3 * F.mse_loss(matrices, applied.matrix()[:, None].expand_as(matrices))


def _to_pose(components: Tensor) -> Pose:
    shear = components[..., 3:]
    return Pose(components[..., 0], components[..., 1:3].exp(), shear, torch.zeros_like(shear))
