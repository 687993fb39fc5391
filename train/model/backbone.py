"""Any timm model as a function from views to features."""

from __future__ import annotations

import math
from typing import Any

import torch
from timm.models import group_parameters
from torch import Tensor, nn

from pstn.runtime.errors import PstnError
from pstn.train.recipe import Recipe


class Tokenizer(nn.Module):
    """A patch embedding, giving N×C×h×w whichever layout it has of its own."""

    def __init__(self, embedding: nn.Module) -> None:
        super().__init__()
        self.embedding = embedding
        self.channels_last = getattr(embedding, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.embedding(images)
        if tokens.ndim == 3:
            side = math.isqrt(tokens.shape[1])
            return tokens.transpose(1, 2).unflatten(2, (side, side))  # type: ignore[no-any-return]
        return tokens.permute(0, 3, 1, 2) if self.channels_last else tokens


class Backbone(nn.Module):
    def __init__(self, network: Any, recipe: Recipe) -> None:
        super().__init__()
        self.network = network
        self.layers = [layer - 1 for layer in recipe.head_layers]
        self.has_class_token = bool(getattr(network, "has_class_token", False))
        blank = torch.zeros(1, 3, recipe.input_size, recipe.input_size)
        try:
            with torch.no_grad():
                self.width: int = self.eval()(blank).shape[1]
        except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
            raise PstnError(
                f"{recipe.backbone} cannot run with input_size {recipe.input_size} and head_layers "
                f"{list(recipe.head_layers)} ({error}). Change one of them in the recipe."
            ) from None
        embedding = getattr(network, "patch_embed", None)
        self.has_tokenizer = embedding is not None and isinstance(embedding(blank), Tensor)
        self._freeze(recipe)

    def forward(self, views: Tensor) -> Tensor:
        """N×3×H×W, normalized, to N×width."""
        if not self.layers:
            features: Tensor = self.network(views)
            return features
        options = {"return_prefix_tokens": True} if self.has_class_token else {}
        parts: list[Tensor] = []
        for layer in self.network.forward_intermediates(
            views, indices=self.layers, norm=True, stop_early=True, intermediates_only=True, **options
        ):
            if self.has_class_token:
                layer, prefix = layer
                parts.append(prefix[:, 0])
            # The middle of a canonical view is specimen; its margin is mostly sheet.
            margin = layer.shape[-1] // 4
            middle = slice(margin, layer.shape[-1] - margin)
            parts.append(layer[:, :, middle, middle].mean((2, 3)))
        return torch.cat(parts, 1)

    def _freeze(self, recipe: Recipe) -> None:
        if recipe.trainable_blocks == 0:
            self.network.requires_grad_(False)
        elif recipe.trainable_blocks is not None:
            depths = group_parameters(self.network, self.network.group_matcher(coarse=False), reverse=True)
            last = max(depths.values())
            for name, parameter in self.network.named_parameters():
                parameter.requires_grad_(depths[name] > last - recipe.trainable_blocks)
        if self.has_tokenizer:
            self.network.patch_embed.requires_grad_(False)
