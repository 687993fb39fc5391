"""What a localizer reads. Each reader takes normalized images N×3×H×W to one vector each, N×width."""

from __future__ import annotations

import itertools
import math

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from pstn.train.geometry import polar_grid, sample, square_grid
from pstn.train.model.backbone import Backbone, Tokenizer
from pstn.train.recipe import Recipe

_SIDE = 64
_INNERMOST = 0.05
"""The smallest radius of a log-polar image."""


class TokenReader(nn.Module):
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


class PixelReader(nn.Module):
    """A convolutional network on the image as a grid shows it. It keeps a 4×4 layout: a mean loses the angle."""

    grid: Tensor

    def __init__(self, grid: Tensor, recipe: Recipe) -> None:
        super().__init__()
        self.register_buffer("grid", grid, persistent=False)
        self.pooling = max(1, recipe.input_size // _SIDE)
        width = recipe.localizer_width
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise((3, width // 4, width // 2, width, width)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * width, width), nn.GELU())

    def forward(self, images: Tensor) -> Tensor:
        unmoved = torch.eye(2, 3, device=images.device).expand(images.shape[0], 1, 2, 3)
        encoded: Tensor = self.layers(sample(F.avg_pool2d(images, self.pooling), unmoved, self.grid))
        return encoded


def create_reader(recipe: Recipe, backbone: Backbone) -> nn.Module:
    outward = (torch.arange(_SIDE) + 0.5) / _SIDE
    match recipe.parts.reads:
        case "pixels":
            return PixelReader(square_grid(_SIDE), recipe)
        case "polar":
            return PixelReader(polar_grid(outward, _SIDE), recipe)
        case "log-polar":
            return PixelReader(polar_grid(_INNERMOST ** (1 - outward), _SIDE), recipe)
    if backbone.has_tokenizer:
        return TokenReader(Tokenizer(backbone.network.patch_embed), recipe)
    patch = max(1, recipe.input_size // recipe.token_grid)
    return TokenReader(nn.Conv2d(3, recipe.localizer_width, patch, patch), recipe)
