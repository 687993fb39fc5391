"""The whole model, from uint8 pixels to probabilities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pstn.runtime.bundle.early_stop import SMALLEST_PROBABILITY
from pstn.train.geometry import sample, square_grid
from pstn.train.model.backbone import Backbone
from pstn.train.model.localizers.base import Estimate, Localizer
from pstn.train.model.localizers.equivariant import Equivariant
from pstn.train.model.localizers.regression import Regression
from pstn.train.model.weights import create_network
from pstn.train.recipe import Recipe

DEFAULT_NOISE_SEED = 0


@dataclass(frozen=True)
class Trace:
    """One pass through the model, stage by stage."""

    estimate: Estimate
    views: Tensor
    """(N·S·glimpses)×3×H×W"""
    view_features: Tensor
    """(N·S)×D, each sample's glimpses joined."""
    logits: Tensor
    """N×S×classes"""

    def outputs(self, temperature: float) -> dict[str, Tensor]:
        """Compute the graph's outputs."""
        mean = self.over_samples(self.logits.softmax(-1))
        probabilities = (mean.clamp(min=SMALLEST_PROBABILITY).log() / temperature).softmax(-1)
        features = self.view_features.reshape(-1, self.logits.shape[1], self.view_features.shape[1])
        outputs = {"probabilities": probabilities, "pose": self.estimate.poses, "features": self.over_samples(features)}
        if self.estimate.posterior is not None:
            outputs["posterior"] = self.estimate.posterior
        return outputs

    def over_samples(self, values: Tensor) -> Tensor:
        """Average N×S×C over the samples, weighted as the localizer weights its poses."""
        weights = self.estimate.weights
        if weights is None:
            return values.mean(1)
        return (values * weights[..., None]).sum(1)


class Head(nn.Module):
    """The linear layer from features to logits.

    The probe sets `centre` and `spread`, so that one learning rate suits all features.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(width, classes)

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.linear(self.dropout((features - self.centre) / self.spread))
        return logits


class Model(nn.Module):
    """A localizer, a backbone and a head, as a recipe describes them."""

    pixel_mean: Tensor
    pixel_spread: Tensor
    grid: Tensor

    def __init__(self, recipe: Recipe, classes: int, *, load_weights: bool = False) -> None:
        super().__init__()
        self.recipe = recipe
        network: Any = create_network(recipe, load_weights=load_weights)
        self.register_buffer("pixel_mean", 255 * torch.tensor(network.pretrained_cfg["mean"])[:, None, None])
        self.register_buffer("pixel_spread", 255 * torch.tensor(network.pretrained_cfg["std"])[:, None, None])
        self.register_buffer("grid", square_grid(recipe.input_size), persistent=False)
        self.backbone = Backbone(network, recipe)
        self.localizer = _create_localizer(recipe, self.backbone)
        self.width = self.backbone.width * recipe.glimpses
        self.head = Head(self.width, classes, recipe.dropout)
        self.held_out_head = Head(self.width, classes, recipe.dropout) if recipe.refits else None
        """The head as it was before it was refitted on the validation photos too."""
        self.eval()

    def forward(
        self, pixels: Tensor, noise: Tensor, ranking: Tensor | None = None, sample_indices: Tensor | None = None
    ) -> Trace:
        """Classify uint8 pixels N×H×W×3, under noise S×P for all of them or N×S×P.

        With `sample_indices`, only those of the S samples pass the backbone.
        """
        images = self.normalize(pixels)
        estimate = self.localize(images, noise, ranking)
        if sample_indices is not None:
            estimate = estimate.select_samples(sample_indices, self.recipe.glimpses)
        return self.classify(images, estimate)

    def normalize(self, pixels: Tensor) -> Tensor:
        """Turn uint8 pixels N×H×W×3 into the backbone's floats, N×3×H×W."""
        # The cast comes first: TensorRT allows nothing else on uint8.
        return (pixels.float().permute(0, 3, 1, 2) - self.pixel_mean) / self.pixel_spread

    def localize(self, images: Tensor, noise: Tensor, ranking: Tensor | None = None) -> Estimate:
        with _full_precision(images):
            estimate: Estimate = self.localizer(images, noise.to(images.device), ranking)
        return estimate

    def classify(self, images: Tensor, estimate: Estimate) -> Trace:
        """View normalized images N×3×H×W in their estimated poses, and pass the views through backbone and head."""
        with _full_precision(images):
            views = images if estimate.sampled is None else sample(images, estimate.sampled, self.grid)
        features = self.backbone(views).float().reshape(-1, self.width)
        with _full_precision(images):
            logits = self.head(features)
        samples = 1 if estimate.sampled is None else estimate.sampled.shape[1] // self.recipe.glimpses
        by_sample = logits.reshape(-1, samples, logits.shape[1])
        return Trace(estimate=estimate, views=views, view_features=features, logits=by_sample)

    def frozen_noise(self, samples: int | None = None, seed: int = DEFAULT_NOISE_SEED) -> Tensor:
        """Draw the noise that every image meets outside training, S×P."""
        count = samples if samples and self.recipe.parts.takes_samples else self.recipe.draws
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.localizer.draw_noise(count)

    def train(self, mode: bool = True) -> Model:
        """Set the training mode, but for frozen parts, and the batch norms of a warmed-up or probed part."""
        super().train(mode)
        for module in self.modules():
            trainable = [parameter.requires_grad for parameter in module.parameters()]
            if trainable and not any(trainable):
                module.eval()
        fitted: list[nn.Module] = [self.backbone] if self.recipe.probe_views else []
        if self.localizer.learns_alone and self.recipe.warm_up_steps:
            fitted.append(self.localizer)
        for part in fitted:
            for module in part.modules():
                if getattr(module, "track_running_stats", False):
                    module.eval()
        return self


def _create_localizer(recipe: Recipe, backbone: Backbone) -> Localizer:
    if recipe.parts.localizer == "regression":
        return Regression(recipe, backbone)
    if recipe.parts.localizer == "equivariant":
        return Equivariant(recipe)
    return Localizer()


def _full_precision(like: Tensor) -> torch.autocast:
    """Turn mixed precision off for a block. In bf16 a coordinate is only good to half a pixel."""
    return torch.autocast(like.device.type, enabled=False)
