"""Running a vision transformer on some of its tokens.

Behind a localizer the specimen lies on the same tokens in every view, so the choice is a constant of the graph.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pstn.train.geometry import square_grid


class KeptTokens(nn.Module):
    """Runs a vision transformer's blocks on ever fewer of its tokens."""

    order: Tensor
    """The places in the grid of tokens, with those first that the specimen covers most."""

    def __init__(self, counts: Sequence[int], side: int, depth: int) -> None:
        """Each of `counts` holds for an equal share of the `depth` blocks."""
        super().__init__()
        if counts[0] > side * side:
            raise RuntimeError(f"kept_tokens begins with {counts[0]}, and it has {side * side}")
        self.counts = [counts[block * len(counts) // depth] for block in range(depth)]
        from_centre = square_grid(side)[:2].square().sum(0)
        self.register_buffer("order", from_centre.flatten().argsort(stable=True))

    @property
    def last(self) -> Tensor:
        """The places of the tokens that pass every block."""
        return self.order[: self.counts[-1]]

    def forward(self, network: Any, views: Tensor, layers: Collection[int]) -> list[Tensor]:
        """Return N×C×1×K for each of the layers, of the K tokens that pass every block."""
        # timm has no public call for this step.
        tokens = network.norm_pre(network._pos_embed(network.patch_embed(views)))  # noqa: SLF001
        prefix = network.num_prefix_tokens
        places = torch.cat([torch.arange(prefix, device=views.device), prefix + self.order[: self.counts[0]]])
        tokens = tokens.index_select(1, places)
        maps = []
        for index, (block, count) in enumerate(zip(network.blocks, self.counts, strict=False)):
            tokens = block(tokens[:, : prefix + count])
            if index in layers:
                lasting = network.norm(tokens[:, prefix : prefix + self.counts[-1]])
                maps.append(lasting.transpose(1, 2)[:, :, None])
        return maps

    def choose(self, cover: Tensor) -> None:
        """Rank the tokens by how much of the specimen lies on each, h×w. A view is as likely to be mirrored."""
        self.order.copy_((cover + cover.flip(1)).flatten().argsort(descending=True, stable=True))
