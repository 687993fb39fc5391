"""Finding how a specimen is stretched, as it is when a camera sees the sheet at a slant.

Any shear is a turn followed by a stretch. A resting moth is symmetric, so a stretch shows once its body is upright.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from pstn.train.geometry import chain, rotation, sample, square_grid, standardized
from pstn.train.model.localizers.angles import even_angles
from pstn.train.model.localizers.layers import convolution_block

_SIDE = 48
_ROOM = 1.2
"""The side of the view, in the specimen's diameters. A stretched specimen reaches beyond its disc."""
_LARGEST_STRETCH = 1.2


class Straightener(nn.Module):
    """Estimates a stretch that keeps the area, from a view in which the specimen's body is upright."""

    grid: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reader = nn.Sequential(
            *convolution_block(3, width // 4, stride=2),
            *convolution_block(width // 4, width // 2, stride=2),
            *convolution_block(width // 2, width // 2),
            *convolution_block(width // 2, width, stride=2),
            *convolution_block(width, width, stride=2),
            nn.Flatten(),
            nn.Linear((_SIDE // 16) ** 2 * width, width),
            nn.ReLU(),
        )
        self.head = nn.Linear(width, 2)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        grid = square_grid(_SIDE)
        grid[:2] *= _ROOM
        self.register_buffer("grid", grid, persistent=False)

    def forward(self, images: Tensor, disc: Tensor, logits: Tensor) -> Tensor:
        """Estimate stretches N×2×3 from images N×3×h×w, the N×2×3 around their specimens, and angle logits N×A."""
        turn = rotation(_body_axis(logits))
        views = standardized(sample(images, chain(disc, turn)[:, None], self.grid))
        found = self.head(self.reader(views))
        if not self.training:
            # The axis does not say which end is up. The mean of both cannot jump when rounding swaps them.
            found = (found + self.head(self.reader(views.flip(2, 3)))) / 2
        along, across = (_LARGEST_STRETCH * found.tanh()).unbind(1)
        diagonal = (1 + along * along + across * across).sqrt()
        zero = torch.zeros_like(along)
        upright = torch.stack([diagonal + along, across, zero, across, diagonal - along, zero], 1).reshape(-1, 2, 3)
        turn_back = turn * turn.new_tensor([[1, -1, 0], [-1, 1, 0]])
        return chain(chain(turn, upright), turn_back)


def stretch_loss(stretch: Tensor, applied: Tensor) -> Tensor:
    """Return the mean distance of N×2×3 stretches from those within N×2×3 poses.

    It is not squared, so that a specimen which may or may not be stretched is left as it is.
    """
    linear = applied[..., :2]
    squared = linear @ linear.mT / torch.linalg.det(linear)[:, None, None]
    trace = squared[:, :1, :1] + squared[:, 1:, 1:]
    # The square root of a 2×2 matrix whose determinant is 1.
    root = (squared + torch.eye(2, device=applied.device)) / (trace + 2).sqrt()
    distance: Tensor = ((stretch[..., :2] - root).square().sum((1, 2)) + 1e-4).sqrt()
    return distance.mean()


def _body_axis(logits: Tensor) -> Tensor:
    """Return the body's axis from logits N×A, as N radians within a quarter turn of 0."""
    doubled = 2 * even_angles(logits.shape[1], logits.device)  # So that head and tail vote together.
    weights = (2 * logits).softmax(1)
    # The nudge gives a flat distribution, such as a bare sheet's, an axis that rounding cannot move.
    return torch.atan2((weights * doubled.sin()).sum(1), (weights * doubled.cos()).sum(1) + 0.02) / 2
