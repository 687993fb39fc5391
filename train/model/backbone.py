"""Any timm model as a function from views to features."""

from __future__ import annotations

import copy
import math
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import PatchEmbed
from timm.models import group_parameters
from timm.models.swin_transformer import SwinTransformer
from torch import Tensor, nn

from pstn.runtime.errors import PstnError
from pstn.train.model.readout import Readout
from pstn.train.model.tokens import KeptTokens
from pstn.train.recipe import Recipe

_FEWEST_TOKENS = 12
"""The fewest tokens along a side that can outline a specimen."""
_INTERMEDIATES_ONLY = {"norm": True, "stop_early": True, "intermediates_only": True}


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


class AnySizeTokenizer(nn.Module):
    """A patch embedding's own layers without its check of the image's size: N×3×H×W to N×C×h×w."""

    def __init__(self, embedding: PatchEmbed) -> None:
        super().__init__()
        self.embedding = embedding

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.embedding.norm(self.embedding.proj(images).permute(0, 2, 3, 1))
        return tokens.permute(0, 3, 1, 2)


class Backbone(nn.Module):
    """A timm network without its classifier. With `head_layers` or `head_blocks`, a readout pools those layers."""

    def __init__(self, network: Any, recipe: Recipe) -> None:
        super().__init__()
        self.network = network.eval()
        self.input_size = recipe.input_size
        self.layers = [layer - 1 for layer in recipe.head_layers]
        self.reads_swin_blocks = bool(recipe.head_blocks) and isinstance(network, SwinTransformer)
        self.read_stages: list[int] = []
        self.readout: Readout | None = None
        self.kept: KeptTokens | None = None
        blank = torch.zeros(1, 3, recipe.input_size, recipe.input_size)
        try:
            with torch.no_grad():
                self._add_readout(recipe, blank)
                self.width: int = self(blank).shape[1]
        except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
            raise PstnError(
                f"{recipe.backbone} cannot run with input_size {recipe.input_size}, head_blocks {recipe.head_blocks}, "
                f"head_layers {list(recipe.head_layers)} and kept_tokens {list(recipe.kept_tokens)} ({error}). "
                "Change one of them in the recipe."
            ) from None
        embedding = getattr(network, "patch_embed", None)
        self.has_tokenizer = embedding is not None and isinstance(embedding(blank), Tensor)
        self._freeze(recipe)

    def forward(self, views: Tensor) -> Tensor:
        """Compute the features of normalized views: N×3×H×W to N×width."""
        if self.readout is None:
            features: Tensor = self.network(views)
        elif self.kept is None:
            features = self.readout(self.whole_maps(views))
        else:
            features = self.readout(self.kept(self.network, views, self.layers), self.kept.last)
        return features

    def whole_maps(self, views: Tensor) -> list[Tensor]:
        """Return N×C×h×w for each of the head's layers, from all tokens."""
        if self.reads_swin_blocks:
            return self._swin_maps(views)
        return list(self.network.forward_intermediates(views, indices=self.layers, **_INTERMEDIATES_ONLY))

    def tokens(self, photos: Tensor) -> Tensor:
        """Return the tokens of `token_layer` for normalized photos: N×3×H×W to N×K×C."""
        layers = self.network.forward_intermediates(photos, indices=[self.token_layer], **_INTERMEDIATES_ONLY)
        tokens: Tensor = layers[0].flatten(2).mT
        # Normalized, since a few tokens may be far longer than the rest.
        return F.layer_norm(tokens, tokens.shape[-1:])

    @cached_property
    def token_layer(self) -> int | None:
        """The index of the deepest layer that is fine enough to outline a specimen, if one can be read."""
        if not hasattr(self.network, "forward_intermediates"):
            return None
        blank = next(self.parameters()).new_zeros(1, 3, self.input_size, self.input_size)
        with torch.no_grad():
            layers = self.network.forward_intermediates(blank, intermediates_only=True)
        fine_enough = [index for index, layer in enumerate(layers) if layer.shape[-1] >= _FEWEST_TOKENS]
        return max(fine_enough, default=None)

    def _add_readout(self, recipe: Recipe, blank: Tensor) -> None:
        """Choose the layers that the head reads, and add what pools them, if the recipe names any."""
        if recipe.head_blocks:
            self.layers = self._evenly_spaced_blocks(recipe.head_blocks, blank)
        if self.reads_swin_blocks:
            self.read_stages = _end_stages_at(self.network, self.layers)
        if not self.layers:
            return
        _, channels, side, _ = self.whole_maps(blank)[-1].shape
        self.readout = Readout(channels, side, recipe.head_bands, recipe.pooling)
        if recipe.kept_tokens:
            self.kept = KeptTokens(recipe.kept_tokens, side, depth=max(self.layers) + 1)

    def _evenly_spaced_blocks(self, count: int, blank: Tensor) -> list[int]:
        """Return the indices of up to `count` blocks, of which the last is the network's last."""
        if self.reads_swin_blocks:
            depth = sum(len(stage.blocks) for stage in self.network.layers)
        else:
            depth = len(self.network.forward_intermediates(blank, intermediates_only=True))
        return sorted({math.ceil(depth * (place + 1) / count) - 1 for place in range(count)})

    def _swin_maps(self, views: Tensor) -> list[Tensor]:
        tokens = self.network.patch_embed(views)
        maps = []
        for index, stage in enumerate(self.network.layers):
            tokens = stage(tokens)
            if index in self.read_stages:
                # Normalized, since a few tokens are far longer than the rest and would dominate a mean.
                maps.append(F.layer_norm(tokens, tokens.shape[-1:]).permute(0, 3, 1, 2))
        return maps

    def _freeze(self, recipe: Recipe) -> None:
        """Freeze the patch embedding, and all but the recipe's `trainable_blocks`."""
        if recipe.trainable_blocks == 0:
            self.network.requires_grad_(False)
        elif recipe.trainable_blocks is not None:
            depths = group_parameters(self.network, self.network.group_matcher(coarse=False), reverse=True)
            last = max(depths.values())
            for name, parameter in self.network.named_parameters():
                parameter.requires_grad_(depths[name] > last - recipe.trainable_blocks)
        if self.has_tokenizer:
            self.network.patch_embed.requires_grad_(False)


def _end_stages_at(swin: Any, blocks: list[int]) -> list[int]:
    """Cut a Swin's stages so that each of these blocks ends one, and return the indices of those stages.

    18 of Swin-B's 24 blocks are one stage. Only its end can be read, since export reorders the tokens within a stage.
    """
    stages: list[Any] = []
    ends = []
    index = 0
    for stage in swin.layers:
        own_blocks = list(stage.blocks)
        downsample = stage.downsample
        # The emptied stage is the pattern for its pieces.
        stage.blocks = nn.Sequential()
        stage.downsample = nn.Identity()
        first = len(stages)
        for place, block in enumerate(own_blocks):
            if place == 0 or index - 1 in blocks:
                stages.append(copy.deepcopy(stage))
            stages[-1].blocks.append(block)
            if index in blocks:
                ends.append(len(stages) - 1)
            index += 1
        stages[first].downsample = downsample
    swin.layers = nn.Sequential(*stages)
    return ends
