"""The detector's network: a timm backbone, a feature pyramid, and a head that marks centres and extents.

It follows CenterNet (Zhou et al., 2019). Convolutions and nearest-neighbour upsampling are all that it adds to the
backbone, so TensorRT needs no plugin.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.detection.learned.decoding import STRIDE
from pstn.runtime.errors import PstnError
from pstn.train.detector.recipe import DetectorRecipe
from pstn.train.model.eager import without_tf32
from pstn.train.model.weights import create_network

_LEVELS = 3
"""The backbone's last feature maps, at strides of 8, 16 and 32."""
_INITIAL_BIAS = (-4.0, 0.0, 0.0, 1.0, 1.0)
"""Few cells are centres, and an insect is a few cells across."""


class DetectorNetwork(nn.Module):
    """Predicts for each cell of 8×8 pixels whether an insect's centre lies there, and that insect's extents."""

    pixel_mean: Tensor
    pixel_spread: Tensor

    def __init__(self, recipe: DetectorRecipe, *, load_weights: bool = False) -> None:
        super().__init__()
        self.recipe = recipe
        width = recipe.width
        backbone: Any = create_network(recipe.as_classifier_recipe(), load_weights=load_weights)
        self.backbone: Any = backbone.eval()
        self.register_buffer("pixel_mean", 255 * torch.tensor(backbone.pretrained_cfg["mean"])[:, None, None])
        self.register_buffer("pixel_spread", 255 * torch.tensor(backbone.pretrained_cfg["std"])[:, None, None])
        self.lateral = nn.ModuleList(_convolution(channels, width, 1) for channels in self._checked_channels())
        self.mixing = nn.ModuleList(_convolution(width, width, 3) for _ in range(_LEVELS))
        self.head = nn.Conv2d(width, len(_INITIAL_BIAS), 3, padding=1)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.bias = nn.Parameter(torch.tensor(_INITIAL_BIAS))
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Map uint8 N×H×W×3 to N×5×H/8×W/8: each cell's logit, and its extents."""
        return self.maps(self.normalize(pixels))

    def normalize(self, pixels: Tensor) -> Tensor:
        """Convert uint8 N×H×W×3 to the backbone's input, N×3×H×W."""
        # The cast comes first: TensorRT allows nothing else on uint8.
        images = pixels.float().permute(0, 3, 1, 2)
        return (images - self.pixel_mean) / self.pixel_spread

    def maps(self, images: Tensor) -> Tensor:
        """Map normalized N×3×H×W to N×5×H/8×W/8, merging the backbone's levels from the coarsest down."""
        levels = self._levels(images)
        merged = None
        for index in reversed(range(_LEVELS)):
            features = self.lateral[index](levels[index])
            if merged is not None:
                features = features + F.interpolate(merged, scale_factor=2)
            merged = self.mixing[index](features)
        maps: Tensor = self.head(merged)
        return maps

    def answer(self, tiles: Pixels) -> Outputs:
        """Return what the exported graph gives for N×H×W×3."""
        with torch.no_grad(), without_tf32():
            maps = self(torch.tensor(tiles, device=self.pixel_mean.device))
        return {name: values.contiguous().cpu().numpy() for name, values in as_outputs(maps).items()}

    def _levels(self, images: Tensor) -> list[Tensor]:
        return list(self.backbone.forward_intermediates(images, indices=_LEVELS, intermediates_only=True))

    def _checked_channels(self) -> list[int]:
        """Return each level's channels, and drop the backbone's later layers. An unfit backbone is refused."""
        remedy = "Choose a convolutional --backbone, such as resnet18."
        try:
            with torch.no_grad():
                levels = self._levels(torch.zeros(1, 3, 16 * STRIDE, 32 * STRIDE))
            self.backbone.prune_intermediate_layers(_LEVELS)
        except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
            raise PstnError(f"{self.recipe.backbone} cannot serve a detector ({error}). {remedy}") from None
        if [level.shape[2:] for level in levels] != [(16, 32), (8, 16), (4, 8)]:
            raise PstnError(f"{self.recipe.backbone} does not end in strides of 8, 16 and 32. {remedy}")
        return [level.shape[1] for level in levels]


def as_outputs(maps: Tensor) -> dict[str, Tensor]:
    """Split N×5×h×w into `scores` N×h×w and `extents` N×4×h×w."""
    return {"scores": maps[:, 0].sigmoid(), "extents": maps[:, 1:]}


def _convolution(inputs: int, outputs: int, size: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
