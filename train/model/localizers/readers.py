"""What a localizer reads. Each reader takes normalized images N×3×H×W to one vector each, N×width.

A reader's `reduction` says by what factor the images are to be reduced before it gets them.
"""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from timm.layers import PatchEmbed, build_sincos2d_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from pstn.train.geometry import polar_grid, sample, square_grid
from pstn.train.model.backbone import AnySizeTokenizer, Backbone, Tokenizer
from pstn.train.model.localizers.layers import convolution_block
from pstn.train.recipe import Recipe

_SIDE = 64
_INNERMOST = 0.05
"""The smallest radius of a log-polar image."""
_OWN_PATCH = 4
_FEWEST_TO_MERGE = 8
"""A smaller grid of tokens keeps its size."""


class TokenReader(nn.Module):
    """Two transformer layers, a mean and an MLP, on the tokens of a reduced image.

    Each token is normalized and mixed with its neighbours first. Raw tokens hardly differ beside their positions.
    """

    def __init__(self, tokenizer: nn.Module, patch: int, recipe: Recipe) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        width = recipe.localizer_width
        # Reducing the image keeps what averaging tokens would lose, and spares tokenizing it whole.
        reduction = max(1, recipe.input_size // (patch * recipe.token_grid))
        self.pooling = 2 if reduction % 2 == 0 else 1
        self.reduction = reduction // self.pooling
        blank = torch.zeros(1, 3, recipe.input_size // reduction, recipe.input_size // reduction)
        _, channels, side, _ = tokenizer(blank).shape
        stride = 2 if side >= _FEWEST_TO_MERGE else 1
        self.stem = nn.Sequential(
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, width // 2, kernel_size=1, bias=False),
            nn.BatchNorm2d(width // 2),
            nn.GELU(),
            nn.Conv2d(width // 2, width, kernel_size=stride + 2, stride=stride, padding=1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.position = nn.Parameter(build_sincos2d_pos_embed([side // stride] * 2, width, temperature=10.0))
        self.blocks = nn.Sequential(*(Block(width, num_heads=4, mlp_ratio=2, qkv_bias=True) for _ in range(2)))
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width), nn.GELU())

    def forward(self, images: Tensor) -> Tensor:
        maps = self.stem(self.tokenizer(F.avg_pool2d(images, self.pooling)))
        tokens = self.blocks(maps.flatten(2).transpose(1, 2) + self.position)
        encoded: Tensor = self.mlp(self.norm(tokens).mean(1))
        return encoded


class PooledTokenReader(nn.Module):
    """A `TokenReader` without its stem, on averages of the image's tokens. It learns the angle far more slowly."""

    reduction = 1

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
        tokens = self.blocks(self.project(tokens) + self.position)
        encoded: Tensor = self.mlp(self.norm(tokens).mean(1))
        return encoded


class PixelReader(nn.Module):
    """A convolutional network on the image as a grid shows it. It keeps a 4×4 layout: a mean loses the angle."""

    grid: Tensor
    reduction = 1

    def __init__(self, grid: Tensor, recipe: Recipe) -> None:
        super().__init__()
        self.register_buffer("grid", grid, persistent=False)
        self.pooling = max(1, recipe.input_size // _SIDE)
        width = recipe.localizer_width
        self.layers = nn.Sequential(
            *convolution_block(3, width // 4, stride=2),
            *convolution_block(width // 4, width // 2, stride=2),
            *convolution_block(width // 2, width, stride=2),
            *convolution_block(width, width, stride=2),
            nn.Flatten(),
            nn.Linear(4 * 4 * width, width),
            nn.GELU(),
        )

    def forward(self, images: Tensor) -> Tensor:
        unmoved = torch.eye(2, 3, device=images.device).expand(images.shape[0], 1, 2, 3)
        encoded: Tensor = self.layers(sample(F.avg_pool2d(images, self.pooling), unmoved, self.grid))
        return encoded


def create_reader(recipe: Recipe, backbone: Backbone) -> TokenReader | PooledTokenReader | PixelReader:
    """Create the reader that a recipe names. One of tokens shares the backbone's patch embedding, if it has one."""
    outward = (torch.arange(_SIDE) + 0.5) / _SIDE
    match recipe.parts.reads:
        case "pixels":
            return PixelReader(square_grid(_SIDE), recipe)
        case "polar":
            return PixelReader(polar_grid(outward, _SIDE), recipe)
        case "log-polar":
            return PixelReader(polar_grid(_INNERMOST ** (1 - outward), _SIDE), recipe)
    embedding = backbone.network.patch_embed if backbone.has_tokenizer else None
    patch = max(1, recipe.input_size // recipe.token_grid)
    if recipe.token_stem == "pooled":
        tokenizer = nn.Conv2d(3, recipe.localizer_width, patch, patch) if embedding is None else Tokenizer(embedding)
        return PooledTokenReader(tokenizer, recipe)
    if isinstance(embedding, PatchEmbed):
        return TokenReader(AnySizeTokenizer(embedding), embedding.patch_size[0], recipe)
    patch = min(patch, _OWN_PATCH)
    return TokenReader(nn.Conv2d(3, recipe.localizer_width, patch, patch), patch, recipe)
