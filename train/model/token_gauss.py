"""The localizer of Schmidt and Stober (2025), arXiv 2509.11218. docs/method.md gives our reading."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from pstn.train.geometry import Pose
from pstn.train.model.localizer import Estimate, Localizer
from pstn.train.recipe import Recipe

COMPONENTS = 5  # angle, two scales, two shears
ANGLE_WEIGHT, SCALE_WEIGHT, SHEAR_WEIGHT = 2.0, 0.5, 0.5
LOG_VARIANCE_SPREAD, LOG_VARIANCE_CENTRE = 4.0, -6.0


@dataclass(frozen=True)
class GaussianEstimate(Estimate):
    mean: Tensor
    """N×5: angle, log scales, shears."""
    log_variance: Tensor
    """N×5"""
    drawn: Pose
    """N×S"""


class TokenEncoder(nn.Module):
    """Images N×3×H×W to one vector each, N×width."""

    def __init__(self, tokenizer: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        _, channels, side, _ = tokenizer(torch.zeros(1, 3, recipe.input_size, recipe.input_size)).shape
        # Attention over all of Swin's 3,136 tokens would cost a third as much as the backbone.
        self.pooling = math.ceil(side / recipe.token_grid)
        width = recipe.localizer_width
        self.project = nn.Linear(channels, width)
        # Swin's tokens carry no position, and a mean over tokens without one loses the layout.
        self.position = nn.Parameter(torch.randn((side // self.pooling) ** 2, width) * 0.5)
        self.blocks = nn.Sequential(*(Block(width, num_heads=4, qkv_bias=True) for _ in range(2)))
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.GELU())

    def forward(self, images: Tensor) -> Tensor:
        tokens = F.avg_pool2d(self.tokenizer(images), self.pooling).flatten(2).transpose(1, 2)
        encoded: Tensor = self.mlp(self.norm(self.blocks(self.project(tokens) + self.position)).mean(1))
        return encoded


class TokenGauss(Localizer):
    noise_size = COMPONENTS

    def __init__(self, tokenizer: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.encoder = TokenEncoder(tokenizer, recipe)
        self.mean_head = nn.Linear(recipe.localizer_width, COMPONENTS)
        self.variance_head = nn.Linear(recipe.localizer_width, COMPONENTS)
        with torch.no_grad():
            self.mean_head.weight.zero_()
            self.variance_head.weight.zero_()
            # Near the identity and near the widest variance, but short of where their gradients vanish.
            self.mean_head.bias.copy_(torch.tensor([0.0, -3.0, -3.0, 0.0, 0.0]))
            self.variance_head.bias.fill_(math.atanh(0.95))

    def forward(self, images: Tensor, noise: Tensor, ranking: Tensor | None = None) -> GaussianEstimate:
        encoded = self.encoder(images)
        raw = self.mean_head(encoded)
        angle = math.pi * raw[:, :1].tanh()
        scale = 1 - self.recipe.scale_range * raw[:, 1:3].sigmoid()
        shear = self.recipe.shear_range * math.pi * raw[:, 3:].tanh()
        # Noise is added to the logarithm, so that every sampled scale is positive.
        mean = torch.cat([angle, scale.log(), shear], 1)
        log_variance = LOG_VARIANCE_SPREAD * self.variance_head(encoded).tanh() + LOG_VARIANCE_CENTRE
        drawn = mean[:, None] + (log_variance[:, None] / 2).exp() * noise
        poses = _to_pose(torch.cat([mean[:, None], drawn], 1)).matrix()
        return GaussianEstimate(poses, poses[:, 1:], mean, log_variance, _to_pose(drawn))

    def loss(self, estimate: Estimate, applied: Pose) -> Tensor:
        assert isinstance(estimate, GaussianEstimate)
        alignment = alignment_loss(estimate.drawn, applied)
        divergence = kl_from_unit_gaussian(estimate.mean, estimate.log_variance)
        return self.recipe.alignment_weight * alignment + self.recipe.kl_weight * divergence


def alignment_loss(drawn: Pose, applied: Pose) -> Tensor:
    """The mean distance of N×S drawn poses from the N applied ones."""
    angle = 1 - (drawn.angle - applied.angle[:, None]).cos()
    scale = torch.linalg.vector_norm(drawn.scale - applied.scale[:, None], dim=-1)
    shear = (1 - (drawn.shear - applied.shear[:, None]).cos()).sum(-1)
    total: Tensor = ANGLE_WEIGHT * angle + SCALE_WEIGHT * scale + SHEAR_WEIGHT * shear
    return total.mean()


def kl_from_unit_gaussian(mean: Tensor, log_variance: Tensor) -> Tensor:
    return ((mean**2 + log_variance.exp() - log_variance - 1) / 2).sum(-1).mean()


def _to_pose(components: Tensor) -> Pose:
    shear = components[..., 3:]
    return Pose(components[..., 0], components[..., 1:3].exp(), shear, torch.zeros_like(shear))
