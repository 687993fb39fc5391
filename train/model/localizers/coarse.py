"""A first look that finds the angle roughly, so that the regression behind it meets upright specimens.

A bounded angle has a seam at 180°, and a regressed one averages head and tail where it doubts. Logits over angles
have neither fault. Scale and shear are also far easier to read once the specimen is upright.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from pstn.train.geometry import matrix_angle, quarter_turns, sample
from pstn.train.model.localizers.angles import circular_mean, own_angle_fit

ANGLES = 36
_HEAD_UP_SHARE = 0.8
_TARGET_CONCENTRATION = 30.0
_SHARPENING = 2.0
_NUDGE = 0.02


class CoarseAngle(nn.Module):
    """A reader with a head that gives one logit for each angle."""

    turns: Tensor

    def __init__(self, reader: nn.Module, width: int) -> None:
        super().__init__()
        self.reader = reader
        self.angle_head = nn.Linear(width, ANGLES)
        with torch.no_grad():
            self.angle_head.weight.zero_()
            self.angle_head.bias.zero_()
        self.register_buffer("turns", quarter_turns(), persistent=False)

    def forward(self, images: Tensor, grid: Tensor) -> Tensor:
        """Compute logits N×ANGLES from images N×3×h×w and the grid of their pixels.

        Outside training they are the mean over four turns of the image, and so follow a quarter turn exactly.
        """
        if self.training:
            logits: Tensor = self.angle_head(self.reader(images))
            return logits
        turned = sample(images, self.turns.expand(images.shape[0], 4, 2, 3), grid)
        each = self.angle_head(self.reader(turned)).reshape(-1, 4, ANGLES)
        return torch.stack([each[:, turn].roll(turn * ANGLES // 4, 1) for turn in range(4)]).mean(0)


def likeliest_angle(logits: Tensor) -> Tensor:
    """Return N radians from N×ANGLES: the mean of the sharpened distribution, which unlike its peak has no ties."""
    # The nudge toward 0 gives a flat distribution, such as a bare sheet's, an angle that rounding cannot move.
    nudge = torch.where(torch.arange(ANGLES, device=logits.device) == 0, _NUDGE, 0.0)
    return circular_mean((_SHARPENING * logits).softmax(1) + nudge)


def coarse_loss(logits: Tensor, applied: Tensor, mirrored: Tensor, views: int) -> tuple[Tensor, Tensor]:
    """Return the loss of N×ANGLES, and the N angles at which the specimens lay before `applied`, N×2×3.

    Each photo has `views` successive rows. Its own angle is unknown, and is summed out.
    """
    by_photo = (-1, views)
    fit = own_angle_fit(
        log_posterior=logits.log_softmax(1).unflatten(0, by_photo),
        applied=matrix_angle(applied).unflatten(0, by_photo),
        mirrored=mirrored.unflatten(0, by_photo),
        head_up_share=_HEAD_UP_SHARE,
        concentration=_TARGET_CONCENTRATION,
    )
    own = circular_mean(fit.detach().softmax(1)).repeat_interleave(views)
    return -fit.logsumexp(1).mean() / views, torch.where(mirrored, -own, own)
