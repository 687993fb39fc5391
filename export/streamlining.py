"""Rewriting a backbone, before it is traced, into a form that computes the same with fewer passes over memory.

The gate compares with the model as it was trained, so it checks these rewrites too.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import torch
from timm.layers import GELU
from timm.models.swin_transformer import SwinTransformerStage, window_partition
from torch import Tensor, nn


class _Gelu(nn.Module):
    """GELU, in the order of ops that runtimes fuse. Opset 18 has no Gelu, and the exporter writes another order."""

    def forward(self, values: Tensor) -> Tensor:
        return values * (torch.erf(values / math.sqrt(2)) + 1) * 0.5


class _Attention(nn.Module):
    """Window attention on N×tokens×C. Separate projections spare a copy, and the query's includes the scale."""

    offsets: Tensor

    def __init__(self, attention: Any, offsets: Tensor) -> None:
        """`offsets` are added to the logits, windows×heads×area×area."""
        super().__init__()
        self.heads = attention.num_heads
        self.query = _third(attention.qkv, 0)
        self.key = _third(attention.qkv, 1)
        self.value = _third(attention.qkv, 2)
        for parameter in self.query.parameters():
            parameter.mul_(attention.scale)
        self.output = attention.proj
        self.register_buffer("offsets", offsets.flatten(0, 1))

    def forward(self, tokens: Tensor) -> Any:
        width = self.query.out_features
        area = self.offsets.shape[-1]
        by_head = (-1, area, self.heads, width // self.heads)
        query = self.query(tokens).reshape(by_head)
        key = self.key(tokens).reshape(by_head)
        value = self.value(tokens).reshape(by_head)
        logits = query.transpose(1, 2) @ key.permute(0, 2, 3, 1)
        logits = logits.reshape(-1, *self.offsets.shape) + self.offsets
        weights = logits.reshape(-1, self.heads, area, area).softmax(-1)
        attended = weights @ value.transpose(1, 2)
        return self.output(attended.transpose(1, 2).reshape(-1, tokens.shape[1], width))


def _third(joined: nn.Linear, place: int) -> nn.Linear:
    """Return the first, second or last third of a layer's outputs, as a layer of its own."""
    part = nn.Linear(joined.in_features, joined.out_features // 3, joined.bias is not None)
    part.load_state_dict({name: values.chunk(3)[place] for name, values in joined.state_dict().items()})
    return part.requires_grad_(False)


class _WindowBlock(nn.Module):
    """A Swin block on N×tokens×C in window order, with its position bias and mask as one constant."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        bias = block.attn._get_rel_pos_bias()  # noqa: SLF001
        offsets = bias if block.attn_mask is None else bias + block.attn_mask[:, None]
        self.attending = nn.Sequential(block.norm1, _Attention(block.attn, offsets))
        self.mixing = nn.Sequential(block.norm2, block.mlp)

    def forward(self, tokens: Tensor) -> Any:
        tokens = tokens + self.attending(tokens)
        return tokens + self.mixing(tokens)


class _WindowStage(nn.Module):
    """Swin's blocks on N×H×W×C. One gather between two blocks replaces all their rolling and partitioning."""

    moves: Tensor

    def __init__(self, blocks: Any) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_WindowBlock(block) for block in blocks)
        raster = torch.arange(math.prod(blocks[0].input_resolution))
        grid = raster.reshape(1, *blocks[0].input_resolution, 1)
        # The order of the tokens as they come, within each block, and as they leave.
        orders = [raster]
        for block in blocks:
            shifted = grid.roll([-shift for shift in block.shift_size], (1, 2))
            orders.append(window_partition(shifted, blocks[0].window_size).flatten())
        orders.append(raster)
        self.register_buffer("moves", torch.stack([before.argsort()[after] for before, after in pairwise(orders)]))
        self.stays = [move.equal(raster) for move in self.moves]

    def forward(self, maps: Tensor) -> Tensor:
        tokens = maps.flatten(1, 2)
        for index, block in enumerate(self.blocks):
            tokens = block(self._moved(tokens, index))
        return self._moved(tokens, len(self.blocks)).reshape(-1, *maps.shape[1:])

    def _moved(self, tokens: Tensor, index: int) -> Tensor:
        return tokens if self.stays[index] else tokens.index_select(1, self.moves[index])


@torch.no_grad()
def streamline(network: nn.Module) -> None:
    """Rewrite a network's attention, GELUs and Swin stages in place."""
    for module in list(network.modules()):
        if hasattr(module, "fused_attn"):
            # Exported fused attention has given wrong answers in TensorRT.
            module.fused_attn = False  # type: ignore[assignment]
        for name, child in module.named_children():
            if type(child) is GELU or (type(child) is nn.GELU and child.approximate == "none"):
                setattr(module, name, _Gelu())
        if isinstance(module, SwinTransformerStage) and _is_unpadded(module.blocks[0]):
            module.blocks = nn.Sequential(_WindowStage(module.blocks))


def _is_unpadded(block: Any) -> bool:
    fits = all(side % window == 0 for side, window in zip(block.input_resolution, block.window_size, strict=True))
    return fits and not block.dynamic_mask
