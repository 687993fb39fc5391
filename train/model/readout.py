"""Pooling several layers of a backbone over the specimen, and not over the sheet."""

from __future__ import annotations

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pstn.train.geometry import square_grid
from pstn.train.model.specimen_mask import STEEPNESS, body_weights, fit_specimen_line, neighbourhood, token_places

_PRIOR_SPREAD = 0.5
_FLOOR = 1e-3
"""The least weight, which keeps the sum above 0 where nothing looks like a specimen."""
_BAND_STEP = 1.2
"""The distance between bands along the body, in standard deviations of the specimen's mask."""
_BAND_VARIANCE = 0.4


class Readout(nn.Module):
    """Pools each layer into a mean and a spread. The spread says how patterned the wings are, which a mean loses.

    With several bands, each has its own. Behind a localizer they run from head to tail, and say where a marking lies.
    """

    prior: Tensor
    neighbours: Tensor
    heights: Tensor
    band_centres: Tensor

    def __init__(self, channels: int, side: int, bands: int = 1, pooling: str = "body") -> None:
        """`channels` and `side` are those of the last layer, from which the specimen's mask is read."""
        super().__init__()
        self.pooling = pooling
        self.register_buffer("neighbours", neighbourhood(token_places(side * side)), persistent=False)
        self.mask = nn.Conv2d(channels, 1, 1)
        nn.init.zeros_(self.mask.weight)
        distance = square_grid(side)[:2].square().sum(0)
        self.register_buffer("prior", (-distance / (2 * _PRIOR_SPREAD**2)).exp(), persistent=False)
        self.register_buffer("heights", square_grid(side)[1], persistent=False)
        centres = _BAND_STEP * (torch.arange(bands) - (bands - 1) / 2)
        self.register_buffer("band_centres", centres[:, None, None], persistent=False)

    def forward(self, layers: list[Tensor], places: Tensor | None = None) -> Tensor:
        """Pool maps N×C×h×w, each of its own shape, to N×(2·bands·ΣC).

        With K `places` in the grid, the maps have only those tokens, as N×C×1×K.
        """
        heights = self.heights if places is None else self.heights.flatten()[places]
        masks = self._bands(self.weigh(layers[-1], places), heights)
        parts = []
        for layer, mask in product(layers, masks):
            if layer.shape[2:] != mask.shape[2:]:
                mask = F.interpolate(mask, layer.shape[2:], mode="bilinear")
            weights = mask.flatten(2)
            weights = weights / weights.sum(2, keepdim=True)
            tokens = layer.flatten(2).transpose(1, 2)
            mean = weights @ tokens
            deviation = tokens - mean
            variance = weights @ (deviation * deviation)
            parts += [mean, (variance + 1e-4).sqrt()]
        return torch.cat(parts, 2).flatten(1)

    def weigh(self, last: Tensor, places: Tensor | None = None) -> Tensor:
        """Return how much each token of the last layer counts: N×C×h×w to N×1×h×w."""
        logits: Tensor = self.mask(last)
        prior = self.prior if places is None else self.prior.flatten()[places]
        if self.pooling == "middle":
            return (logits.sigmoid() + _FLOOR) * prior
        neighbours = self.neighbours if places is None else self.neighbours[places][:, places]
        body = body_weights(logits.flatten(1) / STEEPNESS, neighbours)
        return body.reshape(-1, *logits.shape[1:]) + _FLOOR * prior

    def _bands(self, mask: Tensor, heights: Tensor) -> list[Tensor]:
        """Share a mask, N×1×h×w, out among the bands."""
        count = len(self.band_centres)
        if count == 1:
            return [mask]
        weights = mask / mask.sum((2, 3), keepdim=True)
        offsets = heights - (weights * heights).sum((2, 3), keepdim=True)
        variance = (weights * offsets * offsets).sum((2, 3), keepdim=True)
        apart = offsets / (variance + 1e-3).sqrt() - self.band_centres
        shares = (-apart * apart / (2 * _BAND_VARIANCE)).softmax(1) + 1e-3
        return [mask * shares[:, band : band + 1] for band in range(count)]

    @torch.no_grad()
    def fit_mask(self, maps: Tensor) -> None:
        """Learn what the specimen's tokens look like, from the last layer of some views: N×C×h×w."""
        line = STEEPNESS * fit_specimen_line(maps.flatten(2).mT)
        assert self.mask.bias is not None
        self.mask.weight.copy_(line[None, :-1, None, None])
        self.mask.bias.fill_(line[-1])
