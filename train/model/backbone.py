"""Any timm model as a function from views to features."""

from __future__ import annotations

import math
from typing import Any

import torch
from timm.models import group_parameters
from torch import Tensor, nn

from pstn.runtime.errors import PstnError
from pstn.train.model.readout import Readout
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
        self.network = network.eval()
        self.layers = [layer - 1 for layer in recipe.head_layers]
        blank = torch.zeros(1, 3, recipe.input_size, recipe.input_size)
        try:
            with torch.no_grad():
                self.readout = Readout(*self.maps(blank)[-1].shape[1:3]) if self.layers else None
                self.width: int = self(blank).shape[1]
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
        features: Tensor = self.network(views) if self.readout is None else self.readout(self.maps(views))
        return features

    def maps(self, views: Tensor) -> list[Tensor]:
        """N×C×h×w for each of the head's layers."""
        options = {"norm": True, "stop_early": True, "intermediates_only": True}
        return list(self.network.forward_intermediates(views, indices=self.layers, **options))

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
