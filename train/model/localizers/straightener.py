"""Finding how a specimen is stretched, as it is when a camera sees the sheet at a slant.

Any shear is a turn followed by a stretch. A resting moth is symmetric, so a stretch shows once its body is upright.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from pstn.train.geometry import chain, rotation, sample, square_grid, standardized
from pstn.train.model.localizers.angles import even_angles

_SIDE = 48
_ROOM = 1.2
"""A stretched specimen reaches beyond its disc."""
_LARGEST = 1.2


class Straightener(nn.Module):
    grid: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        plan = [(3, width // 4, 2), (width // 4, width // 2, 2), (width // 2, width // 2, 1)]
        plan += [(width // 2, width, 2), (width, width, 2)]
        layers: list[nn.Module] = []
        for inputs, outputs, stride in plan:
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.reader = nn.Sequential(*layers, nn.Flatten(), nn.Linear((_SIDE // 16) ** 2 * width, width), nn.ReLU())
        self.head = nn.Linear(width, 2)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        grid = square_grid(_SIDE)
        grid[:2] *= _ROOM
        self.register_buffer("grid", grid, persistent=False)

    def forward(self, images: Tensor, disc: Tensor, logits: Tensor) -> Tensor:
        """Images N×3×h×w, the N×2×3 around their specimens, and logits N×A over angles, to stretches N×2×3."""
        turn = rotation(_body_axis(logits))
        views = standardized(sample(images, chain(disc, turn)[:, None], self.grid))
        found = self.head(self.reader(views))
        if not self.training:
            # The axis does not say which end is up. The mean of both cannot jump when rounding swaps them.
            found = (found + self.head(self.reader(views.flip(2, 3)))) / 2
        along, across = (_LARGEST * found.tanh()).unbind(1)
        diagonal, zero = (1 + along * along + across * across).sqrt(), torch.zeros_like(along)
        upright = torch.stack([diagonal + along, across, zero, across, diagonal - along, zero], 1).reshape(-1, 2, 3)
        return chain(chain(turn, upright), turn * turn.new_tensor([[1, -1, 0], [-1, 1, 0]]))


def stretch_loss(stretch: Tensor, applied: Tensor) -> Tensor:
    """Return the mean distance of N×2×3 stretches from those within N×2×3 poses.

    It is not squared, so that a specimen which may or may not be stretched is left as it is.
    """
    linear = applied[..., :2]
    squared = linear @ linear.mT / torch.linalg.det(linear)[:, None, None]
    root = (squared + torch.eye(2, device=applied.device)) / (squared[:, :1, :1] + squared[:, 1:, 1:] + 2).sqrt()
    distance: Tensor = ((stretch[..., :2] - root).square().sum((1, 2)) + 1e-4).sqrt()
    return distance.mean()


def _body_axis(logits: Tensor) -> Tensor:
    """N×A to N radians within a quarter turn of 0. Doubling the angles makes head and tail vote together."""
    doubled, weights = 2 * even_angles(logits.shape[1], logits.device), (2 * logits).softmax(1)
    # The nudge gives a flat distribution, such as a bare sheet's, an axis that rounding cannot move.
    return torch.atan2((weights * doubled.sin()).sum(1), (weights * doubled.cos()).sum(1) + 0.02) / 2
