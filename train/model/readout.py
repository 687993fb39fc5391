"""Pooling several layers of a backbone over the specimen, and not over the sheet."""

from __future__ import annotations

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pstn.train.geometry import square_grid

_PRIOR_SPREAD = 0.5
_MASK_STEEPNESS = 10.0
_BAND_STEP, _BAND_VARIANCE = 1.2, 0.4
"""Along the body, in standard deviations of the specimen's mask."""


class Readout(nn.Module):
    """Each layer's mean and spread. The spread says how patterned the wings are, which a mean loses.

    With several bands, each has its own. Behind a localizer they run from head to tail, and say where a marking lies.
    """

    prior: Tensor
    heights: Tensor
    band_centres: Tensor

    def __init__(self, channels: int, side: int, bands: int = 1) -> None:
        """The shape of the last layer, from which the specimen's mask is read."""
        super().__init__()
        self.mask = nn.Conv2d(channels, 1, 1)
        nn.init.zeros_(self.mask.weight)
        distance = square_grid(side)[:2].square().sum(0)
        self.register_buffer("prior", (-distance / (2 * _PRIOR_SPREAD**2)).exp(), persistent=False)
        self.register_buffer("heights", square_grid(side)[1], persistent=False)
        centres = _BAND_STEP * (torch.arange(bands) - (bands - 1) / 2)
        self.register_buffer("band_centres", centres[:, None, None], persistent=False)

    def forward(self, layers: list[Tensor], places: Tensor | None = None) -> Tensor:
        """Maps N×C×h×w, each of its own shape, to N×(2·bands·ΣC). With K `places` in the grid, they are N×C×1×K."""
        prior, heights = (grid if places is None else grid.flatten()[places] for grid in (self.prior, self.heights))
        # The floor keeps the weights summable where nothing looks like a specimen.
        mask = (self.mask(layers[-1]).sigmoid() + 1e-3) * prior
        parts, masks = [], self._bands(mask, heights)
        for layer, mask in product(layers, masks):
            same = layer.shape[2:] == mask.shape[2:]
            weights = (mask if same else F.interpolate(mask, layer.shape[2:], mode="bilinear")).flatten(2)
            weights = weights / weights.sum(2, keepdim=True)
            tokens = layer.flatten(2).transpose(1, 2)
            mean = weights @ tokens
            deviation = tokens - mean
            parts += [mean, (weights @ (deviation * deviation) + 1e-4).sqrt()]
        return torch.cat(parts, 2).flatten(1)

    def _bands(self, mask: Tensor, heights: Tensor) -> list[Tensor]:
        """Share a mask, N×1×h×w, out among the bands."""
        if (count := len(self.band_centres)) == 1:
            return [mask]
        weights = mask / mask.sum((2, 3), keepdim=True)
        offsets = heights - (weights * heights).sum((2, 3), keepdim=True)
        apart = offsets / ((weights * offsets * offsets).sum((2, 3), keepdim=True) + 1e-3).sqrt() - self.band_centres
        shares = (-apart * apart / (2 * _BAND_VARIANCE)).softmax(1) + 1e-3
        return [mask * shares[:, band : band + 1] for band in range(count)]

    @torch.no_grad()
    def fit_mask(self, mean_map: Tensor) -> None:
        """From the last layer's mean over many views, C×h×w: the middle is specimen, and the corners are sheet."""
        middle = mean_map[:, self.prior >= self.prior.quantile(0.94)].mean(1)
        corners = mean_map[:, self.prior <= self.prior.quantile(0.08)].mean(1)
        direction = _MASK_STEEPNESS * (middle - corners) / ((middle - corners).square().sum() + 1e-6)
        assert self.mask.bias is not None
        self.mask.weight.copy_(direction[None, :, None, None])
        self.mask.bias.fill_(-direction @ (middle + corners) / 2)
